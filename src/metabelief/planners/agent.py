"""What the built-in planners share: one agent, which checks its arguments and takes the best-ranked action."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core import catalog
from metabelief.core.arrays import indices, numbers, whole
from metabelief.core.once import once
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.seeds import Seed, generator
from metabelief.core.space import Space
from metabelief.planners.base import Agent, Planner
from metabelief.planners.finite.solve import TIED, Known, Solution, solve
from metabelief.planners.finite.urns import UrnReader, Urns
from metabelief.planners.scores.arms import Arms, BanditArms


@dataclass(frozen=True)
class Decision:
    """One decision for each task of a batch."""

    belief: TabularBelief
    state: np.ndarray  # [tasks]
    step: int
    problem: Problem
    rules: Rules
    rng: np.random.Generator
    memory: dict[str, Any]  # what the planner keeps between steps

    @property
    def bandit(self) -> bool:
        return self.belief.space.states == 1

    @property
    def urns(self) -> Urns:
        return self.arms.urns

    @once
    def arms(self) -> BanditArms:
        return BanditArms(self.belief, self.rules, self.memory.setdefault("urns", UrnReader()))

    def over_all_arms(self, scores: np.ndarray) -> np.ndarray:
        """Scores of the allowed arms, as [tasks, actions]."""
        table = np.full((len(scores), self.belief.space.actions), -np.inf)
        table[:, self.arms.open] = scores
        return table

    def solve(self, name: str, worlds: Known) -> Solution:
        """Solve `worlds` from this step on, starting from the last solution kept under `name`."""
        solution = solve(worlds, self.rules, self.step, guess=self.memory.get(name))
        self.memory[name] = solution.ahead
        return solution


class ValuePlanner(Planner):
    """A planner that gives each action a value."""

    def start(self, problem: Problem, *, seed: Seed = None) -> "ValueAgent":
        return ValueAgent(self, problem, generator(seed, "agent"))

    @abstractmethod
    def values(self, decision: Decision) -> np.ndarray:
        """[tasks, actions]"""

    def ranking(self, decision: Decision) -> np.ndarray:
        """[tasks, actions] the agent takes the highest."""
        return self.values(decision)

    def check(self, decision: Decision) -> None:
        """Refuse a problem that this planner cannot serve."""

    def refuse(self, reason: str, instead: str) -> NoReturn:
        raise ValueError(f"planner {catalog.origin(self)['name']} {reason}; use {instead}")

    def need(
        self, decision: Decision, *, bandit: bool = False, total: bool = False, single_pulls: bool = False
    ) -> None:
        if bandit and not decision.bandit:
            self.refuse(f"is for bandits, and this has {decision.belief.space.states} states", "tree_search")
        if total and decision.problem.objective != "total":
            self.refuse("serves only objective='total'", "value_of_information")
        if single_pulls and decision.problem.block > 1:
            self.refuse("plans one pull at a time, not blocks", "index or value_of_information")


class OneStep(ValuePlanner):
    """A rule that scores a bandit's arms, or any finite set of candidate points."""

    @abstractmethod
    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        """[tasks, actions] the agent takes the highest."""

    def values(self, decision: Decision) -> np.ndarray:
        if decision.bandit:
            return decision.over_all_arms(
                self.score(decision.arms, decision.problem, decision.step, decision.rng)
            )
        return self.mdp_values(decision)

    def mdp_values(self, decision: Decision) -> np.ndarray:
        """`values`, where there are several states."""
        self.refuse(f"is for bandits, and this has {decision.belief.space.states} states", "tree_search")


class OfflinePlanner(ValuePlanner):
    """A planner that does most of its work once, at its first decision or in `prepare`."""

    @abstractmethod
    def work_out(self, decision: Decision) -> Any:
        """Whatever later decisions read. They must not change it, as agents share it."""

    def worked_out(self, decision: Decision, *, afresh: bool = False) -> Any:
        if afresh or "offline" not in decision.memory:
            decision.memory["offline"] = self.work_out(decision)
        return decision.memory["offline"]

    def prepare(self, belief: Belief, problem: Problem, *, seed: Seed = None) -> Planner:
        return Prepared(self, self.work_out(self.start(problem, seed=seed).decision(belief)))


@dataclass(frozen=True)
class Prepared(Planner):
    planner: OfflinePlanner
    work: Any

    def start(self, problem: Problem, *, seed: Seed = None) -> "ValueAgent":
        agent = self.planner.start(problem, seed=seed)
        agent.memory["offline"] = self.work
        return agent


class ValueAgent(Agent):
    """`choice` names the planner that `auto` chose, once it has."""

    def __init__(self, planner: ValuePlanner, problem: Problem, rng: np.random.Generator) -> None:
        if not isinstance(problem, Problem):
            raise ValueError(f"a planner starts on a Problem, as from prior.problem(); got {problem!r}")
        self.planner, self.problem, self.rng = planner, problem, rng
        self.memory: dict[str, Any] = {}
        self._bound: tuple[Space, Rules] | None = None

    @property
    def choice(self) -> str | None:
        return self.memory.get("choice") or getattr(self.memory.get("continuous"), "choice", None)

    def act(self, belief: Belief, *, state: Any = None, step: int = 0) -> Any:
        if belief.space.kind == "features":
            if "continuous" not in self.memory:
                from metabelief.planners.continuous import start  # it imports this module

                self.memory["continuous"] = start(self.planner, self.problem, self.rng)
            return self.memory["continuous"].act(belief, state=state, step=step)
        best = self.favourites(belief, state=state, step=step)
        action = np.where(best, self.rng.random(best.shape), -1).argmax(-1)
        return int(action) if belief.tasks is None else action

    def favourites(self, belief: Belief, *, state: Any = None, step: int = 0) -> np.ndarray:
        """[*batch, actions] flags on the actions that tie for first place. `act` picks among them at random."""
        decision = self.decision(belief, state, step)
        ranking = np.where(decision.rules.allowed[decision.state], self.planner.ranking(decision), -np.inf)
        top = ranking.max(-1, keepdims=True)
        if not np.isfinite(top).all():
            raise ValueError("the belief gave an action a value that is not finite")
        best = ranking >= top - TIED * np.abs(top)
        return best[0] if belief.tasks is None else best

    def values(self, belief: Belief, *, state: Any = None, step: int = 0) -> np.ndarray:
        """[*batch, actions] the planner's value of each action; −inf where it is not allowed."""
        decision = self.decision(belief, state, step)
        values = np.where(decision.rules.allowed[decision.state], self.planner.values(decision), -np.inf)
        return values[0] if belief.tasks is None else values

    def decision(self, belief: Belief, state: Any = None, step: int = 0) -> Decision:
        """The checked arguments of one decision. The state may be left out in a bandit, or at step 0."""
        if not isinstance(belief, TabularBelief):
            raise ValueError(f"this needs a belief over a bandit or an MDP; got {type(belief).__name__}")
        space, problem = belief.space, self.problem
        if whole("step", step, 0) >= problem.horizon:
            raise ValueError(
                f"step {step} is past the end: the horizon is {problem.horizon}, and steps start at 0"
            )
        if problem.objective == "learn":
            raise ValueError("objective='learn' is for continuous inputs; here it must be total or best")
        if self._bound is None or self._bound[0] is not space:
            self._bound = (space, Rules.of(problem, space))
        if state is None and space.states > 1 and step % self._bound[1].episode:
            raise ValueError("state is required")
        here = indices("state", numbers("state", problem.start if state is None else state), space.states)
        if here.numel() not in (1, belief.size):
            raise ValueError(f"state has {here.numel()} entries, but the belief has {belief.size} task(s)")
        states = np.broadcast_to(here.numpy().ravel(), belief.size)
        decision = Decision(belief, states, int(step), problem, self._bound[1], self.rng, self.memory)
        self.planner.check(decision)
        return decision
