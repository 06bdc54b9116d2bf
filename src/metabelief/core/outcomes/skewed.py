"""A reward that spans orders of magnitude, such as sales: a mixture of Johnson's S_U distributions (Johnson 1949).

The head works on asinh(value / unit), which is a logarithm away from zero. Means are those of the values themselves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from metabelief.core.numerics.univariate import Univariate
from metabelief.core.outcomes.base import Head
from metabelief.core.outcomes.normal import Normal
from metabelief.core.outcomes.predictive import Predictive
from metabelief.core.outcomes.real import RealHead
from metabelief.core.outcomes.real_mixture import RealMixture

_WIDEST = 2.0  # a normal's sd stops here: a rare wider one would decide the mean, by a factor of exp(sd² / 2)
_BEYOND = 1.0  # and its centre this far outside the values seen, for the same reason


@dataclass(frozen=True)
class Skewed(Normal):
    """Values well above `unit` in size differ by factors."""

    unit: float

    def head(self) -> Head:
        return _SkewedHead(self)


class _SkewedHead(RealHead):
    kind: Skewed
    reach: Tensor  # the lowest and the highest centre, less the median

    def __init__(self, kind: Skewed) -> None:
        super().__init__(kind)
        self.register_buffer("reach", torch.tensor([-_BEYOND, _BEYOND]))

    def _warped(self, values: Tensor) -> Tensor:
        return (values / self.kind.unit).asinh()

    def fit(self, values: Tensor, origin: Tensor | None = None) -> None:
        warped = self._warped(values)
        super().fit(warped)
        self.reach.copy_(torch.stack([warped.min() - _BEYOND, warped.max() + _BEYOND]) - self.median)

    def encode(self, values: Tensor, origin: Tensor | None = None) -> Tensor:
        return super().encode(self._warped(values))

    def forward(self, raw: Tensor, origin: Tensor | None = None) -> Any:
        return self._unwarped(super().forward(raw))

    def widened(self, raw: Tensor, origin: Tensor | None, factor: Tensor) -> Distribution:
        sharp = super().forward(raw)
        return self._unwarped(sharp.replaced(scale=sharp.scale * factor[..., None]))

    def _unwarped(self, warped: RealMixture) -> "_Unwarped":
        bounded = warped.replaced(loc=warped.loc.clamp(*self.reach), scale=warped.scale.clamp(max=_WIDEST))
        return _Unwarped(bounded, self.kind.unit)

    def log_factors(self, distribution: Any, values: Tensor) -> Tensor:
        return distribution.log_prob(values)[..., None].float()

    def mixed(self, distribution: Any, log_weight: Tensor) -> Distribution:
        return Predictive(log_weight, distribution)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return self.kind.unit * super().draw(distribution.warped, rng).sinh()


class _Unwarped(Univariate):
    """unit × sinh of a draw from `warped`."""

    def __init__(self, warped: RealMixture, unit: float) -> None:
        self.warped, self.unit = warped, unit
        super().__init__(self.warped.batch_shape, validate_args=False)

    def _average(self, normals: Tensor, atoms: Tensor) -> Tensor:
        parts = torch.cat([normals, atoms.expand(*normals.shape[:-1], -1)], -1)
        return (self.warped.log_weight.exp() * parts).sum((-2, -1))

    @property
    def mean(self) -> Tensor:
        warped = self.warped
        centre, variance = warped.origin[..., None] + warped.loc, warped.scale.double() ** 2
        return self.unit * self._average(centre.sinh() * (variance / 2).exp(), warped.atoms.sinh())

    @property
    def variance(self) -> Tensor:
        warped = self.warped
        centre, variance = warped.origin[..., None] + warped.loc, warped.scale.double() ** 2
        second = self._average(((2 * centre).cosh() * (2 * variance).exp() - 1) / 2, warped.atoms.sinh() ** 2)
        return (self.unit**2 * second - self.mean**2).clamp(min=0)

    def log_prob(self, value: Any) -> Tensor:
        point = (torch.as_tensor(value, dtype=torch.float64) / self.unit).asinh()
        slope = (self.unit * point.cosh()).log().where((self.warped.atoms[0] != point[..., None]).all(-1), 0)
        return self.warped.log_prob(point) - slope

    def cdf(self, value: Any) -> Tensor:
        return self.warped.cdf((torch.as_tensor(value, dtype=torch.float64) / self.unit).asinh())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.unit * self.warped.sample(sample_shape).sinh()
