"""Depth-limited expectimax with real belief updates."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import PositiveInt

from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.planners.agent import Turn, ValuePlanner
from metabelief.planners.finite.hyper_states import Layer, expectimax
from metabelief.planners.finite.solve import known, solve

_ENTRIES = 20_000_000  # numbers in the graph of the roots that are searched together


@dataclass(frozen=True, kw_only=True)
class Lookahead(ValuePlanner):
    """Look `depth` steps ahead, and value each belief reached as if nothing more would be learned."""

    depth: PositiveInt = 2

    def check(self, turn: Turn) -> None:
        self.need(turn, single_pulls=True)

    def values(self, turn: Turn) -> np.ndarray:
        problem, layer = turn.problem, Layer.of(turn.belief, turn.state)
        depth = min(self.depth, problem.horizon - turn.step)
        _, first, root = np.unique(layer.fingerprints(), return_index=True, return_inverse=True)
        values, done, together = [], 0, turn.memory.get("roots together", 1)
        while done < len(first):
            roots = layer[first[done : done + together]]
            tables = search(roots, problem, turn.rules, turn.step, depth)
            values.append(tables[0][1])
            entries = (
                sum(table.size for _, table in tables) * layer.width * layer.width / turn.belief.space.inputs
            )
            done, together = done + len(roots), max(1, int(_ENTRIES * len(roots) / entries))
        turn.memory["roots together"] = together
        return np.concatenate(values)[root]


def search(
    roots: Layer, problem: Problem, rules: Rules, step: int, depth: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`expectimax`, with the rewards and leaves that the problem's objective calls for."""
    paid = problem.objective == "total"
    leaf = partial(settled_value, problem=problem, rules=rules, step=step + depth)
    return expectimax(
        roots, rules, step, depth, None if paid and step + depth == rules.horizon else leaf, paid=paid
    )


def settled_value(layer: Layer, *, problem: Problem, rules: Rules, step: int) -> np.ndarray:
    """[nodes] the value of the rest of the run if the posterior mean were the truth."""
    worlds = known(layer.belief.mean_world(), rules)
    if problem.objective == "best":
        return worlds.reward[:, rules.allowed[0]].max(-1)
    return solve(worlds, rules, step, end=rules.horizon, tolerance=1e-7).at(layer.state).max(-1)
