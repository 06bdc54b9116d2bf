"""A bandit prior from a log whose arms have features."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.shifted import ShiftedBelief, odds_factors
from metabelief.logs.arms import LoggedBandit
from metabelief.logs.held_out import Split
from metabelief.logs.log import Log
from metabelief.logs.regression import fit_effects

_WITHOUT = "the same network, not given the features"


class DescribedArms(LoggedBandit):
    """A regression gives each arm an effect. The hierarchy, and so the network, models what is left of the results."""

    def __init__(self, log: Log, split: Split, rng: np.random.Generator) -> None:
        features, effects = fit_effects(log, split.training)
        super().__init__(_residual(log, effects), split, rng)
        self.features = features
        note = " On other tasks the features predict nothing, so they get no effect." * (not effects.any())
        self.log = replace(
            log, layout=replace(log.layout, features=features), description=log.description + note
        )

    @property
    def contenders(self) -> tuple[str, ...]:
        return *super().contenders, _WITHOUT

    def _learned_scores(
        self, belief: PooledBelief, log: Log, action: np.ndarray, moments: np.ndarray
    ) -> dict[str, Any]:
        assert log.descriptions is not None
        effects = self.features.effects(log.descriptions.iloc[action.ravel()]).reshape(action.shape)
        shifted = ShiftedBelief(belief, torch.from_numpy(effects))
        plain = super()._learned_scores(belief, log, action, moments)["learned"]
        return super()._learned_scores(shifted, log, action, moments) | {_WITHOUT: plain}


def _residual(log: Log, effects: np.ndarray) -> Log:
    """The log as it would be if no arm's features had an effect."""
    count, rows, mean, squares = log.moments.T
    if not log.layout.binary:
        return replace(log, moments=np.stack([count, rows, mean - effects, squares], -1))
    starts = log.edges[:-1]
    rate = np.repeat(np.add.reduceat(count * mean, starts) / np.add.reduceat(count, starts), log.sizes)
    outcomes = count[:, None] * np.stack([1 - mean, mean], -1)
    outcomes = (outcomes / odds_factors(torch.from_numpy(effects), torch.from_numpy(rate)).numpy()).round()
    count = outcomes.sum(-1).clip(1)
    mean = outcomes[:, 1] / count
    return replace(log, moments=np.stack([count, count, mean, count * mean * (1 - mean)], -1))
