"""Bayesian linear regression of the next state, with known noise."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from metabelief.beliefs.base import Prediction, batch_size
from metabelief.beliefs.simulators import Simulators
from metabelief.beliefs.weighted import WorldsBelief
from metabelief.core.history import History
from metabelief.core.runtime.once import once
from metabelief.core.spaces.space import Space


class LinearDynamics(Protocol):
    """next state = known + W · regressors + N(0, noise²). A task is W, row by row, with independent normal entries."""

    @property
    def space(self) -> Space: ...
    @property
    def noise(self) -> float: ...
    @property
    def column_sd(self) -> np.ndarray: ...
    def regression(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def simulators(self, tasks: np.ndarray) -> Simulators: ...


@dataclass(frozen=True, eq=False, repr=False)
class LinearDynamicsBelief(WorldsBelief):
    """The rows of W are independent normals with one precision, RᵀR, kept as a square-root information filter.

    An unstable system's states grow exponentially, and the precision itself would soon lose all its digits.
    """

    space: Space
    tasks: int | None
    dynamics: LinearDynamics
    root: Tensor  # [size, regressors, regressors + states]: R, upper triangular, beside R · (the mean of Wᵀ)

    @classmethod
    def start(cls, dynamics: LinearDynamics, tasks: int | None) -> Self:
        root = np.pad(np.diag(1 / dynamics.column_sd), ((0, 0), (0, dynamics.space.state.width)))
        return cls(dynamics.space, tasks, dynamics, torch.from_numpy(root).expand(batch_size(tasks), -1, -1))

    def _regression(self, state: Tensor, action: Tensor) -> list[Tensor]:
        return [torch.tensor(part) for part in self.dynamics.regression(state.numpy(), action.numpy())]

    def absorb(self, history: History) -> Self:
        known, regressors = self._regression(history.state, history.action)
        rows = torch.cat([regressors, history.next_state - known], -1) * history.count[..., None]
        stacked = torch.cat([self.root, rows / self.dynamics.noise], 1)
        return replace(self, root=torch.linalg.qr(stacked, mode="r").R[:, : self.root.shape[1]])

    @once
    def _posterior(self) -> tuple[Tensor, Tensor]:
        """The mean of Wᵀ, and R⁻¹, which turns standard normals into a row's deviations from it."""
        size = self.root.shape[1]
        upper, identity = self.root[..., :size], torch.eye(size, dtype=torch.float64)
        mean, spread = (
            torch.linalg.solve_triangular(upper, x, upper=True) for x in (self.root[..., size:], identity)
        )
        return mean, spread

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        (known, regressors), (mean, spread) = self._regression(state, action), self._posterior
        sd = ((regressors @ spread).square().sum(-1, keepdim=True) + self.dynamics.noise**2).sqrt()
        exact = Normal(self._public(known + regressors @ mean), self._public(sd), validate_args=False)
        return replace(super()._predict(state, action), next_state=Independent(exact, 1))

    def worlds_at(self, quantile: Tensor) -> Simulators:
        mean, spread = self._posterior
        scores = torch.special.ndtri(quantile).unflatten(-1, mean.shape[1:])
        drawn = (mean[:, None] + spread[:, None] @ scores).mT.flatten(2)
        index = torch.arange(drawn.shape[:2].numel()).view(drawn.shape[:2])
        return self.dynamics.simulators(drawn.flatten(0, 1).numpy())[index]

    @property
    def dimensions(self) -> int:
        return self.root.shape[1] * self.space.state.width

    @property
    def key(self) -> np.ndarray:
        mean, spread = self._posterior
        return self._public(torch.cat([mean, spread @ spread.mT], -1).flatten(1).numpy().round(9) + 0.0)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, root=self.root[index])
