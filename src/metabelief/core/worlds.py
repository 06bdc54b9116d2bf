"""Fully specified bandits and MDPs: draws from a belief, or the true tasks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from metabelief.core.arrays import check_chances
from metabelief.core.spaces.tabular import Tabular


@dataclass(frozen=True)
class Worlds:
    """The distribution of every input's outcome, for each of [...] worlds."""

    space: Tabular
    transitions: Tensor  # [..., states, actions, successors] chances
    rewards: Tensor  # [..., states, actions, parameters] of the reward's unknown part: chances, or (mean, sd)

    @classmethod
    def of(cls, space: Tabular, *, moves: Any = None, pays: Any = None) -> Self:
        """Worlds from arrays. Leave out the part that has only one outcome, and a bandit's state axis."""
        given = {}
        sizes = {"moves": space.branching, "pays": space.unknown_reward.parameters}
        for name, value in {"moves": moves, "pays": pays}.items():
            shape = (space.states, space.actions, sizes[name])
            if value is None and sizes[name] == 1:
                continue
            table = torch.as_tensor([] if value is None else value, dtype=torch.float64)
            if space.states == 1 and table.ndim == 3:
                table = table[:, None]
            if table.shape[1:] != shape:
                raise ValueError(
                    f"{name} has shape {list(table.shape)}, but must be [tasks, states, actions, {shape[2]}] = "
                    f"[tasks, {shape[0]}, {shape[1]}, {shape[2]}], whose last axis is {_meaning(space, name)}"
                )
            given[name] = space.merged(table) if name == "moves" else table
        if not given:
            raise ValueError("give moves, pays or both")
        certain = torch.ones_like(next(iter(given.values()))[..., :1])
        return cls(space, given.get("moves", certain), given.get("pays", certain))

    @cached_property
    def mean_unknown_reward(self) -> Tensor:
        """[..., states, actions] the mean of the reward's unknown part."""
        return self.space.unknown_reward.mean(self.rewards, self.space.values)

    @cached_property
    def mean_reward(self) -> Tensor:
        """[..., states, actions]"""
        if self.space.payoffs is None:
            return self.mean_unknown_reward
        return self.mean_unknown_reward + (self.transitions * self.space.payoff).sum(-1)

    @cached_property
    def transition(self) -> Tensor:
        """[..., states, actions, states]"""
        return self.space.over_states(self.transitions)

    def check(self) -> None:
        """Refuse tables that are not distributions."""
        check_chances("moves", self.transitions)
        self.space.unknown_reward.check(self.rewards)
        if (self.transitions * (self.space.successor < 0)).any():
            raise ValueError("a transition whose successor is -1 must have chance 0")

    def __getitem__(self, index: Any) -> Self:
        return replace(self, transitions=self.transitions[index], rewards=self.rewards[index])


def _meaning(space: Tabular, name: str) -> str:
    """Of the last axis of `moves` or `pays`."""
    if name == "moves":
        return f"the chance of each {'next state' if space.successors is None else 'listed successor'}"
    return space.unknown_reward.meaning
