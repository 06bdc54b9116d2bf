"""An agent for any Gymnasium environment with finitely many states and actions."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from metabelief.adapters.gym_spaces import Numbering
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.beliefs.sparse import SparseDirichlet
from metabelief.core.arrays import whole
from metabelief.core.limits import LIMITS
from metabelief.core.outcomes.families import Conjugate
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed, generator
from metabelief.core.tabular import Tabular
from metabelief.exact import conjugate
from metabelief.planners.base import Planner
from metabelief.planners.base import planner as named

_SD, _NOISE, _SHAPE = 1.0, 0.5, 2.0  # the prior on an input's rewards, in units of a typical reward


class GymAgent:
    """Learns an environment's dynamics and rewards from play, and plans with what it believes.

    Each input has a sparse Dirichlet over successors, and a normal reward of unknown mean and variance, whose
    unit is taken from the rewards seen. `terminated` leads to one added state that is worth nothing, while
    `truncated` says nothing about the dynamics. An `action_mask` in `info` is obeyed.
    """

    def __init__(
        self,
        env: str | gym.Env[Any, Any],
        planner: str | Planner = "exploration_bonus",
        *,
        discount: float = 0.99,
        seed: Seed = None,
    ) -> None:
        env = gym.make(env) if isinstance(env, str) else env
        self.env, self._planner, self._rng = env, named(planner), generator(seed, "gym")
        self._states = Numbering(env.observation_space, "states")
        self._actions = Numbering(env.action_space, "actions")
        states, actions = len(self._states) + 1, len(self._actions)
        if discount == 1:
            raise ValueError(
                "discount must be below 1: an environment need not end, so its total may be infinite"
            )
        self.problem = Problem(
            horizon=LIMITS["horizon"],
            discount=discount,
            terminal=np.arange(states) == states - 1,
            allowed=np.ones((states, actions), dtype=bool),
        )
        rows = Conjugate(SparseDirichlet(), torch.zeros(1, 1, 1, states, dtype=torch.float64))
        space = Tabular(states=states, actions=actions, rewards="real")
        self._unit, self._steps, self._seeded = 1.0, 0, False
        self.belief = ConjugateBelief.start(space, None, transitions=rows, rewards=self._reward_prior())
        self._agent = self._planner.start(self.problem, seed=self._rng)

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action to take, as the environment spells it."""
        state, mask = self._states.number(observation), (info or {}).get("action_mask")
        if mask is not None and (self.problem.allowed[state] != mask).any():
            allowed = self.problem.allowed.copy()
            allowed[state] = mask
            self.problem = replace(self.problem, allowed=allowed)
            self._agent = self._planner.start(self.problem, seed=self._rng)
        step = self._steps % (self.problem.horizon // 2)  # the end never comes into view
        return self._actions.elements[self._agent.act(self.belief, state=state, step=step)]

    def learn(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, terminated: bool
    ) -> None:
        """Update the belief with one step."""
        self.belief = self.belief.update(
            state=self._states.number(observation),
            action=self._actions.number(action),
            reward=reward,
            next_state=len(self._states) if terminated else self._states.number(next_observation),
        )
        self._steps += 1
        _, _, mean, _ = self.belief.statistics.rewards[0].numpy().T
        typical = np.median(np.abs(mean[mean != 0])) if mean.any() else self._unit
        if not self._unit / 2 < typical < 2 * self._unit:
            self._unit = float(typical)
            mixture = replace(self.belief.mixture, rewards=self._reward_prior())
            self.belief = ConjugateBelief(self.belief.space, None, mixture)

    def play(self, episodes: int, *, steps: int = 1000) -> np.ndarray:
        """[episodes] returns, learning all the while. An episode is cut short after `steps` steps."""
        returns, limit = np.zeros(whole("episodes", episodes)), whole("steps", steps)
        for episode in range(episodes):
            observation, info = self.env.reset(seed=None if self._seeded else int(self._rng.integers(2**31)))
            self._seeded = True
            for _ in range(limit):
                action = self.act(observation, info)
                reached, reward, terminated, truncated, info = self.env.step(action)
                self.learn(observation, action, reward, reached, terminated)
                observation = reached
                returns[episode] += float(reward)
                if terminated or truncated:
                    break
        return returns

    def _reward_prior(self) -> Conjugate:
        return conjugate.normal(0.0, _SD * self._unit, _NOISE * self._unit, _SHAPE)
