"""Beliefs that depend on the history only through its statistics."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.families import SURE, Conjugate
from metabelief.core.runtime.once import once
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds


class PooledBelief(TabularBelief):
    """Answers every question from `mixture`, so its cost does not grow with the history."""

    def absorb(self, history: History) -> Self:
        return self.add(self.space.pool(history))

    @abstractmethod
    def add(self, new: Statistics) -> Self:
        """`update`, for observations that are already pooled."""

    def log_prob(
        self, *, action: Any, reward: Any = None, state: Any = None, next_state: Any = None, count: Any = None
    ) -> Tensor:
        """[*batch] the joint log-probability of these outcomes, as one sequence of pulls."""
        rows = {"state": state, "action": action, "reward": reward, "next_state": next_state, "count": count}
        new = self.space.pool(self.space.read_history(self.tasks, **rows))
        return self._public(self._log_joint(new).logsumexp(-1))

    def _log_joint(self, new: Statistics) -> Tensor:
        """[size, components] log P(component, new outcomes)."""
        return self.mixture.log_joint(new)

    @property
    def key(self) -> np.ndarray:
        parts = [
            part.flatten(1)
            for part in (self.statistics.transitions, self.statistics.rewards)
            if part.shape[-1] > 1
        ]
        return self._public(torch.cat(parts or [self.statistics.count], 1).numpy())

    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        mixture, row = self.mixture, state * self.space.actions + action
        if not mixture.factorises:
            return Forecast(mixture.log_weight.exp()[:, None], *mixture.predictive(row))
        transitions, rewards = mixture.marginals(row)
        return Forecast(transitions.new_ones(self.size, 1, 1), transitions[:, :, None], rewards[:, :, None])

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        return self.mixture.draw(self.space, worlds, rng)


class ConjugateBelief(PooledBelief):
    """A fixed mixture that updates in closed form: conjugacy, enumeration, quadrature or particles."""

    def __init__(self, space: Tabular, tasks: int | None, mixture: Mixture) -> None:
        self.space, self.tasks, self._mixture = space, tasks, mixture

    @classmethod
    def start(
        cls,
        space: Tabular,
        tasks: int | None,
        *,
        transitions: Conjugate = SURE,
        rewards: Conjugate = SURE,
        log_weight: Tensor | None = None,
    ) -> Self:
        """The belief before any observation. Components weigh the same unless `log_weight` is given."""
        if log_weight is None:
            log_weight = torch.zeros(
                max(transitions.params.shape[2], rewards.params.shape[2]), dtype=torch.float64
            )
        size = batch_size(tasks)
        weights = log_weight.log_softmax(-1).expand(size, -1)
        return cls(space, tasks, Mixture(weights, transitions, rewards, space.empty_statistics(size)))

    @property
    def mixture(self) -> Mixture:
        return self._mixture

    @property
    def statistics(self) -> Statistics:
        return self._mixture.statistics

    def add(self, new: Statistics) -> Self:
        return type(self)(self.space, self.tasks, self._mixture.update(new))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self.space, tasks, self._mixture.select(index))


class InferredBelief(PooledBelief):
    """A mixture that `infer` builds afresh for each statistics, when it is first needed. A network is one `infer`."""

    def __init__(
        self,
        space: Tabular,
        tasks: int | None,
        infer: Callable[[Statistics], Mixture],
        statistics: Statistics,
    ) -> None:
        self.space, self.tasks, self._infer, self._statistics = space, tasks, infer, statistics

    @classmethod
    def start(cls, space: Tabular, tasks: int | None, infer: Callable[[Statistics], Mixture]) -> Self:
        return cls(space, tasks, infer, space.empty_statistics(batch_size(tasks)))

    @once
    def mixture(self) -> Mixture:
        return self._infer(self._statistics)

    @property
    def statistics(self) -> Statistics:
        return self._statistics

    def add(self, new: Statistics) -> Self:
        return type(self)(self.space, self.tasks, self._infer, self._statistics + new)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self.space, tasks, self._infer, self._statistics[index])
