"""The covariance function of the Gaussian processes, and its derivatives by their hyperparameters.

Hyperparameters are logarithms: of each input's lengthscale, of the sd of each term and of the noise, and of the
bend of the output warp. All is in float64, as noise-free functions give condition numbers near 1e11.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.core.numerics.similarity import matern, matern_slope
from metabelief.core.runtime.once import once

STATIONARY = ("rbf", "rbf times linear", "matern")  # the terms that have lengthscales
TRENDS = ("constant", "linear", "quadratic", "smooth additive", "wiggly additive")
SHARED = len(STATIONARY) + len(TRENDS) + 2  # hyperparameters that belong to no input: terms, noise and bend
UNIFORM_VARIANCE = 1 / 12  # of a number spread evenly over a range of 1
_HARMONICS = math.pi * torch.arange(
    1, 9, dtype=torch.float64
)  # an additive term is a Fourier series in each number
_ADDITIVE_LENGTHSCALES = torch.tensor([[0.3], [0.1]], dtype=torch.float64)
_ENTRIES, _LEAST_ROWS = 2**17, 64  # of a matrix at a time, so that its terms stay in the cache
_FARTHEST = 1e3  # a squared distance in lengthscales, past which exp would slow down on denormal numbers


@dataclass(frozen=True)
class Columns:
    """The layout of a point: numbers, scaled to about (−½, ½); each category, one-hot; then Fourier features."""

    numbers: int
    owner: Tensor  # [columns, inputs] one-hot: the input whose lengthscale a column has
    spectra: Tensor | None  # [2, 1, features after the numbers]; None without quadratic and additive terms

    @staticmethod
    @lru_cache(64)
    @torch.inference_mode(False)
    def of(levels: tuple[int, ...], device: torch.device, curved: bool) -> "Columns":
        owners = [index for index, level in enumerate(levels) if not level]
        owners += [index for index, level in enumerate(levels) for _ in range(level)]
        spectra = torch.softmax(-((_ADDITIVE_LENGTHSCALES * _HARMONICS) ** 2) / 2, -1)
        spectra = F.pad(spectra.repeat(1, 2 * levels.count(0)), (sum(levels), 0), value=1) / len(levels)
        owner = torch.eye(len(levels), dtype=torch.float64, device=device)[owners]
        return Columns(levels.count(0), owner, spectra[:, None].to(device) if curved else None)

    def expand(self, points: Tensor) -> Tensor:
        """`points` with their Fourier features, as every method of this module takes them."""
        if self.spectra is None:
            return points
        angle = (points[..., : self.numbers, None] * _HARMONICS.to(points.device)).flatten(-2)
        return torch.cat([points, angle.cos(), angle.sin()], -1)

    def plain(self, points: Tensor) -> Tensor:
        """The inverse of `expand`."""
        return points[..., : len(self.owner)]

    def trends(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, trends, first, second] the terms that have no lengthscale, at unit variance."""
        split = self.numbers
        linear = (first[..., :split] @ (second[..., :split].mT * self._linear_weight))[:, None]
        terms = [linear.new_ones(()).expand_as(linear), linear]
        if self.spectra is not None:
            terms += [
                linear.square(),
                first[:, None, :, split:] @ (second[:, None, :, split:] * self.spectra).mT,
            ]
        return torch.cat(terms, 1)

    def trend_variances(self, points: Tensor) -> Tensor:
        """[tasks, trends, points] the diagonal of `trends`."""
        linear = points[..., : self.numbers].square().sum(-1) * self._linear_weight
        one = torch.ones_like(linear)
        return torch.stack([one, linear] if self.spectra is None else [one, linear, linear**2, one, one], 1)

    @property
    def _linear_weight(self) -> float:
        return 1 / (UNIFORM_VARIANCE * max(self.numbers, 1))


@dataclass(frozen=True)
class Kernel:
    """The sum of the terms in STATIONARY and TRENDS, for each process of each task."""

    columns: Columns
    hyperparameters: Tensor  # [tasks, processes, inputs + SHARED]

    @once
    def relevance(self) -> Tensor:  # [tasks, processes, columns] 1 / lengthscale²
        return torch.exp(-2 * self.hyperparameters[..., :-SHARED]) @ self.columns.owner.T

    @once
    def variances(self) -> Tensor:  # [tasks, processes, terms]
        return torch.exp(2 * self.hyperparameters[..., -SHARED:-2])

    @once
    def noise(self) -> Tensor:  # [tasks, processes, 1] a variance
        return torch.exp(2 * self.hyperparameters[..., -2:-1])

    @once
    def bend(self) -> Tensor:  # [tasks, processes, 1]
        return self.hyperparameters[..., -1:].exp()

    @once
    def _weights(self) -> tuple[Tensor, ...]:
        """The variance of each stationary term, [tasks, processes, 1, 1], and last those of the trends in use."""
        split, used = len(STATIONARY), 2 if self.columns.spectra is None else len(TRENDS)
        return *self.variances[..., :split, None, None].unbind(2), self.variances[..., split : split + used]

    def __getitem__(self, index: tuple[Tensor, Tensor]) -> Self:
        return replace(self, hyperparameters=self.hyperparameters[index])

    def scaled(self, factor: Tensor) -> Self:
        """With the sd of every term, and of the noise, times `factor` [tasks, processes]."""
        hyperparameters = self.hyperparameters.clone()
        hyperparameters[..., -SHARED:-1] += factor.log()[..., None]
        return replace(self, hyperparameters=hyperparameters)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, processes, first, second]"""
        rows = max(_LEAST_ROWS, _ENTRIES // max(self.noise.numel() * second.shape[1], 1))
        parts = [
            Gram(self, part, second, self.columns.trends(part, second)).total()
            for part in first.split(rows, 1)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    def diagonal(self, points: Tensor) -> Tensor:
        """[tasks, processes, points]"""
        (rbf, sloped, rough, weights), trends = self._weights, self.columns.trend_variances(points)
        return weights @ trends + torch.addcmul(rbf + rough, sloped, trends[:, None, 1:2])[:, :, 0]


class Gram:
    """A kernel's matrix between two sets of points, term by term. Each is [tasks, processes, first, second]."""

    def __init__(self, kernel: Kernel, first: Tensor, second: Tensor, trends: Tensor) -> None:
        self.kernel, self.trends, self.linear = kernel, trends, trends[:, 1:2]
        self.points = kernel.columns.plain(first)
        second = kernel.columns.plain(second)
        relevance = kernel.relevance
        one, other = relevance @ self.points.square().mT, relevance @ second.square().mT
        squared = self.points[:, None] @ (-2 * relevance[:, :, None] * second[:, None]).mT
        self.squared = squared.add_(one[..., None]).add_(other[:, :, None]).clamp_(0, _FARTHEST)
        self.rbf, self.matern = (-0.5 * self.squared).exp_(), matern(self.squared)
        rbf, sloped, self.rough, self.trend_weights = kernel._weights
        self.smooth = self.rbf * torch.addcmul(rbf, sloped, self.linear)

    def total(self) -> Tensor:
        total = (self.trend_weights @ self.trends.flatten(2)).view_as(self.rbf)
        return total.add_(self.smooth).addcmul_(self.rough, self.matern)

    def derivatives(self, weights: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
        """With K′ half the derivative of a square matrix by each lengthscale and term: K′ · weights, tr(K′ · inverse).

        `weights` is [tasks, processes, rows, outputs]. The results have the hyperparameters on a last axis.
        """
        kernel, flat, columns = self.kernel, inverse.flatten(2), weights[:, :, None]
        local = torch.stack([self.rbf, self.rbf * self.linear, self.matern], 2)
        trends = torch.einsum("tjnm,tpmc->tpjnc", self.trends, weights)
        product = torch.cat([local @ columns, trends], 2).movedim(2, -1)
        trace = torch.cat(
            [(local.flatten(3) @ flat[..., None])[..., 0], flat @ self.trends.flatten(2).mT], -1
        )
        unused = (0, kernel.variances.shape[-1] - trace.shape[-1])
        product, trace = F.pad(product, unused) * kernel.variances[:, :, None, None], F.pad(trace, unused)

        # By a lengthscale, K′ is `decay` times the squared gap along that input, which expands into three products.
        decay, x = self.smooth / 2 - self.rough * matern_slope(self.squared), self.points[:, None]
        each, spread = x[:, :, :, None], weights[..., None]
        first, second = (
            (decay @ (spread * power).flatten(3)).view(*weights.shape, x.shape[-1])
            for power in (each, each**2)
        )
        gaps = each * (each * (decay @ weights)[..., None] - 2 * first) + second
        both = decay * inverse
        gap_trace = 2 * (x * (x * both.sum(-1, keepdim=True) - both @ x)).sum(-2)
        owner, relevance = kernel.columns.owner, kernel.relevance
        return (
            torch.cat([(gaps * relevance[:, :, None, None]) @ owner, product], -1),
            torch.cat([(gap_trace * relevance) @ owner, trace * kernel.variances], -1),
        )
