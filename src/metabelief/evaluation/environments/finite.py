"""Bandits and finite MDPs, whose oracle solves each task by backward induction."""

from typing import Any, cast

import numpy as np

from metabelief.core.history import Step
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.spaces.tabular import Tabular
from metabelief.evaluation.environments.base import Environment
from metabelief.planners.finite.solve import KnownMDP, known, solve
from metabelief.priors.base import Prior, take
from metabelief.priors.tabular import TabularPrior, step_worlds

_BATCH, _BATCH_ENTRIES = 4096, 500_000  # the most tasks, and numbers in their tables, that step together
_HALVED_FROM = 512  # tasks that are worth sharing between two cores
_GROUP_ENTRIES, _FEWEST = 4_000_000, 32  # numbers in the mixtures of one agent's tasks, and its fewest tasks
_PROBES, _PROBES_AT_ONCE = 2048, 32  # steps from each input of a task whose distributions are not stated
_KEPT = 16_000_000  # the oracle's action values that are held at once


class FiniteEnvironment(Environment):
    refused = ()
    space: Tabular

    def __init__(
        self, prior: Prior, belief: Any, problem: Problem, size: int, rng: np.random.Generator
    ) -> None:
        super().__init__(prior, belief, problem, size, rng)
        self.rules, self._drifts = Rules.of(problem, self.space), prior.overrides("drift")
        entries = self.space.inputs * (self.space.branching + len(self.space.values))
        self.group = max(_FEWEST, _GROUP_ENTRIES // (entries * belief.mixture.log_weight.shape[1]))
        self._scored = self.rules._replace(discount=float(problem.scored_with))
        self.estimated = not prior.overrides("stated_worlds")
        self._first, self._q, self._earned = 0, np.empty((0, 0)), np.zeros(size)
        # With drift, only a bandit whose means are stated has an oracle: it takes each step's best arm.
        self._has_oracle = not self._drifts or (self.space.states == 1 and not self.estimated)
        self._look()

    @staticmethod
    def together(space: Tabular, tasks: int) -> int:
        most = min(_BATCH, max(1, _BATCH_ENTRIES // (space.inputs * space.branching)))
        return most if tasks < _HALVED_FROM else min(most, (tasks + 1) // 2)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        return super().reset(rng) if self.prior.overrides("reset") else np.full(self.size, self.problem.start)

    def allows(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self.rules.allowed[state, action]

    def step(self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> Step:
        rules, live = self.rules, ~self.rules.terminal[state]
        # A task that has ended takes a legal step that is thrown away, so that the others' noise stays the same.
        asked = (
            np.where(live, state, rules.start),
            np.where(live, action, rules.allowed[rules.start].argmax()),
        )
        if self.estimated:
            reward, reached, ended = self.prior.checked_step(self.tasks, *asked, rng)
            return Step(reward, reached, ended | rules.terminal[reached])
        reward, reached = step_worlds(self._worlds, *asked, rng)
        return Step(reward, reached, rules.terminal[reached])

    def following(self, state: np.ndarray, outcome: Step, live: np.ndarray) -> np.ndarray:
        return np.where(live, outcome.next_state, state)

    def earned(self, state: np.ndarray, action: np.ndarray, outcome: Step) -> np.ndarray:
        if self.rules.unknown_share:
            return outcome.reward
        row = state * self.space.actions + action
        return self.rules.payoff[row, self._transition(row, outcome.next_state)]

    def drift(self, rng: np.random.Generator) -> None:
        super().drift(rng)
        self._look()

    def gap(self, state: np.ndarray, action: np.ndarray, step: int) -> np.ndarray | None:
        task, problem = np.arange(self.size), self.problem
        if not self._has_oracle:
            return None
        if self.space.states == 1:
            self._earned += problem.scored_with**step * problem.block * self._peak
            return problem.block * (self._peak - self._known.reward[task, action])
        if not 0 <= step - self._first < self._q.shape[1]:
            layers = min(problem.horizon - step, max(1, _KEPT // self._known.reward.size))
            self._first, self._q = (
                step,
                solve(self._known, self._scored, step, layers=layers, tolerance=1e-8).q,
            )
        if step % self.rules.episode == 0 and self.prior.overrides("reset"):  # each episode has its own start
            self._earned += problem.scored_with**step * self._value(state, step, self.rules.episode_end(step))
        values = self._q[task, step - self._first, state]
        return values.max(-1) - values[task, action]

    def best(self) -> np.ndarray | None:
        if not self._has_oracle:
            return None
        if self.problem.objective == "best":
            return self._peak
        if self.space.states == 1 or self.prior.overrides("reset"):
            return self._earned
        return self._value(np.full(self.size, self.problem.start), 0, self.problem.horizon)

    def assess(self, beliefs: list[Any]) -> np.ndarray:
        """The true mean of the arm that looks best."""
        if not self._has_oracle:
            raise ValueError(
                "with drift, objective='best' needs a prior that states its means: a TabularPrior"
            )
        means = np.concatenate([known(belief.mean_world(), self.rules).reward for belief in beliefs])
        return self._known.reward[
            np.arange(self.size), np.where(self.rules.allowed[0], means, -np.inf).argmax(-1)
        ]

    def _draw_tests(self) -> None:
        raise ValueError("objective='learn' is for continuous inputs; here it must be total or best")

    def _value(self, state: np.ndarray, step: int, end: int) -> np.ndarray:
        return solve(self._known, self._scored, step, end=end, tolerance=1e-10).at(state).max(-1)

    def _look(self) -> None:
        """Show the oracle the tasks as they now are."""
        if not self.estimated:
            self._worlds = cast(TabularPrior, self.prior).worlds(self.tasks)
        if self._has_oracle:
            self._known = self._estimate() if self.estimated else known(self._worlds, self.rules)
            self._peak = self._known.reward[:, : self.space.actions][:, self.rules.allowed[0]].max(-1)

    def _estimate(self) -> KnownMDP:
        task, (inputs, successors) = np.repeat(np.arange(self.size), _PROBES_AT_ONCE), self.rules.payoff.shape
        tasks = take(self.tasks, task)
        chance = np.zeros((self.size, inputs, successors))
        reward = np.zeros((self.size, inputs))
        for row in np.flatnonzero(self.rules.allowed & ~self.rules.terminal[:, None]):
            state, action = (np.full(len(task), part) for part in divmod(row, self.space.actions))
            for _ in range(_PROBES // _PROBES_AT_ONCE):
                outcome = self.prior.checked_step(tasks, state, action, self.rng)
                place = task * successors + self._transition(row, outcome.next_state)
                chance[:, row] += np.bincount(place, minlength=self.size * successors).reshape(-1, successors)
                reward[:, row] += np.bincount(task, self.earned(state, action, outcome))
        return KnownMDP(chance / _PROBES, reward / _PROBES)

    def _transition(self, row: Any, reached: np.ndarray) -> np.ndarray:
        """The first of the input's transitions that leads to `reached`."""
        return reached if self.rules.dense else (self.rules.successor[row] == reached[:, None]).argmax(-1)
