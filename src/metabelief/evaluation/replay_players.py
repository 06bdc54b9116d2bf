"""Ways to run a logged task again. A player handles a group of tasks that offer the same actions."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.logs.layout import Layout
from metabelief.planners.base import planner
from metabelief.planners.finite.arms import BanditArms
from metabelief.study.allocation import allocate
from metabelief.study.study import Study
from metabelief.study.surrogates import periods


class Player(ABC):
    """Arrays are [tasks, actions]. Rewards are gains: higher is better."""

    def __init__(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        self.pulls, self.total, self.rng = np.zeros(shape), np.zeros(shape), rng

    @abstractmethod
    def next(self, size: int, remaining: int) -> np.ndarray:
        """How many of the next `size` pulls each action gets."""

    def tell(self, pulls: np.ndarray, total: np.ndarray) -> None:
        self.pulls, self.total = self.pulls + pulls, self.total + total

    def means(self) -> np.ndarray:
        """What a final choice goes by."""
        return np.where(self.pulls > 0, self.total / self.pulls.clip(1), -np.inf)


class Even(Player):
    """The least pulled actions first: an even split, or a random order."""

    def next(self, size: int, remaining: int) -> np.ndarray:
        rank = (self.pulls + self.rng.random(self.pulls.shape)).argsort(-1).argsort(-1)
        each, extra = divmod(size, rank.shape[1])
        return each + (rank < extra)


class PlainThompson(Player):
    """Pulls in proportion to each arm's chance of being best: under Beta(1,1), or a flat prior and known `noise`."""

    def __init__(self, shape: tuple[int, int], rng: np.random.Generator, noise: np.ndarray | None) -> None:
        super().__init__(shape, rng)
        self.noise = noise

    def next(self, size: int, remaining: int) -> np.ndarray:
        shape = (min(size, 500), *self.pulls.shape)
        if self.noise is None:
            draws = self.rng.beta(1 + self.total, 1 + self.pulls - self.total, shape)
        else:
            sd = np.where(self.pulls > 0, self.noise / self.pulls.clip(1) ** 0.5, 1e200)
            draws = self.rng.normal(self.total / self.pulls.clip(1), sd, shape)
        wins = (draws.argmax(-1)[..., None] == np.arange(shape[-1])).sum(0)
        return wins if size == shape[0] else self.rng.multinomial(size, wins / shape[0])


class Bandits(Player):
    """A Study's rules on a batch of bandits: `allocate` for a split, or `ask(count=size)` if `whole`."""

    def __init__(
        self,
        belief: TabularBelief,
        arms: np.ndarray,
        objective: Any,
        rng: np.random.Generator,
        whole: bool = False,
    ) -> None:
        super().__init__((belief.size, len(arms)), rng)
        self.belief, self.arms, self.objective, self.whole = belief, arms, objective, whole
        self.allowed = np.isin(np.arange(belief.space.actions), arms)
        self.rules = Rules.of(Problem(horizon=1, allowed=self.allowed), belief.space)
        self.order = np.searchsorted(np.flatnonzero(self.allowed), arms)
        self.prior, self.pooled, self.periods = belief, belief, list[np.ndarray]()

    def next(self, size: int, remaining: int) -> np.ndarray:
        if self.whole or size == 1:
            problem = Problem(
                horizon=remaining // size, objective=self.objective, block=size, allowed=self.allowed
            )
            chosen = planner("auto").start(problem, seed=self.rng).act(self.belief)
            return size * (np.asarray(chosen)[:, None] == self.arms)
        arms = BanditArms(self.belief, self.rules)
        return allocate(arms, size, remaining=remaining, objective=self.objective, seed=self.rng)[
            :, self.order
        ]

    def tell(self, pulls: np.ndarray, total: np.ndarray) -> None:
        """The results of each split are a period, as in a Study."""
        action = np.broadcast_to(self.arms, pulls.shape)
        self.belief = self.pooled = self.pooled.update(action=action, reward=total, count=pulls)
        if self.whole or pulls.sum(-1).max() == 1 or not isinstance(self.prior, PooledBelief):
            return
        cells, shape = np.nonzero(pulls), (len(pulls), self.belief.space.actions)
        self.periods.append(
            periods.cell_moments((cells[0], action[cells]), shape, total[cells], pulls[cells])
        )
        self.belief = periods.restated(self.prior, self.pooled.statistics, np.stack(self.periods, 2))

    def means(self) -> np.ndarray:
        return BanditArms(self.belief, self.rules).mean[:, self.order]


class Studies(Player):
    """One Study for each task, over its `candidates`. `layout` turns gains back into the log's rewards."""

    def __init__(
        self, candidates: list[pd.DataFrame], layout: Layout, rng: np.random.Generator, **settings: Any
    ) -> None:
        super().__init__((len(candidates), len(candidates[0])), rng)
        self.candidates, self.layout = candidates, layout
        self.studies = [
            Study(candidates=own, direction=layout.direction, seed=int(seed), **settings)  # type: ignore[arg-type]
            for own, seed in zip(candidates, rng.integers(2**31, size=len(candidates)), strict=True)
        ]
        self.asked: list[list[Any]] = []

    def next(self, size: int, remaining: int) -> np.ndarray:
        if self.studies[0].repeat:
            return np.stack([study.allocate(size).to_numpy() for study in self.studies])
        self.asked = [study.ask(size) for study in self.studies]
        rows = np.array([[trial.row for trial in trials] for trials in self.asked])
        return (rows[..., None] == np.arange(self.pulls.shape[1])).sum(1)

    def tell(self, pulls: np.ndarray, total: np.ndarray) -> None:
        super().tell(pulls, total)
        rewards = self.layout.gain(total, pulls)
        for index, study in enumerate(self.studies):
            if study.repeat:
                used = pulls[index] > 0
                study.tell(self.candidates[index][used], rewards[index, used], count=pulls[index, used])
            else:
                study.tell(self.asked[index], rewards[index, [trial.row for trial in self.asked[index]]])

    def means(self) -> np.ndarray:
        if not self.studies[0].repeat:
            return super().means()
        states = (study.state for study in self.studies)
        return np.stack([state.belief.value(action=state.actions).mean.numpy() for state in states])  # type: ignore[attr-defined]
