"""A decision in a bandit or a finite MDP, where every action can be given a value."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.arrays import indices, numbers
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.runtime.once import once
from metabelief.planners.decision import Decision, Options
from metabelief.planners.finite.arms import BanditArms
from metabelief.planners.finite.solve import KnownMDP, Solution, solve
from metabelief.planners.finite.urns import UrnReader, Urns


class FinitePlanner(Protocol):
    """`ValuePlanner` says what each method does."""

    def check(self, decision: "FiniteDecision") -> None: ...
    def values(self, decision: "FiniteDecision") -> np.ndarray: ...
    def ranking(self, decision: "FiniteDecision") -> np.ndarray: ...
    def work_out(self, decision: "FiniteDecision") -> Any: ...


@dataclass(frozen=True)
class FiniteDecision(Decision):
    needs = TabularBelief

    belief: TabularBelief
    state: np.ndarray  # [tasks]
    rules: Rules

    @classmethod
    def read(
        cls,
        belief: TabularBelief,
        state: Any,
        step: int,
        problem: Problem,
        rng: np.random.Generator,
        memory: dict[str, Any],
    ) -> Self:
        """The state may be left out in a bandit, or at the start of an episode."""
        space = belief.space
        if memory.get("space") is not space:
            memory.update(rules=Rules.of(problem, space), space=space)
        if problem.objective == "learn":
            raise ValueError("objective='learn' is for continuous inputs; here it must be total or best")
        if state is None and space.states > 1 and step % memory["rules"].episode:
            raise ValueError("state is required")
        here = indices("state", numbers("state", problem.start if state is None else state), space.states)
        if here.numel() not in (1, belief.size):
            raise ValueError(f"state has {here.numel()} entries, but the belief has {belief.size} task(s)")
        states = np.broadcast_to(here.numpy().ravel(), belief.size)
        return cls(belief, states, step, problem, rng, memory, memory["rules"])

    def options(self, planner: FinitePlanner, *, ranked: bool) -> Options:
        planner.check(self)
        values = planner.ranking(self) if ranked else planner.values(self)
        values = np.where(self.rules.allowed[self.state], values, -np.inf)
        return Options(np.broadcast_to(np.arange(values.shape[1]), values.shape), values)

    def work_out(self, planner: FinitePlanner) -> Any:
        planner.check(self)
        return planner.work_out(self)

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

    def solve(self, name: str, worlds: KnownMDP) -> Solution:
        """Solve `worlds` from this step on, starting from the last solution kept under `name`."""
        solution = solve(worlds, self.rules, self.step, guess=self.memory.get(name))
        self.memory[name] = solution.ahead
        return solution
