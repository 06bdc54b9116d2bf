"""What a study believes of each action: its mean, an interval, and its chance of being the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metabelief.study.state import State
from metabelief.study.surrogates.base import Means
from metabelief.study.trials import DONE, FAILED, PENDING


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


def _posterior(
    state: State, rows: np.ndarray, level: float, rng: np.random.Generator
) -> tuple[Means, np.ndarray]:
    """These rows' mean gains, and [2, rows] the ends of their central intervals."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}")
    gains = state.options.surrogate.means(state.belief, state.actions[rows], rng)
    return gains, gains.quantiles(np.array([1 - level, 1 + level]) / 2)


def _observed(state: State) -> np.ndarray:
    done = state.trials.having(DONE)
    pulls = state.pulls(DONE)
    return np.bincount(done.row, done.value, len(pulls)) / np.where(pulls, pulls, np.nan)


def best(state: State, level: float, rng: np.random.Generator) -> Best:
    tried = np.flatnonzero(state.pulls(DONE))
    if not len(tried):
        raise ValueError("no trial has a result yet, so there is no best")
    (gains, ends), value, trials = (
        _posterior(state, tried, level, rng),
        state.options.surrogate.value,
        state.trials,
    )
    place = gains.mean.argmax()
    row = tried[[place]]
    low, high = np.sort(value(ends[:, place])).tolist()
    first = np.flatnonzero((trials.row == row) & (trials.state == DONE) & (trials.count > 0))[0]
    observed = _observed(state)[row].item()
    mean = float(value(gains.mean[place]))
    return Best(state.options.params(row)[0], mean, low, high, observed, int(first), row.item())


def summary(state: State, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """The statistics of every row. One that has only ever failed cannot be the best."""
    size, value = len(state.options.frame), state.options.surrogate.value
    mean, ends, chance, loss = np.zeros(size), np.zeros((2, size)), np.zeros(size), np.full(size, np.nan)
    if size:
        gains, ends = _posterior(state, np.arange(size), level, rng)
        mean, sound = gains.mean, np.flatnonzero(~state.broken)
        if len(sound):
            chance, loss[sound] = _contest(state, sound, gains, ends[1])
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
            "mean": value(mean),
            "low": low,
            "high": high,
            "p_best": chance,
            "expected_loss": loss,
        }
    )


def _contest(
    state: State, rows: np.ndarray, gains: Means, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's chance of being the best of `rows`, and the expected loss of settling on each of those."""
    twin, leader = state.options.twin, rows[gains.mean[rows].argmax()]
    distinct = np.unique(twin[rows])
    if len(distinct) > gains.contenders:  # only those with the highest upper ends may then be the best
        distinct = np.union1d(distinct[np.argsort(-upper[distinct])[: gains.contenders - 1]], twin[leader])
    worlds = gains.draws(distinct)
    top = worlds.max(-1, keepdims=True)
    wins = worlds == top
    chance = np.zeros(len(twin))
    chance[distinct] = (wins / wins.sum(-1, keepdims=True)).mean(0)
    regret = (top[:, 0] - worlds[:, np.searchsorted(distinct, twin[leader])]).mean()
    return chance[twin] / np.bincount(twin)[twin], regret + gains.mean[leader] - gains.mean[rows]
