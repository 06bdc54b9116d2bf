"""The Bayes-optimal policy, by backward induction over merged hyper-states (Bellman, 1956)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.core.problem import Problem
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.hyper_states import Layer
from metabelief.planners.lookahead import search

Table = dict[int, tuple[np.ndarray, np.ndarray]]  # for each step, sorted fingerprints and their action values


@dataclass(frozen=True)
class DynamicProgramming(ValuePlanner):
    """Solves once for every hyper-state that can follow, and again only if it meets one that could not."""

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, single_pulls=True)
        if decision.rules.real:
            self.refuse(
                "cannot list the outcomes of a real reward", "lookahead" if decision.bandit else "tree_search"
            )

    def work_out(self, decision: FiniteDecision) -> Table:
        layer = Layer.of(decision.belief, decision.state)
        _, first = np.unique(layer.fingerprints(), return_index=True)
        tables = search(
            layer[first],
            decision.problem,
            decision.rules,
            decision.step,
            decision.rules.horizon - decision.step,
        )
        return dict(enumerate(tables, decision.step))

    def values(self, decision: FiniteDecision) -> np.ndarray:
        wanted = Layer.of(decision.belief, decision.state).fingerprints()
        values = _look_up(decision.offline(self), decision.step, wanted)
        if values is None:
            values = _look_up(decision.offline(self, afresh=True), decision.step, wanted)
        assert values is not None
        return values


def _look_up(table: Table, step: int, wanted: np.ndarray) -> np.ndarray | None:
    if step not in table:
        return None
    prints, values = table[step]
    place = np.searchsorted(prints, wanted).clip(max=len(prints) - 1)
    return values[place] if (prints[place] == wanted).all() else None


def optimal_value(belief: Belief, problem: Problem, *, state: Any = None, step: int = 0) -> Any:
    """The Bayes-optimal expected score: a float, or [tasks] for a batch."""
    return DynamicProgramming().start(problem).values(belief, state=state, step=step).max(-1)
