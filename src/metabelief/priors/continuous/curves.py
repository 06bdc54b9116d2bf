"""Narrow priors over functions: a Gaussian process, step functions and a linear contextual bandit."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from metabelief.beliefs.base import Belief
from metabelief.core.spaces.features import Features
from metabelief.exact.gaussian_process import GaussianProcessBelief
from metabelief.exact.linear import LinearBelief
from metabelief.priors.base import Tasks
from metabelief.priors.features import FeaturePrior

Range = tuple[PositiveFloat, PositiveFloat]


@dataclass
class GaussianProcess(FeaturePrior):
    """An RBF Gaussian process on (−2, 2), whose lengthscale and signal sd are uniform in their ranges."""

    lengthscale: Range = (0.1, 0.6)
    signal: Range = (0.1, 1.0)
    noise_sd: PositiveFloat = 0.02

    network = "features_smooth"

    def __post_init__(self) -> None:
        for name in ("lengthscale", "signal"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise ValueError(f"prior.{name} must be (low, high); got {getattr(self, name)}")

    @property
    def space(self) -> Features:
        return Features(bounds=(-2, 2))

    @property
    def _frequencies(self) -> np.ndarray:
        # A Fourier series with this period and reach has the RBF covariance on (−2, 2), to about 1e-7.
        period = 4 + 6 * self.lengthscale[1]
        return np.arange(0, 5.5 / self.lengthscale[0], 2 * np.pi / period)

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        lengthscale, signal = rng.uniform(*self.lengthscale, (n, 1)), rng.uniform(*self.signal, (n, 1))
        power = np.exp(-((lengthscale * self._frequencies) ** 2) / 2) * np.where(self._frequencies > 0, 2, 1)
        power *= signal**2 / power.sum(-1, keepdims=True)
        amplitude = np.sqrt(power) * rng.rayleigh(size=power.shape)
        return {"amplitude": amplitude, "phase": rng.uniform(0, 2 * np.pi, power.shape)}

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        waves = np.cos((action * self._frequencies + tasks["phase"][:, None]).astype(np.float32))
        return (waves @ tasks["amplitude"][..., None])[..., 0]

    def noise(self, tasks: Tasks, mean: np.ndarray) -> float:
        return self.noise_sd

    def _exact(self, tasks: int | None) -> Belief:
        return GaussianProcessBelief.start(self.space, tasks, self.lengthscale, self.signal, self.noise_sd)


@dataclass
class Steps(FeaturePrior):
    """A function on (−2, 2) that is constant between 1 to `jumps` uniform places, at N(0, 1) levels."""

    jumps: PositiveInt = 6
    noise_sd: PositiveFloat = 0.05

    @property
    def space(self) -> Features:
        return Features(bounds=(-2, 2))

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        used = np.arange(self.jumps) <= rng.integers(self.jumps, size=(n, 1))
        places = np.where(used, rng.uniform(-2, 2, used.shape), np.inf)
        return {"places": places, "levels": rng.standard_normal((n, self.jumps + 1))}

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.take_along_axis(tasks["levels"], (action > tasks["places"][:, None]).sum(-1), 1)

    def noise(self, tasks: Tasks, mean: np.ndarray) -> float:
        return self.noise_sd


@dataclass
class LinearBandit(FeaturePrior):
    """Each arm pays context · weights plus noise; contexts are N(0, I / contexts) and weights N(0, I)."""

    actions: PositiveInt = 5
    contexts: PositiveInt = 5
    noise_sd: PositiveFloat = 0.5

    network = "features_contextual"

    @property
    def space(self) -> Features:
        return Features(contexts=self.contexts, actions=self.actions)

    def varied(self, rng: np.random.Generator) -> "LinearBandit":
        return self.resized(actions=int(rng.integers(2, 2 * self.actions + 1)))

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        return rng.standard_normal((n, self.actions, self.contexts))

    def sample_contexts(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return super().sample_contexts(shape, rng) / np.sqrt(self.contexts)

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return (np.take_along_axis(tasks, action.astype(int), 1) * state).sum(-1)

    def noise(self, tasks: Tasks, mean: np.ndarray) -> float:
        return self.noise_sd

    def _exact(self, tasks: int | None) -> Belief:
        return LinearBelief.start(self.space, tasks, self.noise_sd)
