"""Predictive distributions that torch lacks."""

import math
from typing import Any

import torch
from scipy.special import stdtr
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, MixtureSameFamily, StudentT

from metabelief.core.numerics.univariate import Univariate

_STIRLING_FROM = 1e8


def log_rising(start: Tensor, steps: Tensor) -> Tensor:
    """log Γ(start + steps) − log Γ(start), accurate however large `start` is."""
    direct = torch.lgamma(start + steps) - torch.lgamma(start)
    large = start > _STIRLING_FROM
    # A network's outputs are bounded, and a GPU needn't wait to hear it.
    if start.requires_grad or not large.any():
        return direct
    start = start.clamp(min=_STIRLING_FROM)
    series = (start - 0.5) * torch.log1p(steps / start) + steps * (torch.log(start + steps) - 1)
    return torch.where(large, series, direct)


class Finite(Univariate):
    """A distribution over the numbers `values`, [..., outcomes], which may repeat."""

    def __init__(self, values: Tensor, probs: Tensor) -> None:
        self.values, self.probs = torch.broadcast_tensors(values, probs)
        super().__init__(self.probs.shape[:-1], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self.probs * self.values).sum(-1)

    @property
    def variance(self) -> Tensor:
        return (self.probs * (self.values - self.mean[..., None]) ** 2).sum(-1)

    def _matches(self, value: Tensor) -> Tensor:
        return torch.isclose(self.values, torch.as_tensor(value).double()[..., None], rtol=1e-6, atol=0)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.probs * self._matches(value)).sum(-1).log()

    def cdf(self, value: Tensor) -> Tensor:
        below = self.values <= torch.as_tensor(value)[..., None]
        return (self.probs * (below | self._matches(value))).sum(-1)

    def icdf(self, value: Any) -> Tensor:
        values, order = self.values.sort(-1)
        mass = self.probs.gather(-1, order).cumsum(-1)
        chance = torch.as_tensor(value, dtype=torch.float64)[..., None]
        below = (mass < chance * mass[..., -1:]) | (mass == 0)
        return values.expand_as(below).gather(-1, below.sum(-1, keepdim=True))[..., 0]

    def entropy(self) -> Tensor:
        return -torch.xlogy(self.probs, self.log_prob(self.values.movedim(-1, 0)).movedim(0, -1).exp()).sum(
            -1
        )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        index = Categorical(self.probs).sample(sample_shape)[..., None]
        return self.values.expand(*index.shape[:-1], -1).gather(-1, index)[..., 0]


class Binary(Bernoulli):
    """A Bernoulli with a cdf and quantiles."""

    def cdf(self, value: Any) -> Tensor:
        value = torch.as_tensor(value)
        return (1 - self.probs * (value < 1)) * (value >= 0)

    def icdf(self, value: Any) -> Tensor:
        return (torch.as_tensor(value, dtype=self.probs.dtype) > 1 - self.probs).to(self.probs)


class _Mixture(Univariate, MixtureSameFamily):
    """A mixture with quantiles and an entropy."""


class Student(StudentT):
    """Student's t with a cdf, and a density that stays right as it tends to a normal."""

    def log_prob(self, value: Tensor) -> Tensor:
        score = (value - self.loc) / self.scale
        height = log_rising(self.df / 2, self.df.new_tensor(0.5)) - 0.5 * torch.log(math.pi * self.df)
        return height - self.scale.log() - (self.df + 1) / 2 * torch.log1p(score**2 / self.df)

    def cdf(self, value: Tensor) -> Tensor:
        return torch.as_tensor(stdtr(self.df.numpy(), ((value - self.loc) / self.scale).numpy()))


def student_mixture(weights: Tensor, df: Tensor, loc: Tensor, scale: Tensor) -> MixtureSameFamily:
    """A mixture along the last axis."""
    weights, df, loc, scale = torch.broadcast_tensors(weights, df, loc, scale)
    parts = Student(df, loc, scale, validate_args=False)
    return _Mixture(Categorical(logits=weights.log(), validate_args=False), parts, validate_args=False)
