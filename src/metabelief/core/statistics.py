"""A history pooled by input: all that a posterior over finite inputs depends on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from metabelief.core.outcomes.conjugate import ConjugateOutcome


@dataclass(frozen=True)
class Statistics:
    """Sufficient statistics in float64. Input `state * actions + action` has one row."""

    transitions: Tensor  # [tasks, inputs, successors] counts
    rewards: Tensor  # [tasks, inputs, kind.statistics]
    kind: ConjugateOutcome

    @property
    def count(self) -> Tensor:  # [tasks, inputs]
        return self.transitions.sum(-1)

    def total(self, transition_values: Tensor, reward_values: Tensor) -> Tensor:
        """[tasks, inputs] the sum of each input's outcomes, valued as given. Real rewards are their own value."""
        return self.kind.total(self.rewards, reward_values) + (self.transitions * transition_values).sum(-1)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.transitions[index], self.rewards[index], self.kind)

    def __add__(self, other: Self) -> Self:
        rewards = self.kind.merge(self.rewards, other.rewards)
        return type(self)(self.transitions + other.transitions, rewards, self.kind)

    def to(self, device: torch.device | str) -> Self:
        return replace(self, transitions=self.transitions.to(device), rewards=self.rewards.to(device))
