"""A Problem checked against a finite space, as arrays that compiled code can read."""

from typing import NamedTuple, Self

import numpy as np

from metabelief.core.arrays import numbers
from metabelief.core.problem import Problem
from metabelief.core.spaces.tabular import Tabular


class Rules(NamedTuple):
    """Input `state * actions + action` has one row, as in the sufficient statistics."""

    successor: np.ndarray  # [inputs, successors] the next state; 0 where there is no such transition
    payoff: np.ndarray  # [inputs, successors] the known part of the reward
    values: np.ndarray  # [reward values] the values of a finite reward
    allowed: np.ndarray  # [states, actions]
    terminal: np.ndarray  # [states]
    unknown_share: float  # 1, or 0 where known rewards replace the reward
    discount: float
    horizon: int
    episode: int  # past the horizon where there are no episodes
    start: int
    real: bool
    dense: bool  # move m leads to state m

    @classmethod
    def of(cls, problem: Problem, space: Tabular) -> Self:
        states = space.states
        terminal = space.terminal(problem)
        if states > 1 and (problem.block > 1 or problem.objective == "best"):
            raise ValueError(f"block and objective='best' are for bandits, but this has {states} states")
        successor, payoff = space.successor.numpy().clip(0), space.payoff.numpy()
        if problem.rewards is not None:
            payoff = _known_rewards(problem, successor)
        return cls(
            successor=np.array(successor.reshape(space.inputs, -1), order="C"),
            payoff=np.array(payoff.reshape(space.inputs, -1), order="C"),
            values=space.values.numpy(),
            allowed=space.playable(problem) | terminal[:, None],
            terminal=terminal,
            unknown_share=float(problem.rewards is None),
            discount=float(problem.discount),
            horizon=int(problem.horizon),
            episode=int(problem.episode or problem.horizon + 1),
            start=int(problem.start),
            real=space.real,
            dense=space.successors is None,
        )

    def resets_after(self, step: int) -> bool:
        return (step + 1) % self.episode == 0

    def episode_end(self, step: int) -> int:
        """The first step after `step` that no action taken now bears on, in a known world."""
        return min(self.horizon, (step // self.episode + 1) * self.episode)


def _known_rewards(problem: Problem, successor: np.ndarray) -> np.ndarray:
    if callable(problem.rewards):
        state, action, _ = np.indices(successor.shape).reshape(3, -1)
        return problem.known_reward(state, action, successor.ravel()).reshape(successor.shape)
    table, (states, actions, _) = numbers("rewards", problem.rewards).numpy(), successor.shape
    if table.shape == (states, actions):
        return np.broadcast_to(table[..., None], successor.shape)
    if table.shape == (states, actions, states):
        return np.take_along_axis(table, successor, -1)
    raise ValueError(
        f"rewards has shape {list(table.shape)}, but must be [states, actions] = {[states, actions]} "
        "or [states, actions, states]"
    )
