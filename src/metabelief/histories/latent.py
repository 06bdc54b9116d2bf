"""The latent network's batches: single rows for its decoder, short histories for its transformer, and their tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.histories.batches import Batches
from metabelief.histories.trajectories import Trajectories, sample_trajectories
from metabelief.priors.base import Prior

_ROWS, _TOKENS = 32, 12  # that the decoder and the transformer read, for each unit of batch size
_LONGEST, _ROAMING = 256, 64  # steps of a trajectory; fewer will do where it can start anywhere


@dataclass(frozen=True)
class LatentBatch:
    rows: History  # [rows]
    parameters: Tensor  # [rows, 2, parameters] of each row's task, then and one step later
    histories: History  # [tasks, steps]
    answers: Tensor  # [tasks, parameters] at each history's last step
    seed: int


@dataclass(frozen=True)
class LatentBatches(Batches):
    """`reuse` is how often a simulated row is read, on average."""

    per_draw: ClassVar[int] = 64

    window: int
    reuse: float

    def trajectories(self, prior: Prior, rows: float, rng: np.random.Generator) -> Trajectories:
        """About this many rows of random play."""
        steps = _ROAMING if prior.overrides("sample_states") else _LONGEST
        steps = int(np.clip(prior.problem().horizon, self.window // 2, steps))
        return sample_trajectories(prior, max(round(rows / steps), 4), steps, rng)

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[LatentBatch]:
        played = self.trajectories(prior, self.per_draw * size * _ROWS / self.reuse, rng)
        for _ in range(self.per_draw):
            rows, parameters = played.some_rows(size * _ROWS, rng)
            tasks, steps = played.rows.count.shape
            length = int((min(self.window, steps) + 1) ** rng.random())
            task = torch.from_numpy(rng.integers(tasks, size=(max(size * _TOKENS // (length + 2), 2), 1)))
            first = torch.from_numpy(
                rng.integers(steps - length + 1, size=task.shape) * (rng.random(task.shape) < 0.5)
            )
            answers = played.parameters[task, first + length - 1][:, 0]
            histories = played.rows[task, first + torch.arange(length)]
            yield LatentBatch(rows, parameters, histories, answers, int(rng.integers(2**32)))
