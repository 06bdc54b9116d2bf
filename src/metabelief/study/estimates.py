"""What a study believes of each action: its mean, an interval, and its chance of being the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metabelief.study.state import State
from metabelief.study.surrogates.base import Means
from metabelief.study.trials import DONE, FAILED, PENDING

_MIDPOINTS = (np.arange(16) + 0.5) / 16  # the quantiles over which a bounded mean is averaged
_RIVALS = 512  # of a space's untried points, those with the highest upper ends that may be its best


@dataclass(frozen=True)
class Best:
    """The tried point with the best posterior mean, and a credible interval for that mean."""

    params: dict[str, Any]
    mean: float
    low: float
    high: float
    observed: float  # the average of its results
    id: int  # of its first finished trial
    row: int  # of the summary


class _Bounded:
    """Means that are censored at the outcome's bounds."""

    def __init__(self, free: Means, bounds: np.ndarray) -> None:
        self.free, self.bounds, self.contenders = free, bounds, free.contenders
        grid = free.quantiles(_MIDPOINTS)
        cut = grid.clip(*bounds)
        self.mean = np.where((cut == grid).all(0), free.mean, cut.mean(0)).clip(*bounds)

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        return self.free.quantiles(chances).clip(*self.bounds)

    def draws(self, places: np.ndarray) -> np.ndarray:
        return self.free.draws(places).clip(*self.bounds)


def _posterior(
    state: State, rows: np.ndarray, level: float, rng: np.random.Generator
) -> tuple[Means, np.ndarray]:
    """These rows' mean gains, and [2, rows] the ends of their central intervals, stretched to hold them."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}")
    gains, bounds = state.fit.means(state.actions[rows], rng), np.array(state.options.bounds)
    if np.isfinite(bounds).any():
        gains = _Bounded(gains, np.sort(state.options.surrogate.gain(bounds, np.ones(2))))
    low, high = gains.quantiles(np.array([1 - level, 1 + level]) / 2)
    return gains, np.stack([np.minimum(low, gains.mean), np.maximum(high, gains.mean)])


def _observed(state: State) -> np.ndarray:
    done = state.trials.having(DONE)
    pulls = state.pulls(DONE)
    return np.bincount(done.row, done.value, len(pulls)) / np.where(pulls, pulls, np.nan)


def best(state: State, level: float, rng: np.random.Generator) -> Best:
    tried = np.flatnonzero(state.pulls(DONE))
    if not len(tried):
        raise ValueError("no trial has a result yet, so there is no best")
    tried = tried[state.options.inside[tried]] if state.options.inside[tried].any() else tried
    gains, ends = _posterior(state, tried, level, rng)
    value, trials = state.options.surrogate.value, state.trials
    place = gains.mean.argmax()
    row = tried[[place]]
    low, high = np.sort(value(ends[:, place])).tolist()
    first = np.flatnonzero((trials.row == row) & (trials.state == DONE) & (trials.count > 0))[0]
    observed = _observed(state)[row].item()
    mean = float(value(gains.mean[place]))
    return Best(state.options.params(row)[0], mean, low, high, observed, int(first), row.item())


def summary(state: State, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """The statistics of every row. One that has only ever failed, or is outside the space, cannot be the best."""
    size, value = len(state.options.frame), state.options.surrogate.value
    mean, ends, chance, loss = np.zeros(size), np.zeros((2, size)), np.zeros(size), np.full(size, np.nan)
    if size:
        gains, ends = _posterior(state, np.arange(size), level, rng)
        mean, sound = gains.mean, np.flatnonzero(~state.broken & state.options.inside)
        if len(sound):
            leader = sound[mean[sound].argmax()]
            chance, regret = _contest(state, sound, leader, gains, ends[1])
            if state.options.endless:
                regret = max(regret, _regret_in_space(state, sound, leader, ends[1], level, rng))
            loss[sound] = regret + mean[leader] - mean[sound]
    unscaled = state.options.automatic or state.options.surrogate.scale_free
    if unscaled and not state.pulls(DONE).any():  # nothing yet says what size an outcome has
        mean, ends, loss = mean * np.nan, ends * np.nan, loss * np.nan
    low, high = np.sort(value(ends), axis=0)
    return pd.DataFrame(
        {
            "pulls": state.pulls(DONE),
            "pending": state.pulls(PENDING),
            "failed": state.pulls(FAILED),
            "observed": _observed(state),
            "unlikely": state.fit.unlikely(state.actions),
            "mean": value(mean),
            "low": low,
            "high": high,
            "p_best": chance,
            "expected_loss": loss,
        }
    )


def _regret_in_space(
    state: State, rows: np.ndarray, leader: int, upper: np.ndarray, level: float, rng: np.random.Generator
) -> float:
    """The expected loss of settling on `leader`, beside the best of `rows` and of the points not tried."""
    wide, sampled = state.widened(0, rng)
    rows = np.union1d(
        rows[np.argsort(-upper[rows])[: _RIVALS // 4]], np.r_[leader, sampled[~wide.broken[sampled]]]
    )
    gains, ends = _posterior(wide, rows, level, rng)
    place = np.searchsorted(rows, leader)
    worlds = gains.draws(np.r_[place, np.setdiff1d(np.argsort(-ends[1])[:_RIVALS], place)])
    return float((worlds.max(-1) - worlds[:, 0]).mean())


def _contest(
    state: State, rows: np.ndarray, leader: int, gains: Means, upper: np.ndarray
) -> tuple[np.ndarray, float]:
    """Every row's chance of being the best of `rows`, and the expected loss of settling on `leader`."""
    twin = state.options.twin
    distinct = np.unique(twin[rows])
    if len(distinct) > gains.contenders:  # only those with the highest upper ends may then be the best
        distinct = np.union1d(distinct[np.argsort(-upper[distinct])[: gains.contenders - 1]], twin[leader])
    worlds = gains.draws(distinct)
    top = worlds.max(-1, keepdims=True)
    wins = worlds == top
    chance = np.zeros(len(twin))
    chance[distinct] = (wins / wins.sum(-1, keepdims=True)).mean(0)
    regret = (top[:, 0] - worlds[:, np.searchsorted(distinct, twin[leader])]).mean()
    return chance[twin] / np.bincount(twin)[twin], regret
