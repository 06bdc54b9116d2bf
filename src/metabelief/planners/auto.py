"""The default planner: it picks another by the problem's shape and horizon."""

import math
from dataclasses import dataclass

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed
from metabelief.planners import base
from metabelief.planners.agent import Decision, ValuePlanner
from metabelief.planners.finite.hyper_states import Layer, branch, children

_SOLVABLE = 200_000  # hyper-states that take a fraction of a second
_TIED = 0.5  # what a pull says about how the other arms rank, over what it says about its own
_MOST_TIED_ARMS = 128


@dataclass(frozen=True)
class Auto(ValuePlanner):
    """Chooses at its first decision. An agent's `choice` then names the planner."""

    def values(self, decision: Decision) -> np.ndarray:
        return self._chosen(decision).values(decision)

    def ranking(self, decision: Decision) -> np.ndarray:
        return self._chosen(decision).ranking(decision)

    def _chosen(self, decision: Decision) -> ValuePlanner:
        if "choice" not in decision.memory:
            decision.memory["choice"] = choose(decision)
            decision.memory["chosen"] = base.planner(decision.memory["choice"])
        return decision.memory["chosen"]

    def prepare(self, belief: Belief, problem: Problem, *, seed: Seed = None) -> base.Planner:
        name = choose(self.start(problem).decision(belief))
        return Chosen(name, base.planner(name).prepare(belief, problem, seed=seed))


@dataclass(frozen=True)
class Chosen(base.Planner):
    choice: str
    planner: base.Planner

    @property
    def spreads(self) -> bool:
        return self.planner.spreads

    def start(self, problem: Problem, *, seed: Seed = None) -> base.Agent:
        return self.planner.start(problem, seed=seed)


def choose(decision: Decision) -> str:
    """The name of the planner for this problem."""
    problem = decision.problem
    try:
        components = decision.urns.weight.shape[1]
    except ValueError:  # there is no fixed task to search in, as in a POMDP
        return "dynamic_programming"
    if problem.block == 1 and not decision.rules.real and _solvable(decision, components):
        return "dynamic_programming"
    if problem.objective == "best":
        return "value_of_information"
    if decision.bandit and (problem.block > 1 or not _sharply_tied(decision)):
        return "index"
    return "tree_search"


def _solvable(decision: Decision, components: int) -> bool:
    """Whether few enough hyper-states can follow: no more than the paths, or the ways to count their outcomes."""
    space, steps = decision.belief.space, decision.problem.horizon - decision.step
    outcomes = ((space.successor.numpy() >= 0).sum(-1) * decision.rules.allowed).sum(-1) * len(space.values)
    paths, every = (steps - 1) * math.log(outcomes.max()), int(outcomes.sum())
    counts = math.lgamma(steps + every) - math.lgamma(steps) - math.lgamma(every + 1)
    roots = len(np.unique(Layer.of(decision.belief, decision.state).fingerprints()))
    room = math.log(_SOLVABLE / roots / max(1, components * space.inputs * space.branching / 16))
    return paths <= room or (counts <= room and not _order_matters(decision))


def _order_matters(decision: Decision) -> bool:
    """Whether the belief's key grows with the history, so that hyper-states never merge."""
    layer = Layer.of(decision.belief, decision.state)[np.zeros(1, int)]
    after = children(layer, branch(layer, decision.rules, decision.step), np.zeros(1, int))
    return after.belief.key.shape != layer.belief.key.shape


def _sharply_tied(decision: Decision) -> bool:
    """Whether pulling one arm can reorder the others, which an index cannot see."""
    arms = len(decision.arms.open)
    if decision.urns.weight.shape[1] == 1 or not 2 < arms <= _MOST_TIED_ARMS:
        return False
    chance, shift = decision.arms.preview()
    others = ~np.eye(arms, dtype=bool)[:, None]
    apart = shift - (shift * others).sum(-1, keepdims=True) / (arms - 1)
    own, across = ((chance[..., None] * apart**2 * part).sum((2, 3)).max() for part in (~others, others))
    return bool(across > _TIED * own)
