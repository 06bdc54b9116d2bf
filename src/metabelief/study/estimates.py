"""What a study believes of each action: its mean, an interval, and its chance of being the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.features import FeatureBelief
from metabelief.study.state import State
from metabelief.study.trials import DONE, FAILED, PENDING

_DRAWS = 4_000_000  # worlds × actions
_CONTENDERS = 2_000  # of a longer table, only this many, those with the highest upper ends, may be the best


@dataclass(frozen=True)
class Best:
    """The tried point with the best posterior mean, and a credible interval for that mean."""

    params: dict[str, Any]
    mean: float
    low: float
    high: float
    observed: float  # the average of its results
    id: int  # of its first finished trial


def means(state: State, rows: np.ndarray) -> np.ndarray:
    """[rows] the posterior mean gain."""
    belief, action = state.belief, state.actions[rows]
    law = (
        belief.value(action=action)
        if isinstance(belief, FeatureBelief)
        else belief.predict(action=action).reward
    )
    return law.mean.numpy()


def _worlds(state: State, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[worlds, rows] joint draws of the mean gain."""
    belief, action = state.belief, state.actions[rows]
    if isinstance(belief, FeatureBelief):
        return belief.sample_worlds(min(_DRAWS // len(rows), 10_000), at=action, seed=rng).mean_reward.numpy()
    worlds = int(np.clip(_DRAWS // len(state.actions), 1000, 40_000))
    return belief.sample_worlds(worlds, seed=rng).mean_reward[:, 0].numpy()[:, action]


def _interval(state: State, rows: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """[2, rows] the ends of the central interval for the mean gain."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}")
    ends, belief = [(1 - level) / 2, (1 + level) / 2], state.belief
    if not isinstance(belief, FeatureBelief):
        return np.quantile(_worlds(state, rows, rng), ends, axis=0)
    law = belief.value(action=state.actions[rows])
    return law.icdf(torch.tensor(ends, dtype=torch.float64)[:, None]).numpy()


def _observed(state: State) -> np.ndarray:
    done = state.trials.having(DONE)
    pulls = state.pulls(DONE)
    return np.bincount(done.row, done.value, len(pulls)) / np.where(pulls, pulls, np.nan)


def best(state: State, level: float, rng: np.random.Generator) -> Best:
    tried = np.flatnonzero(state.pulls(DONE))
    if not len(tried):
        raise ValueError("no trial has a result yet, so there is no best")
    gains, value = means(state, tried), state.options.surrogate.value
    row = tried[[gains.argmax()]]
    low, high = np.sort(value(_interval(state, row, level, rng)[:, 0])).tolist()
    trials = state.trials
    first = np.flatnonzero((trials.row == row) & (trials.state == DONE) & (trials.count > 0))[0]
    observed = _observed(state)[row].item()
    return Best(state.options.params(row)[0], float(value(gains.max())), low, high, observed, int(first))


def summary(state: State, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """The statistics of every row. One that has only ever failed cannot be the best."""
    rows, value = np.arange(len(state.options.frame)), state.options.surrogate.value
    gains, ends = np.zeros(0), np.zeros((2, 0))
    if len(rows):
        gains, ends = means(state, rows), _interval(state, rows, level, rng)
    chance, loss = np.zeros(len(rows)), np.full(len(rows), np.nan)
    sound = np.flatnonzero(~state.broken)
    if len(sound):
        chance, loss[sound] = _contest(state, sound, gains, ends[1], rng)
    low, high = np.sort(value(ends), axis=0)
    return pd.DataFrame(
        {
            "pulls": state.pulls(DONE),
            "pending": state.pulls(PENDING),
            "failed": state.pulls(FAILED),
            "observed": _observed(state),
            "mean": value(gains),
            "low": low,
            "high": high,
            "p_best": chance,
            "expected_loss": loss,
        }
    )


def _contest(
    state: State, rows: np.ndarray, gains: np.ndarray, upper: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's chance of being the best of `rows`, and the expected loss of settling on each of those."""
    twin, leader = state.options.twin, rows[gains[rows].argmax()]
    distinct = np.unique(twin[rows])
    if not state.options.surrogate.bandit:
        distinct = np.union1d(distinct[np.argsort(-upper[distinct])[: _CONTENDERS - 1]], twin[leader])
    worlds = _worlds(state, distinct, rng)
    top = worlds.max(-1, keepdims=True)
    wins = worlds == top
    chance = np.zeros(len(twin))
    chance[distinct] = (wins / wins.sum(-1, keepdims=True)).mean(0)
    regret = (top[:, 0] - worlds[:, np.searchsorted(distinct, twin[leader])]).mean()
    return chance[twin] / np.bincount(twin)[twin], regret + gains[leader] - gains[rows]
