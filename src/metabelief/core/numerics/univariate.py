"""The base of every predictive distribution of one number: quantiles, entropy and expansion from its cdf."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

_LARGEST = torch.tensor(1e100, dtype=torch.float64).view(torch.int64)  # as bits
_SCORES = torch.linspace(
    -6, 6, 193, dtype=torch.float64
)  # normal scores of the quantiles that entropy sums over


class Univariate(Distribution):
    """A subclass gives `mean`, `variance`, `log_prob`, `cdf` and `sample`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def icdf(self, value: Any) -> Tensor:
        """The least number whose cdf reaches `value`.

        Floats are ordered as their bits are, so bisecting those needs no bracket, and lands on an atom exactly.
        """
        chance = torch.as_tensor(value, dtype=torch.float64)
        high = _LARGEST.expand(torch.broadcast_shapes(chance.shape, self.batch_shape))
        low, chance = -high, chance.minimum(self.cdf(_float(high)))  # rounding may leave the cdf short of 1
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            below = self.cdf(_float(middle)) < chance
            low, high = middle.where(below, low), high.where(below, middle)
        return _float(high)

    def entropy(self) -> Tensor:
        """By quadrature over the quantiles."""
        scores = _SCORES.view(-1, *[1] * len(self.batch_shape))
        return -((-(scores**2) / 2).softmax(0) * self.log_prob(self.icdf(torch.special.ndtr(scores)))).sum(0)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Distribution:
        return _Expanded(self, torch.Size(batch_shape))


class _Expanded(Univariate):
    """Independent copies of `base` along new or broadcast axes."""

    def __init__(self, base: Univariate, batch_shape: torch.Size) -> None:
        self.base, self._zero = base, torch.zeros(base.batch_shape, dtype=torch.float64).expand(batch_shape)
        super().__init__(batch_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.base.mean + self._zero

    @property
    def variance(self) -> Tensor:
        return self.base.variance + self._zero

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value + self._zero)

    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf(value + self._zero)

    def icdf(self, value: Any) -> Tensor:
        return self.base.icdf(value) + self._zero

    def entropy(self) -> Tensor:
        return self.base.entropy() + self._zero

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(torch.rand(self._extended_shape(sample_shape), dtype=torch.float64))


def _float(bits: Tensor) -> Tensor:
    return bits.abs().view(torch.float64).copysign(bits)
