"""A batch of true tasks from any prior. Subclasses add an oracle, for priors that state enough to have one."""

from typing import Any

import numpy as np
import torch

from metabelief.beliefs.base import Belief
from metabelief.core.history import History, Step
from metabelief.core.problem import Problem
from metabelief.core.spaces.features import log_uniform
from metabelief.core.spaces.space import Space
from metabelief.priors.base import Prior, count, take

_TOGETHER = 16  # tasks that step together
_HELD = 16  # the most steps for which random play holds an action, on average
_TESTS = 64  # fresh steps on which learning is scored


class Environment:
    """Arrays lead with the task. The draws that a step takes depend on neither the planner nor the belief."""

    estimated = False  # whether the oracle's score comes from simulation or from a search
    refused: tuple[str, ...] = ("terminal", "start", "block")  # rules that have no meaning here

    def __init__(
        self, prior: Prior, belief: Any, problem: Problem, size: int, rng: np.random.Generator
    ) -> None:
        for rule in self.refused:
            if not np.array_equal(getattr(problem, rule), getattr(Problem, rule)):
                raise ValueError(f"{rule} is a rule of finite problems, and does not apply to {prior.name}")
        self.prior, self.space, self.problem, self.size, self.rng = prior, prior.space, problem, size, rng
        self.tasks = prior.sample_tasks(size, rng)
        # The most tasks that one agent takes, which may depend on its single starting `belief`.
        self.group = size
        self._tests: Any = self._draw_tests() if problem.objective == "learn" else None

    @staticmethod
    def together(space: Any, tasks: int) -> int:
        """The most tasks in a batch. It depends on nothing else, so one seed always gives the same tasks."""
        return min(_TOGETHER, (tasks + 1) // 2)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        return self.prior.checked_reset(self.tasks, rng)

    def shown(self, state: np.ndarray) -> np.ndarray | None:
        """What an agent is given as its `state`."""
        return state.copy()

    def allows(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        if self.problem.allowed is None:
            self.space.action.check_bounds("the planner's action", torch.from_numpy(action))
            return np.ones(self.size, bool)
        return np.ravel(self.problem.allowed)[action.astype(int).ravel()] > 0

    def step(self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> Step:
        return self.prior.checked_step(self.tasks, state, action, rng)

    def following(self, state: np.ndarray, outcome: Step, live: np.ndarray) -> np.ndarray:
        """The next states. A task that has ended plays on unseen, so that the others' noise stays the same."""
        return _restarted(self.prior, self.tasks, outcome, self.rng)

    def earned(self, state: np.ndarray, action: np.ndarray, outcome: Step) -> np.ndarray:
        """The task's reward, or the Problem's known one where it has one."""
        if self.problem.rewards is None:
            return outcome.reward
        return self.problem.known_reward(state, action, outcome.next_state)

    def drift(self, rng: np.random.Generator) -> None:
        self.tasks = self.prior.drifted(self.tasks, rng)

    def inform(self, belief: Any, rows: History, step: int) -> Belief:
        return belief.absorb(rows)

    def gap(self, state: np.ndarray, action: np.ndarray, step: int) -> np.ndarray | None:
        """What the oracle would lose, on average, by taking `action` once. Over a run these sum to the regret."""
        return None

    def best(self) -> np.ndarray | None:
        """The oracle's expected score, once the run is over."""
        return None

    def assess(self, beliefs: list[Any]) -> np.ndarray:
        """The score of an objective other than "total", from each group's belief.

        Here it is minus the loss on a fresh path: the squared error of the mean next state and reward.
        """
        tests, loss = self._tests, torch.zeros(self.size, dtype=torch.float64)
        prediction = beliefs[0].predict(
            state=None if self.space.state.absent else tests.state, action=tests.action
        )
        for name in self.space.outcomes:
            said, truth = getattr(prediction, name), getattr(tests, name)
            error = (said.mean - truth).square() if truth.is_floating_point() else -said.log_prob(truth)
            loss += error.reshape(self.size, -1).sum(1) / tests.rows
        return -loss.numpy()

    def _draw_tests(self) -> Any:
        return random_play(self.prior, self.tasks, _TESTS, self.rng)[0]


def random_play(
    prior: Prior, tasks: Any, steps: int, rng: np.random.Generator, *, one_path: bool = False
) -> tuple[History, Any]:
    """[tasks, steps] rows, and the tasks as they have drifted.

    Each task holds its random actions for its own typical time, as independent ones would go nowhere. A new episode
    follows an ending, but `one_path` is padded from there on; it starts wherever training may.
    """
    space, size, problem = prior.space, count(tasks), prior.problem()
    hold, action = log_uniform(1, _HELD, size, rng), space.action.sample((size,), rng)
    rows, live = [space.empty_history(size)], np.ones(size, bool)
    for step in range(steps):
        if step % (problem.episode or problem.horizon) == 0:
            state = prior.checked_reset(tasks, rng, anywhere=one_path)
        action = _where(rng.random(size) < 1 / hold, space.action.sample((size,), rng), action)
        outcome = prior.checked_step(tasks, state, action, rng)
        rows.append(as_rows(space, state, action, outcome, live))
        tasks, live = prior.drifted(tasks, rng), live & ~(outcome.terminated & one_path)
        state = _restarted(prior, tasks, outcome, rng)
    return History.extend(*rows), tasks


def _restarted(prior: Prior, tasks: Any, outcome: Step, rng: np.random.Generator) -> np.ndarray:
    """The next states, with a new start for each task that has ended: a simulator need not go on from there."""
    state = outcome.next_state.copy()
    if len(ended := np.flatnonzero(outcome.terminated)):
        state[ended] = prior.checked_reset(take(tasks, ended), rng)
    return state


def as_rows(space: Space, state: np.ndarray, action: np.ndarray, outcome: Step, live: np.ndarray) -> History:
    """[tasks, 1] what each belief is told. A task that has ended gets a row of padding."""
    reached = (
        np.zeros(len(live), int) if space.next_state is None else _where(live, outcome.next_state, state)
    )
    ended = outcome.terminated & live & (space.terminated is not None)
    columns = (state, action, outcome.reward * live, reached, live * 1.0, ended * 1.0)
    return History(*(torch.from_numpy(column[:, None]) for column in columns))


def _where(flags: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(flags, chosen.T, other.T).T
