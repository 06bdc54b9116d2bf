"""What a study believes of each action: its mean, an interval, and its chance of being the best."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.distributions import Distribution

from metabelief.beliefs.features import FeatureBelief
from metabelief.study.state import State
from metabelief.study.trials import DONE, FAILED, PENDING

_DRAWS = 1_000_000  # worlds × actions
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
    row: int  # of the summary


class _Gains:
    """The posterior of some rows' mean gains."""

    def __init__(self, state: State, rows: np.ndarray, level: float, rng: np.random.Generator) -> None:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}")
        self.belief, self.action, self.rng = state.belief, state.actions[rows], rng
        self.chances = torch.tensor([(1 - level) / 2, (1 + level) / 2], dtype=torch.float64)
        if isinstance(self.belief, FeatureBelief):
            self.distribution: Distribution = self.belief.value(action=self.action)
        else:
            self.distribution = self.belief.predict(action=self.action).reward
        self.mean = self.distribution.mean.numpy()

    @cached_property
    def _arms(self) -> np.ndarray:
        """[worlds, rows], drawn in parts so that memory stays small."""
        each = max(_DRAWS // 8 // self.belief.space.to_json()["actions"], 1)
        worlds = int(np.clip(8 * each, 1000, 40_000))
        parts = (self.belief.sample_worlds(min(each, worlds), seed=self.rng) for _ in range(0, worlds, each))
        return np.concatenate([part.mean_reward[:, 0].numpy()[:, self.action] for part in parts])

    def ends(self) -> np.ndarray:
        """[2, rows] of the central interval."""
        if isinstance(self.belief, FeatureBelief):
            return self.distribution.icdf(self.chances[:, None]).numpy()
        return np.quantile(self._arms, self.chances.numpy(), axis=0)

    def worlds(self, places: np.ndarray) -> np.ndarray:
        """[worlds, places] joint draws at these positions among the rows."""
        if not isinstance(self.belief, FeatureBelief):
            return self._arms[:, places]
        worlds = int(np.clip(_DRAWS // len(places), 2000, 10_000))
        return self.belief.sample_worlds(worlds, at=self.action[places], seed=self.rng).mean_reward.numpy()


def _observed(state: State) -> np.ndarray:
    done = state.trials.having(DONE)
    pulls = state.pulls(DONE)
    return np.bincount(done.row, done.value, len(pulls)) / np.where(pulls, pulls, np.nan)


def best(state: State, level: float, rng: np.random.Generator) -> Best:
    tried = np.flatnonzero(state.pulls(DONE))
    if not len(tried):
        raise ValueError("no trial has a result yet, so there is no best")
    gains, value, trials = _Gains(state, tried, level, rng), state.options.surrogate.value, state.trials
    place = gains.mean.argmax()
    row = tried[[place]]
    low, high = np.sort(value(gains.ends()[:, place])).tolist()
    first = np.flatnonzero((trials.row == row) & (trials.state == DONE) & (trials.count > 0))[0]
    observed = _observed(state)[row].item()
    mean = float(value(gains.mean[place]))
    return Best(state.options.params(row)[0], mean, low, high, observed, int(first), row.item())


def summary(state: State, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """The statistics of every row. One that has only ever failed cannot be the best."""
    size, value = len(state.options.frame), state.options.surrogate.value
    mean, ends, chance, loss = np.zeros(size), np.zeros((2, size)), np.zeros(size), np.full(size, np.nan)
    if size:
        gains, sound = _Gains(state, np.arange(size), level, rng), np.flatnonzero(~state.broken)
        mean, ends = gains.mean, gains.ends()
        if len(sound):
            chance, loss[sound] = _contest(state, sound, gains, ends[1])
    if state.scale_free and not state.pulls(DONE).any():  # nothing yet says what size an outcome has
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
    state: State, rows: np.ndarray, gains: _Gains, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's chance of being the best of `rows`, and the expected loss of settling on each of those."""
    twin, leader = state.options.twin, rows[gains.mean[rows].argmax()]
    distinct = np.unique(twin[rows])
    if not state.options.surrogate.bandit:
        distinct = np.union1d(distinct[np.argsort(-upper[distinct])[: _CONTENDERS - 1]], twin[leader])
    worlds = gains.worlds(distinct)
    top = worlds.max(-1, keepdims=True)
    wins = worlds == top
    chance = np.zeros(len(twin))
    chance[distinct] = (wins / wins.sum(-1, keepdims=True)).mean(0)
    regret = (top[:, 0] - worlds[:, np.searchsorted(distinct, twin[leader])]).mean()
    return chance[twin] / np.bincount(twin)[twin], regret + gains.mean[leader] - gains.mean[rows]
