"""Compare arms within periods, when a level that they share moves with time.

An arm's mean in a period is its own mean times the period's level. Log levels are normal random effects, fitted
by penalised quasi-likelihood (Breslow and Clayton, 1993). Their variance is integrated over, so results that
are steady count almost in full. What the levels leave unknown goes back to the arms as quasi-variances (Firth
and de Menezes, 2004), that is, as fewer pulls. Any belief about separate arms can then take the result.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from metabelief.beliefs.pooled import PooledBelief
from metabelief.core.statistics import Statistics

_MOST_PERIODS = 200  # more are merged with their neighbours
_ITERATIONS = 6
_RATIOS = np.geomspace(
    0.03, 1e8, 45
)  # the levels' variance, over that with which a period measures its level
_LARGE_MOVE = 0.3  # a standard deviation of log levels; past it, its log-uniform prior falls away
_OFFSET = 10  # outcomes of both signs are raised by this many times their size, so that levels add
_RIVALS = 32  # quasi-variances fit the contrasts with this many arms, the best measured
_SELECTION = 0.25  # the most that an arm's variance grows because its traffic moved against the others'
_TINY = 1e-9


def numbered(period: np.ndarray) -> np.ndarray:
    """Each row's period as its place in time, from 0. NaN comes first."""
    distinct, place = np.unique(np.nan_to_num(period, nan=-np.inf), return_inverse=True)
    return place * min(len(distinct), _MOST_PERIODS) // len(distinct)


def cell_moments(
    index: tuple[np.ndarray, ...],
    shape: tuple[int, ...],
    total: np.ndarray,
    count: np.ndarray,
    sd: Any = np.nan,
) -> np.ndarray:
    """[*shape, 4] the pulls, rows, mean and centred sum of squares of rows that fall in the cells `index`.

    A sum that comes with its sd shows as much of the noise as its pulls would one by one.
    """
    cell, size, inside = np.ravel_multi_index(index, shape), int(np.prod(shape)), ~np.isnan(sd) * (count - 1)
    pulls, rows = np.bincount(cell, count, size), np.bincount(cell, 1 + inside, size)
    mean = np.bincount(cell, total, size) / pulls.clip(1)
    squares = np.bincount(
        cell, count * (total / count - mean[cell]) ** 2 + inside * np.nan_to_num(sd) ** 2, size
    )
    return np.stack([pulls, rows, mean, squares], -1).reshape(*shape, 4)


def restated(prior: PooledBelief, seen: Statistics, moments: np.ndarray) -> PooledBelief:
    """The belief after `seen`, whose moments by period are [tasks, arms, periods, 4]."""
    kind = prior.space.unknown_reward
    pooled = torch.from_numpy(
        moments[:, :, 0] if moments.shape[2] == 1 else at_one_level(moments, len(prior.space.values) == 2)
    )
    return prior.add(
        replace(seen, transitions=pooled[..., :1], rewards=kind.with_moments(seen.rewards, pooled))
    )


def at_one_level(moments: np.ndarray, successes: bool) -> np.ndarray:
    """[..., arms, 4] what the arms would show had every period been at the average level.

    `moments` is [..., arms, periods, 4]. Both hold pulls, rows, the mean and the centred sum of squares.
    """
    count, rows, mean, squares = np.moveaxis(moments, -1, 0)
    origin, unit = _units(count, mean, successes)
    mean, squares = (mean - origin) / unit, squares / unit**2
    pulls, own_rows = count.sum(-1), rows.sum(-1)
    degrees = (own_rows - 1).clip(0).sum(-1, keepdims=True)
    level = np.zeros_like(count[..., 0, :])
    for _ in range(_ITERATIONS):
        expected, _ = _expected(count, mean, level)
        variance = expected * (1 - expected).clip(0.05) if successes else expected
        precision = count * expected**2 / variance
        within = None if successes else (squares / variance).sum((-2, -1))[..., None]
        working = level[..., None, :] + mean / expected - 1
        target, covariance, fitted = _log_levels(precision, working, within, degrees.clip(1))
        level += (target - level).clip(-1, 1)
    expected, factor = _expected(count, mean, level)
    exposure = (count * factor).sum(-1)
    own_mean = (count * mean).sum(-1) / exposure.clip(_TINY)
    residual = ((squares + count * (mean - expected) ** 2) / factor).sum(-1)
    own_rows -= (own_rows - 1).clip(0) * (fitted / degrees.clip(1)).clip(max=1)
    own_mean = (own_mean.clip(max=1) if successes else own_mean) * unit[..., 0] + origin[..., 0]
    effective = exposure / _inflation(precision, covariance) / _selection(count)
    parts = effective, own_rows, own_mean, residual * unit[..., 0] ** 2
    return np.stack(parts, -1) * (pulls > 0)[..., None]


def _selection(count: np.ndarray) -> np.ndarray:
    """[..., arms] a further factor on each variance, by how far the arm's traffic over time is from that of all.

    An arm loses its traffic when it is behind, and so stays behind if that was chance: optional stopping.
    """
    own, overall = (
        part / part.sum(-1, keepdims=True).clip(1) for part in (count, count.sum(-2)[..., None, :])
    )
    return 1 + _SELECTION * np.abs(own - overall).sum(-1) / 2


def _units(count: np.ndarray, mean: np.ndarray, successes: bool) -> tuple[np.ndarray, np.ndarray]:
    """An origin and a unit in which no mean is negative. A rate becomes that of the rarer outcome."""
    axes = {"axis": (-2, -1), "keepdims": True}
    size = np.abs(mean).max(**axes)
    sign = np.where((count * mean).sum(**axes) < 0, -1.0, 1.0)
    if successes:
        common = (count * (np.abs(mean) - 0.5)).sum(**axes) > 0
        return sign * common, np.where(common, -sign, sign)
    return -sign * _OFFSET * size * (sign * mean < 0).any(**axes), sign * np.where(size > 0, size, 1)


def _expected(count: np.ndarray, mean: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[..., arms, periods] the means that fit these log levels, and the levels as factors that average 1."""
    factor = np.exp(level)[..., None, :]
    factor = factor / ((count * factor).sum((-2, -1)) / count.sum((-2, -1)))[..., None, None]
    own = (count * mean).sum(-1, keepdims=True) / (count * factor).sum(-1, keepdims=True).clip(_TINY)
    return own.clip(_TINY) * factor, factor


def _log_levels(
    precision: np.ndarray, working: np.ndarray, within: np.ndarray | None, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The levels' posterior mean and covariance, and the degrees of freedom that they use.

    `working` is an arm's effect plus a period's, plus noise with this `precision`. Given the sum of squares
    `within` cells, that precision has an unknown factor, and the covariance is in units of it.
    """
    periods = np.arange(precision.shape[-1])
    # Half of a level's variance is its period's own, and half is a random walk over the whole span.
    root = np.linalg.cholesky((np.eye(len(periods)) + np.minimum.outer(periods, periods) / len(periods)) / 2)
    share = precision / precision.sum(-1, keepdims=True).clip(1e-300)
    centred = working - (share * working).sum(-1, keepdims=True)
    by_period = precision.sum(-2)
    information = by_period[..., None] * np.eye(len(periods)) - precision.mT @ share
    strength, basis = np.linalg.eigh(root.T @ information @ root)
    strength, basis = strength.clip(0)[..., None, :], root @ basis
    score = (precision * centred).sum(-2, keepdims=True) @ basis

    ratio = _RATIOS / by_period.mean(-1, keepdims=True)  # [..., ratios]
    variance = ratio[..., None] / (1 + ratio[..., None] * strength)  # [..., ratios, periods], along the basis
    explained, noise = (variance * score**2).sum(-1), np.ones_like(ratio)
    if within is None:
        fit = explained / 2
    else:
        whole = (within + (precision * centred**2).sum((-2, -1))[..., None]).clip(1e-100)
        noise = (whole - explained).clip(1e-12 * whole) / degrees
        fit = -degrees / 2 * np.log(noise)
    fit -= np.log1p(ratio[..., None] * strength).sum(-1) / 2 + 2 * np.log1p(ratio * noise / _LARGE_MOVE**2)
    weight = np.exp(fit - fit.max(-1, keepdims=True))[..., None]
    weight /= weight.sum(-2, keepdims=True)

    centre = (weight * variance * score).sum(-2, keepdims=True)
    apart, noise = variance * score - centre, noise[..., None]
    covariance = (weight * apart).mT @ apart + (weight * noise * variance).sum(-2)[..., None] * np.eye(
        len(periods)
    )
    covariance = basis @ covariance @ basis.mT / (weight * noise).sum(-2, keepdims=True)
    return (centre @ basis.mT)[..., 0, :], covariance, (weight * variance * strength).sum((-2, -1))[..., None]


def _inflation(precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """[..., arms] how many times larger each arm's variance must be, for independent arms to give the contrasts'."""
    total = precision.sum(-1).clip(1e-100)
    share, alone = precision / total[..., None], 1 / total
    rivals = np.argsort(alone, -1)[..., :_RIVALS]

    def of_rivals(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, rivals, -1)[..., None, :]

    shared = share @ covariance
    own = alone + (shared * share).sum(-1)
    contrast = (
        own[..., None] + of_rivals(own) - 2 * shared @ np.take_along_axis(share, rivals[..., None], -2).mT
    )
    others = np.arange(total.shape[-1])[:, None] != rivals[..., None, :]
    quasi = alone
    for _ in range(40):  # multiplicative updates, each arm answering for its part of each contrast
        pair = quasi[..., None] + of_rivals(quasi)
        part = others * quasi[..., None] / pair
        quasi = np.maximum(quasi * ((part * contrast / pair).sum(-1) / part.sum(-1).clip(1e-300)), alone)
    return quasi / alone
