"""Near-myopic values of information.

The knowledge gradient for bandits (Frazier, Powell and Dayanik, 2009; Ryzhov, Powell and Frazier, 2012), and the
value of perfect information for MDPs (Dearden, Friedman and Andre, 1999).
"""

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
from metabelief.planners.finite.solve import known, solve

_ENTRIES = 20_000_000  # numbers in the worlds that are solved at once
_LOOKS = 4.0  # each longer look at an arm that is weighed has this many times the pulls of the last


@dataclass(frozen=True, kw_only=True)
class ValueOfInformation(OneStep):
    """An action's mean value, plus what its outcome should add to later decisions.

    Attributes:
        worlds: drawn and solved at each step in an MDP.
        patient: one pull often cannot change the best arm, though several could. So a pull is worth the most
            gain a step of any run of pulls that fits in the time left.
        depth: with simulators, the steps in a plan; by default 30, or 8 where the objective is to learn.
    """

    worlds: PositiveInt = 32
    patient: bool = True
    depth: PositiveInt | None = None

    def control(self, decision: ControlDecision) -> Options:
        if decision.problem.objective == "learn":
            return predictive.information_gain(decision, self.depth)
        return predictive.knowledge_gradient(decision, self.depth)

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        total, steps, worth = problem.objective == "total", 1, np.zeros_like(arms.mean)
        while steps <= problem.horizon - step - total and (steps == 1 or self.patient):
            later = problem.discount**steps * problem.weight(step + steps) if total else 1.0
            worth = np.maximum(worth, later * arms.gain(steps * problem.block) / steps)
            steps = int(steps * _LOOKS)
        return arms.mean + worth if total else worth

    def mdp_values(self, decision: FiniteDecision) -> np.ndarray:
        space = decision.belief.space
        tasks = decision.belief.size
        allowed = decision.rules.allowed[decision.state]
        at_once = max(1, min(self.worlds, _ENTRIES // (tasks * space.inputs * space.branching)))
        drawn = []
        for done in range(0, self.worlds, at_once):
            count = min(at_once, self.worlds - done)
            worlds = known(decision.belief.sample_worlds(count, seed=decision.rng), decision.rules)
            solution = solve(worlds, decision.rules, decision.step, tolerance=1e-3)
            drawn.append(solution.at(np.repeat(decision.state, count)).reshape(tasks, count, -1))
        q = np.where(allowed[:, None], np.concatenate(drawn, 1), 0)
        # A world's level says nothing of which is best.
        q -= (q.sum(-1) / allowed.sum(-1)[:, None])[..., None]
        mean = np.where(allowed, q.mean(1), -np.inf)
        if decision.step == decision.rules.horizon - 1 or space.actions == 1:
            return mean
        second, first = np.sort(mean, -1)[:, -2:].T[..., None, None]
        gain = np.where(mean[:, None] == first, second - q, q - first)
        return mean + gain.clip(0).mean(1)
