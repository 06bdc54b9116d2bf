"""A model of a function, which learns about one point from its neighbours."""

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import FeatureBelief
from metabelief.core.features import Features
from metabelief.logs.encoding import Encoding, Number
from metabelief.model.model import Model
from metabelief.study.allocation import ArmMoments
from metabelief.study.surrogates.base import Means, Surrogate

_DRAWS = 1_000_000  # worlds × points


class SurfaceSurrogate(Surrogate):
    bandit = False

    def __init__(self, model: Model, space: Features, direction: str | None) -> None:
        if space.classes or space.contexts or space.actions:
            other = "an ActiveLearner" if space.classes else "a planner, with its belief"
            raise ValueError(f"{model} is not a model of a bandit or a function; use it with {other}")
        super().__init__(model, direction)
        self.scale_free = self.layout is None and space.scale_free
        self.unit_free = self.layout is None and space.max_inputs is not None

    def _encoding(self, frame: pd.DataFrame) -> Encoding:
        return Encoding.fit(frame)

    def _start(
        self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray
    ) -> tuple[Belief, np.ndarray]:
        belief = self.model.belief(inputs=len(encoding.columns), levels=encoding.levels)
        if self.unit_free:
            return belief, points
        unscaled = {
            name: Number(0, 1) if isinstance(kind, Number) else kind
            for name, kind in encoding.columns.items()
        }
        return belief, Encoding(unscaled).encode(frame)

    def means(self, belief: FeatureBelief, actions: np.ndarray, rng: np.random.Generator) -> Means:
        return _SurfaceMeans(belief, actions, rng)

    def moments(self, belief: FeatureBelief, actions: np.ndarray) -> ArmMoments:
        value, outcome = belief.value(action=actions), belief.predict(action=actions).reward
        parts = (value.mean, value.variance, outcome.variance - value.variance)
        return ArmMoments(*(part.numpy()[None] for part in parts))


class _SurfaceMeans:
    contenders = 2_000

    def __init__(self, belief: FeatureBelief, points: np.ndarray, rng: np.random.Generator) -> None:
        self._belief, self._points, self._rng = belief, points, rng
        self._value = belief.value(action=points)
        self.mean = self._value.mean.numpy()

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        return self._value.icdf(torch.from_numpy(chances)[:, None]).numpy()

    def draws(self, places: np.ndarray) -> np.ndarray:
        worlds = int(np.clip(_DRAWS // len(places), 2000, 10_000))
        return self._belief.sample_worlds(worlds, at=self._points[places], seed=self._rng).mean_reward.numpy()
