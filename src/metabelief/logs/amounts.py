"""A bandit prior from a log of single amounts whose noise is far from normal, such as revenue by visitor.

Arms' means come from the same hierarchy as for normal rewards. An arm's rewards are those of past tasks at a like
level, exponentially tilted to its mean (Efron, 1981), so they keep the log's zeros, skew and whole numbers.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri, softmax
from scipy.stats import kurtosis, norm, rankdata, skew

from metabelief.core.outcomes.amount import Amount
from metabelief.core.outcomes.dirichlet_process import ROWS, SQUARES
from metabelief.core.outcomes.histogram import fit_bins
from metabelief.core.spaces.tabular import Tabular
from metabelief.logs.arms import LoggedBandit
from metabelief.logs.held_out import FromLog, Split
from metabelief.logs.log import Log
from metabelief.priors.base import Prior, Tasks

_LEAST_ROWS = 5  # of a usual cell, for its shape to show
_SKEW, _KURTOSIS = 0.5, 1.0  # residuals with less of both are taken as normal
_MOST_LEVELS, _ROWS_A_LEVEL, _VALUES = 16, 2000, 4096
_CONCENTRATION = 40, 1000  # real arms are not exact tilts of the past, so their own rewards must outweigh it
_TILTS = np.linspace(-4, 4, 65)  # by the normal score of a value's rank, which no wild value can dominate


def has_shape(log: Log) -> bool:
    """Whether single rewards show noise that is not normal, and that outweighs the arms' differences."""
    count, _, mean, squares = log.moments.T
    if (
        log.singles is None
        or np.median(count) < _LEAST_ROWS
        or squares.sum() <= count.sum() * log.usual_sd() ** 2
    ):
        return False
    task = np.repeat(np.arange(len(log)), log.sizes)
    sd = np.sqrt(np.bincount(task, squares) / np.bincount(task, count))[task]
    cell = np.repeat(np.arange(len(count)), count.astype(np.int64))
    residuals = ((log.singles - mean[cell]) / np.where(sd > 0, sd, np.nan)[cell])[sd[cell] > 0]
    ties = len(np.unique(log.singles)) < _VALUES**0.5
    return bool(ties or abs(skew(residuals)) > _SKEW or abs(kurtosis(residuals)) > _KURTOSIS)


class LoggedAmounts(FromLog, Prior):
    conjugate_name = LoggedBandit.conjugate_name

    def __init__(self, log: Log, split: Split, rng: np.random.Generator) -> None:
        assert log.singles is not None
        self.log, self.split, self.recipe = log, split, {"steps": 300, "network_settings": {"arms": 8}}
        task = np.repeat(np.arange(len(log)), log.sizes)
        count, rows, mean, squares = log.moments.T
        pulls = np.bincount(task, count).astype(np.int64)
        level = np.bincount(task, count * mean) / pulls

        order = split.training[level[split.training].argsort(stable=True)]
        levels = int(np.clip(pulls[order].sum() // _ROWS_A_LEVEL, 1, min(_MOST_LEVELS, len(order))))
        by_task, groups = np.split(log.singles, pulls.cumsum()[:-1]), np.array_split(order, levels)
        samples = [np.concatenate([by_task[member] for member in group]) for group in groups]
        quantiles = (np.arange(_VALUES) + 0.5) / _VALUES
        self._values = np.stack([np.quantile(sample, quantiles, method="inverted_cdf") for sample in samples])
        self._borders = (self._values[1:].mean(1) + self._values[:-1].mean(1)) / 2
        scores = ndtri((rankdata(self._values, axis=1) - 0.5) / _VALUES)
        chances = softmax(_TILTS[:, None] * scores[:, None], -1)  # [levels, tilts, values]
        self._means = np.einsum("ltv,lv->lt", chances, self._values)
        # Every distribution's cdf in one rising array, so that one search draws from them all.
        self._cdfs = chances.cumsum()

        # A cell's own spread misleads a normal likelihood, as when it holds only zeros. Its level's does not.
        noise = np.array([sample.var() for sample in samples])[np.searchsorted(self._borders, level)[task]]
        steady = np.stack(
            [count, rows, mean, noise.clip(1e-6 * squares.sum() / count.sum()) * (rows - 1)], -1
        )
        self._normal = LoggedBandit(replace(log, moments=steady), split, rng)
        self.actions = self._normal.actions
        spread = mean[np.isin(task, split.training)].var() or np.inf
        worth = float(
            np.clip(noise.mean() / spread, *_CONCENTRATION)
        )  # a process is as wide as arms' averages
        self._kind = Amount(*fit_bins(np.concatenate(samples)), concentration=worth)

    @property
    def space(self) -> Tabular:
        return Tabular(actions=self.actions, rewards=self._kind, exchangeable=True)

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """[n, arms] places among all the tilted distributions. One between two is a mixture of them."""
        means = self._normal.resized(actions=self.actions).sample_tasks(n, rng)[..., 0]
        level, places = np.searchsorted(self._borders, means.mean(1)), np.zeros(means.shape)
        for index, tilted in enumerate(self._means):
            tilt = np.interp(means[level == index], tilted, np.arange(len(_TILTS)))
            places[level == index] = index * len(_TILTS) + tilt
        return places

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        size = len(action)
        place = np.floor(tasks[np.arange(size), action] + rng.random(size)).astype(np.int64)
        value = np.searchsorted(self._cdfs, place + rng.random(size)) - place * _VALUES
        return self._values[place // len(_TILTS), value.clip(0, _VALUES - 1)], state

    def log_scores(self, model: Any, log: Log) -> dict[str, np.ndarray]:
        """Of each arm's average, given the arms before it. The model's is taken as normal."""
        _, moments = log.padded(np.arange(len(log)), LoggedBandit.scored_arms)
        belief, learned = model.belief(tasks=len(log), actions=moments.shape[1]), np.zeros(len(log))
        for arm, (count, _, average, _) in enumerate(moments.transpose(1, 2, 0)):
            mean, epistemic = (
                part[:, arm].numpy() for part in belief.moments(torch.zeros(1, 1), torch.zeros(1))
            )
            noise = belief.predict(action=arm).reward.variance[:, 0].numpy() - epistemic
            # As a normal's conjugate evidence has it, in units of one pull's noise.
            learned += norm.logpdf((average - mean) * count**0.5, 0, (count * epistemic + noise) ** 0.5) * (
                count > 0
            )
            belief = belief.update(action=arm, reward=(average * count)[:, None], count=count[:, None])
        moments[..., ROWS], moments[..., SQUARES] = moments[..., ROWS] > 0, 0
        return {"learned": learned} | self._normal.baseline_scores(moments)
