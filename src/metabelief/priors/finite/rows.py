"""MDP priors that know nothing of how one row of the dynamics bears on another."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt

from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.beliefs.sparse import SparseDirichlet
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.families import ABSENT, SURE, Conjugate, Dirichlet
from metabelief.core.problem import Problem
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.exact import conjugate
from metabelief.priors.finite.grids import neighbours, square
from metabelief.priors.tabular import TabularPrior


class IndependentRows(TabularPrior):
    """Inputs draw their transitions independently, and any unknown reward's chances from a Dirichlet(1)."""

    @abstractmethod
    def transition_distribution(self) -> Conjugate: ...

    def _distributions(self) -> dict[str, Conjugate]:
        rewards = len(self.space.values)
        return {
            "transitions": self.transition_distribution(),
            "rewards": conjugate.dirichlet(np.ones(rewards)) if rewards > 1 else SURE,
        }

    def sample_tasks(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        space, tasks = self.space, {}
        check_limit("world entries", n * space.inputs * space.branching, "Use fewer tasks at a time.")
        for name, distribution in self._distributions().items():
            params = distribution.params[:, :, 0].expand(n, space.inputs, -1).contiguous()
            tasks[name] = space.unflatten(distribution.family.draw(params, rng)).numpy()
        return tasks

    def worlds(self, tasks: dict[str, np.ndarray]) -> Worlds:
        return Worlds.of(self.space, moves=tasks["transitions"], pays=tasks["rewards"])

    def _exact(self, tasks: int | None) -> Belief:
        distributions = self._distributions()
        return ConjugateBelief.start(
            self.space, tasks, transitions=distributions["transitions"], rewards=distributions["rewards"]
        )


@dataclass(frozen=True, kw_only=True)
class OpenRows(IndependentRows):
    """Any state may follow any input.

    Attributes:
        rewards: the values that an unknown reward takes. With None the rewards are known instead: unless the
            Problem says otherwise, acting in the last state pays 1.
    """

    states: Annotated[int, Field(ge=2)]
    actions: PositiveInt
    rewards: tuple[float, ...] | None = None

    @cached_property
    def space(self) -> Tabular:
        return Tabular(states=self.states, actions=self.actions, rewards=self.rewards)

    def problem(self, **rules: Any) -> Problem:
        known = np.zeros((self.states, self.actions))
        known[-1] = 1
        stated = {"horizon": 1000, "discount": 0.95, "rewards": known if self.rewards is None else None}
        return super().problem(**stated | rules)


@dataclass(frozen=True, kw_only=True)
class FlatMDP(OpenRows):
    """Each row is a symmetric Dirichlet whose concentration is 1 / states by default."""

    states: Annotated[int, Field(ge=2)] = 9
    actions: PositiveInt = 2
    concentration: PositiveFloat | None = None

    def transition_distribution(self) -> Conjugate:
        return conjugate.dirichlet(np.full(self.states, self.concentration or 1 / self.states))


@dataclass(frozen=True, kw_only=True)
class SparseMDP(OpenRows):
    """Each row has k successors with chance ∝ k^−decay, chosen uniformly, and a Dirichlet on them."""

    states: Annotated[int, Field(ge=2)] = 25
    actions: PositiveInt = 4
    concentration: Annotated[float, Field(ge=0.01)] = 0.2
    decay: Annotated[float, Field(ge=0, le=20)] = 2.0

    def transition_distribution(self) -> Conjugate:
        family = SparseDirichlet(self.concentration, self.decay)
        return Conjugate(family, torch.zeros(1, 1, 1, self.states, dtype=torch.float64))


@dataclass(frozen=True, kw_only=True)
class ListedRows(IndependentRows):
    """BBRL (Castronovo et al., 2016): known rewards, and a Dirichlet(1) on listed successors."""

    def transition_distribution(self) -> Conjugate:
        listed = self.space.successor.reshape(1, self.space.inputs, 1, -1) >= 0
        return Conjugate(Dirichlet(), listed.double().clamp(min=ABSENT))

    def problem(self, **rules: Any) -> Problem:
        return super().problem(**{"horizon": 250, "discount": 0.95} | rules)


@dataclass(frozen=True, kw_only=True)
class BbrlChain(ListedRows):
    """Every action either returns to 0, which pays 2, or moves on. Arriving in state 4 pays 10."""

    @cached_property
    def space(self) -> Tabular:
        reached = np.array([[[0, min(state + 1, 4)]] for state in range(5)])
        return Tabular(
            states=5, actions=3, successors=reached, payoffs=2 * (reached == 0) + 10 * (reached == 4)
        )


@dataclass(frozen=True, kw_only=True)
class BbrlDoubleLoop(ListedRows):
    """A safe loop through states 1 to 4 pays 1. A loop through 5 to 8 pays 2, but may break off."""

    @cached_property
    def space(self) -> Tabular:
        reached = np.array([[1, 5], [2, -1], [3, -1], [4, -1], [0, -1], [0, 6], [0, 7], [0, 8], [0, -1]])
        earned = np.array([0, 0, 0, 0, 1, 0, 0, 0, 2])[:, None] * (reached == 0)
        return Tabular(states=9, actions=2, successors=reached[:, None], payoffs=earned[:, None])


@dataclass(frozen=True, kw_only=True)
class BbrlGrid(ListedRows):
    """On a 5×5 grid, a transition may fail. One that would enter the far corner pays 10 and returns to 0."""

    @cached_property
    def space(self) -> Tabular:
        there = neighbours(square(5))
        here = np.broadcast_to(np.arange(25)[:, None], there.shape)
        wins = (there == 24) & (there != here)
        reached = np.stack([here, np.select([wins, there == here], [0, -1], there)], -1)
        return Tabular(states=25, actions=4, successors=reached, payoffs=np.stack([0 * wins, 10 * wins], -1))
