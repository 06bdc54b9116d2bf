"""What a planner is: a rule that sees a Belief and a Problem, and nothing else."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed


class Agent(ABC):
    """A planner at work on one problem. It holds whatever the planner keeps between steps."""

    @abstractmethod
    def act(self, belief: Belief, *, state: Any = None, step: int = 0) -> Any:
        """The action to take after `step` steps: one for a single belief, [tasks] for a batch."""


class Planner(ABC):
    """Settings only; `start` makes the agent."""

    @property
    def spreads(self) -> bool:
        """Whether one agent keeps all the cores busy."""
        return False

    @abstractmethod
    def start(self, problem: Problem, *, seed: Seed = None) -> Agent: ...

    def prepare(self, belief: Belief, problem: Problem, *, seed: Seed = None) -> "Planner":
        """This planner with its offline work done for one starting belief, so that many agents share it."""
        return self

    def refuse(self, reason: str, instead: str) -> NoReturn:
        raise ValueError(f"planner {catalog.origin(self)['name']} {reason}; use {instead}")


def planner(name: str | Planner, /, **settings: Any) -> Planner:
    """A built-in planner by name, or your own as `file.py:Class`. A Planner passes through."""
    return catalog.resolve("planner", Planner, name, settings)
