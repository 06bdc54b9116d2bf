"""Monte Carlo search over hyper-states with root sampling, after BAMCP (Guez, Silver and Dayan, 2012).

It differs in three ways, each of which cuts the simulations needed. Off the tree it follows `exploration_bonus`,
which learns as it goes but never knows the world. A node's actions are played in the same worlds with common
random numbers. And a node leaves that policy only when the paired gap stands out from its noise.
"""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled
from metabelief.core.runtime.cores import cores, spread
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.control import offline
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.networks import ActorCritic
from metabelief.planners.control.search import search
from metabelief.planners.decision import Options
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.scores.exploration_bonus import SCALE, ExplorationBonus
from metabelief.planners.tree.lazy_world import workspace
from metabelief.planners.tree.roots import Roots, gather, root
from metabelief.planners.tree.search_tree import (
    BASE,
    BEST,
    SIMULATIONS,
    TRIALS,
    PairedTrials,
    Tree,
    back_up,
    new_tree,
)
from metabelief.planners.tree.simulation import next_round, run_trials

_SIMULATIONS = 400
_LEAST_SHARE = 0.1  # of those, below which a tapered search leaves the decision to its leaf policy
_WIDTH, _PER_ACTION = 8, 32  # a node tries this many actions, or one for each so many simulations
_SHARES = 6  # of a batch's tasks, for each core; searches differ in length, so fewer would leave one idle
_SHARED_FROM = 20_000  # simulated steps in a round from which it pays to share it among cores
_LONG = 500_000  # simulated steps from which a search runs a round at a time, and can be interrupted


class SearchResult(NamedTuple):
    values: np.ndarray  # [tasks, actions]
    best: np.ndarray  # [tasks]
    simulations: np.ndarray  # [tasks]


@dataclass(frozen=True, kw_only=True)
class TreeSearch(ValuePlanner):
    """The result for a seed and a number of simulations is the same on any number of cores.

    Attributes:
        simulations: for each decision. With 0, the leaf policy acts alone. By default, and without `seconds`,
            up to 400: the search stops once one action is clear of the rest.
        seconds: for each decision of each task. With `simulations` too, whichever ends first.
        depth: steps in a simulation; by default, until the discount falls to 0.05, and 1,000 at most.
        caution: standard errors by which an action must beat the leaf policy's.
        bonus: the leaf policy's `scale`.
        taper: shrink the default budget with the root of a step's weight in a discounted score.
        imagined: with simulators, the steps to which the value at the leaves is fitted. There `simulations` is
            the number of candidate actions, and `depth` is by default 1, and up to 24 once the task is identified.
    """

    simulations: NonNegativeInt | None = None
    seconds: PositiveFloat | None = None
    depth: PositiveInt | None = None
    caution: NonNegativeFloat = 1.5
    bonus: NonNegativeFloat = SCALE
    taper: bool | None = None
    imagined: PositiveInt = offline.IMAGINED

    def __post_init__(self) -> None:
        check_limit("simulations", self.simulations or 0)

    @property
    def spreads(self) -> bool:
        return True

    def control(self, decision: ControlDecision) -> Options:
        return search(
            decision,
            decision.offline(self),
            depth=self.depth,
            candidates=self.simulations,
            caution=self.caution,
        )

    def work_out_control(self, decision: ControlDecision) -> ActorCritic:
        decision.need_rewards(self)
        if self.seconds is not None:
            self.refuse("takes no seconds with simulators", "simulations and depth")
        return offline.fitted(decision, self.imagined)

    def budget(self, decision: FiniteDecision) -> int:
        if self.simulations is not None:
            return self.simulations
        if self.seconds is not None:
            return LIMITS["simulations"]
        share = math.sqrt(decision.problem.scored_with**decision.step) if self.taper else 1.0
        return int(_SIMULATIONS * share) if share > _LEAST_SHARE else 0

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, total=True, single_pulls=True)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        return (
            self.search(decision).values
            if self.budget(decision)
            else ExplorationBonus(scale=self.bonus).values(decision)
        )

    def ranking(self, decision: FiniteDecision) -> np.ndarray:
        if not self.budget(decision):
            return self.values(decision)
        early_stop = self.simulations is None and self.seconds is None
        return (
            self.search(decision, early_stop=early_stop).best[:, None]
            == np.arange(decision.belief.space.actions)
        ) * 1.0

    def search(self, decision: FiniteDecision, *, early_stop: bool = False) -> SearchResult:
        rules, budget, tasks = decision.rules, self.budget(decision), decision.belief.size
        roots = gather(
            decision,
            bonus=self.bonus,
            depth=self.depth,
            width=max(_WIDTH, budget // _PER_ACTION),
            early_stop=early_stop,
        )
        found = SearchResult(roots.plain, np.zeros(tasks, int), np.zeros(tasks, int))
        playing = np.flatnonzero(~rules.terminal[decision.state])
        if self.seconds is None and budget * len(roots.decay) < _LONG:
            shares = np.array_split(playing, max(1, min(len(playing), _SHARES * cores())))
            spread(partial(_search_each, roots, rules, budget, float(self.caution), found), shares)
        else:
            helpers = cores() if len(playing) == 1 else 1
            spread(partial(self._search_long, roots, rules, budget, helpers, found), playing.tolist())
        return found

    def _search_long(
        self, roots: Roots, rules: Rules, budget: int, helpers: int, found: SearchResult, task: int
    ) -> None:
        """One task's search, a round at a time, so that it can watch the clock and share its trials out."""
        (urns, leaf, start), tree = root(roots, rules, task), new_tree(budget, rules.allowed.shape[1])
        began, depth = time.perf_counter(), len(leaf.decay)
        scratches = [workspace(urns, rules, len(leaf.decay)) for _ in range(helpers)]
        while count := next_round(tree, start, budget):
            done = int(tree.progress[TRIALS])
            if self.seconds is not None and done:
                spent = time.perf_counter() - began
                count = min(count, int(done * (self.seconds - spent) / spent))
                if count <= 0:
                    break
            edges = np.linspace(0, count, (helpers if count * depth > _SHARED_FROM else 1) + 1).astype(int)
            shares = list(zip(scratches, (done + edges).tolist(), np.diff(edges).tolist(), strict=False))
            rounds: list[PairedTrials] = spread(
                lambda share: run_trials(urns, rules, leaf, start, tree, *share), shares
            )
            for trials in rounds:
                back_up(tree, trials, float(self.caution))
        _conclude(tree, found, task)


@compiled
def _search_each(
    roots: Roots, rules: Rules, budget: int, caution: float, found: SearchResult, tasks: np.ndarray
) -> None:
    for task in tasks:
        urns, leaf, start = root(roots, rules, task)
        tree, scratch = new_tree(budget, rules.allowed.shape[1]), workspace(urns, rules, len(leaf.decay))
        while next_round(tree, start, budget):
            first, count = tree.progress[TRIALS], next_round(tree, start, budget)
            back_up(tree, run_trials(urns, rules, leaf, start, tree, scratch, first, count), caution)
        _conclude(tree, found, task)


@compiled
def _conclude(tree: Tree, found: SearchResult, task: int) -> None:
    """An action that was never tried keeps its gap under the posterior mean, which `found` holds at first."""
    values, base = found.values[task], found.values[task, tree.nodes[0, BASE]]
    for action in range(len(values)):
        count, total = tree.gaps[0, action, 0], tree.gaps[0, action, 1]
        values[action] = tree.root[0] + (total / count if count else values[action] - base)
    found.best[task], found.simulations[task] = tree.nodes[0, BEST], tree.progress[SIMULATIONS]
