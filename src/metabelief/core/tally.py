"""A history pooled by input: all that a posterior over finite inputs depends on."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tally:
    """Sufficient statistics in float64. Input `state * actions + action` has one row."""

    moves: Tensor  # [tasks, inputs, successors] counts
    pays: Tensor  # [tasks, inputs, reward values] counts; if real, (count, rows, mean, centred squares)
    real: bool

    @property
    def count(self) -> Tensor:  # [tasks, inputs]
        return self.moves.sum(-1)

    def total(self, move_values: Tensor, pay_values: Tensor) -> Tensor:
        """[tasks, inputs] the sum of each input's outcomes, valued as given. Real pays are their own value."""
        paid = self.pays[..., 0] * self.pays[..., 2] if self.real else self.pays @ pay_values
        return paid + (self.moves * move_values).sum(-1)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.moves[index], self.pays[index], self.real)

    def __add__(self, other: Self) -> Self:
        pays = _merge_moments(self.pays, other.pays) if self.real else self.pays + other.pays
        return type(self)(self.moves + other.moves, pays, self.real)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.moves.to(device), self.pays.to(device), self.real)


def _merge_moments(first: Tensor, second: Tensor) -> Tensor:
    count_a, rows_a, mean_a, squares_a = first.unbind(-1)
    count_b, rows_b, mean_b, squares_b = second.unbind(-1)
    count = count_a + count_b
    share = count_b / count.clamp(min=1)
    gap = mean_b - mean_a
    squares = squares_a + squares_b + gap**2 * count_a * share
    return torch.stack([count, rows_a + rows_b, mean_a + gap * share, squares], -1)
