"""The one interface behind learned, exact and particle posteriors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from metabelief.beliefs.simulators import WeightedWorlds
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.space import Space

_SUMMARY_WORLDS, _SUMMARY_ACTIONS = 256, 8


@dataclass(frozen=True)
class Prediction:
    """Marginal predictive distributions of one more outcome at each query, with batch shape [*batch, queries]."""

    reward: Distribution
    next_state: Distribution | None = None  # a Categorical over ids, or one whose event is the whole vector
    terminated: Distribution | None = None  # a Bernoulli, where endings are learned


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
        terminated: Any = None,
    ) -> Self:
        """The belief after these observations. With `count`, a reward is the sum over that many pulls."""
        rows = {"action": action, "reward": reward, "next_state": next_state, "count": count}
        state = _either(state, context)
        return self.absorb(self.space.read_history(self.tasks, state=state, terminated=terminated, **rows))

    def predict(self, *, action: Any, state: Any = None, context: Any = None) -> Prediction:
        """The marginal distribution of the next outcome at each input."""
        return self._predict(
            *self.space.read_inputs(self.tasks, state=_either(state, context), action=action)
        )

    def rollout(self, *, action: Any, state: Any = None, context: Any = None, seed: Seed = None) -> History:
        """Imagine an outcome for each action in turn, each fed back before the next. Shape [*batch, steps].

        `state` is where each task starts; a `context` is one for each step. Rows after an ending have count 0.
        """
        space, rng, given = self.space, generator(seed), _either(state, context)
        if space.next_state is None:
            states, actions = space.read_inputs(self.tasks, state=given, action=action)
        else:
            _, actions = space.read_inputs(self.tasks, state=space.state.zeros(), action=action)
            if given is None:
                raise ValueError("state is required")
            states = space.state.read("state", given).reshape(-1, 1, *space.state.shape)
            if len(states) not in (1, self.size):
                raise ValueError("a rollout takes one starting state a task")
        if not actions.shape[1]:
            raise ValueError("a rollout takes at least one action")
        belief, steps, here = self, [], states[:, :1].expand(self.size, 1, *space.state.shape)
        live = torch.ones(self.size, 1, dtype=torch.float64)
        for step, chosen in enumerate(actions.split(1, dim=1)):
            row = belief.imagine(states[:, step, None] if space.next_state is None else here, chosen, rng)
            steps.append(replace(row, count=live, reward=row.reward * live))
            belief, here, live = belief.assume(steps[-1]), row.next_state, live * (1 - row.terminated)
        return self._public(History.extend(*steps))

    def assume(self, history: History) -> Self:
        """`absorb`, for imagined rows, where a cheaper update will do."""
        return self.absorb(history)

    def summary(self, state: Tensor) -> Tensor:
        """[size, width] the posterior in a fixed number of features, for a policy that is in `state`, [size, *part].

        Here, the mean and then the sd of the worlds' codes; without worlds, of each outcome of a few fixed actions.
        """
        rng = generator(0, "summary")
        if isinstance(self, WeightedWorlds):
            worlds, log_weight = self.weighted_worlds(_SUMMARY_WORLDS, rng)
            code, weight = worlds.code, log_weight.exp()[..., None]
            mean = (weight * code).sum(1)
            return torch.cat([mean, (weight * (code - mean[:, None]) ** 2).sum(1).sqrt()], -1)
        part = self.space.action
        actions = (
            torch.from_numpy(part.sample((_SUMMARY_ACTIONS,), rng))
            if part.shape
            else torch.arange(max(part.width, 1))
        )
        batch = self if self.tasks else self.fork(1)
        prediction = batch._predict(
            state[:, None].expand(-1, len(actions), *state.shape[1:]),
            actions.expand(self.size, *actions.shape),
        )
        said = [getattr(prediction, name) for name in self.space.outcomes]
        parts = [(one.probs,) if isinstance(one, Categorical) else (one.mean, one.stddev) for one in said]
        return torch.cat([moment.flatten(1) for moments in parts for moment in moments], -1)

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
    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Any:
        """Joint draws of the task, [*batch, worlds]: tables, simulators, or a function's values at the points `at`."""

    @abstractmethod
    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        """An outcome from the predictive at each checked input, [size, queries], drawn independently."""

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
