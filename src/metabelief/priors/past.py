"""A prior made of past tasks over shared actions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metabelief.core.numerics.similarity import distance, matern
from metabelief.core.spaces.features import Features
from metabelief.priors.base import Tasks
from metabelief.priors.features import FeaturePrior

_UNRELATED, _BLURRED, _MIXED, _RESCALED, _FAR = 0.05, 0.15, 0.15, 0.5, 0.03  # shares of the tasks drawn


@dataclass(eq=False, kw_only=True)
class PastTasks(FeaturePrior):
    """A task is a past one, perhaps mixed with another, blurred or rescaled; a few are unrelated to any.

    Values are in units of `spread` about `centre`. A task's `sources` let a network that remembers the past
    tasks leave out those that the task was made from.
    """

    levels: tuple[int, ...]
    centre: float
    spread: float
    weight: Tensor  # [inputs] of each input in the distance between points
    own: float  # the share of an action's variance that its neighbours don't share
    anchors: Tensor  # [anchors, inputs]
    expected: Tensor  # [remembered, anchors] the best guess of the first tasks
    points: Tensor  # [points, inputs] where tasks are defined; any other action counts as the nearest
    values: Tensor  # [past, draws, points] what each task may have been
    noise_sd: Tensor  # [past]
    usable: np.ndarray  # [past] False for the tasks that are held out
    drawn: np.ndarray  # the past tasks to draw from

    network = "recall"

    @property
    def space(self) -> Features:
        return Features(inputs=len(self.levels), levels=self.levels, max_inputs=len(self.levels))

    @cached_property
    def _strangers(self) -> Tensor:
        """[smoothnesses, points, points] factors of covariances that owe nothing to the past tasks' values."""
        squared = distance(self.points, self.points, self.weight, self.levels)
        eye = torch.eye(len(squared), dtype=squared.dtype)
        kernels = [
            matern(squared * reach) + own * eye for reach, own in ((1, self.own), (0.5, 1e-3), (4, 0.1))
        ]
        return torch.linalg.cholesky(torch.stack(kernels)).float()

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        sources = rng.choice(self.drawn, (n, 2))
        mixed = rng.random(n) < _MIXED
        sources[~mixed, 1] = sources[~mixed, 0]
        pair = self.values.numpy()[sources, rng.integers(self.values.shape[1], size=(n, 2))]
        level, size = pair.mean(-1, keepdims=True), pair.std(-1, keepdims=True) + 1e-9
        first, second = np.moveaxis((pair - level) / size, 1, 0)
        shape = first + (mixed * rng.uniform(0, 0.7, n))[:, None] * (second - first)

        white = torch.from_numpy(rng.standard_normal((len(self.points), n), np.float32))
        stranger = (self._strangers @ white).numpy()[rng.integers(3, size=n), :, np.arange(n)]
        stranger = (stranger - stranger.mean(-1, keepdims=True)) / (stranger.std(-1, keepdims=True) + 1e-9)
        kind = rng.random((n, 1))
        angle = np.where(kind < _UNRELATED, np.pi / 2, (kind > 1 - _BLURRED) * rng.uniform(0, 0.5, (n, 1)))
        shape = np.cos(angle) * shape + np.sin(angle) * stranger

        kind = rng.random((n, 1))
        reach = np.where(kind < _FAR, 2.0, 0.3 * (kind < _RESCALED))
        stretch = np.exp(reach * rng.standard_normal((n, 1)))
        values = level[:, 0] + reach * rng.standard_normal((n, 1)) + stretch * size[:, 0] * shape
        return {
            "sources": sources,
            "values": values,
            "noise": self.noise_sd.numpy()[sources[:, 0]] * stretch[:, 0],
        }

    def mean_reward(self, tasks: Tasks, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        points = torch.tensor(action, dtype=torch.float64)
        nearest = distance(points, self.points, self.weight, self.levels).argmin(-1).numpy()
        return self.centre + self.spread * np.take_along_axis(tasks["values"], nearest, 1)

    def noise(self, tasks: Tasks, mean: np.ndarray) -> np.ndarray:
        return self.spread * tasks["noise"][:, None]

    def sample_inputs(self, tasks: Tasks, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.points.numpy()[rng.integers(len(self.points), size=shape)]
