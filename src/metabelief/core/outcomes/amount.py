"""A real reward of any shape: exact zeros, skew, counts, ratings or losses."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.core.history import History
from metabelief.core.outcomes import dirichlet_process
from metabelief.core.outcomes.amount_head import AmountHead
from metabelief.core.outcomes.conjugate import joint_chances
from metabelief.core.outcomes.conjugate_heads import ConjugateHead
from metabelief.core.outcomes.dirichlet_process import BINS, CUBES, MEAN, PULLS, SIGNS, SQUARES
from metabelief.core.outcomes.histogram import Bin, Histogram, draw_within, holds
from metabelief.core.outcomes.normal import Normal
from metabelief.core.seeds import choose

_SCORES = torch.linspace(
    -6, 6, 49, dtype=torch.float64
)  # normal scores of the edges, where there are no bins
# A surprise up to so many times a typical amount, of either sign, has its inverse cube as chance.
_FAR = 1e2, 1e6


@dataclass(frozen=True)
class Amount(Normal):
    """Its conjugate prior is a Dirichlet process. A world holds only its mean and sd, which is all that plans use.

    Training fits its bins, which are `atoms` and `ranges`, to a prior's draws. With none, amounts may have any
    unit, and the predictive is an atom at zero beside a lognormal, or a normal where amounts have both signs.
    """

    atoms: tuple[float, ...] = ()
    ranges: tuple[Bin, ...] = ()
    # The most pulls that a prior's shape is worth, where it is only approximate.
    concentration: float | None = None

    @cached_property
    def _bins(self) -> Tensor:
        return torch.tensor(
            [*((atom, atom, 1) for atom in self.atoms), *self.ranges], dtype=torch.float64
        ).view(-1, 3)

    @property
    def scale_free(self) -> bool:
        return not len(self._bins)

    @property
    def negatable(self) -> bool:
        return self.scale_free

    @property
    def statistics(self) -> int:
        return BINS.start + len(self._bins)

    def pool(self, cell: Tensor, total: Tensor, rows: History, cells: int) -> Tensor:
        seen = F.pad(super().pool(cell, total, rows, cells), (0, self.statistics - CUBES))
        cell, total, count = (part.flatten() for part in (cell, total, rows.count))
        seen[:, CUBES].index_add_(0, cell, count * (total / count.clamp(min=1) - seen[cell, MEAN]) ** 3)
        start, flat = cell * self.statistics, seen.view(-1)
        flat.index_add_(0, start + SIGNS.start + 1 + total.sign().long(), (count > 0).double())
        if len(self._bins):
            place, inside = self._place(total)
            flat.index_add_(0, start + BINS.start + place, (inside & (count == 1)).double())
        return seen

    def _place(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's bin, and whether it has one."""
        low, atoms = self._bins[:, 0], len(self.atoms)
        place = atoms + torch.bucketize(value, low[atoms:].contiguous(), right=True) - 1
        if atoms:
            nearest = torch.bucketize(value, (low[1:atoms] + low[: atoms - 1]) / 2)
            place = nearest.where(holds(self._bins[nearest, None], value)[:, 0], place)
        return place.clamp(min=0), holds(self._bins[place.clamp(min=0), None], value)[:, 0]

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        return dirichlet_process.merge(first, second)

    def with_moments(self, seen: Tensor, moments: Tensor) -> Tensor:
        cubes = (
            seen[..., CUBES]
            * (moments[..., SQUARES] / seen[..., SQUARES]).nan_to_num(0, 0).clamp(max=1) ** 1.5
        )
        bins = seen[..., BINS] * (moments[..., PULLS] / seen[..., PULLS].clamp(min=1))[..., None]
        return torch.cat([moments, cubes[..., None], seen[..., SIGNS], bins], -1)

    def sample_statistics(self, known: np.ndarray, count: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As if the rewards came in sums, which show no shape."""
        moments = super().sample_statistics(known, count, rng)
        return F.pad(torch.from_numpy(moments), (0, self.statistics - CUBES)).numpy()

    def predictive(self, weight: Tensor, transitions: Tensor, forecast: Tensor, payoff: Tensor) -> Histogram:
        bins, probs = self._histogram(forecast)
        shift = payoff[..., None, None] * payoff.new_tensor([1, 1, 0])
        means = forecast[..., :1] + payoff[..., None, :]  # [..., components, successors]
        joint = weight[..., None] * transitions
        mean = (joint * means).sum((-2, -1))
        variance = (joint * (forecast[..., 1:2] + (means - mean[..., None, None]) ** 2)).sum((-2, -1))
        probs = joint_chances(weight, transitions, probs).flatten(-2)
        return Histogram((bins[..., :1, :, :] + shift).flatten(-3, -2), probs, mean, variance)

    def quadrature(self, weight: Tensor, forecast: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
        scores = torch.linspace(-4, 4, nodes, dtype=torch.float64)[:, None, None]
        points = self.marginal(weight, forecast).icdf(torch.special.ndtr(scores))
        return points, (-(scores**2) / 2).softmax(0).expand_as(points)

    def average(self, weight: Tensor, forecast: Tensor) -> Tensor:
        mean = (weight * forecast[..., 0]).sum(-1)
        variance = (weight * (forecast[..., 1] + (forecast[..., 0] - mean[..., None]) ** 2)).sum(-1)
        return torch.stack([mean, variance.sqrt()], -1)

    def imagine(self, forecast: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        bins, probs = self._histogram(torch.from_numpy(forecast))
        place = (*np.indices(probs.shape[:-1]), choose(probs.numpy(), rng))
        return draw_within(
            bins.expand(*probs.shape, 3)[place], torch.as_tensor(rng.random(probs.shape[:-1]))
        ).numpy()

    def _histogram(self, forecast: Tensor) -> tuple[Tensor, Tensor]:
        """[..., bins, 3] and [..., bins]. Without bins of its own, a belief must have a single component."""
        if len(self._bins):
            return self._bins[None], forecast[..., 5:]
        mean, variance, below, zero, above = forecast.split(1, -1)
        mean, square = mean / (1 - zero), (variance + mean**2) / (1 - zero)
        spread = (variance / (1 - zero) - zero * mean**2).maximum(1e-24 * square)
        edges = torch.where(
            (below * above > 0) | (mean == 0),
            mean + spread.sqrt() * _SCORES,
            mean.sign() * ((spread / mean**2).log1p().sqrt() * _SCORES * mean.sign()).exp(),
        )
        chances = torch.special.ndtr(_SCORES).diff()
        middle = ((edges[..., 1:] + edges[..., :-1]) / 2 * chances).sum(-1, keepdim=True)
        edges = edges.where((below * above > 0) | (mean == 0), edges * mean / middle)
        reach = square.sqrt() * square.new_tensor(_FAR)
        low, high = torch.cat([-reach, edges[..., :-1]], -1), torch.cat([reach, edges[..., 1:]], -1)
        bins = F.pad(torch.stack([low, high], -1), (0, 1, 1, 0))
        bins[..., 0, 2] = 1
        chances = torch.cat([chances.new_tensor(_FAR) ** -3, chances])
        chances = torch.cat([zero.clamp(min=_FAR[0] ** -3), (1 - zero) * chances], -1)
        return bins, chances / chances.sum(-1, keepdim=True)

    def conjugate_head(self) -> ConjugateHead:
        if not len(self._bins):
            raise ValueError("amounts with no bins have no unit: use network=amounts, or rewards='real'")
        return AmountHead(self._bins[:, :2].mean(-1), self.concentration or math.inf)
