"""Priors that state each task's mean reward: functions, contextual bandits and pools of items to label."""

from typing import Any

import numpy as np
import torch

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.history import History, Step
from metabelief.core.limits import check_limit
from metabelief.core.problem import Problem
from metabelief.core.spaces.features import Features
from metabelief.evaluation.environments.base import Environment
from metabelief.planners.candidates.refine import refine
from metabelief.priors.features import FeaturePrior

_TOGETHER = 16  # tasks that step together
_POOL, _TESTS = 128, 128  # when the objective is to learn: items to pick from, and others to be scored on
# Past these rows, a history is encoded afresh only when it has grown so much.
_ALWAYS_ENCODED, _GROWTH = 64, 1.25
_SEARCHES = 3  # of the box, for the oracle's best point


class FunctionEnvironment(Environment):
    refused = ("rewards", "terminal", "episode", "start")
    prior: FeaturePrior
    space: Features
    _pool: np.ndarray | None = None  # [tasks, items, inputs] those still to be labelled

    def __init__(
        self, prior: FeaturePrior, belief: Any, problem: Problem, size: int, rng: np.random.Generator
    ) -> None:
        space = prior.space
        if space.classes and problem.objective != "learn":
            raise ValueError("a label earns nothing: with classes, the objective must be 'learn'")
        check_limit("observations", problem.horizon * problem.block, "Use a shorter horizon.")
        if space.classes and problem.block > 1:
            raise ValueError("an item is labelled once, so block must be 1")
        super().__init__(prior, belief, problem, size, rng)
        self.estimated = not space.actions and problem.objective != "learn"
        self._peak: np.ndarray | None = None
        self._blank, self._earned, self._encoded_at = belief.fork(size), np.zeros(size), 0

    @staticmethod
    def together(space: Features, tasks: int) -> int:
        return _TOGETHER

    def shown(self, state: np.ndarray) -> np.ndarray | None:
        return state.copy() if self.space.contexts else self._pool

    def allows(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return super().allows(state, action) if self.space.actions else np.ones(self.size, bool)

    def step(self, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> Step:
        if self._pool is not None:  # an item is labelled once
            taken = np.square(self._pool - action[:, None]).sum(-1).argmin(1)
            left = np.arange(self._pool.shape[1]) != taken[:, None]
            self._pool = self._pool[left].reshape(self.size, -1, self.space.inputs)
        return super().step(state, action, rng)

    def drift(self, rng: np.random.Generator) -> None:
        super().drift(rng)
        self._peak = None

    def inform(self, belief: FeatureBelief, rows: History, step: int) -> FeatureBelief:
        if _ALWAYS_ENCODED <= step < _GROWTH * self._encoded_at:
            return belief.assume(rows)
        self._encoded_at = step
        return belief.absorb(rows)

    def gap(self, state: np.ndarray, action: np.ndarray, step: int) -> np.ndarray | None:
        if self.problem.objective == "learn":
            return None
        mean = self._mean(state[:, None], action[:, None])[:, 0]
        if self._peak is None or self.space.contexts:
            self._peak = self._search(state[:, None])
        self._peak = np.maximum(self._peak, mean)  # the search may have missed what the agent found
        self._earned += self.problem.scored_with**step * self.problem.block * self._peak
        return self.problem.block * (self._peak - mean)

    def best(self) -> np.ndarray | None:
        if self.problem.objective == "total":
            return self._earned
        if self.problem.objective == "best":
            return self._search(np.zeros((self.size, 1, 0))) if self._peak is None else self._peak
        truth = torch.from_numpy(self._mean(*self._tests))
        return (
            torch.xlogy(truth, truth).sum(-1).mean(1).numpy() if self.space.classes else np.zeros(self.size)
        )

    def assess(self, beliefs: list[Any]) -> np.ndarray:
        """For "best", the true value of the tried point with the best posterior mean. For "learn", minus the loss
        on unseen inputs: log-loss, or for real outcomes the squared error of the mean.
        """
        [belief] = beliefs
        if self.problem.objective == "best":
            seen = belief.history
            named = seen[
                torch.arange(self.size), belief.marginals(seen.state, seen.action).value().mean.argmax(1)
            ]
            return self._mean(named.state[:, None].numpy(), named.action[:, None].numpy())[:, 0]
        truth, inputs = torch.from_numpy(self._mean(*self._tests)), map(torch.from_numpy, self._tests)
        if self.space.classes:
            return torch.xlogy(truth, belief.labels(*inputs).probs).sum(-1).mean(1).numpy()
        return -(belief.marginals(*inputs).value().mean - truth).square().mean(1).numpy()

    def _draw_tests(self) -> tuple[np.ndarray, np.ndarray]:
        items = self.prior.sample_inputs(
            self.tasks, (self.size, _TESTS + max(_POOL, self.problem.horizon)), self.rng
        )
        if self.space.classes and not self.space.contexts:
            self._pool = items[:, _TESTS:]
        return self.prior.sample_contexts((self.size, _TESTS), self.rng), items[:, :_TESTS]

    def _mean(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        state = np.broadcast_to(state, (*action.shape[:2], self.space.contexts))
        return self.prior.mean_reward(self.tasks, state, action)

    def _search(self, state: np.ndarray) -> np.ndarray:
        """The best mean reward in this context: over every allowed arm, or by a search of the box."""
        if arms := self.space.actions:
            means = self._mean(state, np.tile(np.arange(arms, dtype=float)[:, None], (self.size, 1, 1)))
            allowed = True if self.problem.allowed is None else np.ravel(self.problem.allowed) > 0
            return means.max(1, where=allowed, initial=-np.inf)

        def truth(points: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(self._mean(state, points.numpy()))

        found = (refine(self._blank, truth, self.rng, None)[1] for _ in range(_SEARCHES))
        return torch.cat(list(found), 1).amax(1).numpy()
