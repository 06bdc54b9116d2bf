"""Machine replacement (after Rust, 1987): many states that share two unknowns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import gammainc, gammaln

from metabelief.beliefs.base import Belief
from metabelief.beliefs.particles.finite import Cloud, FiniteParticles
from metabelief.core.spaces.tabular import Tabular
from metabelief.exact.quadrature import grid, midpoints
from metabelief.priors.base import Prior
from metabelief.priors.tabular import enumerated_worlds
from metabelief.priors.worlds import PriorWorlds

_KEEP, _REPLACE = 0, 1
_BREAK_EVEN = 2 / 3  # the share of the levels at which a worn machine earns nothing
_RATES, _GROWTHS = 48, 16  # in the quadrature


@dataclass(frozen=True, kw_only=True)
class MachineWear(Prior):
    """Action 0 keeps the machine: it pays 1 − (s/40)² and adds Poisson(λ(1 + κs/60)) wear. Action 1 replaces it.

    A task is (log λ, κ), with λ log-uniform on `rate` and κ uniform on `growth`. Training uses only `step`.
    """

    levels: PositiveInt = 60
    rate: tuple[PositiveFloat, PositiveFloat] = (0.3, 4.0)
    growth: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 2.0)
    price: float = 6.0

    @cached_property
    def space(self) -> Tabular:
        earned = 1 - (np.arange(self.levels) / (_BREAK_EVEN * self.levels)) ** 2
        rewards = np.stack([earned, np.full(self.levels, -self.price)], -1)
        return Tabular(states=self.levels, actions=2, payoffs=rewards[..., None])

    def _at(self, quantiles: np.ndarray) -> np.ndarray:
        low, high = np.stack([np.log(self.rate), self.growth], -1)
        return low + (high - low) * quantiles

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._at(rng.random((n, 2)))

    def _mean_wear(self, tasks: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.exp(tasks[:, 0]) * (1 + tasks[:, 1] * state / self.levels)

    def step(
        self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        worn = np.minimum(state + rng.poisson(self._mean_wear(tasks, state)), self.levels - 1)
        return self.space.payoff.numpy()[state, action, 0], np.where(action == _KEEP, worn, 0)

    def log_likelihood(
        self,
        tasks: np.ndarray,
        state: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        next_state: np.ndarray,
    ) -> np.ndarray:
        mean, wear = self._mean_wear(tasks, state), next_state - state
        result = wear * np.log(mean) - mean - gammaln(np.arange(self.levels) + 1)[wear]
        capped = next_state == self.levels - 1
        result[capped] = np.log(gammainc(wear[capped], mean[capped]))  # the chance of that much wear or more
        result[wear < 0] = -np.inf
        return np.where(action == _REPLACE, np.where(next_state == 0, 0, -np.inf), result)

    @cached_property
    def _nodes(self) -> Cloud:
        nodes = PriorWorlds.of(self, self._at(grid(midpoints(_RATES), midpoints(_GROWTHS))))
        return Cloud(nodes, enumerated_worlds(nodes), rescue=False)

    def _exact(self, tasks: int | None) -> Belief:
        return FiniteParticles.start(self._nodes, tasks)

    @property
    def has_exact_belief(self) -> bool:
        return True  # without building its table
