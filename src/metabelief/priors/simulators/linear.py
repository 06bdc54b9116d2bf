"""Linear dynamics with unknown coefficients and a quadratic cost: dual control (Feldbaum, 1960)."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from metabelief.beliefs.base import Belief
from metabelief.core.history import Step
from metabelief.core.spaces.space import Space
from metabelief.exact.linear_dynamics import LinearDynamicsBelief
from metabelief.priors.simulators.base import Simulator, box, normal_log_density

_ACTION_COST = 0.1


class _LinearQuadratic(Simulator):
    """x′ = Ax + Bu + noise, paying −|x′|² − 0.1|u|². A task is the unknown columns of [A B], row by row."""

    noise: float

    @property
    @abstractmethod
    def column_sd(self) -> np.ndarray:
        """The prior sd of the entries of each unknown column."""

    @abstractmethod
    def regression(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The known part of the next state, and what the unknown columns multiply."""

    @property
    def noise_dimensions(self) -> int:  # type: ignore[override]
        return self.space.state.width

    @property
    def informative(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        return {"next_state": tuple(range(self.noise_dimensions))}

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, self.column_sd, (n, self.noise_dimensions, len(self.column_sd))).reshape(n, -1)

    def _expected(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        known, regressors = self.regression(state, action)
        matrix = tasks.reshape(*tasks.shape[:-1], self.noise_dimensions, regressors.shape[-1])
        return known + np.einsum("...ij,...j->...i", matrix, regressors)

    def outcome(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> Step:
        reached = self._expected(tasks, state, action) + self.noise * noise
        return Step(-_squared_length(reached) - _ACTION_COST * _squared_length(action), reached, False)

    def log_marginal(
        self, part: str, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        return np.einsum(
            "...i->...", normal_log_density(value - self._expected(tasks, state, action), self.noise)
        )

    def _exact(self, tasks: int | None) -> Belief:
        return LinearDynamicsBelief.start(self, tasks)


@dataclass(frozen=True, kw_only=True)
class UnknownGain(_LinearQuadratic):
    """x′ = x + b·u + noise, with b ~ N(0, gain_sd²) and |u| ≤ 3, from x = `first_state`."""

    gain_sd: PositiveFloat = 1.0
    noise: PositiveFloat = 0.5
    first_state: float = 3.0

    space = Space(state=box(np.inf), action=box(3), terminated=False)
    rules = {"horizon": 12}  # noqa: RUF012

    @property
    def column_sd(self) -> np.ndarray:
        return np.array([self.gain_sd])

    def regression(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return state, action

    def reset(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.full((len(tasks), 1), self.first_state)


@dataclass(frozen=True, kw_only=True)
class LinearSystem(_LinearQuadratic):
    """Entries of A are N(0, state_sd²) and those of B N(0, action_sd²). Actions are in [−1, 1]; x starts N(0, I)."""

    state_size: PositiveInt = 2
    action_size: PositiveInt = 2
    state_sd: PositiveFloat = 0.4
    action_sd: PositiveFloat = 1.0
    noise: PositiveFloat = 0.1

    rules = {"horizon": 30}  # noqa: RUF012

    @cached_property
    def space(self) -> Space:
        return Space(
            state=box(*[np.inf] * self.state_size), action=box(*[1] * self.action_size), terminated=False
        )

    @property
    def column_sd(self) -> np.ndarray:
        return np.repeat([self.state_sd, self.action_sd], [self.state_size, self.action_size])

    def regression(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        leading = np.broadcast_shapes(state.shape[:-1], action.shape[:-1])
        parts = [np.broadcast_to(part, (*leading, part.shape[-1])) for part in (state, action)]
        return np.zeros(self.state_size), np.concatenate(parts, -1)

    def reset(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((len(tasks), self.state_size))


def _squared_length(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", vectors, vectors)
