"""Finite POMDPs, and the Bayes filter that is their belief."""

from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.arrays import numbers
from metabelief.core.history import History
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds


class POMDP:
    """A hidden state that moves, and is seen only through observations. Rewards are not observed.

    Attributes:
        transition: [hidden, actions, hidden] chances.
        observation: [actions, hidden, observations] chances, given the hidden state just reached.
        reward: [hidden, actions] expected rewards.
        start: [hidden] chances; uniform by default.
    """

    def __init__(self, *, transition: Any, observation: Any, reward: Any, start: Any = None) -> None:
        self.reward = numbers("reward", reward)
        if self.reward.ndim != 2 or not self.reward.numel():
            raise ValueError(f"reward has shape {list(self.reward.shape)}, but must be [hidden, actions]")
        hidden, actions = self.reward.shape
        self.transition = read_chances("transition", transition, hidden=hidden, actions=actions, next=hidden)
        self.observation = read_chances(
            "observation", observation, actions=actions, hidden=hidden, observations=0
        )
        self.start = read_chances(
            "start", np.full(hidden, 1 / hidden) if start is None else start, hidden=hidden
        )
        values = self.reward.unique().tolist()
        self.space = Tabular(states=self.observation.shape[-1], actions=actions, rewards=values)

    def belief(self, *, tasks: int | None = None) -> "FilterBelief":
        """The belief at the start. To a planner, the state is the last observation."""
        return FilterBelief(self, tasks, self.start.expand(batch_size(tasks), -1))

    @cached_property
    def outcomes(self) -> tuple[Tensor, Tensor]:
        """[actions, hidden, ...] the chances of the next observation, and of each reward value."""
        seen = torch.einsum("han,ano->aho", self.transition, self.observation)
        return seen, (self.reward.T[..., None] == self.space.values).double()


class FilterBelief(TabularBelief):
    """The chance of each hidden state. The order of the history matters, so nothing here is pooled."""

    def __init__(self, pomdp: POMDP, tasks: int | None, chances: Tensor) -> None:
        self.pomdp, self.space, self.tasks, self._chances = pomdp, pomdp.space, tasks, chances

    @property
    def hidden(self) -> Tensor:
        """[*batch, hidden] chances."""
        return self._public(self._chances)

    def observe(self, *, action: Any, observation: Any) -> Self:
        """The belief after taking each action in turn and seeing its observation."""
        return self.update(state=0, action=action, reward=0, next_state=observation)

    def absorb(self, history: History) -> Self:
        if (history.count > 1).any():
            raise ValueError("a POMDP's steps cannot be pooled with `count`: give one row a step, in order")
        chances = self._chances
        for row in range(history.rows):
            step, after = history[:, row], chances.clone()
            for action in step.action[step.count > 0].unique():
                task = (step.action == action) & (step.count > 0)
                likelihood = self.pomdp.observation[action].T[step.next_state[task]]
                after[task] = chances[task] @ self.pomdp.transition[:, action] * likelihood
            if not after.any(-1).all():
                raise ValueError(
                    f"the POMDP cannot produce observation number {row}: no hidden state explains it"
                )
            chances = after / after.sum(-1, keepdim=True)
        return type(self)(self.pomdp, self.tasks, chances)

    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        transitions, rewards = self.pomdp.outcomes
        return Forecast(self._chances[:, None], transitions[action], rewards[action])

    @property
    def key(self) -> np.ndarray:
        return self._public(weights_key(self._chances.log()))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self.pomdp, tasks, self._chances[index])

    @property
    def statistics(self) -> Statistics:
        _no_fixed_world()

    @property
    def mixture(self) -> Mixture:
        _no_fixed_world()

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        _no_fixed_world()


def weights_key(log_weight: Tensor) -> np.ndarray:
    """Normalised log weights, made equal where they differ only by rounding."""
    return np.nan_to_num(log_weight.numpy().round(9) + 0.0, neginf=1.0)  # adding zero turns −0 into 0


def _no_fixed_world() -> NoReturn:
    raise ValueError(
        "a POMDP's hidden state moves, so it has no fixed world to draw or count: "
        "plan with dynamic_programming or lookahead"
    )


def read_chances(name: str, value: Any, /, **sizes: int) -> Tensor:
    """`value` with these axes, where size 0 is any size, and with rows that sum to one."""
    table = numbers(name, value)
    fits = table.ndim == len(sizes) and all(
        n in (0, m) for n, m in zip(sizes.values(), table.shape, strict=True)
    )
    if not fits:
        wanted = ", ".join(f"{size or ''} {axis}".strip() for axis, size in sizes.items())
        raise ValueError(f"{name} has shape {list(table.shape)}, but must be [{wanted}]")
    if (table < 0).any() or ((table.sum(-1) - 1).abs() > 1e-6).any():
        raise ValueError(f"{name} must hold chances: 0 or more, and summing to 1 along the last axis")
    return table / table.sum(-1, keepdim=True)
