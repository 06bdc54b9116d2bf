"""One request for trials, or for a split of traffic, put to the planner that fits the study's belief."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
import torch

from metabelief.beliefs.features import FeatureBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.limits import LIMITS
from metabelief.core.problem import Problem
from metabelief.planners.base import Planner, planner
from metabelief.planners.points import choose, propose
from metabelief.study.allocation import allocate
from metabelief.study.options import Options
from metabelief.study.state import State
from metabelief.study.trials import PENDING


@dataclass(frozen=True)
class Request:
    state: State
    open: np.ndarray  # [rows] flags on those that may be suggested
    objective: Literal["best", "total"]
    remaining: int  # pulls, these included
    planner: Planner | None
    repeat: bool
    rng: np.random.Generator

    def trials(self, n: int, count: int) -> tuple[Options, np.ndarray]:
        """Up to `n` rows, each for `count` pulls, and options that hold them."""
        options = self.state.options
        if options.endless:
            return self._from_space(n, count)
        if options.surrogate.interpolates and not (self.repeat and n > self.open.sum()):
            rows = np.flatnonzero(self.open)
            return options, rows[self._choose(self.state, rows, min(n, len(rows)), count)]
        overlapping = n > 1 or len(self.state.trials.having(PENDING))
        if options.surrogate.interpolates or (self.planner is None and self.repeat and overlapping):
            return options, np.repeat(np.arange(len(self.open)), self.split(n, count=count))
        return options, self._in_turn(n if self.repeat else min(n, int(self.open.sum())), count)

    def split(self, n: int, minimum_share: float = 0.0, count: int = 1) -> np.ndarray:
        """[rows] how many of `n` blocks, each of `count` pulls, go to each."""
        state, split = self.state, np.zeros(len(self.open), np.int64)
        arms = state.fit.moments(state.actions[self.open])
        split[self.open] = allocate(
            arms._replace(noise=arms.noise / count),
            n,
            remaining=self.remaining // count,
            objective=self.objective,
            minimum_share=minimum_share,
            pending=self.state.pulls(PENDING)[self.open] / count,
            seed=self.rng,
        )[0]
        return split

    def _in_turn(self, n: int, count: int) -> np.ndarray:
        """Ask a bandit planner `n` times. Whatever is pending gets an outcome drawn from the belief."""
        belief = cast(TabularBelief, self.state.fit.belief)
        actions = self.state.actions
        left = self.open
        rows = []
        rule, waiting = self.planner or planner("auto"), self.state.pulls(PENDING)
        for step in range(n):
            if waiting.any():
                belief = _imagine(belief, actions[waiting > 0], waiting[waiting > 0], self.rng)
            horizon = min(self.remaining // count - step, LIMITS["horizon"])
            allowed = np.isin(np.arange(belief.space.actions), actions[left])
            problem = Problem(horizon=horizon, objective=self.objective, block=count, allowed=allowed)
            chosen = actions == rule.start(problem, seed=self.rng).act(belief)
            rows.append(chosen.argmax())
            waiting, left = count * chosen, left if self.repeat else left & ~chosen
        return np.array(rows)

    def _problem(self, count: int) -> Problem:
        horizon = len(self.state.trials) + self.remaining // count
        return Problem(horizon=min(horizon, LIMITS["horizon"]), objective=self.objective, block=count)

    def _context(self, state: State, count: int) -> dict[str, Any]:
        """What both planners of points are told."""
        tried = state.trials.pulls(len(state.broken)) > 0
        return {
            "problem": self._problem(count),
            "step": len(state.trials),
            "pending": state.actions[state.trials.having(PENDING).row],
            "failed": state.actions[tried & state.broken | state.fit.diverged(state.actions)],
            "seed": self.rng,
        }

    def _choose(self, state: State, rows: np.ndarray, n: int, count: int) -> np.ndarray:
        actions, guide = state.actions[rows], cast(FeatureBelief, state.fit.guide)
        # With repeats a trust region would never run out of rows, and so might never move.
        free = self.planner or self.repeat
        places, nugget = (np.arange(len(rows)), 0.0) if free else state.fit.focus(actions, n)
        return places[
            choose(self.planner, guide, actions[places], n, nugget=nugget, **self._context(state, count))
        ]

    def _from_space(self, n: int, count: int) -> tuple[Options, np.ndarray]:
        state, space = self.state, self.state.options.space
        assert space is not None
        if state.options.surrogate.unit_free:
            avoid, context = None if self.repeat else state.actions, self._context(state, count)
            guide = cast(FeatureBelief, state.fit.guide)
            # Quicker, and safe where neither the belief nor the planner is the user's, who may want gradients.
            with torch.inference_mode(self.planner is None and guide is not state.fit.belief):
                points = propose(self.planner, guide, n, snap=space.snap, avoid=avoid, **context)
            return state.options.including(space.decode(points))
        wide, rows = state.widened(2 * n, self.rng)
        rows = np.unique(rows if self.repeat else rows[rows >= len(state.options.frame)])
        chosen = rows[self._choose(wide, rows, min(n, len(rows)), count)]
        return state.options.including(wide.options.frame.iloc[chosen])


def _imagine(
    belief: TabularBelief, arms: np.ndarray, pulls: np.ndarray, rng: np.random.Generator
) -> TabularBelief:
    """The belief after that many pulls of those arms, in one world drawn from it."""
    space, distributions = belief.space, belief.sample_worlds(1, seed=rng).rewards[0, 0].numpy()[arms]
    if space.real:
        return belief.update(
            action=arms,
            reward=rng.normal(pulls * distributions[:, 0], pulls**0.5 * distributions[:, 1]),
            count=pulls,
        )
    counts = rng.multinomial(pulls, distributions)
    if len(space.values) == 2:
        return belief.update(action=arms, reward=counts @ space.values.numpy(), count=pulls)
    rewards = space.values.repeat(len(arms)).repeat_interleave(torch.from_numpy(counts.ravel()))
    return belief.update(action=arms.repeat(pulls), reward=rewards)
