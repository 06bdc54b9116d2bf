"""Sharply tied priors: one observation can settle what many other inputs do."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from metabelief.beliefs.base import Belief
from metabelief.core.problem import Problem
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.exact.enumeration import EnumeratedBelief
from metabelief.exact.shared_rate import SharedRateBelief
from metabelief.priors.finite.grids import COMPASS, neighbours, square
from metabelief.priors.tabular import TabularPrior

Chance = Annotated[float, Field(ge=0, le=1)]


class FinitePrior(TabularPrior):
    """A task is one of a few equally likely `candidates`, by its index."""

    @property
    @abstractmethod
    def candidates(self) -> Worlds:
        """[candidates] every world that a task can be."""

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        if not isinstance(self.candidates, Worlds):
            raise ValueError("candidates must be one metabelief.Worlds.of(…), with a task for each candidate")
        return rng.integers(len(self.candidates.transitions), size=n)

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return self.candidates[tasks]

    def _exact(self, tasks: int | None) -> Belief:
        return EnumeratedBelief.over(self.candidates, tasks)


@dataclass(frozen=True, kw_only=True)
class ClueBandit(FinitePrior):
    """One of `arms` arms pays 1 at rate `good`, the rest at rate `bad`. One more arm names the good one.

    That last arm always pays `clue` × (the good arm's index + 1). No world makes it the best arm, so Thompson
    sampling never pulls it. At horizon 30 the optimum is 20.33.
    """

    arms: Annotated[int, Field(ge=2, le=100)] = 5
    good: Chance = 0.7
    bad: Chance = 0.3
    clue: Annotated[float, Field(gt=0)] = 0.01

    @cached_property
    def space(self) -> Tabular:
        successors, payoffs = np.zeros((2, 1, self.arms + 1, self.arms))
        successors[:, :-1, 2:] = -1
        payoffs[:, :-1, 1] = 1
        payoffs[:, -1] = self.clue * np.arange(1, self.arms + 1)
        return Tabular(actions=self.arms + 1, successors=successors, payoffs=payoffs)

    @cached_property
    def candidates(self) -> Worlds:
        transitions = np.zeros((self.arms, self.arms + 1, self.arms))
        rate = np.where(np.eye(self.arms), self.good, self.bad)
        transitions[:, :-1, 0], transitions[:, :-1, 1], transitions[:, -1] = 1 - rate, rate, np.eye(self.arms)
        return Worlds.of(self.space, moves=transitions)

    def problem(self, **rules: Any) -> Problem:
        return super().problem(**{"horizon": 30} | rules)


@dataclass(frozen=True, kw_only=True)
class TiedChain(TabularPrior):
    """Strens's chain. A task is the one chance, uniform on (0, 1), that the other action takes effect.

    Action 0 moves on and pays 0, but stays and pays 10 in the last state. Action 1 returns to 0 and pays 2.
    Move 0 is the effect that was intended, and move 1 the slip.
    """

    states: Annotated[int, Field(ge=2)] = 5

    @cached_property
    def space(self) -> Tabular:
        state = np.arange(self.states)
        reached = np.stack([np.minimum(state + 1, state[-1]), 0 * state], -1)  # [states, effects]
        earned = np.stack([10 * (state == state[-1]), 0 * state + 2], -1)
        effect = [[0, 1], [1, 0]]  # [actions, successors]
        return Tabular(
            states=self.states, actions=2, successors=reached[:, effect], payoffs=earned[:, effect]
        )

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random(n)

    def worlds(self, tasks: np.ndarray) -> Worlds:
        transitions = np.stack([1 - tasks, tasks], -1)[:, None, None]
        return Worlds.of(self.space, moves=np.tile(transitions, (1, self.states, 2, 1)))

    def problem(self, **rules: Any) -> Problem:
        return super().problem(**{"horizon": 1000, "discount": 0.95} | rules)

    def _exact(self, tasks: int | None) -> Belief:
        return SharedRateBelief.uniform(self.space, tasks)


@dataclass(frozen=True, kw_only=True)
class HiddenGoal(FinitePrior):
    """VariBAD's gridworld. A step pays 1 if it ends on the goal, which is outside the 2×2 start corner.

    Any other step pays −0.1. State x · side + y is cell (x, y); the actions are stay, up, right, down and
    left. Over four episodes of 15 steps, the optimum lies between 37.21 and 37.74.
    """

    side: Annotated[int, Field(ge=3, le=30)] = 5
    episode: PositiveInt = 15

    @cached_property
    def space(self) -> Tabular:
        reached = neighbours(square(self.side), ((0, 0), *COMPASS))
        return Tabular(states=self.side**2, actions=5, successors=reached[..., None], rewards=(-0.1, 1.0))

    @cached_property
    def candidates(self) -> Worlds:
        goals = np.flatnonzero(np.max(square(self.side), axis=1) > 1)
        found = self.space.successor.numpy()[..., 0] == goals[:, None, None]
        return Worlds.of(self.space, pays=np.stack([~found, found], -1))

    def problem(self, **rules: Any) -> Problem:
        return super().problem(**{"horizon": 4 * self.episode, "episode": self.episode} | rules)
