"""The one interface behind learned, exact and particle posteriors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.seeds import Seed
from metabelief.core.space import Space


@dataclass(frozen=True)
class Prediction:
    """Marginal predictive distributions of one more outcome at each query, with batch shape [*batch, queries]."""

    reward: Distribution
    next_state: Categorical | None = None


class Draws(Protocol):
    """Joint draws of the unknown task."""

    @property
    def mean_reward(self) -> Tensor: ...


class Belief(ABC):
    """An immutable posterior over one task, or over each task of a batch.

    Arguments have shape [*batch, observations, *features] and may be lists, arrays or tensors. Subclasses work
    on a leading axis of `size` tasks, which is 1 for a single belief; `_public` drops it from results.
    """

    space: Space
    tasks: int | None  # None for a single belief

    @property
    def size(self) -> int:
        return self.tasks or 1

    def update(
        self,
        *,
        action: Any,
        reward: Any = None,
        state: Any = None,
        next_state: Any = None,
        count: Any = None,
        context: Any = None,
    ) -> Self:
        """The belief after these observations. With `count`, a reward is the sum over that many pulls."""
        rows = {"action": action, "reward": reward, "next_state": next_state, "count": count}
        return self.absorb(self.space.read_history(self.tasks, state=_either(state, context), **rows))

    def predict(self, *, action: Any, state: Any = None, context: Any = None) -> Prediction:
        """The marginal distribution of the next outcome at each input."""
        return self._predict(
            *self.space.read_inputs(self.tasks, state=_either(state, context), action=action)
        )

    def __getitem__(self, index: Any) -> Self:
        """One task of a batch, or a new batch. Repeating an index forks that task."""
        if self.tasks is None:
            raise ValueError("a single belief cannot be indexed; fork(n) makes a batch of it")
        chosen = torch.arange(self.tasks)[index]
        return self._select(chosen.reshape(-1), len(chosen) if chosen.ndim else None)

    def fork(self, copies: int) -> Self:
        """A batch with each task `copies` times in a row."""
        check_limit("tasks", self.size * whole("copies", copies))
        return self._select(torch.arange(self.size).repeat_interleave(copies), self.size * copies)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.space.kind}, {'single' if self.tasks is None else f'{self.tasks} tasks'})"

    def _public(self, result: Any) -> Any:
        return result[0] if self.tasks is None else result

    @abstractmethod
    def absorb(self, history: History) -> Self:
        """`update`, for rows that are already checked and shaped [size, rows]."""

    @abstractmethod
    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Draws:
        """Joint draws of the task, [*batch, worlds, ...]. Continuous inputs need the points `at`."""

    @abstractmethod
    def rollout(self, *, action: Any, state: Any = None, seed: Seed = None) -> History:
        """Imagine an outcome for each action in turn, each fed back before the next. Shape [*batch, steps]."""

    @property
    @abstractmethod
    def key(self) -> np.ndarray:
        """[*batch, width] numbers that are equal where two beliefs from one source are, so that they merge."""

    @abstractmethod
    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        """`predict`, for checked inputs of shape [size, queries]."""

    @abstractmethod
    def _select(self, index: Tensor, tasks: int | None) -> Self:
        """The tasks at `index`, as a belief whose `tasks` is as given."""


def batch_size(tasks: int | None) -> int:
    """The leading size of a new belief's arrays."""
    size = 1 if tasks is None else whole("tasks", tasks)
    check_limit("tasks", size)
    return size


def _either(state: Any, context: Any) -> Any:
    if state is not None and context is not None:
        raise ValueError("give state or context, not both: a context is a contextual bandit's state")
    return context if state is None else state
