"""The posterior mean, with a bonus for what is still unknown (Kolter and Ng, 2009; Sorg, Singh and Lewis, 2010)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat

from metabelief.planners.agent import ValuePlanner
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import KnownMDP, Solution
from metabelief.planners.finite.urns import Moments, average, mean_world, moments

SCALE = 0.2  # the default, which the search's leaf policy shares


class Optimism(NamedTuple):
    world: KnownMDP  # the posterior mean
    plain: Solution  # of `world`
    parts: Moments  # of each input's backed-up value under `plain`
    rate: np.ndarray  # [tasks, inputs] the share of its surprise by which one outcome moves that value
    bonus: np.ndarray  # [tasks, inputs]

    @property
    def optimistic(self) -> KnownMDP:
        return KnownMDP(self.world.chance, self.world.reward + self.bonus)


@dataclass(frozen=True, kw_only=True)
class ExplorationBonus(ValuePlanner):
    """Each input's bonus is `scale` × log(discounted steps left) × the sd of the update that trying it brings.

    That update is to the input's backed-up value, so the bonus has the rewards' units, falls as 1 / count where
    inputs are independent, and vanishes where other inputs have already settled the matter.
    """

    scale: NonNegativeFloat = SCALE

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, total=True)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        return decision.solve("optimistic", optimism(decision, self.scale).optimistic).at(decision.state)


def optimism(decision: FiniteDecision, scale: float) -> Optimism:
    urns = decision.urns
    world = mean_world(urns, decision.rules)
    plain = decision.solve("mean", world)
    parts = moments(urns, decision.rules, plain.ahead)
    epistemic = average(urns, parts.epistemic + (parts.mean - average(urns, parts.mean)[..., None]) ** 2)
    spread = epistemic + average(urns, parts.aleatoric) / decision.problem.block
    rate = np.divide(epistemic, spread, out=np.zeros_like(epistemic), where=spread > 0)
    bonus = scale * math.log(decision.problem.weight(decision.step)) * rate * np.sqrt(spread)
    return Optimism(world, plain, parts, rate, bonus)
