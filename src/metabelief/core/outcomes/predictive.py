"""A predictive distribution as a mixture over weighted worlds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from metabelief.core.numerics.univariate import Univariate


class Predictive(Univariate):
    """A mixture over the last batch axis of `worlds`. Of a vector, `cdf` and `icdf` are each coordinate's."""

    def __init__(self, log_weight: Tensor, worlds: Distribution) -> None:
        self.log_weight, self.worlds = log_weight.double().expand(worlds.batch_shape), worlds
        self._axis = -1 - len(worlds.event_shape)
        super().__init__(worlds.batch_shape[:-1], worlds.event_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._average(self.worlds.mean)

    @property
    def variance(self) -> Tensor:
        return self._average(self.worlds.variance + (self.worlds.mean - self._each(self.mean)) ** 2)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.worlds.log_prob(self._each(value)) + self.log_weight).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.worlds.cdf(self._each(value))).clamp(0, 1)

    def icdf(self, value: Any) -> Tensor:
        if not self.event_shape:
            return super().icdf(value)
        return torch.stack([self.marginal(column).icdf(value) for column in range(self.event_shape[0])], -1)

    def marginal(self, coordinates: int | Sequence[int]) -> "Predictive":
        """The distribution of one coordinate of a vector, or of the vector of several."""
        return type(self)(self.log_weight, self.worlds.marginal(coordinates))  # type: ignore[attr-defined]

    def expand(self, batch_shape: Any, _instance: Any = None) -> Distribution:
        if not self.event_shape:
            return super().expand(batch_shape)
        return type(self)(self.log_weight, self.worlds.expand((*batch_shape, self.log_weight.shape[-1])))

    def entropy(self) -> Tensor:
        if self.event_shape:
            raise ValueError("a vector's entropy has no closed form: take marginal(i).entropy(), or sample")
        return super().entropy()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """One draw at a time, as each takes a draw from every world."""
        shape, drawn = torch.Size(sample_shape), []
        for world in Categorical(logits=self.log_weight).sample((shape.numel(),)):
            index = world.view(*world.shape, *[1] * -self._axis)
            drawn.append(self.worlds.sample().take_along_dim(index, self._axis))
        return torch.stack(drawn).view(self._extended_shape(shape))

    def _each(self, value: Any) -> Tensor:
        value = torch.as_tensor(value, dtype=torch.float64)
        return value.unsqueeze(self._axis)

    def _average(self, values: Tensor) -> Tensor:
        weight = self.log_weight.exp()
        return (values * (weight[..., None] if self.event_shape else weight)).sum(self._axis)
