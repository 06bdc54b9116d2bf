"""The Dirichlet marginal likelihood and its gradient in one compiled pass. Training on a CPU is mostly this."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.core.runtime.compiled import compiled

_STIRLING_FROM = 6.0  # the series below is then right to 1e-10


@compiled
def _shifted(x: float) -> tuple[float, float, float]:
    """x raised into the series' range by Γ(x + 1) = xΓ(x); the factors' product, and its derivative."""
    product, slope = 1.0, 0.0
    while x < _STIRLING_FROM:
        product, slope, x = product * x, slope * x + product, x + 1
    return x, product, slope


@compiled
def _tails(x: float) -> tuple[float, float]:
    """What Stirling's series adds to log Γ(x), and to its derivative, past the logarithms."""
    r = 1 / x
    s = r * r
    value = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680)))
    return value, -r / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))


@compiled
def _rising(start: float, steps: float) -> tuple[float, float]:
    """log Γ(start + steps) − log Γ(start), and its derivative in `start`."""
    low, low_product, low_slope = _shifted(start)
    high, high_product, high_slope = _shifted(start + steps)
    gap = steps if low == start else high - low
    growth = math.log1p(gap / low)
    (low_value, low_change), (high_value, high_change) = _tails(low), _tails(high)
    value = (low - 0.5) * growth + gap * (math.log(high) - 1) + high_value - low_value
    change = growth + high_change - low_change
    if low != start:
        value += math.log(low_product / high_product)
        change += low_slope / low_product - high_slope / high_product
    return value, change


@compiled
def _evidence(params: np.ndarray, seen: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for row in range(params.shape[0]):
        count = seen[row].sum()
        for component in range(params.shape[1]):
            total = 0.0
            for outcome in range(params.shape[2]):
                total += params[row, component, outcome]
            whole, shared = _rising(total, count)
            value = -whole
            for outcome in range(params.shape[2]):
                part, slope = 0.0, 0.0
                if seen[row, outcome] > 0:
                    part, slope = _rising(params[row, component, outcome], seen[row, outcome])
                value += part
                if len(slopes):
                    slopes[row, component, outcome] = slope - shared
            values[row, component] = value


class DirichletEvidence(torch.autograd.Function):
    """From concentrations [rows, components, outcomes] and counts [rows, outcomes], to [rows, components]."""

    @staticmethod
    def forward(ctx: Any, params: Tensor, seen: Tensor) -> Tensor:
        values = params.new_empty(params.shape[:2])
        slopes = params.new_empty(params.shape if ctx.needs_input_grad[0] else (0, 0, 0))
        _evidence(
            params.detach().contiguous().numpy(), seen.contiguous().numpy(), values.numpy(), slopes.numpy()
        )
        ctx.save_for_backward(slopes)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient[..., None] * ctx.saved_tensors[0], None
