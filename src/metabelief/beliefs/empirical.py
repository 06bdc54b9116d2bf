"""Predictive distributions that are known through weighted draws."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from metabelief.core.outcomes.distributions import Finite

_SAME = 1e-6  # values this close are one value, as they would be in float32

LogProb = Callable[[Tensor], Tensor]  # of one value for each member of the batch


class EmpiricalVector(Distribution):
    """`draws` is [*batch, draws, coordinates], and `weight` [*batch, draws]. `cdf` and `icdf` are of each coordinate.

    Without an `exact` one, `log_prob` is the mass of a value that was drawn more than once, and for any other a
    kernel density estimate, with Scott's bandwidth.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, draws: Tensor, weight: Tensor, exact: LogProb | None = None) -> None:
        self.draws, self.weight, self._exact = draws, weight, exact
        self.estimated = exact is None
        self._coordinates = Finite(draws.mT, weight[..., None, :])
        super().__init__(weight.shape[:-1], draws.shape[-1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._coordinates.mean

    @property
    def variance(self) -> Tensor:
        return self._coordinates.variance

    def cdf(self, value: Any) -> Tensor:
        return self._coordinates.cdf(value)

    def icdf(self, value: Any) -> Tensor:
        return self._coordinates.icdf(value)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        index = torch.distributions.Categorical(self.weight).sample(sample_shape)[..., None, None]
        return self.draws.expand(*index.shape[:-2], -1, -1).take_along_dim(index, -2)[..., 0, :]

    def log_prob(self, value: Any) -> Tensor:
        value, one = torch.as_tensor(value, dtype=torch.float64), self.batch_shape + self.event_shape
        value = value.expand(torch.broadcast_shapes(value.shape, one))
        each = [(self._exact or self._estimate)(member) for member in value.reshape(-1, *one)]
        return torch.stack(each).reshape(value.shape[:-1])

    def _estimate(self, value: Tensor) -> Tensor:
        error, (draws, size) = value[..., None, :] - self.draws, self.draws.shape[-2:]
        same = (error.abs() <= _SAME * (1 + self.draws.abs())).all(-1)
        width = (self.variance.sqrt() * draws ** (-1 / (size + 4))).clamp(min=_SAME)[..., None, :]
        kernels = -((error / width) ** 2 / 2 + (width * math.sqrt(2 * math.pi)).log()).sum(-1)
        density = (self.weight.log() + kernels).logsumexp(-1)
        return (self.weight * same).sum(-1).log().where(same.sum(-1) > 1, density)


class Empirical(Finite):
    """As `EmpiricalVector`, for one number: `draws` is [*batch, draws]."""

    def __init__(self, draws: Tensor, weight: Tensor, exact: LogProb | None = None) -> None:
        super().__init__(draws, weight)
        self._vector = EmpiricalVector(
            draws[..., None], weight, exact and (lambda value: exact(value[..., 0]))
        )
        self.estimated = exact is None

    def log_prob(self, value: Any) -> Tensor:
        return self._vector.log_prob(torch.as_tensor(value, dtype=torch.float64)[..., None])


def from_draws(draws: Tensor, shape: tuple[int, ...]) -> Distribution:
    """The distribution of [*batch, draws, *shape] outcomes that weigh the same."""
    even = torch.zeros(draws.shape[: draws.ndim - len(shape)], dtype=torch.float64).softmax(-1)
    return (EmpiricalVector if shape else Empirical)(draws.double(), even)
