"""A broad prior over pools of items to label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import PositiveInt
from scipy.special import softmax

from metabelief.core.seeds import choose
from metabelief.core.spaces.features import Features, log_uniform
from metabelief.priors.base import Tasks
from metabelief.priors.features import FeaturePrior

HIDDEN = 16  # the most hidden causes that a task has
CLUSTERS = 3  # the most that a class has


@dataclass
class Classifiers(FeaturePrior):
    """A pool of items whose features are noisy, bent, skewed or irrelevant views of a few hidden causes.

    Classes are clusters of the causes, or regions cut by a random network, and may be unequal in size.
    Features are scaled to the unit interval by the pool's range. Any other point is like its nearest item.
    """

    inputs: PositiveInt = 8
    classes: PositiveInt = 3
    pool: PositiveInt = 256

    network = "features_labels"

    @property
    def space(self) -> Features:
        return Features(inputs=self.inputs, classes=self.classes, max_inputs=100, max_classes=10)

    def varied(self, rng: np.random.Generator) -> Self:
        inputs = log_uniform(1, 101, 1, rng)[0] if rng.random() < 0.4 else log_uniform(6, 101, 1, rng)[0]
        return self.resized(
            inputs=int(inputs), classes=2 if rng.random() < 0.25 else int(rng.integers(3, 11))
        )

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        rank = np.minimum(log_uniform(2, 2 * HIDDEN, (n, 1, 1), rng), self.inputs + 0.5)
        decay = np.arange(1, HIDDEN + 1) ** -rng.uniform(0, 0.7, (n, 1, 1))
        reach = (decay * (np.arange(1, HIDDEN + 1) <= rank)).astype(np.float32)
        causes, logits = self._clusters(reach, rng)
        causes /= np.sqrt(causes.var(1, keepdims=True).sum(-1, keepdims=True)) + 1e-6
        logits = np.where(rng.random((n, 1, 1)) < 0.3, self._regions(causes, rng), logits)
        slips = log_uniform(0.005, 0.2, (n, 1, 1), rng) * (rng.random((n, 1, 1)) < 0.2)
        return {
            "items": self._views(causes, rng),
            "chances": (1 - slips) * softmax(logits, -1) + slips / self.classes,
        }

    def _clusters(self, reach: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Causes [tasks, pool, HIDDEN] from a mixture of normals, and each class's log-odds given them."""
        n, shape = len(reach), (len(reach), self.classes, CLUSTERS)
        used = np.arange(CLUSTERS) <= rng.integers(CLUSTERS, size=shape)[..., :1] * (
            rng.random((n, 1, 1)) < 0.6
        )
        sizes = np.exp(rng.uniform(0, 1, (n, 1, 1)) ** 2 * rng.standard_normal((n, self.classes, 1)))
        share = (sizes * used / used.sum(-1, keepdims=True)).reshape(n, 1, -1)
        apart = (
            log_uniform(1.2, 6, (n, 1, 1, 1), rng)
            * self.classes**0.15
            / np.sqrt((reach > 0).sum(-1))[..., None, None]
        )
        spread = rng.uniform(0.3, 1.2, (n, 1, 1, 1)) * rng.standard_normal((*shape, HIDDEN))
        centres = (apart * (rng.standard_normal((n, self.classes, 1, HIDDEN)) + spread)).reshape(
            n, -1, HIDDEN
        )
        widths = np.exp(rng.uniform(0, 0.5, (n, 1, 1)) * rng.standard_normal(centres.shape))
        widths *= np.exp(0.2 * rng.standard_normal((*centres.shape[:2], 1)))
        pick = np.arange(n)[:, None], choose(np.broadcast_to(share, (n, self.pool, share.shape[-1])), rng)
        causes = centres[pick] + widths[pick] * rng.standard_normal((n, self.pool, HIDDEN), np.float32)
        precision = (reach > 0) / widths**2
        constant = (centres**2 * precision + 2 * np.log(widths) * (reach > 0)).sum(-1)[:, None]
        distance = causes**2 @ precision.mT - 2 * causes @ (centres * precision).mT + constant
        density = share * np.exp((distance.min(-1, keepdims=True) - distance) / 2)
        odds = np.log(density.reshape(n, self.pool, self.classes, CLUSTERS).sum(-1) + 1e-300)
        return (causes * reach).astype(np.float32), odds

    def _regions(self, causes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n = len(causes)
        weights = rng.standard_normal((n, HIDDEN, 12)) * log_uniform(0.3, 3, (n, 1, 1), rng)
        logits = np.tanh(causes @ weights + rng.standard_normal((n, 1, 12)) / 2) @ rng.standard_normal(
            (n, 12, self.classes)
        )
        logits = (logits - logits.mean(1, keepdims=True)) / (logits.std(1, keepdims=True) + 1e-9)
        return log_uniform(1.5, 30, (n, 1, 1), rng) * (
            logits + 0.3 * rng.standard_normal((n, 1, self.classes))
        )

    def _views(self, causes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n, d = len(causes), self.inputs

        def columns(chance: float) -> np.ndarray:
            """[tasks, 1, inputs] flags: in `chance` of the tasks, a random share of the columns."""
            return rng.random((n, 1, d)) < rng.random((n, 1, 1)) * (rng.random((n, 1, 1)) < chance)

        def amounts(low: float, high: float) -> np.ndarray:
            spread = np.exp(0.4 * rng.standard_normal((n, 1, d)))
            return (log_uniform(low, high, (n, 1, 1), rng) * spread).astype(np.float32)

        loadings = rng.standard_normal((2, n, HIDDEN, d), np.float32)
        loadings[0] *= np.abs(loadings[0]) ** rng.choice(np.array([0, 2], np.float32), (n, 1, 1))
        views = causes @ loadings[0]
        views /= views.std(1, keepdims=True) + 1e-6
        views += amounts(0.05, 0.8) * np.sin(2 * causes @ loadings[1] + amounts(1, 6))
        views *= ~columns(0.35) | (np.arange(d) == rng.integers(d, size=(n, 1, 1)))
        faint = rng.random((n, 1, 1)) < 0.3  # no one feature says much, so all of them must be pooled
        blur = np.where(faint, amounts(0.5, 1.6), amounts(0.03, 0.9))
        views += blur * rng.standard_normal(views.shape, np.float32)
        views = (views - views.mean(1, keepdims=True)) / (views.std(1, keepdims=True) + 1e-6)
        views = np.where(columns(0.5), np.exp(np.minimum(amounts(0.2, 0.8) * views, 6)), views)
        threshold = rng.standard_normal((n, 1, d), np.float32)
        clipped = np.clip(views - threshold, 0, amounts(0.3, 3)) * rng.choice(
            np.array([-1, 1], np.float32), (n, 1, d)
        )
        views = np.where(columns(0.4) | (rng.random((n, 1, 1)) < 0.15), clipped, views)
        views = np.where(columns(0.15), views > threshold, views)
        low, span = views.min(1, keepdims=True), np.ptp(views, 1, keepdims=True)
        return np.where(span > 0, (views - low) / np.maximum(span, 1e-30), 0.5)

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        items = tasks["items"]
        distance = (items**2).sum(-1)[:, None] / 2 - action.astype(items.dtype) @ items.mT
        return np.take_along_axis(tasks["chances"], distance.argmin(-1)[..., None], 1)

    def sample_inputs(self, tasks: Tasks, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Items of the pool, none twice until all have come."""
        return tasks["items"][:, np.resize(rng.permutation(self.pool), shape[1])].astype(float)
