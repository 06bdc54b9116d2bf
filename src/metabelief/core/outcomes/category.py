"""Outcomes with finitely many values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from metabelief.core.arrays import indices, numbers
from metabelief.core.outcomes.base import Head, Outcome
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

    def head(self) -> Head:
        return ChanceHead(self)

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

    def head(self) -> Head:
        return LabelHead(self)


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

    def head(self) -> Head:
        return ChanceHead(self)


class ChanceHead(Head):
    """Its outputs are logits."""

    def logits(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        return raw

    def forward(self, raw: Tensor, origin: Tensor | None = None) -> Distribution:
        return self._of(self.logits(raw, origin))

    def widened(self, raw: Tensor, origin: Tensor | None, factor: Tensor) -> Distribution:
        return self._of(self.logits(raw, origin) / factor.sqrt())

    def mixed(self, distribution: Any, log_weight: Tensor) -> Distribution:
        weight = log_weight.double().exp()
        if not distribution.probs.ndim > len(distribution.batch_shape):
            return self._of((distribution.probs * weight).sum(-1, keepdim=True).logit(1e-15))
        return self._of((distribution.probs * weight[..., None]).sum(-2).clamp(min=1e-300).log())

    def _of(self, logits: Tensor) -> Distribution:
        return self.kind.distribution(logits, self.centre, self.scale)


class LabelHead(ChanceHead):
    """A next state also has a logit for each offset from its origin, which states that behave alike share."""

    def __init__(self, kind: Outcome) -> None:
        super().__init__(kind)
        self.outputs = 2 * kind.outputs

    def logits(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        by_id, by_offset = raw.contiguous().chunk(2, -1)
        if origin is None:
            return by_id
        offset = (torch.arange(by_id.shape[-1], device=raw.device) - origin[..., None]) % by_id.shape[-1]
        return by_id + by_offset.gather(-1, offset.expand_as(by_id))
