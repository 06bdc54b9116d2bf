"""True tasks as `plan` meets them: stepped under a Problem's rules, and solved by an agent that knows them."""

import math
from abc import ABC, abstractmethod

import numpy as np

from metabelief.core.once import once
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.planners.finite.solve import KnownMDP, known, solve
from metabelief.priors.base import Prior, Tasks, take
from metabelief.priors.domains import Domain
from metabelief.priors.tabular import TabularPrior, step_worlds

_BATCH, _BATCH_ENTRIES = 4096, 500_000  # the most tasks, and numbers in their tables, that step together
_PROBES = 2048  # steps from each input of a task whose distribution is not stated
_PROBES_AT_ONCE = 32
_KEPT = 16_000_000  # the knower's action values that are held at once


class Truth(ABC):
    """A batch of tasks."""

    size: int
    estimated: bool  # `known` comes from simulation

    @abstractmethod
    def step(
        self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One (reward, next_state) a task."""

    @abstractmethod
    def known(self, rules: Rules, rng: np.random.Generator) -> KnownMDP:
        """Each task's dynamics and expected rewards."""


class StatedTruth(Truth):
    estimated = False

    def __init__(self, worlds: Worlds) -> None:
        self.worlds, self.size = worlds, len(worlds.transitions)

    def step(
        self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return step_worlds(self.worlds, state, action, rng)

    def known(self, rules: Rules, rng: np.random.Generator) -> KnownMDP:
        return known(self.worlds, rules)


class SimulatedTruth(Truth):
    """Tasks of a prior that has only `step`."""

    estimated = True

    def __init__(self, prior: Prior, space: Tabular, tasks: Tasks, size: int) -> None:
        self.prior, self.space, self.tasks, self.size = prior, space, tasks, size

    def step(
        self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._step(self.tasks, state, action, rng)

    def _step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        reward, reached = self.prior.step(tasks, state.copy(), action.copy(), rng)
        rows = {"state": state, "action": action, "reward": reward, "next_state": reached}
        try:
            history = self.space.read_history(None, count=None, **rows)
        except ValueError as error:
            raise ValueError(f"{self.prior.name}.step gave a bad outcome: {error}") from None
        return history.reward[0].numpy(), history.next_state[0].numpy()

    def known(self, rules: Rules, rng: np.random.Generator) -> KnownMDP:
        task = np.repeat(np.arange(self.size), _PROBES_AT_ONCE)
        tasks, (inputs, transitions) = take(self.tasks, task), rules.payoff.shape
        chance, reward = np.zeros((self.size, inputs, transitions)), np.zeros((self.size, inputs))
        for row in np.flatnonzero(rules.allowed & ~rules.terminal[:, None]):
            state, action = (np.full(len(task), part) for part in divmod(row, self.space.actions))
            for _ in range(_PROBES // _PROBES_AT_ONCE):
                observed, reached = self._step(tasks, state, action, rng)
                place = task * transitions + transition_to(rules, state, action, reached)
                chance[:, row] += np.bincount(place, minlength=self.size * transitions).reshape(
                    -1, transitions
                )
                reward[:, row] += np.bincount(task, earned(rules, state, action, observed, reached))
        return KnownMDP(chance / _PROBES, reward / _PROBES)


def batch_sizes(space: Tabular, tasks: int) -> list[int]:
    """They depend on nothing but the number of tasks and their space, so one seed always gives the same tasks."""
    size = min(_BATCH, max(1, _BATCH_ENTRIES // (space.inputs * space.branching)))
    batches = math.ceil(tasks / size)
    batches += batches % 2 * (tasks >= 512 or batches > 1)  # an even number keeps two cores busy to the end
    return np.diff(np.linspace(0, tasks, min(batches, tasks) + 1).astype(int)).tolist()


def draw_truth(source: Prior | Domain, space: Tabular, size: int, rng: np.random.Generator) -> Truth:
    if isinstance(source, Domain):
        return StatedTruth(source.worlds(size))
    drawn = source.sample_tasks(size, rng)
    if isinstance(source, TabularPrior):
        return StatedTruth(source.worlds(drawn))
    return SimulatedTruth(source, space, drawn, size)


def transition_to(rules: Rules, state: np.ndarray, action: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """The first move that leads to `reached`."""
    if rules.dense:
        return reached
    return (rules.successor[state * rules.allowed.shape[1] + action] == reached[:, None]).argmax(-1)


def earned(
    rules: Rules, state: np.ndarray, action: np.ndarray, observed: np.ndarray, reached: np.ndarray
) -> np.ndarray:
    """What the task `paid`, or the Problem's known reward where it has one."""
    if rules.unknown_share:
        return observed
    return rules.payoff[state * rules.allowed.shape[1] + action, transition_to(rules, state, action, reached)]


class Oracle:
    """The agent that knows each task, and plays for the score."""

    def __init__(self, worlds: KnownMDP, problem: Problem, rules: Rules) -> None:
        self.worlds, self.problem = worlds, problem
        self.rules = rules._replace(discount=float(problem.scored_with))
        self._first, self._q = 0, np.empty((0, 0))

    def score(self) -> np.ndarray:
        """[tasks] its expected score."""
        if self.problem.objective == "best":
            return self.worlds.reward[:, self.rules.allowed[0]].max(-1)
        solution = solve(self.worlds, self.rules, 0, end=self.problem.horizon, tolerance=1e-10)
        return self.problem.block * solution.q[:, 0, self.problem.start].max(-1)

    def gap(self, state: np.ndarray, action: np.ndarray, step: int) -> np.ndarray:
        """[tasks] what it would lose, on average, by taking `action` once. Over a run these sum to the regret."""
        task = np.arange(len(state))
        if len(self.rules.terminal) == 1:
            return self._shortfall[task, action]
        if not 0 <= step - self._first < self._q.shape[1]:
            layers = min(self.rules.horizon - step, max(1, _KEPT // self.worlds.reward.size))
            self._first, self._q = step, solve(self.worlds, self.rules, step, layers=layers, tolerance=1e-8).q
        values = self._q[task, step - self._first, state]
        return values.max(-1) - values[task, action]

    @once
    def _shortfall(self) -> np.ndarray:
        return self.worlds.reward[:, self.rules.allowed[0]].max(-1, keepdims=True) - self.worlds.reward
