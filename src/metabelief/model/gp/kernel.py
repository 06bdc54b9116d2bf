"""The similarity that a least-squares head uses, and how its fit responds to each of the head's dials.

A dial is a logarithm: of each input's reach, of the sd of each term of the kernel and of the noise, and of the
bend of the warp. Everything here is float64, as noise-free functions give condition numbers near 1e11.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

TERMS = ("smooth", "sloped", "rough", "constant", "linear", "quadratic", "additive", "wiggly")
DIALS = len(TERMS) + 2  # after the reaches come the terms, the noise and the bend
_LOCAL = 3  # the terms that fall off with distance
_HARMONICS = torch.arange(1, 9, dtype=torch.float64) * math.pi
_SPECTRA = torch.softmax(-((torch.tensor([[0.3], [0.1]]) * _HARMONICS) ** 2) / 2, -1).repeat(1, 2)


@dataclass(frozen=True)
class Columns:
    """How inputs are laid out: numbers first, scaled to about (−½, ½), then each category one-hot."""

    numbers: int
    owner: Tensor  # [columns, inputs] one-hot: whose reach a column has
    curved: bool  # whether to use the quadratic and additive terms

    def trends(self, first: Tensor, second: Tensor | None) -> Tensor:
        """[tasks, terms, first, second] the terms that all heads share; without `second`, the diagonal."""

        def dot(one: Tensor, other: Tensor) -> Tensor:
            return (one * other).sum(-1, keepdim=True) if second is None else one @ other.mT

        split, inputs = self.numbers, self.owner.shape[1]
        one, other = first, first if second is None else second
        linear = dot(one[..., :split], other[..., :split]) * (12 / max(split, 1))
        terms = [torch.ones_like(linear), linear]
        if self.curved:
            same = dot(one[..., split:], other[..., split:])
            waves, other_waves = (_waves(side[..., :split]) for side in (one, other))
            spectra = _SPECTRA.to(one.device).repeat(1, split)
            terms += [
                linear**2,
                *((dot(waves, other_waves * spectrum) + same) / inputs for spectrum in spectra),
            ]
        return torch.stack(terms, 1)


def _waves(numbers: Tensor) -> Tensor:
    angle = numbers[..., None] * _HARMONICS.to(numbers.device)
    return torch.cat([angle.cos(), angle.sin()], -1).flatten(-2)


@dataclass(frozen=True)
class Kernel:
    """An RBF term, the same times a linear one, a Matérn 3/2 term, and the shared trends."""

    columns: Columns
    dials: Tensor  # [tasks, heads, inputs + DIALS]

    @cached_property
    def sharpness(self) -> Tensor:  # [tasks, heads, columns] 1 / reach²
        return torch.exp(-2 * self.dials[..., :-DIALS]) @ self.columns.owner.T

    @cached_property
    def power(self) -> Tensor:  # [tasks, heads, terms] variances
        return torch.exp(2 * self.dials[..., -DIALS:-2])

    @cached_property
    def noise(self) -> Tensor:  # [tasks, heads, 1] a variance
        return torch.exp(2 * self.dials[..., -2:-1])

    @property
    def bend(self) -> Tensor:  # [tasks, heads, 1]
        return self.dials[..., -1:].exp()

    def select(self, task: Tensor, head: Tensor) -> Self:
        return replace(self, dials=self.dials[task, head])

    def scaled(self, factor: Tensor) -> Self:
        """With the sd of every term, and of the noise, times `factor` [tasks, heads]."""
        dials = self.dials.clone()
        dials[..., -DIALS:-1] += factor.log()[..., None]
        return replace(self, dials=dials)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, heads, first, second] squared, in reaches."""
        sharpness = self.sharpness[:, :, None]
        one, other = (self.sharpness @ side.square().mT for side in (first, second))
        cross = first[:, None] @ (-2 * sharpness * second[:, None]).mT
        return (cross + one[..., None] + other[:, :, None]).clamp(1e-24, 1e3)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, heads, first, second]"""
        return self._total(*self._pieces(first, second))

    def diagonal(self, points: Tensor) -> Tensor:
        """[tasks, heads, points]"""
        trends = self.columns.trends(points, None)
        return self._total(1.0, 1.0, 0.0, trends)[..., 0]

    def _pieces(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        distance = self.distance(first, second)
        length = (3 * distance).sqrt()
        return torch.exp(-0.5 * distance), torch.exp(-length), length, self.columns.trends(first, second)

    def _total(
        self, bell: Tensor | float, decay: Tensor | float, length: Tensor | float, trends: Tensor
    ) -> Tensor:
        smooth, sloped, rough = self.power[..., :_LOCAL, None, None].unbind(2)
        shared = self.power[..., _LOCAL : _LOCAL + trends.shape[1]] @ trends.flatten(2)
        local = bell * torch.addcmul(smooth, sloped, trends[:, 1:2]) + rough * decay * (1 + length)
        return local + shared.unflatten(-1, trends.shape[2:])

    def slopes(self, points: Tensor, weights: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
        """With K′ half the derivative by each reach and term: K′ · weights, and the trace of K′ · inverse.

        `weights` is [tasks, heads, rows, outputs]. The results are [..., rows, outputs, dials] and [..., dials].
        """
        bell, decay, length, trends = self._pieces(points, points)
        smooth, sloped, rough = self.power[..., :_LOCAL, None, None].unbind(2)
        local = torch.stack([bell, bell * trends[:, 1:2], decay * (1 + length)], 2)
        moved = torch.cat(
            [
                torch.einsum("thjnm,thmc->thncj", local, weights),
                torch.einsum("tjnm,thmc->thncj", trends, weights),
            ],
            -1,
        )
        flat = inverse.flatten(2)
        trace = torch.cat([(local.flatten(3) @ flat[..., None])[..., 0], flat @ trends.flatten(2).mT], -1)
        unused = (0, len(TERMS) - trace.shape[-1])
        moved, trace = F.pad(moved, unused) * self.power[:, :, None, None], F.pad(trace, unused) * self.power

        # By a reach, K′ is `fall` times the squared gap along that input, which expands into three products.
        fall = (smooth * bell + sloped * local[:, :, 1] + 3 * rough * decay) / 2
        x, pulled = points[:, None, :, None], weights[..., None]
        first, second = (
            (fall @ (pulled * x**k).flatten(3)).unflatten(-1, (weights.shape[-1], -1)) for k in (1, 2)
        )
        gaps = x**2 * (fall @ weights)[..., None] - 2 * x * first + second
        both, x = fall * inverse, points[:, None]
        gap_trace = 2 * (x * (x * both.sum(-1, keepdim=True) - both @ x)).sum(-2)
        owner = self.columns.owner
        moved = torch.cat([(gaps * self.sharpness[:, :, None, None]) @ owner, moved], -1)
        return moved, torch.cat([(gap_trace * self.sharpness) @ owner, trace], -1)
