"""Beliefs that answer by simulation: they draw worlds from the posterior, and step them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from metabelief.beliefs.base import Belief, Prediction
from metabelief.beliefs.empirical import Empirical, EmpiricalVector
from metabelief.beliefs.simulators import Simulators
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.space import Space

_DRAWS = 512  # outcomes behind each predictive distribution
_SMALLEST_QUANTILE = 1e-15


class WorldsBelief(Belief):
    """A subclass gives the posterior's quantile function, `worlds_at`."""

    @property
    def dimensions(self) -> int:
        """How many uniform numbers pick a world."""
        return 1

    @abstractmethod
    def worlds_at(self, quantile: Tensor) -> Simulators:
        """[size, worlds] for [size, worlds, dimensions] numbers; uniform ones give draws from the posterior."""

    def _drawn(self, worlds: int, rng: np.random.Generator, *, stratified: bool = False) -> Simulators:
        shape = (self.size, whole("worlds", worlds), self.dimensions)
        check_limit("world entries", int(np.prod(shape)), "Draw fewer at a time.")
        quantile = rng.random(shape)
        if stratified:  # a Latin hypercube
            quantile = (
                rng.permuted(np.broadcast_to(np.arange(worlds)[:, None], shape), axis=1) + quantile
            ) / worlds
        return self.worlds_at(torch.from_numpy(quantile.clip(_SMALLEST_QUANTILE, 1 - _SMALLEST_QUANTILE)))

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[Simulators, Tensor]:
        """[size, at most `worlds`] simulators, and their normalised log-weights."""
        drawn = self._drawn(worlds, rng, stratified=True)
        return drawn, torch.full(drawn.shape, -np.log(worlds), dtype=torch.float64)

    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Any:
        if at is not None:
            raise ValueError("`at` is for functions; these worlds are simulators, which `step` at any input")
        return self._public(self._drawn(worlds, generator(seed)))

    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        outcome = self._drawn(action.shape[1], rng).draw(state[:, :, None], action[:, :, None], rng)
        reward, next_state, terminated = (part[:, :, 0] for part in outcome)
        if self.space.next_state is None:
            next_state = torch.zeros_like(reward, dtype=torch.long)
        return History(state, action, reward, next_state, torch.ones_like(reward), terminated)

    def rollout(self, *, action: Any, state: Any = None, context: Any = None, seed: Seed = None) -> History:
        rng = generator(seed)
        return Belief.rollout(self._for_rollout(rng), action=action, state=state, context=context, seed=rng)

    def _for_rollout(self, rng: np.random.Generator) -> Belief:
        """Stepping one drawn world gives the same paths as feeding each outcome back, at less cost."""
        return _Certain(self.space, self.tasks, self._drawn(1, rng))

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        rng, space = generator(0, "predict"), self.space
        check_limit(
            "world entries",
            state.shape[:2].numel() * _DRAWS * max(space.state.width, 1),
            "Ask fewer at a time.",
        )
        worlds, log_weight = self.weighted_worlds(_DRAWS, rng)
        repeated = torch.arange(worlds.shape[1]).repeat(_DRAWS // worlds.shape[1])
        drawn = worlds[:, repeated].draw(state[:, None], action[:, None], rng)
        reward, next_state, terminated = (self._public(part.movedim(1, 2)) for part in drawn)
        weight = self._public(log_weight[:, None, repeated].softmax(-1)).expand_as(reward)
        reached: Distribution | None = None
        if space.next_state is not None and space.state.shape:
            reached = EmpiricalVector(next_state, weight, self._log_marginal("next_state", state, action))
        elif space.next_state is not None:
            empty = weight.new_zeros(*weight.shape[:-1], space.state.width)
            reached = Categorical(empty.scatter_add(-1, next_state, weight), validate_args=False)
        ending = Bernoulli((weight * terminated).sum(-1).clamp(0, 1), validate_args=False)
        rewards = Empirical(reward, weight, self._log_marginal("reward", state, action))
        return Prediction(rewards, reached, ending if space.terminated else None)

    def _log_marginal(self, part: str, state: Tensor, action: Tensor) -> Callable[[Tensor], Tensor] | None:
        """The exact `log_prob` of one value of this part at each input, where it is known."""
        return None


@dataclass(frozen=True, eq=False, repr=False)
class _Certain(WorldsBelief):
    """All the weight is on one world for each task."""

    space: Space
    tasks: int | None
    worlds: Simulators  # [size, 1]

    def worlds_at(self, quantile: Tensor) -> Simulators:
        return self.worlds[:, [0] * quantile.shape[1]]

    def absorb(self, history: History) -> Self:
        return self

    @property
    def key(self) -> np.ndarray:
        return self._public(self.worlds.code[:, 0].numpy())

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, worlds=self.worlds[index])
