"""What the built-in priors with vector states share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from metabelief.core.history import Step
from metabelief.core.problem import Problem
from metabelief.priors.base import Prior, Tasks
from metabelief.priors.worlds import PriorWorlds

RULED_OUT = np.log(
    1e-12
)  # the log-likelihood of what a task cannot produce; finite, so that weights normalise


class Simulator(Prior):
    """A task is a vector of parameters, and an outcome is a function of it, the input and standard normal noise.

    Leading axes broadcast, so many worlds can be stepped at many inputs with no copies.
    """

    rules: ClassVar[dict[str, Any]]  # of its own Problem
    noise_dimensions: ClassVar[int] = 1
    # The parts of an outcome that carry evidence; the input and these determine the rest. Of a vector, its coordinates.
    informative: ClassVar[dict[str, tuple[int, ...]]]

    @abstractmethod
    def outcome(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> Step:
        """Each part may leave out leading axes on which it does not depend."""

    @abstractmethod
    def log_marginal(
        self, part: str, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        """The log-probability of an informative part. Given the task and the input, those parts are independent."""

    def step(
        self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        outcome = self.outcome(tasks, state, action, rng.standard_normal((len(tasks), self.noise_dimensions)))
        return outcome if self.space.terminated else outcome[:2]

    def log_likelihood(
        self,
        tasks: np.ndarray,
        state: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        next_state: np.ndarray,
    ) -> np.ndarray:
        seen = {"reward": reward, "next_state": next_state}
        first, *rest = (
            self.log_marginal(part, tasks, state, action, seen[part]) for part in self.informative
        )
        return sum(rest, first)

    def problem(self, **rules: Any) -> Problem:
        return Problem(**{**self.rules, **rules})

    def simulators(self, tasks: np.ndarray) -> PriorWorlds:
        """[tasks] these tasks as worlds."""
        return _BroadcastWorlds.of(self, tasks)


class _BroadcastWorlds(PriorWorlds):
    prior: Simulator

    def _arrays(self, *columns: Tensor) -> list[np.ndarray]:
        return [self.table.tasks[self.index.numpy()[..., None]], *(np.asarray(x, float) for x in columns)]

    def _outcome(self, arrays: list[np.ndarray], noise: np.ndarray) -> Step:
        reward, next_state, ended = self.prior.outcome(*arrays, noise=noise)  # type: ignore[misc]
        leading = noise.shape[:-1]
        return Step(*map(_filled, (reward, next_state, ended), (leading, (*leading, -1), leading)))

    def draw(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        arrays = self._arrays(state, action)
        return self._outcome(arrays, rng.standard_normal((*_leading(arrays), self.prior.noise_dimensions)))

    def mean(self, state: Tensor, action: Tensor) -> Step:
        """By the unscented transform, which is exact for an outcome that is quadratic in the noise."""
        arrays, size = self._arrays(state, action), self.prior.noise_dimensions
        leading = _leading(arrays)
        points = np.sqrt(size) * np.concatenate([np.eye(size), -np.eye(size)]) if size else np.zeros((1, 0))
        noise = points.reshape(len(points), *[1] * len(leading), size)
        outcomes = self._outcome(arrays, np.broadcast_to(noise, (len(points), *leading, size)))
        return Step(*(part.mean(0) for part in outcomes))

    def log_prob(self, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        arrays = self._arrays(state, action, outcome.reward, outcome.next_state)
        return torch.from_numpy(self.prior.log_likelihood(*arrays))

    def log_marginal(self, part: str, state: Tensor, action: Tensor, value: Tensor) -> Tensor:
        return torch.from_numpy(self.prior.log_marginal(part, *self._arrays(state, action, value)))

    @property
    def marginal_parts(self) -> tuple[str, ...]:
        return tuple(self.prior.informative)


def simulators(prior: Prior, tasks: Tasks) -> PriorWorlds:
    """[tasks] any prior's tasks as worlds."""
    return prior.simulators(tasks) if isinstance(prior, Simulator) else PriorWorlds.of(prior, tasks)


def _leading(arrays: list[np.ndarray]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape[:-1] for array in arrays))


def _filled(part: Any, shape: tuple[int, ...]) -> Tensor:
    return torch.as_tensor(part, dtype=torch.float64).expand(shape)


def box(*bounds: float) -> Box:
    """Coordinates from −bound to bound."""
    return Box(-np.array(bounds, float), np.array(bounds, float), dtype=np.float64)


def normal_log_density(error: np.ndarray, sd: float) -> np.ndarray:
    return error * error * (-0.5 / sd**2) - np.log(sd * np.sqrt(2 * np.pi))
