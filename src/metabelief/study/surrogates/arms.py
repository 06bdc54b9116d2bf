"""A model of a bandit: separate arms, with successes or amounts, compared within periods."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.limits import LIMITS
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.spaces.tabular import Tabular
from metabelief.logs.encoding import Encoding, Levels
from metabelief.model.model import Model
from metabelief.planners.finite.arms import BanditArms
from metabelief.study.allocation import ArmMoments
from metabelief.study.surrogates import periods
from metabelief.study.surrogates.base import Means, Surrogate
from metabelief.study.trials import Trials

_DRAWS = 125_000  # worlds × arms in one call, which keeps memory small


class ArmSurrogate(Surrogate):
    interpolates, compares_periods, row_limit = False, True, "arms"

    def __init__(self, model: Model, direction: str | None) -> None:
        space = model.space.require(Tabular, "a study of arms")
        if space.states > 1 or space.payoffs is not None:
            raise ValueError(f"{model} has states or known payoffs, as in an MDP; use it with a planner")
        super().__init__(model, direction)
        self._space, self.successes = space, space.values.tolist() == [0, 1]
        self.scale_free = space.unknown_reward.scale_free
        if self._sign < 0 and not (space.unknown_reward.negatable or self.layout):
            raise ValueError(
                f"{model} has learned its rewards' shape: to minimise them, train on their negatives"
            )

    def known_candidates(self) -> pd.DataFrame:
        if self.layout or self._space.exchangeable:
            return super().known_candidates()
        return pd.DataFrame({"arm": range(self._space.actions)})

    def _encoding(self, frame: pd.DataFrame) -> Encoding:
        names = [self.layout.arm] if self.layout and self.layout.arm in frame.columns else frame.columns
        return Encoding({str(name): Levels(()) for name in names}).declaring(frame)

    def _start(
        self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray
    ) -> tuple[Belief, np.ndarray]:
        space = self._space.resized(actions=len(frame))
        if not space.real:  # the prior still describes the outcomes; only what each is worth changes
            space = replace(space, rewards=(self._sign * space.values + 0.0).tolist())
        return self.model.network.belief(space, None), np.arange(len(frame))

    def posterior(self, prior: Belief, actions: np.ndarray, done: Trials) -> Belief:
        belief = super().posterior(prior, actions, done)
        period = periods.numbered(done.period)
        if not isinstance(belief, PooledBelief) or (not period.any() and np.isnan(done.sd).all()):
            return belief
        gain, shape = self.gain(done.value, done.count), (belief.space.actions, period.max() + 1)
        moments = periods.cell_moments((actions[done.row], period), shape, gain, done.count, done.sd)
        return periods.restated(cast(PooledBelief, prior), belief.statistics, moments[None])

    def means(self, belief: TabularBelief, actions: np.ndarray, rng: np.random.Generator) -> Means:
        return _ArmMeans(belief, actions, rng)

    def moments(self, belief: TabularBelief, actions: np.ndarray) -> ArmMoments:
        allowed = np.isin(np.arange(belief.space.actions), actions)
        arms = BanditArms(belief, Rules.of(Problem(horizon=1, allowed=allowed), belief.space))
        order = np.searchsorted(arms.open, actions)
        return ArmMoments(arms.mixture_mean[:, order], arms.own_variance[:, order], arms.noise[:, order])


class _ArmMeans:
    contenders = LIMITS["arms"]

    def __init__(self, belief: TabularBelief, arms: np.ndarray, rng: np.random.Generator) -> None:
        self._belief, self._arms, self._rng = belief, arms, rng
        self.mean = belief.predict(action=arms).reward.mean.numpy()

    @cached_property
    def _worlds(self) -> np.ndarray:
        """[worlds, arms]"""
        each = max(_DRAWS // self._belief.space.actions, 1)
        worlds = int(np.clip(8 * each, 1000, 20_000))
        parts = (
            self._belief.sample_worlds(min(each, worlds), seed=self._rng) for _ in range(0, worlds, each)
        )
        return np.concatenate([part.mean_reward[:, 0].numpy()[:, self._arms] for part in parts])

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        return np.quantile(self._worlds, chances, axis=0)

    def draws(self, places: np.ndarray) -> np.ndarray:
        return self._worlds[:, places]
