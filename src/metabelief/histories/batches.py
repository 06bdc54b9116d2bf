"""Training batches. A network names the kind that it learns from, and training draws them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from metabelief.priors.base import Prior


class Batches(ABC):
    per_draw: ClassVar[int] = (
        1  # batches that one `draw` yields, as simulators run faster on many tasks at once
    )

    @abstractmethod
    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[Any]:
        """Batches of `size` fresh tasks. Each is a tensor, or a dataclass or tuple of them."""
