"""Self-normalised importance sampling from the prior. On a grid of tasks it is quadrature."""

import copy
from collections.abc import Callable
from typing import Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.filter import weights_key
from metabelief.beliefs.simulators import Simulators
from metabelief.beliefs.weighted import WorldsBelief
from metabelief.core.history import History
from metabelief.core.limits import check_limit

_CHUNK = 2**17  # (particle, row) pairs in one call of the likelihood


@runtime_checkable
class _StatesMarginals(Protocol):
    """Worlds that know the likelihood of some parts of an outcome on their own."""

    @property
    def marginal_parts(self) -> tuple[str, ...]: ...

    def log_marginal(self, part: str, state: Tensor, action: Tensor, value: Tensor) -> Tensor: ...


class ParticleBelief(WorldsBelief):
    """Fixed worlds, shared by every task and every later belief, weighted by their likelihood."""

    _forked = False  # whether tasks share rows of `_log_weight`, as forks do until they see different things

    def __init__(self, particles: Simulators, tasks: int | None, log_weight: Tensor) -> None:
        """`particles` and their prior `log_weight` are [particles]."""
        self.space, self.particles, self.tasks = particles.space, particles, tasks
        self._log_weight, self._row = log_weight[None], torch.zeros(batch_size(tasks), dtype=torch.long)
        self._forked = True

    @classmethod
    def over(cls, particles: Simulators, tasks: int | None, weight: np.ndarray | None = None) -> Self:
        """The belief before any observation. The particles weigh the same by default."""
        weight = np.ones(particles.shape) if weight is None else weight
        return cls(particles, tasks, torch.from_numpy(np.log(weight / weight.sum())))

    @property
    def log_weight(self) -> Tensor:
        """[size, particles], normalised."""
        check_limit("world entries", self.size * self.particles.shape[0], "Use fewer particles or tasks.")
        return self._log_weight[self._row]

    @property
    def effective_particles(self) -> Tensor:
        """[*batch] the effective sample size. Below a few dozen random draws, the belief is only a rough guide."""
        return self._public(1 / (2 * self.log_weight).exp().sum(-1))

    def absorb(self, history: History) -> Self:
        after, total = copy.copy(self), self.log_weight
        for task, rows in self._chunks(history.rows):
            seen = history[task, rows]
            if seen.count.any():
                total[task] += self._log_likelihood(seen).where(seen.count[..., None] > 0, 0).sum(1)
        after._log_weight, after._row, after._forked = total.log_softmax(-1), torch.arange(self.size), False
        return after

    def _log_likelihood(self, seen: History) -> Tensor:
        """[tasks, rows, particles]"""
        if (seen.count > 1).any():
            raise ValueError(
                "this prior's log_likelihood is of one outcome: give one row a pull, with no `count`"
            )
        seen = seen[:, :, None, None]
        return self.particles.log_prob(seen.state, seen.action, seen.outcome)[..., 0]

    def _chunks(self, rows: int) -> list[tuple[slice, slice]]:
        """(tasks, rows) that together cover [size, rows]."""
        pairs = max(_CHUNK // self.particles.shape[0], 1)
        wide = max(min(rows, pairs), 1)
        tall = pairs // wide
        return [
            (slice(task, task + tall), slice(row, row + wide))
            for task in range(0, self.size, tall)
            for row in range(0, rows, wide)
        ]

    def worlds_at(self, quantile: Tensor) -> Simulators:
        if not self._forked:
            return self.particles[pick(self.log_weight.exp(), quantile[..., 0])]
        index = torch.empty(quantile.shape[:2], dtype=torch.long)
        for row in self._row.unique():
            forks = self._row == row
            picked = pick(self._log_weight[row, None].exp(), quantile[forks].view(1, -1))
            index[forks] = picked.view(-1, index.shape[1])
        return self.particles[index]

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[Simulators, Tensor]:
        """All the particles if they are few enough, and otherwise a stratified resample."""
        if self.particles.shape[0] > worlds:
            return super().weighted_worlds(worlds, rng)
        return self.particles[torch.arange(self.particles.shape[0]).expand(self.size, -1)], self.log_weight

    def _log_marginal(self, part: str, state: Tensor, action: Tensor) -> Callable[[Tensor], Tensor] | None:
        particles = self.particles
        if not isinstance(particles, _StatesMarginals) or part not in particles.marginal_parts:
            return None

        def log_prob(value: Tensor) -> Tensor:
            value, log_weight = (value[None] if self.tasks is None else value), self.log_weight
            result = log_weight.new_empty(action.shape[:2])
            for chunk in self._chunks(action.shape[1]):
                each = particles.log_marginal(
                    part, *(x[chunk][:, :, None, None] for x in (state, action, value))
                )
                result[chunk] = (log_weight[chunk[0], None] + each[..., 0]).logsumexp(-1)
            return self._public(result)

        return log_prob

    @property
    def key(self) -> np.ndarray:
        return self._public(weights_key(self.log_weight))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        chosen = copy.copy(self)
        chosen.tasks, chosen._row, chosen._forked = tasks, self._row[index], True
        return chosen


def even_quantiles(tasks: int, number: int) -> Tensor:
    return (torch.arange(number, dtype=torch.float64).expand(tasks, -1) + 0.5) / number


def pick(weight: Tensor, quantile: Tensor) -> Tensor:
    """[tasks, draws] the particle at each quantile of its task's weights."""
    edges = weight.cumsum(-1)
    return torch.searchsorted(edges, quantile * edges[:, -1:], right=True).clamp(max=weight.shape[1] - 1)
