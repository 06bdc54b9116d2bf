"""A next state that is a vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import Distribution, Independent

from metabelief.core.arrays import vectors
from metabelief.core.outcomes.base import Head, Outcome
from metabelief.core.outcomes.normal import Normal
from metabelief.core.outcomes.real import RealHead


@dataclass(frozen=True)
class RealVector(Outcome):
    """Coordinates between `low` and `high`, where None is no bound."""

    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.low),)

    @property
    def outputs(self) -> int:
        return 2 * len(self.low)

    def read(self, name: str, value: Any) -> Tensor:
        return vectors(name, value, len(self.low))

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Independent(Normal().distribution(raw.unflatten(-1, (-1, 2)), centre, scale), 1)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return Normal().draw(distribution, rng)

    def head(self) -> Head:
        return RealHead(self)
