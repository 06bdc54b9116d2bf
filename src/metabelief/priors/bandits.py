"""Bandits whose arms the prior treats alike."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from scipy.special import expit, logit

from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.exact import conjugate, quadrature
from metabelief.priors.tabular import TabularPrior


@dataclass(frozen=True, kw_only=True)
class BinaryBandit(TabularPrior):
    """Arms that pay 0 or 1. A task is each arm's rate, [tasks, actions]."""

    actions: PositiveInt = 5

    @property
    def space(self) -> Tabular:
        return Tabular(actions=self.actions, rewards=(0, 1), exchangeable=True)

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return Worlds.of(self.space, pays=np.stack([1 - tasks, tasks], -1))


@dataclass(frozen=True, kw_only=True)
class BernoulliBandit(BinaryBandit):
    """Each rate is Beta(alpha, beta), independently."""

    alpha: PositiveFloat = 1.0
    beta: PositiveFloat = 1.0

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(self.alpha, self.beta, (n, self.actions))

    def _exact(self, tasks: int | None) -> Belief:
        return ConjugateBelief.start(self.space, tasks, rewards=conjugate.dirichlet([self.beta, self.alpha]))


@dataclass(frozen=True, kw_only=True)
class SharedBetaBandit(BinaryBandit):
    """A task draws one Beta, from a level and a concentration, and every arm's rate from that."""

    level: tuple[PositiveFloat, PositiveFloat]
    concentration: tuple[PositiveFloat, PositiveFloat]

    def __post_init__(self) -> None:
        if not self.level[0] <= self.level[1] < 1 or self.concentration[0] > self.concentration[1]:
            raise ValueError("level and concentration are ranges, low then high, and level stays below 1")

    @abstractmethod
    def shapes(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Beta's (alpha, beta) at these quantiles of the level and the concentration."""

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(*self.shapes(*rng.random((2, n, 1))), (n, self.actions))

    def _exact(self, tasks: int | None) -> Belief:
        return quadrature.shared_beta(self.space, tasks, self.shapes)


@dataclass(frozen=True, kw_only=True)
class HierarchicalBandit(SharedBetaBandit):
    """Level m is uniform and concentration c log-uniform; each rate is Beta(mc, (1 − m)c)."""

    level: tuple[PositiveFloat, PositiveFloat] = (0.05, 0.95)
    concentration: tuple[PositiveFloat, PositiveFloat] = (2.0, 100.0)

    def shapes(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        level, concentration = np.interp(first, (0, 1), self.level), _log_uniform(second, self.concentration)
        return level * concentration, (1 - level) * concentration


@dataclass(frozen=True, kw_only=True)
class ClickBandit(SharedBetaBandit):
    """Low rates, as of clicks. Level m and concentration k are log-uniform; each rate is Beta(k, k(1 − m)/m)."""

    level: tuple[PositiveFloat, PositiveFloat] = (0.001, 0.3)
    concentration: tuple[PositiveFloat, PositiveFloat] = (2.0, 200.0)

    def shapes(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        level, concentration = _log_uniform(first, self.level), _log_uniform(second, self.concentration)
        return concentration, concentration * (1 - level) / level


@dataclass(frozen=True, kw_only=True)
class RateBandit(SharedBetaBandit):
    """Rates of any size. Level m is uniform in log odds; each rate is Beta(k/(1 − m), k/m).

    Arms' log odds then differ by about 1/√k. Most tasks have a low k, so that a few arms pull little on each
    other, and an arm's interval holds its rate however far apart they lie.
    """

    level: tuple[PositiveFloat, PositiveFloat] = (1e-5, 0.999)
    concentration: tuple[PositiveFloat, PositiveFloat] = (0.3, 500.0)

    def shapes(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        level = expit(np.interp(first, (0, 1), logit(self.level)))
        concentration = _log_uniform(second**3, self.concentration)
        return concentration / (1 - level), concentration / level


@dataclass(frozen=True, kw_only=True)
class GaussianBandit(TabularPrior):
    """Each arm's mean is N(mean, sd²), and its rewards have sd `noise`.

    With `unknown_variance`, each arm's variance σ² is InvGamma(shape, shape · noise²) and its mean is
    N(mean, sd² · σ² / noise²).
    """

    actions: PositiveInt = 5
    mean: float = 0.0
    sd: PositiveFloat = 1.0
    noise: PositiveFloat = 1.0
    unknown_variance: bool = False
    shape: PositiveFloat = 3.0

    @property
    def space(self) -> Tabular:
        return Tabular(actions=self.actions, rewards="real", exchangeable=True)

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        spread = np.ones((n, self.actions))
        if self.unknown_variance:
            spread = np.sqrt(self.shape / rng.standard_gamma(self.shape, spread.shape))
        return np.stack([rng.normal(self.mean, self.sd * spread), self.noise * spread], -1)

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return Worlds.of(self.space, pays=torch.from_numpy(tasks))

    def _exact(self, tasks: int | None) -> Belief:
        distribution = conjugate.normal(
            self.mean, self.sd, self.noise, self.shape if self.unknown_variance else None
        )
        return ConjugateBelief.start(self.space, tasks, rewards=distribution)


def _log_uniform(quantile: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return bounds[0] * (bounds[1] / bounds[0]) ** quantile
