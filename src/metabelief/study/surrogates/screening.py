"""Results as a surface may take them: repeats pooled, and wild ones set apart.

Many repeats of one input are averaged before anything else, so a rare large sale counts in full. A result that then
stands far from the rest is a suspect, and it is wild if the surface fitted to the others makes it very unlikely: a
case-deletion diagnostic (Geisser, 1980). A wild result bears on its own input, and not on the surface. Where the
noise itself proves skewed, as with one visitor at each price, nothing is wild and the surface is fitted with no warp.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree

from metabelief.beliefs.features import FeatureBelief, single_pulls
from metabelief.core.limits import check_limit
from metabelief.core.numerics.moments import pool_moments

_POOLED = 5  # so many results at one input, or more, are averaged
# They then reach a scale-free model as four rows, with the same mean and standard error.
_PSEUDO_ROWS = np.array([-3, -1, 1, 3]) * np.sqrt(3 / 5)
_NEIGHBOURS = 4
_BULK = 0.6  # the least share of the space covered whose results are ordinary
_GAP = 3  # a suspect's residual is this many times the largest ordinary one
_TAIL = 1e-4  # the predictive chance beyond a wild result
_FEW_GAPS = {3: 1000, 4: 100}  # among so few results, a wild one stretches the others' range so many times
_SLIPS = 10.0 ** np.array([-3, -2, -1, 1, 2, 3])  # what a slipped decimal point multiplies a result by
_SLIP_ODDS = 3  # by which a slip must explain a wild result better than an effect of any size does
_LEAST_MISS = 0.5, 10.0  # of the others' range, by which a wild result misses: as a rule, and beyond a trend
# How far towards its end of that range the prediction lies, for a result to be beyond a trend.
_TRENDING = 0.75
_SURROUNDED = 0.75  # the others pin a value down if its sd is below this share of theirs
_LARGEST_LEAD = 2  # ranges of the other results, by which a wild one may lead them in the search
# With so many results, the noise is skewed if the ordinary ones' residuals average _BIASED standard errors, or all
# of them _OFTEN_WILD, which takes at least nine wild ones.
_SKEW_AFTER, _BIASED, _OFTEN_WILD = 50, 2, 3
_NOISY = 0.2  # provided that the ordinary residuals have this share of those results' sd
_LEVELS, _ROUNDED_UP_TO = 2**22, 256  # past so many results, a second fit costs more than a tipped tie


@dataclass(frozen=True)
class Units:
    """What is screened: each single result, and the average of each input with many."""

    cell: np.ndarray  # which distinct input
    point: np.ndarray
    gain: np.ndarray  # for each pull
    count: np.ndarray
    error: np.ndarray  # an average's standard error; NaN for a single result


@dataclass(frozen=True)
class Verdict:
    """Flags on units, and the belief that follows."""

    belief: FeatureBelief
    apart: np.ndarray  # left out of the surface
    unlikely: np.ndarray  # wild, with no wild neighbour to bear it out
    mistaken: np.ndarray  # a slipped decimal point, or contradicted by a repeat
    good: np.ndarray  # above what the others predict
    skewed: bool = False  # whether the noise is


class Screening:
    """Nothing is fitted until it is asked for, so that telling a result costs little."""

    def __init__(
        self, prior: FeatureBelief, points: np.ndarray, cell: np.ndarray, total: np.ndarray, count: np.ndarray
    ):
        """Each result is at the distinct input `points[cell]`, and is the `total` of `count` pulls."""
        self.prior, self.points = prior, points
        sums, sizes = (torch.tensor(part, dtype=torch.float64) for part in (total, count))
        self.moments = pool_moments(torch.from_numpy(cell), sums, sizes, len(points)).numpy()
        pulls, rows, mean, squares = self.moments.T
        pooled, single = np.flatnonzero(rows >= _POOLED), rows[cell] < _POOLED
        cells = np.r_[cell[single], pooled]
        error = np.r_[
            np.full(single.sum(), np.nan), np.sqrt(squares[pooled] / (rows[pooled] - 1) / pulls[pooled])
        ]
        gain = np.r_[total[single] / count[single], mean[pooled]]
        self.units = Units(cells, points[cells], gain, np.r_[count[single], pulls[pooled]], error)
        unit = np.where(single, single.cumsum() - 1, single.sum() + np.searchsorted(pooled, cell))
        self._rows = unit, total / count, count
        if prior.space.scale_free:  # its warp would take the median of skewed repeats, and not their mean
            unit = np.r_[: single.sum(), np.arange(single.sum(), len(cells)).repeat(len(_PSEUDO_ROWS))]
            gain = np.r_[
                gain[: single.sum()],
                (mean[pooled, None] + error[single.sum() :, None] * _PSEUDO_ROWS).ravel(),
            ]
            self._rows = (
                unit,
                gain,
                np.r_[count[single], pulls[pooled].repeat(len(_PSEUDO_ROWS)) / len(_PSEUDO_ROWS)],
            )
        check_limit("observations", len(points), "Round the inputs, so that more of the results are repeats.")
        self._given(np.ones(len(cells), bool))  # the model refuses what it cannot take

    def _given(self, kept: np.ndarray, gain: np.ndarray | None = None, skewed: bool = False) -> FeatureBelief:
        unit, own, count = self._rows
        chosen = kept[unit]
        parts = self.units.point[unit[chosen]], (own if gain is None else gain)[chosen], count[chosen]
        action, mean, pulls = (torch.tensor(part, dtype=torch.float64)[None] for part in parts)
        prior = self.prior.unwarped() if skewed else self.prior
        return prior.absorb(replace(single_pulls(action[..., :0], action, mean * pulls), count=pulls))

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.units.point)

    @cached_property
    def verdict(self) -> Verdict:
        gain, size = self.units.gain, len(self.units.gain)
        none = np.zeros(size, bool)
        if size <= _NEIGHBOURS:
            return self._of_few()
        distance, near = self.tree.query(self.units.point, _NEIGHBOURS + 1)
        others = np.argsort(near == np.arange(size)[:, None], kind="stable")[:, :_NEIGHBOURS]
        near = np.take_along_axis(near, others, 1)
        verdict = self._tried(_suspects(gain, near, np.mean(distance, 1) + 1e-12), near)
        # The neighbours alone rule skew out in most studies, with no surface to fit.
        if size >= _SKEW_AFTER and _bias(gain - np.median(gain[near], 1)) > _BIASED:
            ordinary = ~verdict.apart
            residual = gain - verdict.belief.value(action=self.units.point).mean.numpy()
            skewed = _bias(residual[ordinary]) > _BIASED or _bias(residual) > _OFTEN_WILD
            if skewed and residual[ordinary].std() > _NOISY * gain[ordinary].std():
                return Verdict(self._given(~none, skewed=True), none, none, none, none, skewed=True)
        return verdict

    def _of_few(self) -> Verdict:
        """Two or three results are too few for a surface to judge a further one by, so their range does."""
        gain = self.units.gain
        wild, good = np.zeros(len(gain), bool), gain > np.median(gain)
        if len(gain) in _FEW_GAPS:
            far = np.abs(gain - np.median(gain)).argmax()
            wild[far] = 0 < _FEW_GAPS[len(gain)] * np.ptp(np.delete(gain, far)) < np.ptp(gain)
        apart = wild & ~good
        return Verdict(self._given(~apart), apart, wild, np.zeros_like(wild), good)

    def _tried(self, suspects: np.ndarray, near: np.ndarray) -> Verdict:
        units, size = self.units, len(suspects)
        none = np.zeros(size, bool)
        while True:  # each suspect that is cleared may explain further ones
            belief = self._given(~suspects)
            if not suspects.any():
                return Verdict(belief, none, none, none, none)
            wild, good, slipped, surrounded = flags = np.zeros((4, size), bool)
            flags[:, suspects] = _against(belief, units, suspects)
            if (wild == suspects).all():
                break
            suspects = wild
        alone = wild & ~(wild[near[:, :2]] & (good[near[:, :2]] == good[:, None])).any(1)
        mistaken = (wild & slipped) | (alone & np.isin(units.cell, units.cell[~wild]))
        mistaken &= np.isnan(units.error)
        # Where results are sparse, or there are several, a very good one is a discovery: the surface must learn of it.
        apart = mistaken | (wild & (~good | (surrounded & alone)))
        belief = belief if (apart == suspects).all() else self._given(~apart)
        return Verdict(belief, apart, alone | mistaken, mistaken, good)

    @cached_property
    def guide(self) -> FeatureBelief:
        """The belief that suggestions rest on. A wild result that is good stays in, cut short, to draw the search.

        A scale-free model is given gains on a fine grid from 0 to 1. A change of units then leaves no rounding
        errors, which could tip a near tie in the search.
        """
        verdict, (unit, gain, _) = self.verdict, self._rows
        kept, ordinary = ~verdict.apart | (verdict.good & ~verdict.mistaken), gain[~verdict.apart[unit]]
        gain = gain.clip(max=ordinary.max() + _LARGEST_LEAD * np.ptp(ordinary))
        if self.prior.space.scale_free and len(gain) <= _ROUNDED_UP_TO:
            gain = np.round((gain - ordinary.min()) / (np.ptp(ordinary) or 1) * _LEVELS) / _LEVELS
        elif not verdict.apart.any():
            return verdict.belief
        return self._given(kept, gain, verdict.skewed)


def _bias(residual: np.ndarray) -> float:
    return float(abs(residual.sum()) / (np.linalg.norm(residual) or 1))


def _suspects(gain: np.ndarray, near: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Flags on results past a gap in the distances from the median: that of all, or that of their neighbours.

    Each result weighs as much as the `room` around it, or a search that has converged would outvote all it explored.
    """
    order = np.argsort(gain)
    median = gain[order[np.searchsorted(room[order].cumsum(), room.sum() / 2)]]
    flags = np.zeros(len(gain), bool)
    for residual in (np.abs(gain - median), np.abs(gain - np.median(gain[near], 1))):
        order = np.argsort(residual)
        size, bulk = residual[order], room[order].cumsum() >= _BULK * room.sum()
        bulk[: _NEIGHBOURS - 1] = False
        # A gap matters only if what lies past it is large beside the range of what comes before.
        spans = np.maximum.accumulate(gain[order]) - np.minimum.accumulate(gain[order])
        gaps = np.flatnonzero(
            bulk[:-1] & (size[:-1] > 0) & (size[1:] > np.maximum(_GAP * size, spans / 2)[:-1])
        )
        if len(gaps) and (~flags[order[: gaps[0] + 1]]).sum() >= _NEIGHBOURS:
            flags[order[gaps[0] + 1 :]] = True
    return flags


def _against(belief: FeatureBelief, units: Units, chosen: np.ndarray) -> np.ndarray:
    """[4, chosen] flags from a belief that lacks these units: wild, good, a slipped decimal, pinned down by others."""
    action, gain, count = (
        torch.tensor(part[chosen])[None].double() for part in (units.point, units.gain, units.count)
    )
    marginals = belief.marginals(action[..., :0], action)
    usual = 1 if marginals.pulls is None else marginals.pulls
    outcome = replace(
        marginals, noise=marginals.noise * (usual / count[..., None]).sqrt(), pulls=None
    ).outcome()
    slips = torch.from_numpy(_SLIPS)[:, None, None]
    density = (outcome.log_prob(gain * slips).exp() * slips).sum(0)
    slipped = density * 2 * (gain - outcome.mean).abs() > _SLIP_ODDS
    chance, miss, ordinary = outcome.cdf(gain), gain - outcome.mean, units.gain[~chosen]
    # Steep growth outruns a Gaussian process, so a result that continues a trend must miss by far more.
    place = (outcome.mean - ordinary.min()) / np.ptp(ordinary)
    least = torch.where(torch.where(miss > 0, place, 1 - place) > _TRENDING, *_LEAST_MISS[::-1]) * np.ptp(
        ordinary
    )
    wild = (chance.minimum(1 - chance) < _TAIL) & (miss.abs() > least)
    surrounded = marginals.value().stddev < _SURROUNDED * ordinary.std()
    # An average that one of its repeats has carried off says nothing of its neighbours either.
    surrounded |= torch.from_numpy(units.error[chosen]) > miss.abs() / _GAP
    return torch.cat([wild, miss > 0, slipped, surrounded]).numpy()
