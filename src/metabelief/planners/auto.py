"""The default planner: it picks another by the problem's shape and horizon."""

import math
from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from metabelief.beliefs.filter import FilterBelief
from metabelief.core import catalog
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.candidates.decision import CandidateDecision
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.decision import Decision
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.hyper_states import Layer, branch, children

_SOLVABLE = 200_000  # hyper-states that take a fraction of a second
_ENTRIES = 16  # numbers in the mixture of such a hyper-state; larger ones count as several
_TIED = 0.5  # what a pull says about how the other arms rank, over what it says about its own
_MOST_TIED_ARMS = 128  # that check costs arms²
_MOST_UNKNOWNS = 4  # directions of the dynamics that the search's few worlds can cover
_SETTINGS = {"greedy": {"depth": 4}}  # a longer open-loop plan diverges where so much is unknown


@dataclass(frozen=True)
class Auto(ValuePlanner):
    """Chooses at its first decision. An agent's `choice` then names the planner."""

    def chosen(self, decision: Decision) -> ValuePlanner:
        name = choose(decision)
        return catalog.build("planner", name, **_SETTINGS.get(name, {}))

    def values(self, decision: FiniteDecision) -> np.ndarray:
        return self.chosen(decision).values(decision)


@singledispatch
def choose(decision: Decision) -> str:
    """The name of the planner for this problem."""
    raise NotImplementedError


@choose.register
def _(decision: CandidateDecision) -> str:
    space, objective = decision.belief.space, decision.problem.objective
    if space.classes or objective == "learn":
        return "epig"
    if space.contexts:
        return "thompson"
    return "expected_improvement" if objective == "best" else "value_of_information"


@choose.register
def _(decision: ControlDecision) -> str:
    space = decision.belief.space
    if decision.problem.objective == "learn" or space.state.absent:
        return "value_of_information"
    if space.contextual:
        return "thompson"
    return "greedy" if decision.unknown_dynamics() > _MOST_UNKNOWNS else "tree_search"


@choose.register
def _(decision: FiniteDecision) -> str:
    problem = decision.problem
    if isinstance(decision.belief, FilterBelief):  # a POMDP has no fixed task to draw or search in
        return "dynamic_programming"
    if problem.block == 1 and not decision.rules.real and _solvable(decision):
        return "dynamic_programming"
    if problem.objective == "best":
        return "value_of_information"
    if decision.bandit and (problem.block > 1 or not _sharply_tied(decision)):
        return "index"
    return "tree_search"


def _solvable(decision: FiniteDecision) -> bool:
    """Whether few enough hyper-states can follow: no more than the paths, or the ways to count their outcomes."""
    space, steps = decision.belief.space, decision.problem.horizon - decision.step
    outcomes = ((space.successor.numpy() >= 0).sum(-1) * decision.rules.allowed).sum(-1) * len(space.values)
    paths, every = (steps - 1) * math.log(outcomes.max()), int(outcomes.sum())
    counts = math.lgamma(steps + every) - math.lgamma(steps) - math.lgamma(every + 1)
    roots = len(np.unique(Layer.of(decision.belief, decision.state).fingerprints()))
    entries = decision.urns.weight.shape[1] * space.inputs * space.branching
    room = math.log(_SOLVABLE / roots / max(1, entries / _ENTRIES))
    return paths <= room or (counts <= room and not _order_matters(decision))


def _order_matters(decision: FiniteDecision) -> bool:
    """Whether the belief's key grows with the history, so that hyper-states never merge."""
    layer = Layer.of(decision.belief, decision.state)[np.zeros(1, int)]
    after = children(layer, branch(layer, decision.rules, decision.step), np.zeros(1, int))
    return after.belief.key.shape != layer.belief.key.shape


def _sharply_tied(decision: FiniteDecision) -> bool:
    """Whether pulling one arm can reorder the others, which an index cannot see."""
    arms = len(decision.arms.open)
    if decision.urns.weight.shape[1] == 1 or not 2 < arms <= _MOST_TIED_ARMS:
        return False
    chance, shift = decision.arms.preview()
    others = ~np.eye(arms, dtype=bool)[:, None]
    apart = shift - (shift * others).sum(-1, keepdims=True) / (arms - 1)
    own, across = ((chance[..., None] * apart**2 * part).sum((2, 3)).max() for part in (~others, others))
    return bool(across > _TIED * own)
