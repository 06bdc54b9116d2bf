"""Published domains: one fixed MDP each, with the prior that the agent holds and the rules it is told."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from metabelief.beliefs.filter import read_chances
from metabelief.core import catalog
from metabelief.core.arrays import numbers
from metabelief.core.problem import Problem
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.priors.base import prior
from metabelief.priors.finite.grids import neighbours, slippery, square
from metabelief.priors.finite.tied import Chance, TiedChain
from metabelief.priors.tabular import TabularPrior

_MAZE = ("S#F.#.G", ".#..#..", ".......", "##...##", "......F", "F.....#")


class Domain(ABC):
    """A task that was chosen rather than drawn from the prior."""

    score_discount: ClassVar[float] = 1.0  # the score is the plain total, whatever the agent plans with

    @property
    @abstractmethod
    def prior(self) -> TabularPrior:
        """What the agent believes at the start."""

    @property
    @abstractmethod
    def truth(self) -> Worlds:
        """[1] the task, in the prior's space."""

    @abstractmethod
    def problem(self, **rules: Any) -> Problem:
        """What the agent is told. `rules` replace the published ones."""

    def worlds(self, n: int) -> Worlds:
        """[n] views of the task, one for each run."""
        truth = self.truth
        return Worlds(
            truth.space, truth.transitions.expand(n, -1, -1, -1), truth.rewards.expand(n, -1, -1, -1)
        )

    @property
    def name(self) -> str:
        return str(catalog.origin(self)["name"])


@dataclass(frozen=True)
class OneTask(TabularPrior):
    """A domain, as the prior that always draws its task."""

    domain: Domain

    @property
    def space(self) -> Tabular:
        return self.domain.prior.space

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.zeros(n)

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return self.domain.worlds(len(tasks))


@dataclass(frozen=True, kw_only=True)
class TableDomain(Domain):
    """A domain given by tables, whose agent learns each row of the dynamics separately."""

    rows: Literal["flat", "sparse"] = "sparse"
    known_rewards: bool = True
    horizon: Annotated[int, Field(ge=1)] = 1000

    @property
    @abstractmethod
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The dynamics, [states, actions, states], and the rewards, [states, actions]."""

    @cached_property
    def _checked(self) -> tuple[np.ndarray, np.ndarray]:
        rewards = numbers("rewards", self.tables[1]).numpy()
        if rewards.ndim != 2:
            raise ValueError(f"rewards has shape {list(rewards.shape)}, but must be [states, actions]")
        states, actions = rewards.shape
        dynamics = read_chances("dynamics", self.tables[0], states=states, actions=actions, successors=states)
        return dynamics.numpy(), rewards

    @cached_property
    def prior(self) -> TabularPrior:
        _, rewards = self._checked
        values = None if self.known_rewards else np.unique(rewards).tolist()
        return _row_prior(self.rows, len(rewards), rewards.shape[1], values)

    @cached_property
    def truth(self) -> Worlds:
        (transition, rewards), space = self._checked, self.prior.space
        reward_probs = None if self.known_rewards else rewards[None, ..., None] == space.values.numpy()
        return Worlds.of(space, moves=transition[None], pays=reward_probs)

    def problem(self, **rules: Any) -> Problem:
        stated = {"horizon": self.horizon, "rewards": self._checked[1] if self.known_rewards else None}
        return self.prior.problem(**stated | rules)


@dataclass(frozen=True, kw_only=True)
class DoubleLoop(TableDomain):
    """Dearden et al. (1998). One loop of five steps pays 1; the other pays 2, but only under action 1.

    The known-model optimum is 400.
    """

    rows: Literal["flat", "sparse"] = "flat"

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        reached = np.array([[1, 5], [2, 2], [3, 3], [4, 4], [0, 0], [0, 6], [0, 7], [0, 8], [0, 0]])
        rewards = np.zeros((9, 2))
        rewards[4], rewards[8] = 1, 2
        return np.eye(9)[reached], rewards


@dataclass(frozen=True, kw_only=True)
class Grid(TableDomain):
    """Guez et al. (2012). Acting in the far corner of a slippery grid pays 1 and returns to the start.

    The known-model optimum is 92.10 for side 5 in 1,000 steps, and 86.90 for side 10 in 2,000.
    """

    side: Annotated[int, Field(ge=2, le=44)] = 5

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        reached = neighbours(square(self.side))
        rewards = np.zeros(reached.shape)
        reached[-1], rewards[-1] = 0, 1
        return slippery(reached, 0.8), rewards


@dataclass(frozen=True, kw_only=True)
class Maze(TableDomain):
    """Dearden et al. (1998). Acting in G pays the number of flags held, drops them and returns to S.

    State 33 · flags + cell has a bit for each flag held. The actions are up, right, down and left.
    """

    horizon: Annotated[int, Field(ge=1)] = 20_000

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        marks = {(y, x): mark for y, line in enumerate(_MAZE) for x, mark in enumerate(line) if mark != "#"}
        kind = np.array(list(marks.values()))
        cell = neighbours(list(marks), ((-1, 0), (0, 1), (1, 0), (0, -1)))  # [cells, actions]
        flag = (kind == "F") * (1 << np.cumsum(kind == "F")) // 2
        held = np.arange(flag.sum() + 1)[:, None, None]
        done = (kind == "G")[:, None]
        reached = np.where(done, 0, (held | flag[cell]) * len(kind) + cell)  # [flag sets, cells, actions]
        rewards = np.broadcast_to(done * np.bitwise_count(held), reached.shape)
        return slippery(reached.reshape(-1, 4), 0.9), rewards.reshape(-1, 4).astype(float)


@dataclass(frozen=True, kw_only=True)
class Chain(Domain):
    """Strens (2000): `tied_chain`'s task with a slip of 0.2. The known-model optimum is 3665.83.

    With `rows` flat or sparse, the agent knows what each transition reward_probs, and nothing of the dynamics.
    """

    rows: Literal["tied", "flat", "sparse"] = "tied"
    slip: Chance = 0.2

    @cached_property
    def prior(self) -> TabularPrior:
        return _tabular("tied_chain") if self.rows == "tied" else _row_prior(self.rows, 5, 2, None)

    @cached_property
    def truth(self) -> Worlds:
        tied = TiedChain().worlds(np.array([self.slip]))
        return tied if self.rows == "tied" else Worlds.of(self.prior.space, moves=tied.transition)

    def problem(self, **rules: Any) -> Problem:
        if self.rows == "tied":
            return self.prior.problem(**rules)
        space = TiedChain().space
        return self.prior.problem(**{"rewards": space.over_states(space.payoff).numpy()} | rules)


def _row_prior(rows: str, states: int, actions: int, rewards: list[float] | None) -> TabularPrior:
    return _tabular(f"{rows}_mdp", states=states, actions=actions, rewards=rewards)


def _tabular(name: str, **settings: Any) -> TabularPrior:
    return cast(TabularPrior, prior(name, **settings))


def domain(name: str | Domain, /, **settings: Any) -> Domain:
    """A published domain by name, or your own as `file.py:Class`. A Domain passes through."""
    if settings and not isinstance(name, str):
        raise ValueError(
            f"settings such as {next(iter(settings))}= go with a domain's name, not with a Domain"
        )
    made = catalog.build("domain", name, **settings) if isinstance(name, str) else name
    if not isinstance(made, Domain):
        raise ValueError(f"{name} is not a domain: it must be a subclass of metabelief.Domain")
    return made
