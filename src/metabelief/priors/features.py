"""Priors whose inputs are feature vectors."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from metabelief.core.problem import Problem
from metabelief.core.seeds import choose
from metabelief.core.spaces.features import Features
from metabelief.priors.base import Prior, Tasks, count

# Inputs a task at which the methods are checked; unlike any likely size, so that swapped axes show.
_QUERIES = 7
_TOLERANCE = 1e-4  # a prior may work in float32


class FeaturePrior(Prior):
    """A prior that states each task's `mean_reward`, and its `noise`, instead of writing `step`.

    `state` is [tasks, queries, contexts] and `action` is [tasks, queries, inputs]; an arm is one column.
    """

    @property
    @abstractmethod
    def space(self) -> Features: ...

    @abstractmethod
    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """[tasks, queries]; with classes, [tasks, queries, classes] chances."""

    def noise(self, tasks: Tasks, mean: np.ndarray) -> np.ndarray | float:
        """The sd of a real outcome about `mean`. Override `observe` for noise that is not normal."""
        return 0.0

    def observe(self, tasks: Tasks, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[tasks, queries] one outcome for each `mean_reward`."""
        if self.space.classes:
            return choose(mean, rng).astype(float)
        return mean + self.noise(tasks, mean) * rng.standard_normal(mean.shape)

    def sample_inputs(self, tasks: Tasks, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """[tasks, queries, inputs] points as they occur when nobody chooses them."""
        return self.space.uniform(shape, rng)

    def sample_contexts(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """[*shape, contexts]"""
        return rng.standard_normal((*shape, self.space.contexts))

    def varied(self, rng: np.random.Generator) -> Self:
        """This prior at sizes drawn for one training batch, where one model is to serve many."""
        return self

    def problem(self, **rules: Any) -> Problem:
        """By default: learn from 30 labels, earn over 100 contexts, or find the best point in 30 trials."""
        objective = "learn" if self.space.classes else "total" if self.space.contexts else "best"
        return Problem(**{"horizon": 100 if objective == "total" else 30, "objective": objective, **rules})

    def reset(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        return self.sample_contexts((count(tasks),), rng)

    def log_likelihood(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, reward: np.ndarray, next_state: np.ndarray
    ) -> np.ndarray:
        mean = self.mean_reward(tasks, state[:, None], action[:, None])
        if self.space.classes:
            return np.log(mean[np.arange(len(mean)), 0, reward.astype(int)])
        sd = self.noise(tasks, mean)
        return -(((reward[:, None] - mean) / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi)))[:, 0]

    def check_likelihood(self, tasks: Tasks, rng: np.random.Generator) -> None:
        space, shape = self.space, (count(tasks), _QUERIES)
        state = _shaped("sample_contexts", self.sample_contexts(shape, rng), (*shape, space.contexts))
        action = _shaped("sample_inputs", self.sample_inputs(tasks, shape, rng), (*shape, space.inputs))
        space.action.read("sample_inputs", action[..., 0] if space.actions else action)
        classes = (space.classes,) if space.classes else ()
        mean = _shaped("mean_reward", self.mean_reward(tasks, state, action), shape + classes)
        if classes and ((mean < 0).any() or not np.allclose(mean.sum(-1), 1, atol=_TOLERANCE)):
            raise ValueError("mean_reward must give each class's chance, summing to one")
        if not np.allclose(
            self.mean_reward(tasks, state[:, :1], action[:, :1]), mean[:, :1], atol=_TOLERANCE
        ):
            raise ValueError("mean_reward must depend on the task and the input alone: put noise in `noise`")
        _shaped("observe", self.observe(tasks, mean, rng), shape)

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        size = len(action)
        context = state[:, None] if self.space.contexts else np.zeros((size, 1, 0))
        mean = self.mean_reward(tasks, context, np.reshape(action, (size, 1, -1)))
        return self.observe(tasks, mean, rng)[:, 0], self.sample_contexts((size,), rng)


def _shaped(method: str, result: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(result) != shape:
        raise ValueError(f"{method} gave shape {list(np.shape(result))} where {list(shape)} was due")
    if not np.isfinite(result).all():
        raise ValueError(f"{method} gave NaN or an infinite value")
    return np.asarray(result)


def feature_prior(prior: Prior) -> FeaturePrior:
    """`prior`, if it is a FeaturePrior."""
    if not isinstance(prior, FeaturePrior):
        raise ValueError(
            f"{prior.name} has a Features space, so it must subclass metabelief.FeaturePrior, "
            "and state mean_reward in place of step"
        )
    return prior
