"""A real reward. Closed forms take it to be normal about its mean; a network's head fits any shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions

from metabelief.core.history import History
from metabelief.core.numerics.moments import pool_moments
from metabelief.core.outcomes.base import Head
from metabelief.core.outcomes.conjugate import ConjugateOutcome
from metabelief.core.outcomes.conjugate_heads import ConjugateHead, NormalInverseGammaHead
from metabelief.core.outcomes.distributions import student_mixture
from metabelief.core.outcomes.families import CERTAIN, Conjugate, NormalInverseGamma
from metabelief.core.outcomes.real import RealHead

LOG_SCALES = (-7.0, 4.0)  # the range of a predicted sd, in units of the outcome's sd under the prior


@dataclass(frozen=True)
class Normal(ConjugateOutcome):
    """Its statistics are (count, rows, mean, centred squares), and its predictive is Student's t (df, loc, scale)."""

    finite = False

    @property
    def outputs(self) -> int:
        return 2

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> distributions.Distribution:
        mean, log_sd = raw.unbind(-1)
        return distributions.Normal(
            centre + scale * mean, scale * log_sd.clamp(*LOG_SCALES).exp(), validate_args=False
        )

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        noise = torch.as_tensor(rng.standard_normal(distribution.mean.shape))
        return distribution.mean + distribution.stddev * noise

    def head(self) -> Head:
        return RealHead(self)

    @property
    def statistics(self) -> int:
        return 4

    @property
    def parameters(self) -> int:
        return 2

    @property
    def meaning(self) -> str:
        return "(mean, sd)"

    def pool(self, cell: Tensor, total: Tensor, rows: History, cells: int) -> Tensor:
        return pool_moments(cell.flatten(), total.flatten(), rows.count.flatten(), cells)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        count_a, rows_a, mean_a, squares_a = first.unbind(-1)
        count_b, rows_b, mean_b, squares_b = second.unbind(-1)
        count, gap = count_a + count_b, mean_b - mean_a
        share = count_b / count.clamp(min=1)
        squares = squares_a + squares_b + gap**2 * count_a * share
        return torch.stack([count, rows_a + rows_b, mean_a + gap * share, squares], -1)

    def with_moments(self, seen: Tensor, moments: Tensor) -> Tensor:
        return moments

    def total(self, seen: Tensor, values: Tensor) -> Tensor:
        return seen[..., 0] * seen[..., 2]

    def check(self, known: Tensor) -> None:
        if not (known.isfinite().all() and (known[..., 1] > 0).all()):
            raise ValueError("pays must be (mean, sd), finite and with sd above 0")

    def mean(self, known: Tensor, values: Tensor) -> Tensor:
        return known[..., 0]

    def log_prob(self, known: Tensor, reward: Tensor) -> Tensor:
        return distributions.Normal(known[..., 0], known[..., 1], validate_args=False).log_prob(reward)

    def sample(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(known[..., 0], known[..., 1])

    def sample_statistics(self, known: np.ndarray, count: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, sd = known[..., 0], known[..., 1]
        average = rng.normal(mean, sd / np.sqrt(np.maximum(count, 1))) * (count > 0)
        squares = 2 * sd**2 * rng.standard_gamma(np.maximum(count - 1, 0) / 2)
        return np.stack([count, count, average, squares], -1)

    def point_mass(self, known: Tensor) -> Conjugate:
        mean, sd = known.unbind(-1)
        certain = torch.full_like(mean, CERTAIN)
        return Conjugate(NormalInverseGamma(), torch.stack([mean, certain, certain, certain * sd**2], -1))

    def predictive(
        self, weight: Tensor, transitions: Tensor, forecast: Tensor, payoff: Tensor
    ) -> distributions.Distribution:
        df, loc, scale = forecast[..., None].unbind(-2)
        parts = (weight[..., None] * transitions, df, loc + payoff[..., None, :], scale)
        return student_mixture(*(part.flatten(-2) for part in torch.broadcast_tensors(*parts)))

    def marginal(self, weight: Tensor, forecast: Tensor) -> distributions.Distribution:
        """`predictive`, of the unknown reward alone."""
        certain = torch.ones_like(forecast[..., :1])
        return self.predictive(weight, certain, forecast, torch.zeros_like(certain[..., 0, :]))

    def quadrature(self, weight: Tensor, forecast: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
        """[nodes, tasks, queries] points and chances that integrate over `marginal`, heavy tails included."""
        distribution, (_, loc, scale) = self.marginal(weight, forecast), forecast.unbind(-1)
        centre = (weight * loc).sum(-1)
        width = (weight * (scale**2 + (loc - centre[..., None]) ** 2)).sum(-1).sqrt()
        steps = torch.linspace(-3.5, 3.5, nodes, dtype=torch.float64)[
            :, None, None
        ]  # sinh(3.5) is 16.5 widths
        points = centre + width * steps.sinh()
        density = torch.stack([distribution.log_prob(point) for point in points])
        return points, (density + steps.cosh().log()).softmax(0)

    def average(self, weight: Tensor, forecast: Tensor) -> Tensor:
        mixture = student_mixture(weight, *forecast.unbind(-1))
        return torch.stack([mixture.mean, mixture.stddev], -1)

    def imagine(self, forecast: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return forecast[..., 1] + forecast[..., 2] * rng.standard_t(forecast[..., 0])

    def conjugate_head(self) -> ConjugateHead:
        return NormalInverseGammaHead()
