"""A prior's own tasks as worlds that can be stepped: for exact and particle beliefs, never for a learned one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.history import Step
from metabelief.core.runtime.once import once
from metabelief.core.seeds import generator
from metabelief.priors.base import Prior, Tasks, calling, count, take

_SCALING_TASKS = 1024  # drawn to find each parameter's mean and sd
_MEAN_DRAWS = 16  # outcomes that are averaged, where a prior states no mean
_IMPOSSIBLE = -1e4  # stands for log 0, so that weights can always be normalised


@dataclass(frozen=True, eq=False)
class _Table:
    prior: Prior
    tasks: Tasks

    @once
    def code(self) -> Tensor:
        usual = self.prior.parameter_vectors(self.prior.sample_tasks(_SCALING_TASKS, generator(0, "scaling")))
        spread = usual.std(0)
        return torch.from_numpy(
            (self.prior.parameter_vectors(self.tasks) - usual.mean(0)) / np.where(spread, spread, 1)
        )


@dataclass(frozen=True, eq=False)
class PriorWorlds(Simulators):
    """Rows of a table of tasks, stepped by the prior itself."""

    table: _Table
    index: Tensor  # [*shape]

    @classmethod
    def of(cls, prior: Prior, tasks: Tasks) -> Self:
        """[tasks]"""
        return cls(_Table(prior, tasks), torch.arange(count(tasks)))

    @property
    def prior(self) -> Prior:
        return self.table.prior

    @property
    def space(self) -> Any:  # type: ignore[override]
        return self.prior.space

    @property
    def code(self) -> Tensor:
        return self.table.code[self.index]

    @property
    def shape(self) -> torch.Size:
        return self.index.shape

    def __getitem__(self, index: Any) -> Self:
        return replace(self, index=self.index[index])

    def draw(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        reward, next_state, ended = self._rowwise(partial(self.prior.checked_step, rng=rng), state, action)
        return Step(reward, next_state, ended.double())

    def mean(self, state: Tensor, action: Tensor) -> Step:
        rng = generator(0, "mean")
        draws = [self.draw(state, action, rng) for _ in range(_MEAN_DRAWS)]
        reward, next_state, ended = map(torch.stack, zip(*draws, strict=True))
        usual = next_state.mean(0) if self.space.state.shape else next_state.mode(0).values
        return Step(reward.mean(0), usual, ended.mean(0))

    def log_prob(self, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        def checked(tasks: Tasks, *rows: np.ndarray) -> tuple[np.ndarray]:
            with calling(self.prior, "log_likelihood"), np.errstate(divide="ignore"):
                result = np.asarray(self.prior.log_likelihood(tasks, *rows), float)
                if result.shape != (count(tasks),) or not (result < np.inf).all():
                    raise ValueError("it must give one number a task, and neither NaN nor +inf")
            return (np.where(result > -np.inf, result, _IMPOSSIBLE),)

        return self._rowwise(checked, state, action, outcome.reward, outcome.next_state)[0]

    def reset(self, rng: np.random.Generator) -> Tensor:
        return self._start(rng, anywhere=False)

    def sample_states(self, rng: np.random.Generator) -> Tensor:
        return self._start(rng, anywhere=True)

    def _start(self, rng: np.random.Generator, *, anywhere: bool) -> Tensor:
        state = self.prior.checked_reset(
            take(self.table.tasks, self.index.flatten().numpy()), rng, anywhere=anywhere
        )
        return torch.from_numpy(state).reshape(*self.shape, *state.shape[1:])

    def _rowwise(self, method: Callable[..., tuple[np.ndarray, ...]], *columns: Tensor) -> list[Tensor]:
        """A method of the prior, which takes one row a task, on (state, action[, reward, next_state])."""
        space = self.space
        parts = [space.state.shape, space.action.shape, (), space.state.shape if space.next_state else ()]
        pairs = list(zip(columns, parts, strict=False))
        leading = torch.broadcast_shapes(
            (*self.shape, 1), *(x.shape[: x.ndim - len(part)] for x, part in pairs)
        )
        tasks = take(self.table.tasks, self.index[..., None].expand(leading).flatten().numpy())
        rows = (x.expand(*leading, *part).reshape(leading.numel(), *part).numpy() for x, part in pairs)
        return [torch.from_numpy(x).reshape(*leading, *x.shape[1:]) for x in method(tasks, *rows)]
