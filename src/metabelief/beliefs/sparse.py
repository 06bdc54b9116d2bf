"""The sparse Dirichlet of Friedman and Singer (1999): a Dirichlet on an unknown subset of the outcomes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import gammaln
from torch import Tensor

from metabelief.core.outcomes.distributions import log_rising
from metabelief.core.outcomes.families import Family
from metabelief.core.runtime.compiled import compiled


class _Support(NamedTuple):
    cdf: np.ndarray  # [outcomes] the chance that the support has at most 1, 2, ... outcomes
    novelty: float  # the chance that the next outcome has not been seen before
    log_evidence: float  # the part of the marginal likelihood that depends on the support


@dataclass(frozen=True)
class SparseDirichlet(Family):
    """The support has k outcomes with chance ∝ k^−decay, is a uniform subset, and carries a Dirichlet.

    Parameters are the counts seen so far, so the prior's are zeros.
    """

    concentration: float = 0.2
    decay: float = 2.0

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        return params + seen

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        within = log_rising(params + self.concentration, seen).sum(-1)
        return within + self._log_evidence(params + seen) - self._log_evidence(params)

    def predictive(self, params: Tensor) -> Tensor:
        counts = _rows(params)
        chances = _predict(counts, self._novelty(_codes(counts), params.shape[-1]), self.concentration)
        return torch.from_numpy(chances).reshape(params.shape)

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        outcomes, alpha, seen = params.shape[-1], self.concentration, params > 0
        codes = _codes(_rows(params))
        fresh = codes % (outcomes + 1) < outcomes
        now, after_old, after_new = (
            torch.from_numpy(self._novelty(code, outcomes)).reshape(params.shape[:-1])
            for code in (codes, codes + outcomes + 1, codes + outcomes + 1 + fresh)
        )
        (weight, old, old_square), (unseen, new, new_square) = (
            [torch.einsum("...x,...x->...", part, values**power) for power in (0, 1, 2)]
            for part in ((params + alpha) * seen, (~seen).double())
        )
        each_old, each_new = (1 - now) / weight.clamp(min=1), now / unseen.clamp(min=1)
        # The mean square is the expected product of the next two outcomes' values.
        old_first = (1 - after_old) * (old**2 + old_square) / (weight + 1)
        old_first += after_old * old * new / unseen.clamp(min=1)
        new_first = (1 - after_new) * (old * new + (1 + alpha) * new_square) / (weight + 1 + alpha)
        new_first += after_new * (new**2 - new_square) / (unseen - 1).clamp(min=1)
        mean = each_old * old + each_new * new
        return mean, (each_old * old_first + each_new * new_first - mean**2).clamp(min=0)

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        counts = _rows(params)
        drawn = _draw(counts, *self.sizes(counts), self.concentration, rng)
        return torch.from_numpy(drawn).reshape(params.shape)

    def sizes(self, counts: Tensor | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distribution of each row's support size: slots, [...], in a table of cdfs, [distinct, outcomes]."""
        slot, supports = self._supports(_codes(_rows(counts)), counts.shape[-1])
        table = np.reshape([support.cdf for support in supports], (-1, counts.shape[-1]))
        return slot.reshape(counts.shape[:-1]), table

    def _log_evidence(self, counts: Tensor) -> Tensor:
        slot, supports = self._supports(_codes(_rows(counts)), counts.shape[-1])
        evidence = np.array([support.log_evidence for support in supports])[slot]
        return torch.from_numpy(evidence).reshape(counts.shape[:-1])

    def _novelty(self, codes: np.ndarray, outcomes: int) -> np.ndarray:
        slot, supports = self._supports(codes, outcomes)
        return np.array([support.novelty for support in supports])[slot]

    def _supports(self, codes: np.ndarray, outcomes: int) -> tuple[np.ndarray, list[_Support]]:
        """The support's posterior depends only on a row's total and its number of distinct outcomes."""
        codes, slot = np.unique(codes, return_inverse=True)
        shared = (self.concentration, self.decay, outcomes)
        return slot, [_support(*shared, *divmod(code, outcomes + 1)) for code in codes.tolist()]


def _rows(counts: Tensor | np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(counts), dtype=np.float64).reshape(-1, counts.shape[-1])


@lru_cache(maxsize=8192)
def _support(concentration: float, decay: float, outcomes: int, total: int, distinct: int) -> _Support:
    every = np.arange(1.0, outcomes + 1)
    size = every[max(distinct, 1) - 1 :]
    log_prior = -decay * np.log(size) - np.log((every**-decay).sum())
    covers = gammaln(size + 1) - gammaln(size - distinct + 1)  # the subset holds every outcome seen
    covers -= gammaln(outcomes + 1) - gammaln(outcomes - distinct + 1)
    logs = log_prior + covers + gammaln(size * concentration) - gammaln(size * concentration + total)
    chance = np.exp(logs - logs.max())
    mass = chance.cumsum()
    novelty = chance @ ((size - distinct) * concentration / (size * concentration + total)) / mass[-1]
    cdf = np.concatenate([np.zeros(outcomes - len(size)), mass / mass[-1]])
    return _Support(cdf, float(novelty), float(logs.max() + np.log(mass[-1])))


@compiled
def _codes(counts: np.ndarray) -> np.ndarray:
    """[rows] total · (outcomes + 1) + distinct outcomes."""
    rows, outcomes = counts.shape
    codes = np.empty(rows, np.int64)
    for row in range(rows):
        total = distinct = 0
        for outcome in range(outcomes):
            total += int(counts[row, outcome])
            distinct += counts[row, outcome] > 0
        codes[row] = total * (outcomes + 1) + distinct
    return codes


@compiled
def _predict(counts: np.ndarray, novelty: np.ndarray, concentration: float) -> np.ndarray:
    rows, outcomes = counts.shape
    chances = np.empty_like(counts)
    codes = _codes(counts)
    for row in range(rows):
        total, distinct = divmod(codes[row], outcomes + 1)
        known = (1 - novelty[row]) / max(total + distinct * concentration, 1.0)
        new = novelty[row] / max(outcomes - distinct, 1)
        for outcome in range(outcomes):
            count = counts[row, outcome]
            chances[row, outcome] = known * (count + concentration) if count > 0 else new
    return chances


@compiled
def draw_row(
    counts: np.ndarray, cdf: np.ndarray, concentration: float, rng: np.random.Generator, out: np.ndarray
) -> None:
    """Fill `out` with one draw of a row's chances, given its counts and the cdf of its support's size."""
    outcomes = len(counts)
    wanted = np.searchsorted(cdf, rng.random(), side="right") + 1
    total = 0.0
    for outcome in range(outcomes):
        out[outcome] = 0.0
        if counts[outcome] > 0:
            out[outcome] = rng.standard_gamma(counts[outcome] + concentration)
            total += out[outcome]
            wanted -= 1
    while wanted > 0:
        outcome = int(rng.random() * outcomes)
        if out[outcome] == 0:
            out[outcome] = max(rng.standard_gamma(concentration), 1e-300)
            total += out[outcome]
            wanted -= 1
    out *= 1 / total


@compiled
def _draw(
    counts: np.ndarray, slot: np.ndarray, cdf: np.ndarray, concentration: float, rng: np.random.Generator
) -> np.ndarray:
    chances = np.empty_like(counts)
    for row in range(len(counts)):
        draw_row(counts[row], cdf[slot[row]], concentration, rng, chances[row])
    return chances
