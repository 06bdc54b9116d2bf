"""Outcomes with finitely many values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from metabelief.core.arrays import indices, numbers
from metabelief.core.outcomes.base import Outcome
from metabelief.core.outcomes.distributions import Finite
from metabelief.core.seeds import choose

ROUNDING = 1e-6  # rewards that went through float32 or a text file still match their declared values


@dataclass(frozen=True)
class Category(Outcome):
    """A reward that takes one of `values`."""

    values: tuple[float, ...]

    @property
    def outputs(self) -> int:
        return len(self.values)

    def read(self, name: str, value: Any) -> Tensor:
        given = numbers(name, value)
        nearest = given.new_tensor(self.values)[self._nearest(given)]
        wrong = (given - nearest).abs() > ROUNDING * max(map(abs, self.values))
        if wrong.any():
            raise ValueError(f"{name} {given[wrong][0]:g} is not one of {list(self.values)}")
        return nearest

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Finite(raw.new_tensor(self.values, dtype=torch.float64), raw.double().softmax(-1))

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(np.asarray(np.take(self.values, choose(distribution.probs.numpy(), rng))))

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return F.one_hot(self._nearest(values), self.outputs).float()

    def _nearest(self, given: Tensor) -> Tensor:
        return (given[..., None] - given.new_tensor(self.values, dtype=torch.float64)).abs().argmin(-1)


@dataclass(frozen=True)
class Label(Outcome):
    """An id from 0 to `size` − 1, with no order: a class, or a finite next state."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def read(self, name: str, value: Any) -> Tensor:
        return indices("label" if name == "reward" else name, numbers(name, value), self.size)

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Categorical(logits=raw, validate_args=False)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return torch.as_tensor(choose(distribution.probs.numpy(), rng))

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return F.one_hot(values.long(), self.size).float()


@dataclass(frozen=True)
class Flag(Outcome):
    """True or false, as 1 or 0: whether an episode ended."""

    @property
    def outputs(self) -> int:
        return 1

    def read(self, name: str, value: Any) -> Tensor:
        return indices(name, numbers(name, value), 2).double()

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Bernoulli(logits=raw[..., 0].double(), validate_args=False)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return (torch.as_tensor(rng.random(distribution.batch_shape)) < distribution.probs).double()

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return values[..., None].float()
