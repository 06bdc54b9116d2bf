"""How alike two points of numbers and categories are."""

from collections.abc import Sequence

import torch
from torch import Tensor


def distance(first: Tensor, second: Tensor, weight: Tensor, levels: Sequence[int]) -> Tensor:
    """[..., a, b] weighted squared distances of [..., a, inputs] from [..., b, inputs]; `weight` is [..., inputs].

    Two different categories lie 1 apart, whether or not either was ever seen before.
    """
    scale = (weight.sqrt() * weight.new_tensor([not level for level in levels]))[..., None, :]
    a, b = first * scale, second * scale
    total = (a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT).clamp(min=0)
    for column, level in enumerate(levels):
        if level:
            total = total + weight[..., column, None, None] * (
                first[..., column, None] != second[..., None, :, column]
            )
    return total


def matern(squared: Tensor) -> Tensor:
    """The Matérn 3/2 kernel of squared distances."""
    scaled = _scaled(squared)
    decay = (-scaled).exp_()
    return torch.addcmul(decay, scaled, decay)


def matern_slope(squared: Tensor) -> Tensor:
    """The derivative of `matern` by the squared distance."""
    return -1.5 * torch.exp(-_scaled(squared))


def _scaled(squared: Tensor) -> Tensor:
    return (3 * squared).clamp_(min=1e-24).sqrt_()  # the root has no gradient at 0


def same(first: Tensor, second: Tensor) -> Tensor:
    """[..., a, b] whether two points are one."""
    equal = first[..., 0, None] == second[..., None, :, 0]
    for column in range(1, first.shape[-1]):
        equal &= first[..., column, None] == second[..., None, :, column]
    return equal
