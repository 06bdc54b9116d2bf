"""What a kind of outcome is, and the head that gives its distribution from a network's outputs."""

import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from metabelief.core.arrays import numbers
from metabelief.core.outcomes.predictive import Predictive
from metabelief.core.stored import Stored

_GLOBAL_STREAM = threading.Lock()  # torch's distributions take no generator


class Outcome(Stored, ABC):
    """A kind of reward, next state or ending. A new one is a frozen dataclass with `outputs` and `distribution`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one value."""
        return ()

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many of a network's outputs set one distribution."""

    @abstractmethod
    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        """From `raw`, [..., outputs]. `centre` and `scale` are the outcome's mean and sd under the prior."""

    def read(self, name: str, value: Any) -> Tensor:
        """[..., *shape] single outcomes that a user or a simulator gave, checked."""
        return numbers(name, value)

    def draw(self, distribution: Distribution, rng: np.random.Generator) -> Tensor:
        """One outcome from each of a batch of distributions, with all randomness from `rng`."""
        with _GLOBAL_STREAM, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**32)))
            return distribution.sample()

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        """[..., features] outcomes as a network's input."""
        scores = ((values - centre) / scale).asinh().float()
        return scores if self.shape else scores[..., None]

    def head(self) -> "Head":
        return Head(self)


class Head(nn.Module):
    """An outcome's distribution in its own units, which it takes from a sample of the prior.

    `origin` is the state that a next state follows: a vector is predicted as a change from it.
    """

    centre: Tensor
    scale: Tensor
    factors = 1  # how many terms `log_factors` gives

    def __init__(self, kind: Outcome) -> None:
        super().__init__()
        self.kind, self.outputs = kind, kind.outputs
        self.register_buffer("centre", torch.zeros(kind.shape, dtype=torch.float32))
        self.register_buffer("scale", torch.ones(kind.shape, dtype=torch.float32))
        self.width = self.encode(torch.zeros(kind.shape)).shape[-1]

    def fit(self, values: Tensor, origin: Tensor | None = None) -> None:
        """Take units from [samples, *shape] outcomes."""
        sd, mean = torch.std_mean(values.double() - self._offset(origin), 0, correction=0)
        self.centre.copy_(mean)
        self.scale.copy_(sd.where(sd > 0, 1))

    def forward(self, raw: Tensor, origin: Tensor | None = None) -> Distribution:
        return self.kind.distribution(raw, self.centre + self._offset(origin), self.scale)

    def draw(self, distribution: Distribution, rng: np.random.Generator) -> Tensor:
        return self.kind.draw(distribution, rng)

    def draw_given(self, distribution: Any, rng: np.random.Generator, noise: Tensor) -> Tensor:
        """A draw whose standard normal numbers, if it has any, are `noise` wherever that is not NaN."""
        return self.draw(distribution, rng)

    def encode(self, values: Tensor, origin: Tensor | None = None) -> Tensor:
        """[..., width]"""
        return self.kind.encode(values, self.centre + self._offset(origin), self.scale)

    def adopt(self, values: Tensor, origin: Tensor) -> Tensor:
        """After `fit`, measure from `origin` those coordinates that it predicts much better, and flag them."""
        return torch.zeros(self.kind.shape, dtype=torch.bool)

    @property
    def kept_floor(self) -> Tensor | float:
        """The share that `sharpen` kept."""
        return 1.0

    def sharpen(self, share: Tensor) -> None:
        """Keep this share, [factors], of any floor on the noise that training needed."""

    def log_factors(self, distribution: Distribution, values: Tensor) -> Tensor:
        """[..., factors] terms that sum to `log_prob`, such as one for each coordinate."""
        return distribution.log_prob(values)[..., None].float()

    def widened(self, raw: Tensor, origin: Tensor | None, factor: Tensor) -> Distribution:
        """The distribution made less sure, about as if each sd were multiplied by `factor`, [..., factors]."""
        return self(raw, origin)

    def mixed(self, distribution: Distribution, log_weight: Tensor) -> Distribution:
        """The mixture over the last batch axis, whose weights are normalised."""
        return Predictive(log_weight, distribution)

    def _offset(self, origin: Tensor | None) -> Tensor | float:
        return origin.float() if origin is not None and self.kind.shape else 0.0
