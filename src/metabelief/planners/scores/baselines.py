"""The two planners that never set out to learn."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from metabelief.core.problem import Problem
from metabelief.planners.agent import OneStep
from metabelief.planners.arms import Arms
from metabelief.planners.control import predictive
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.decision import Options
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import known


@dataclass(frozen=True)
class Random(OneStep):
    """Any allowed action, with equal chances."""

    uniform = True

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random(arms.mean.shape)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        return np.zeros((decision.belief.size, decision.belief.space.actions))

    def control(self, decision: ControlDecision) -> Options:
        return predictive.random(decision)


@dataclass(frozen=True, kw_only=True)
class Greedy(OneStep):
    """The best action if the posterior mean were the truth.

    Attributes:
        depth: with simulators, the steps in a plan; 30 by default.
    """

    depth: PositiveInt | None = None

    separable = True

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        return arms.mean

    def mdp_values(self, decision: FiniteDecision) -> np.ndarray:
        return decision.solve("mean", known(decision.belief.mean_world(), decision.rules)).at(decision.state)

    def control(self, decision: ControlDecision) -> Options:
        decision.need_rewards(self)
        return predictive.greedy(decision, self.depth)
