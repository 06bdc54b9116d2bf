"""Depth-limited expectimax with real belief updates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import PositiveInt

from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.arms import Arms
from metabelief.planners.candidates.acquisition import AcquisitionFunction
from metabelief.planners.candidates.candidates import Candidates
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.hyper_states import Layer, expectimax
from metabelief.planners.finite.solve import known, solve
from metabelief.planners.scores.improvement import two_steps

_ENTRIES = 20_000_000  # numbers in the graph of the roots that are searched together


@dataclass(frozen=True, kw_only=True)
class Lookahead(ValuePlanner, AcquisitionFunction):
    """Look `depth` steps ahead, and value each belief reached as if nothing more would be learned."""

    depth: PositiveInt = 2

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, single_pulls=True)

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        assert isinstance(arms, Candidates)
        if self.depth > 2:
            self.refuse("looks at most two steps ahead on continuous inputs", "planner.depth=2")
        if problem.objective == "learn":
            self.refuse("serves objective='total' or 'best'", "epig")
        return two_steps(arms, replace(problem, horizon=step + 1) if self.depth == 1 else problem, step, rng)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        problem, layer = decision.problem, Layer.of(decision.belief, decision.state)
        depth = min(self.depth, problem.horizon - decision.step)
        _, first, root = np.unique(layer.fingerprints(), return_index=True, return_inverse=True)
        values, done, together = [], 0, decision.memory.get("roots together", 1)
        while done < len(first):
            roots = layer[first[done : done + together]]
            tables = search(roots, problem, decision.rules, decision.step, depth)
            values.append(tables[0][1])
            entries = (
                sum(table.size for _, table in tables)
                * layer.width
                * layer.width
                / decision.belief.space.inputs
            )
            done, together = done + len(roots), max(1, int(_ENTRIES * len(roots) / entries))
        decision.memory["roots together"] = together
        return np.concatenate(values)[root]


def search(
    roots: Layer, problem: Problem, rules: Rules, step: int, depth: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`expectimax`, with the rewards and leaves that the problem's objective calls for."""
    earned = problem.objective == "total"
    leaf = partial(certainty_equivalent, problem=problem, rules=rules, step=step + depth)
    return expectimax(
        roots, rules, step, depth, None if earned and step + depth == rules.horizon else leaf, earned=earned
    )


def certainty_equivalent(layer: Layer, *, problem: Problem, rules: Rules, step: int) -> np.ndarray:
    """[nodes] the value of the rest of the run if the posterior mean were the truth."""
    worlds = known(layer.belief.mean_world(), rules)
    if problem.objective == "best":
        return worlds.reward[:, rules.allowed[0]].max(-1)
    return solve(worlds, rules, step, end=rules.horizon, tolerance=1e-7).at(layer.state).max(-1)
