"""A broad prior over objectives on the unit cube, for optimising functions that it did not make."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from metabelief.core.spaces.features import Features, log_uniform
from metabelief.priors.base import Tasks
from metabelief.priors.features import FeaturePrior

WAVES = {"joint": 112, "additive": 48, "ripple": 32}
PEAKS = 4
WARPS = {"none": 0.42, "exponential": 0.27, "square": 0.17, "saturating": 0.08, "floor": 0.04, "stairs": 0.02}


@dataclass
class Functions(FeaturePrior):
    """A random blend of a Matérn or RBF field, an additive one, ripples, a bowl and peaks, then warped.

    Lengthscales differ by input, some inputs are irrelevant, a category stands for a hidden place on its
    axis and adds an effect of its own, and noise runs from none to as much as the signal.
    """

    inputs: PositiveInt = 2
    levels: tuple[NonNegativeInt, ...] = ()

    network = "features_broad"

    @property
    def space(self) -> Features:
        return Features(inputs=self.inputs, levels=self.levels, max_inputs=20, scale_free=True)

    def varied(self, rng: np.random.Generator) -> Self:
        inputs = int(rng.integers(1, 9) if rng.random() < 0.8 else rng.integers(7, 21))
        share = rng.uniform(0.1, 1.1) if rng.random() < 0.25 else 0
        levels = log_uniform(2, 13, inputs, rng).astype(int) * (rng.random(inputs) < share)
        return replace(self, inputs=inputs, levels=tuple(levels.tolist()))

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        d, most = self.inputs, max(*self.space.levels, 1)
        idle = rng.random((n, 1, 1)) * (rng.random((n, 1, 1)) < 0.25 + d / 40)
        relevance = np.exp(rng.uniform(0, 0.8, (n, 1, 1)) * rng.standard_normal((n, 1, d)))
        active = (rng.random((n, 1, d)) >= idle) | (np.arange(d) == rng.integers(d, size=(n, 1, 1)))
        relevance *= active / np.sqrt((relevance**2 * active).sum(-1, keepdims=True))
        blend = log_uniform(0.15, 1, (n, 5), rng) * (rng.random((n, 5)) < [0.7, 0.4, 0.2, 0.4, 0.25])
        blend[:, 0] += blend.sum(-1) == 0
        blend[:, 2] *= 0.3
        turn = np.eye(d) + rng.standard_normal((n, d, d)) * rng.choice([0, 0.7], (n, 1, 1)) / np.sqrt(d)
        tasks = {
            **_waves(relevance, rng),
            "place": rng.random((n, d, most)),
            "effect": rng.standard_normal((n, d, most)) * log_uniform(0.05, 1, (n, d, 1), rng) * active.mT,
            "centres": rng.uniform(0.05, 0.95, (n, 1 + PEAKS, d)),
            "bowl": relevance.mT * turn,
            "sharpness": (relevance * log_uniform(3, 11, (n, 1, 1), rng)) ** 2
            * rng.gamma(2, 0.5, (n, PEAKS, d)),
            "heights": rng.uniform(0.2, 1, (n, PEAKS, 1)),
            "blend": blend * rng.choice([-1, 1], blend.shape),
            "warp": rng.choice(len(WARPS), (n, 1), p=list(WARPS.values())),
            "strength": rng.uniform(0.3, 2, (n, 1)),
            "offset": rng.uniform(-2, 1, (n, 1)),
            "sign": rng.choice([-1.0, 1.0], (n, 1)),
            "grid": np.where(rng.random((n, 1, d)) < rng.choice([0, 0, 0, 0.4, 1], (n, 1, 1)), 1, 0)
            * rng.integers(1, 10, (n, 1, d)),
        }
        # Probes put each part, and then their blend, on a common scale.
        parts = self._parts(tasks, self.space.uniform((n, 32), rng))
        tasks["blend"] /= parts.std(1) + 0.02
        total = np.einsum("tqp,tp->tq", parts, tasks["blend"])
        tasks["centre"], tasks["spread"] = total.mean(1, keepdims=True), total.std(1, keepdims=True) + 0.02
        warped = _warp(tasks, total)
        quiet = rng.random((n, 1)) < 0.4
        level = np.where(quiet, log_uniform(2e-4, 3e-3, (n, 1), rng), log_uniform(0.01, 0.8, (n, 1), rng))
        tasks["size"] = warped.std(1, keepdims=True) + 0.02
        return tasks | {"noise": level, "growing": (rng.random((n, 1)) < 0.3) & (tasks["warp"] > 0)}

    def _parts(self, tasks: Tasks, action: np.ndarray) -> np.ndarray:
        """[tasks, queries, 5] the three fields, the bowl and the peaks."""
        point, effect = action.astype(np.float32), np.zeros(action.shape[:2])
        for column in np.flatnonzero(self.space.levels):
            code = action[..., column].astype(int)
            point[..., column] = np.take_along_axis(tasks["place"][:, column], code, 1)
            effect += np.take_along_axis(tasks["effect"][:, column], code, 1)
        fields = np.cos(point @ tasks["frequency"] + tasks["phase"]) @ tasks["amplitude"]
        fields[..., 0] += effect
        bowl = (((point - tasks["centres"][:, :1]) @ tasks["bowl"]) ** 2).sum(-1, keepdims=True)
        centres, sharpness = tasks["centres"][:, 1:], tasks["sharpness"]
        reach = point**2 @ sharpness.mT - 2 * point @ (centres * sharpness).mT
        peaks = np.exp(-(reach + (centres**2 * sharpness).sum(-1)[:, None]) / 2) @ tasks["heights"]
        return np.concatenate([fields, 10 * bowl, 5 * peaks], -1)

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        total = np.einsum("tqp,tp->tq", self._parts(tasks, action), tasks["blend"])
        return tasks["sign"] * _warp(tasks, total) / tasks["size"]

    def noise(self, tasks: Tasks, mean: np.ndarray) -> np.ndarray:
        return tasks["noise"] * np.where(tasks["growing"], 0.05 + np.abs(mean), 1)

    def sample_inputs(self, tasks: Tasks, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Some inputs take only a few values, as integers and designed experiments do."""
        points, grid = self.space.uniform(shape, rng), tasks["grid"] * (np.array(self.space.levels) == 0)
        return np.where(grid > 0, np.floor(points * (grid + 1)) / np.maximum(grid, 1), points)


def _waves(relevance: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random Fourier features of the three fields. Student t frequencies give Matérn covariances."""
    n, _, d = relevance.shape
    field = np.repeat(np.arange(len(WAVES)), list(WAVES.values()))
    freedom = rng.choice([1.5, 3, 5, 1e3], (n, 1, 1), p=[0.04, 0.16, 0.3, 0.5])
    tails = np.sqrt(freedom / rng.chisquare(freedom, (n, len(field), 1)))
    ranges = [(0.09, 1.2), (0.06, 0.6), (0.015, 0.1)]
    lengthscale = np.stack([log_uniform(*limits, n, rng) for limits in ranges], 1)[:, field, None]
    frequency = rng.standard_normal((n, len(field), d), np.float32) * tails / lengthscale
    axis = np.arange(d) == rng.integers(d, size=(n, len(field), 1))
    additive = (field == 1)[:, None]
    frequency *= np.where(additive, axis, relevance * d**0.15)
    weight = np.where(additive, (axis * relevance).sum(-1, keepdims=True) * np.sqrt(d), 1)
    amplitude = weight * (field[:, None] == np.arange(len(WAVES))) * np.sqrt(2 / np.bincount(field))
    waves = {"frequency": frequency.mT, "phase": rng.uniform(0, 2 * np.pi, (n, 1, len(field)))}
    return {
        name: np.ascontiguousarray(part, np.float32)
        for name, part in (waves | {"amplitude": amplitude}).items()
    }


def _warp(tasks: Tasks, total: np.ndarray) -> np.ndarray:
    value, strength = (total - tasks["centre"]) / tasks["spread"], tasks["strength"]
    shifted = value - tasks["offset"]
    warped = {
        "none": value,
        "exponential": np.exp(4 * np.tanh(strength * value / 4)),
        "square": shifted**2,
        "saturating": 1 + np.tanh(strength * value),
        "floor": np.logaddexp(0, 8 * strength * shifted) / 8,
        "stairs": np.round(2 * strength * value),
    }
    return np.choose(tasks["warp"], [warped[name] for name in WARPS])
