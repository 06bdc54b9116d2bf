"""What the agent hands a planner at each step, and what it gets back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.core.problem import Problem


class Options(NamedTuple):
    """The actions that a planner weighed."""

    action: np.ndarray  # [tasks, options, *action shape]
    value: np.ndarray  # [tasks, options]; −inf where not allowed


@dataclass(frozen=True)
class Decision(ABC):
    """One decision for each task of a batch.

    There is a subclass for each interface that a belief can offer a planner. It checks the state, follows or
    refuses each rule of the problem, and calls the planner's method for that interface.
    """

    needs: ClassVar[type]  # the interface

    belief: Belief
    state: Any
    step: int
    problem: Problem
    rng: np.random.Generator
    memory: dict[str, Any]  # what the agent keeps between steps

    @classmethod
    @abstractmethod
    def read(
        cls,
        belief: Any,
        state: Any,
        step: int,
        problem: Problem,
        rng: np.random.Generator,
        memory: dict[str, Any],
    ) -> Self:
        """The decision, from a state as the user gave it. Offline work has none."""

    @abstractmethod
    def options(self, planner: Any, *, ranked: bool) -> Options:
        """The planner's values. If `ranked`, only their order matters, which some planners find sooner."""

    def work_out(self, planner: Any) -> Any:
        """The planner's offline work, if it has any. Agents share it, so they must not change it."""
        return None

    def offline(self, planner: Any, *, afresh: bool = False) -> Any:
        """`work_out`, done once: in `prepare`, or else at the first decision that asks for it."""
        if afresh or "offline" not in self.memory:
            self.memory["offline"] = self.work_out(planner)
        return self.memory["offline"]
