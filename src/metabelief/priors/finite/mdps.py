"""Random MDPs with Dirichlet rows and Bernoulli rewards."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.seeds import dirichlet
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.exact import conjugate
from metabelief.priors.tabular import TabularPrior


@dataclass(frozen=True, kw_only=True)
class RandomMDP(TabularPrior):
    """A task picks one of several Dirichlets for all its rows. Each input pays 1 at a Beta(1, 1) rate."""

    states: Annotated[int, Field(ge=2)] = 5
    actions: PositiveInt = 2

    @property
    def space(self) -> Tabular:
        return Tabular(states=self.states, actions=self.actions, rewards=(0, 1))

    @abstractmethod
    def dirichlets(self) -> np.ndarray:
        """[choices, states] concentrations, all equally likely."""

    def sample_tasks(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        shape = (n, self.states, self.actions)
        shared = rng.choice(self.dirichlets(), n)[:, None, None]
        rows = dirichlet(np.broadcast_to(shared, (*shape, self.states)), rng)
        return {"transition": rows, "rate": rng.random(shape)}

    def worlds(self, tasks: dict[str, np.ndarray]) -> Worlds:
        rate = tasks["rate"]
        return Worlds.of(self.space, moves=tasks["transition"], pays=np.stack([1 - rate, rate], -1))

    def _exact(self, tasks: int | None) -> Belief:
        transitions, rewards = conjugate.dirichlet(self.dirichlets()), conjugate.dirichlet([1, 1])
        return ConjugateBelief.start(self.space, tasks, transitions=transitions, rewards=rewards)


@dataclass(frozen=True, kw_only=True)
class DirichletMDP(RandomMDP):
    """Each row is a symmetric Dirichlet, independently."""

    concentration: PositiveFloat = 0.2

    def dirichlets(self) -> np.ndarray:
        return np.full((1, self.states), self.concentration)


@dataclass(frozen=True, kw_only=True)
class HierarchicalMDP(RandomMDP):
    """Rows are Dirichlet(states · c · b), where b is uniform or puts `peak` on one state."""

    concentrations: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.2, 1.0, 5.0)
    peak: Annotated[float, Field(gt=0, lt=1)] = 0.6

    def dirichlets(self) -> np.ndarray:
        peaked = np.where(np.eye(self.states), self.peak, (1 - self.peak) / (self.states - 1))
        bases = np.vstack([np.full(self.states, 1 / self.states), peaked])
        return np.concatenate([self.states * scale * bases for scale in self.concentrations])
