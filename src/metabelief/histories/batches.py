"""Training batches. A network names the kind that it learns from, and training draws them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from metabelief.core.history import History
from metabelief.core.spaces.features import log_uniform
from metabelief.histories.trajectories import sample_trajectories
from metabelief.priors.base import Prior

_SHORTEST = 32  # steps in the shortest batch of sequences


class Batches(ABC):
    # Batches that one `draw` yields, as simulators run faster on many tasks at once.
    per_draw: ClassVar[int] = 1

    @abstractmethod
    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[Any]:
        """Batches of `size` fresh tasks. Each is a tensor, or a dataclass or tuple of them."""

    def histories(self, prior: Prior, size: int, rows: int, rng: np.random.Generator) -> History:
        """[size, up to `rows`] fresh histories, on which a network that learned from these batches can be judged."""
        return sample_trajectories(prior, size, rows, rng).rows


@dataclass(frozen=True)
class TrajectoryBatches(Batches):
    """Histories of up to `longest` steps, for a sequence model that predicts each row from those before it."""

    longest: int

    per_draw = 16

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[Any]:
        size, steps = sequence_shape(size, self.longest, rng)
        rows = sample_trajectories(prior, size * self.per_draw, steps, rng).rows
        for start in range(0, size * self.per_draw, size):
            yield rows[start : start + size]

    def histories(self, prior: Prior, size: int, rows: int, rng: np.random.Generator) -> History:
        return super().histories(prior, size, min(rows, self.longest), rng)


def sequence_shape(size: int, longest: int, rng: np.random.Generator) -> tuple[int, int]:
    """(tasks, steps) of a batch. Longer ones hold fewer tasks, and drawing past `longest` makes that length common."""
    steps = min(int(log_uniform(min(_SHORTEST, longest) + 0.7, 1.3 * longest + 1, 1, rng)[0]), longest)
    return math.ceil(size * min(1, _SHORTEST / steps)), steps
