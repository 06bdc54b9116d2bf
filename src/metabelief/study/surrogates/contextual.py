"""A model from a log with contexts. A study's row holds an action and the context that it is taken in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.core.seeds import generator
from metabelief.logs.encoding import Encoding
from metabelief.study.allocation import ArmMoments
from metabelief.study.surrogates.base import Surrogate
from metabelief.study.trials import Trials

_WORLDS = 512
_AT_ONCE = 128  # rows that are decoded in every world at a time


@dataclass
class DrawnMeans:
    worlds: np.ndarray  # [worlds, actions]
    covered: np.ndarray  # [actions] flags on those that the log supports
    in_range: np.ndarray  # [actions] and on those within the logged range of actions, whatever the context
    contenders: int = 2**31

    def __post_init__(self) -> None:
        self.mean = self.worlds.mean(0)

    @property
    def eligible(self) -> np.ndarray:
        """[actions] flags on those to choose from: the covered, or failing any those in range, or else all."""
        support = self.covered.astype(int) + self.in_range
        return support == support.max()

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        return np.quantile(self.worlds, chances, axis=0)

    def draws(self, places: np.ndarray) -> np.ndarray:
        return self.worlds[:, places]


def _within(part: Any, values: Tensor) -> np.ndarray:
    """[rows] the coverage classifier was trained only within these bounds."""
    if not part.shape:
        return np.ones(len(values), bool)
    low, high = part.bounds
    return ((values.numpy() >= low) & (values.numpy() <= high)).all(-1)


class ContextualSurrogate(Surrogate):
    """A row's point is its context and then its action, in the log's own units."""

    def inputs(self, points: np.ndarray) -> tuple[Tensor, Tensor]:
        """(context, action), as the model's space has them."""
        space = self.model.space
        context, action = np.split(points, space.state.shape, 1)
        return torch.from_numpy(context), space.action.read("action", action.reshape(-1, *space.action.shape))

    def posterior(self, prior: Belief, actions: np.ndarray, done: Trials) -> Belief:
        if (done.count > 1).any():
            raise ValueError("a model with contexts takes one result a row, and no sums: leave `count` out")
        done = done[done.period.argsort(stable=True)]  # a task may drift, so the order of results matters
        context, action = self.inputs(actions[done.row])
        return prior.update(
            context=context, action=action, reward=self.gain(done.value, done.count), count=done.count
        )

    def means(self, belief: Any, actions: np.ndarray, rng: np.random.Generator) -> DrawnMeans:
        worlds, (context, action) = belief.sample_worlds(_WORLDS, seed=rng), self.inputs(actions)
        parts = zip(context.split(_AT_ONCE), action.split(_AT_ONCE), strict=True)
        space = self.model.space
        in_range = _within(space.action, action)
        covered = in_range & _within(space.state, context) & (worlds.uncovered(context, action).numpy() == 0)
        drawn = torch.cat([worlds.mean(*part).reward for part in parts], -1).numpy()
        return DrawnMeans(drawn, covered, in_range)

    def moments(self, belief: Any, actions: np.ndarray) -> ArmMoments:
        worlds, (context, action) = (
            self.means(belief, actions, generator(0, "moments")).worlds,
            self.inputs(actions),
        )
        total = belief.predict(context=context, action=action).reward.variance.numpy()
        own = (worlds - worlds.mean(1, keepdims=True)).var(0)
        return ArmMoments(worlds.mean(0)[None], own[None], (total - worlds.var(0)).clip(0)[None])

    def _encoding(self, frame: pd.DataFrame) -> Encoding:
        raise ValueError(f"{self.model} has contexts but no log's columns; use it with a planner")

    def _start(
        self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray
    ) -> tuple[Belief, np.ndarray]:
        raise NotImplementedError  # `_encoding` has refused such a model
