"""The belief of a network that remembers past tasks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.correlated import correlated_normals
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Marginals, NormalMixture
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.numerics.moments import pool_moments
from metabelief.core.spaces.features import Features
from metabelief.model.recall.memory import Memory, Recalled
from metabelief.model.recall.regression import Regression
from metabelief.model.recall.resemblance import Profile

_CHUNK = 2_000_000  # numbers in the largest tensor of one pass
_SCORES = torch.linspace(-5, 5, 41, dtype=torch.float64)  # at which each component's quantiles are tabulated


@dataclass(frozen=True)
class Encoded:
    """Results so far, as the network has read them. Rewards are in the memory's units."""

    fit: Regression
    own: Profile  # the results
    past: Profile  # the remembered tasks' shapes at the same actions
    usable: Tensor  # [tasks, past] flags on those that may be recalled


class Recaller(Protocol):
    memory: Memory
    recallable: Tensor | None

    def encode(self, seen: Recalled, moments: Tensor, usable: Tensor) -> Encoded: ...

    def decode(self, encoded: Encoded, asked: Recalled) -> Marginals: ...


@dataclass(frozen=True, eq=False, repr=False)
class RecallBelief(FeatureBelief):
    """Each action's distribution is the network's mixture; a Gaussian copula from its processes joins them."""

    network: Recaller
    space: Features
    tasks: int | None
    history: History

    def absorb(self, history: History) -> Self:
        return replace(self, history=self.history.extend(history))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, history=self.history[index])

    def _recall(self, action: Tensor) -> Recalled:
        return self.network.memory.recall(action.to(self.network.memory.units.device))

    @cached_property
    @torch.no_grad()
    def _encoded(self) -> Encoded:
        memory, usable = self.network.memory, self.network.recallable
        points, moments = _pooled(self.history, *memory.units[:2].tolist())
        usable = torch.ones(memory.shapes.shape[1], dtype=torch.bool) if usable is None else usable
        return self.network.encode(
            self._recall(points), moments.to(memory.units), usable.to(memory.units.device)[None]
        )

    @torch.no_grad()
    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        memory, encoded = self.network.memory, self._encoded
        step = max(1, _CHUNK // (self.size * (3 * encoded.own.values.shape[1] + sum(memory.shapes.shape))))
        parts = [self.network.decode(encoded, self._recall(part)).cpu() for part in action.split(step, 1)]
        inner, (centre, spread) = Marginals.join(parts), memory.units[:2].tolist()
        return Marginals(
            inner.log_weight, centre + spread * inner.mean, spread * inner.sd, spread * inner.noise
        )

    @torch.no_grad()
    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        fit = self._encoded.fit
        priors = [fit.prior_at(self._recall(action)) for _, action in (first, second)]
        whites = [fit.whitened(prior)[1] for prior in priors]
        a, b = (fit.predict(*pair)[1].mean(1).sqrt() for pair in zip(priors, whites, strict=True))
        covariance = (fit.covariance(*priors) - whites[0].mT @ whites[1]).mean(1)
        return (covariance / a[:, :, None] / b[:, None]).clamp(-1, 1).cpu()

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        def correlation(some: Tensor, others: Tensor) -> Tensor:
            matrix = self.correlation((state, action[:, some]), (state, action[:, others]))
            return matrix.where(some[:, None] != others, 1)

        scores = correlated_normals(correlation, action.shape[1], worlds, rng).mT
        return _quantiles(self.marginals(state, action).value(), scores).mT


def _pooled(history: History, centre: float, spread: float) -> tuple[Tensor, Tensor]:
    """Each task's distinct points and their standardised moments, padded to at least one row."""
    size, _, inputs = history.action.shape
    task, row = (history.count > 0).nonzero(as_tuple=True)
    count = history.count[task, row]
    keys, cell = torch.cat([task[:, None], history.action[task, row]], -1).unique(dim=0, return_inverse=True)
    owner, total = keys[:, 0].long(), (history.reward[task, row] - centre * count) / spread
    place = torch.arange(len(keys)) - torch.searchsorted(owner, owner)
    width = int(place.max()) + 1 if len(keys) else 1
    check_limit("observations", width)
    points, moments = (count.new_zeros(size, width, last) for last in (inputs, 4))
    points[owner, place] = keys[:, 1:]
    moments[owner, place] = pool_moments(cell, total, count, len(keys))
    return points, moments


def _quantiles(mixture: NormalMixture, scores: Tensor) -> Tensor:
    """[tasks, queries, worlds] the values at these standard normal `scores`, interpolated in a table."""
    values = (mixture.loc[..., None] + mixture.scale[..., None] * _SCORES).flatten(-2).sort(-1).values
    chances = mixture.cdf(values.movedim(-1, 0)).movedim(0, -1).clamp(1e-12, 1 - 1e-12)
    knots = torch.special.ndtri(chances).contiguous()
    upper = torch.searchsorted(knots, scores.contiguous()).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, upper - 1), knots.gather(-1, upper)
    share = ((scores - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
    return values.gather(-1, upper - 1).lerp(values.gather(-1, upper), share)
