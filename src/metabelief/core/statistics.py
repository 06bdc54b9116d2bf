"""A history pooled by input: all that a posterior over finite inputs depends on."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Statistics:
    """Sufficient statistics in float64. Input `state * actions + action` has one row."""

    transitions: Tensor  # [tasks, inputs, successors] counts
    rewards: Tensor  # [tasks, inputs, reward values] counts; if real, (count, rows, mean, centred squares)
    real: bool

    @property
    def count(self) -> Tensor:  # [tasks, inputs]
        return self.transitions.sum(-1)

    def total(self, transition_values: Tensor, reward_values: Tensor) -> Tensor:
        """[tasks, inputs] the sum of each input's outcomes, valued as given. Real rewards are their own value."""
        earned = self.rewards[..., 0] * self.rewards[..., 2] if self.real else self.rewards @ reward_values
        return earned + (self.transitions * transition_values).sum(-1)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.transitions[index], self.rewards[index], self.real)

    def __add__(self, other: Self) -> Self:
        rewards = _merge_moments(self.rewards, other.rewards) if self.real else self.rewards + other.rewards
        return type(self)(self.transitions + other.transitions, rewards, self.real)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.transitions.to(device), self.rewards.to(device), self.real)


def _merge_moments(first: Tensor, second: Tensor) -> Tensor:
    count_a, rows_a, mean_a, squares_a = first.unbind(-1)
    count_b, rows_b, mean_b, squares_b = second.unbind(-1)
    count = count_a + count_b
    share = count_b / count.clamp(min=1)
    gap = mean_b - mean_a
    squares = squares_a + squares_b + gap**2 * count_a * share
    return torch.stack([count, rows_a + rows_b, mean_a + gap * share, squares], -1)
