"""A distribution made of atoms and flat bins, and the choice of those bins from a sample."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from torch.distributions import Categorical

from metabelief.core.numerics.univariate import Univariate

Bin = tuple[
    float, float, float
]  # low, high and step; with step 0 it is continuous, and else holds `high` too

_MOST_ATOMS, _ATOM_SHARE = 24, 1e-3
_CUTS = ndtr(np.linspace(-3.3, 3.9, 29))  # quantiles, closer together in the tails
_NEIGHBOURS = 50  # a gap wider than so many values on each side together is a hole in the support
_TAIL = 10  # the outermost bins, which are all but empty, are this many ranges wide
_ROUNDING = 1e-6  # values that went through float32 or a text file still match their atoms


def fit_bins(values: np.ndarray) -> tuple[tuple[float, ...], tuple[Bin, ...]]:
    """Values that often recur, as atoms, and then bins for the rest, which keep its sign and any common step."""
    distinct, counts = np.unique(values, return_counts=True)
    often = np.argsort(-counts, kind="stable")[:_MOST_ATOMS]
    atoms = np.sort(distinct[often[counts[often] >= max(2, _ATOM_SHARE * len(values))]])
    rest = np.sort(values[~np.isin(values, atoms)])
    if not len(rest):
        return tuple(atoms.tolist()), ()
    whole = not (distinct % 1).any() and np.abs(distinct).max() < 2**53
    step = float(np.gcd.reduce(np.diff(distinct).astype(np.int64))) if whole else 0.0
    place, gaps = np.arange(len(rest) - 1), np.diff(rest)
    around = rest[(place + _NEIGHBOURS).clip(max=len(gaps))] - rest[(place - _NEIGHBOURS).clip(0)] - gaps
    holes = place[(gaps > around + step) & (place >= _NEIGHBOURS) & (place < len(gaps) - _NEIGHBOURS)]
    holes = holes[np.argsort(-gaps[holes])[:_MOST_ATOMS]]
    reach = _TAIL * max(np.ptp(rest), step)
    low, high = rest[0] - reach, rest[-1] + reach + step
    if rest[0] >= 0:
        low = max(low, rest[0] % step if step else 0)
    if rest[-1] <= 0:
        high = min(high, rest[-1] % step + step if step else 0)
    cuts = np.quantile(rest, [0, *_CUTS], method="lower")
    edges = np.unique([low, *cuts, *rest[holes] + step, *rest[holes + 1], rest[-1] + step, high]).tolist()
    return tuple(atoms.tolist()), tuple((start, end - step, step) for start, end in pairwise(edges))


def holds(bins: Tensor, value: Tensor) -> Tensor:
    """[..., bins] flags on the `bins`, [..., bins, 3], that can give `value`."""
    (low, high, step), value = bins.unbind(-1), value[..., None]
    nearest = (low + ((value - low) / step).round() * step).clamp(low, high)
    return torch.where(
        step > 0, (value - nearest).abs() <= _ROUNDING * nearest.abs(), (low <= value) & (value < high)
    )


def draw_within(bins: Tensor, uniform: Tensor) -> Tensor:
    """A value from each of `bins`, [..., 3], for numbers from 0 to 1."""
    low, high, step = bins.unbind(-1)
    offset = uniform * (high - low + step)
    return low + torch.where(step > 0, (offset / step).floor() * step, offset)


class Histogram(Univariate):
    """`bins` is [..., bins, 3] and `probs` [..., bins]. The moments are given, as bins would blur them.

    `log_prob` is a mass at an atom or a whole number, and a density elsewhere.
    """

    def __init__(self, bins: Tensor, probs: Tensor, mean: Tensor, variance: Tensor) -> None:
        self.bins = bins.expand(*probs.shape, 3)
        self.probs = probs
        self._mean = mean
        self._variance = variance
        super().__init__(probs.shape[:-1], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._mean

    @property
    def variance(self) -> Tensor:
        return self._variance

    def log_prob(self, value: Tensor) -> Tensor:
        low, high, step = self.bins.unbind(-1)
        each = self.probs * holds(self.bins, torch.as_tensor(value).double())
        each = each * step.where(step > 0, 1) / (high - low + step).clamp(min=1e-300)
        mass = (each * (step > 0)).sum(-1)
        return mass.where(mass > 0, each.sum(-1)).log()

    def cdf(self, value: Tensor) -> Tensor:
        low, high, step = self.bins.unbind(-1)
        past = torch.as_tensor(value).double()[..., None] - low
        past = torch.where(step > 0, ((past / step).floor() + 1) * step, past)
        return (self.probs * (past / (high - low + step).clamp(min=1e-300)).clamp(0, 1)).sum(-1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        index = Categorical(self.probs).sample(sample_shape)
        bins = self.bins.expand(*index.shape, -1, 3).take_along_dim(index[..., None, None], -2)[..., 0, :]
        return draw_within(bins, torch.rand(index.shape, dtype=torch.float64))
