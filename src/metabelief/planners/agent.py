"""The one agent behind every built-in planner: it asks for the options' values, and takes the best."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.arrays import whole
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed, generator
from metabelief.planners.base import Agent, Planner
from metabelief.planners.candidates.acquisition import AcquisitionFunction
from metabelief.planners.candidates.decision import CandidateDecision
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.decision import Decision, Options
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import TIED

# The agent uses the first whose interface the belief offers.
DECISIONS: tuple[type[Decision], ...] = (FiniteDecision, CandidateDecision, ControlDecision)


class ValuePlanner(Planner):
    """A planner that gives each action a value. To score candidate points too, be an `AcquisitionFunction`."""

    def start(self, problem: Problem, *, seed: Seed = None) -> "ValueAgent":
        return ValueAgent(self, problem, generator(seed, "agent"))

    def prepare(self, belief: Belief, problem: Problem, *, seed: Seed = None) -> Planner:
        agent = self.start(problem, seed=seed)
        decision = agent.decision(belief)
        return Prepared(agent.planner, agent.choice, decision.work_out(agent.planner))

    def chosen(self, decision: Decision) -> "ValuePlanner":
        """The planner that takes this decision and all later ones."""
        return self

    @abstractmethod
    def values(self, decision: FiniteDecision) -> np.ndarray:
        """[tasks, actions]"""

    def ranking(self, decision: FiniteDecision) -> np.ndarray:
        """[tasks, actions] the agent takes the highest."""
        return self.values(decision)

    def work_out(self, decision: FiniteDecision) -> Any:
        """Offline work, which `values` reads from `decision.offline(self)`."""
        return None

    def control(self, decision: ControlDecision) -> Options:
        """`values`, on a belief whose worlds are simulators."""
        self.refuse("does not plan in simulators, as vector states need", "auto, thompson or greedy")

    def work_out_control(self, decision: ControlDecision) -> Any:
        """`work_out`, there."""
        return None

    def check(self, decision: FiniteDecision) -> None:
        """Refuse a problem that this planner cannot serve."""

    def need(
        self,
        decision: FiniteDecision,
        *,
        bandit: bool = False,
        total: bool = False,
        single_pulls: bool = False,
    ) -> None:
        if bandit and not decision.bandit:
            self.refuse(f"is for bandits, and this has {decision.belief.space.states} states", "tree_search")
        if total and decision.problem.objective != "total":
            self.refuse("serves only objective='total'", "value_of_information")
        if single_pulls and decision.problem.block > 1:
            self.refuse("plans one pull at a time, not blocks", "index or value_of_information")


class OneStep(ValuePlanner, AcquisitionFunction):
    """A rule whose `score` serves a bandit's arms and candidate points alike."""

    def values(self, decision: FiniteDecision) -> np.ndarray:
        if decision.bandit:
            scores = self.score(decision.arms, decision.problem, decision.step, decision.rng)
            return decision.over_all_arms(scores)
        return self.mdp_values(decision)

    def mdp_values(self, decision: FiniteDecision) -> np.ndarray:
        """`values`, where there are several states."""
        self.refuse(f"is for bandits, and this has {decision.belief.space.states} states", "tree_search")


@dataclass(frozen=True)
class Prepared(Planner):
    """A planner with its offline work done. `choice` names it, if `auto` chose it."""

    planner: ValuePlanner
    choice: str | None
    work: Any

    @property
    def spreads(self) -> bool:
        return self.planner.spreads

    def start(self, problem: Problem, *, seed: Seed = None) -> "ValueAgent":
        agent = self.planner.start(problem, seed=seed)
        agent.choice = self.choice
        if self.work is not None:
            agent.memory["offline"] = self.work
        return agent


class ValueAgent(Agent):
    """`choice` names the planner that `auto` chose, once it has."""

    def __init__(self, planner: ValuePlanner, problem: Problem, rng: np.random.Generator) -> None:
        if not isinstance(problem, Problem):
            raise ValueError(f"a planner starts on a Problem, as from prior.problem(); got {problem!r}")
        self.planner, self.problem, self.rng = planner, problem, rng
        self.memory: dict[str, Any] = {}
        self.choice: str | None = None

    def act(self, belief: Belief, *, state: Any = None, step: int = 0) -> Any:
        action, value = self.decision(belief, state, step).options(self.planner, ranked=True)
        pick = np.where(_best(value), self.rng.random(value.shape), -1).argmax(-1)
        taken = action[np.arange(len(pick)), pick]
        return taken if belief.tasks is not None else taken[0] if taken.ndim > 1 else taken[0].item()

    def options(self, belief: Belief, *, state: Any = None, step: int = 0) -> Options:
        """The actions that the planner weighs, and their values: all of them, where they can be listed."""
        options = self.decision(belief, state, step).options(self.planner, ranked=False)
        return options if belief.tasks is not None else Options(options.action[0], options.value[0])

    def values(self, belief: Belief, *, state: Any = None, step: int = 0) -> np.ndarray:
        """[*batch, options] the values alone; −inf where an action is not allowed."""
        return self.options(belief, state=state, step=step).value

    def favourites(self, belief: Belief, *, state: Any = None, step: int = 0) -> np.ndarray:
        """[*batch, options] flags on those that tie for first place. `act` picks among them at random."""
        best = _best(self.decision(belief, state, step).options(self.planner, ranked=True).value)
        return best[0] if belief.tasks is None else best

    def decision(self, belief: Belief, state: Any = None, step: int = 0) -> Decision:
        """The checked arguments of one decision. Read `planner` after this, as `auto` makes way here."""
        kind = next((kind for kind in DECISIONS if isinstance(belief, kind.needs)), None)
        if kind is None:
            raise ValueError(
                f"a planner acts on a belief, as from model.belief(); got {type(belief).__name__}"
            )
        if whole("step", step, 0) >= self.problem.horizon:
            raise ValueError(
                f"step {step} is past the end: the horizon is {self.problem.horizon}, and steps start at 0"
            )
        decision = kind.read(belief, state, int(step), self.problem, self.rng, self.memory)
        if (chosen := self.planner.chosen(decision)) is not self.planner:
            self.planner, self.choice = chosen, catalog.origin(chosen)["name"]
        return decision


def _best(value: np.ndarray) -> np.ndarray:
    top = value.max(-1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError("the belief gave an action a value that is not finite")
    return value >= top - TIED * np.abs(top)
