"""An agent for any Gymnasium environment. It plans on the belief of a model, or on a general one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from metabelief.adapters.gym_spaces import Codec
from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.beliefs.regression import RegressionBelief
from metabelief.beliefs.sparse import SparseDirichlet
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import LIMITS
from metabelief.core.outcomes.families import Conjugate
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.parts import as_part
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.exact import conjugate
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.planners.base import Planner
from metabelief.planners.base import planner as named

_DISCOUNT = 0.99  # where the agent is not told when an episode will be cut short
_SD, _NOISE, _SHAPE = 1.0, 0.5, 2.0  # the prior on an input's rewards, in units of a typical reward
_GROWTH = 0.15  # of the rows, after which a regression is fitted again


class GymAgent:
    """Learns an environment's dynamics, rewards and endings from play, and plans with what it believes.

    Args:
        planner: by default `auto` with a model. Without one, `exploration_bonus` or, with a Box, `thompson`.
        model: one trained on environments like this. Its belief adapts from the first step on.
        discount: by default 0.99; or 1, with a model and an environment that has a time limit.
    """

    def __init__(
        self,
        env: str | gym.Env[Any, Any],
        planner: str | Planner | None = None,
        *,
        model: str | Path | Model | None = None,
        discount: float | None = None,
        seed: Seed = None,
    ) -> None:
        self.env = gym.make(env) if isinstance(env, str) else env
        self._states = Codec(self.env.observation_space, "states")
        self._actions = Codec(self.env.action_space, "actions")
        spec, states, actions = self.env.spec, self._states.space, self._actions.space
        limit = spec.max_episode_steps if spec and model is not None else None
        if discount == 1 and not limit:
            raise ValueError(
                "discount must be below 1: an environment need not end, so its total may be infinite"
            )
        discount = (1.0 if limit else _DISCOUNT) if discount is None else discount
        problem = Problem(horizon=limit or LIMITS["horizon"], discount=discount)
        if model is not None:
            self._learner = _Learner(_belief_for(load(model), states, actions), problem)
        elif isinstance(states, spaces.Discrete) and isinstance(actions, spaces.Discrete):
            self._learner = _Tables(int(states.n), int(actions.n), problem)
        else:
            self._learner = _Regression(states, actions, problem)
        self._planner, self._rng = named(planner or self._learner.planner), generator(seed, "gym")
        self._agent = self._planner.start(self.problem, seed=self._rng)
        self._step, self._seeded = 0, False

    @property
    def belief(self) -> Belief:
        return self._learner.belief

    @property
    def problem(self) -> Problem:
        return self._learner.problem

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action to take, as the environment spells it. An `action_mask` in `info` is obeyed."""
        state, mask = self._learner.state(self._states.encode(observation)), (info or {}).get("action_mask")
        if mask is not None and (allowed := self._learner.allowing(state, np.asarray(mask) > 0)) is not None:
            self._learner.problem = replace(self.problem, allowed=allowed)
            self._agent = self._planner.start(self.problem, seed=self._rng)
        step = self._step % min(
            self.problem.horizon, LIMITS["horizon"] // 2
        )  # no end is in view unless it is real
        return self._actions.decode(self._agent.act(self.belief, state=state, step=step))

    def learn(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
    ) -> None:
        """Update the belief with one step. `truncated` ends the episode, and says nothing of the dynamics."""
        self._learner.update(
            state=self._learner.state(self._states.encode(observation)),
            action=self._actions.encode(action),
            reward=reward,
            next_state=self._learner.state(self._states.encode(next_observation)),
            terminated=bool(terminated),
        )
        self._step = 0 if terminated or truncated else self._step + 1

    def play(self, episodes: int, *, steps: int = 1000) -> np.ndarray:
        """[episodes] returns, learning all the while. An episode is cut short after `steps` steps."""
        returns, limit = np.zeros(whole("episodes", episodes)), whole("steps", steps)
        for episode in range(episodes):
            observation, info = self.env.reset(seed=None if self._seeded else int(self._rng.integers(2**31)))
            self._step, self._seeded = 0, True
            for _ in range(limit):
                action = self.act(observation, info)
                reached, reward, terminated, truncated, info = self.env.step(action)
                self.learn(observation, action, reward, reached, terminated, truncated)
                observation = reached
                returns[episode] += float(reward)
                if terminated or truncated:
                    break
        return returns


def _belief_for(model: Model, states: Any, actions: Any) -> Belief:
    state, action = as_part("state", states), as_part("action", actions)
    if (state.shape, state.width) != (
        model.space.state.shape,
        model.space.state.width,
    ) or action != model.space.action:
        raise ValueError(
            f"the model is for {model.space}, but the environment has states {states} and actions {actions}"
        )
    return model.belief()


class _Learner:
    """A belief, and the rules that go with it."""

    planner = "auto"

    def __init__(self, belief: Belief, problem: Problem) -> None:
        self.belief, self.problem = belief, problem

    def state(self, encoded: Any) -> Any:
        return encoded

    def allowing(self, state: Any, mask: np.ndarray) -> np.ndarray | None:
        """The problem's `allowed` with this mask, unless that is what it has."""
        return None if np.array_equal(self.problem.allowed, mask) else mask

    def update(self, **row: Any) -> None:
        if self.belief.space.terminated is None:
            del row["terminated"]
        self.belief = self.belief.update(**row)


class _Regression(_Learner):
    """Bayesian regression on random features. Rows wait until they are worth a new fit, or hold an ending."""

    planner = "thompson"

    def __init__(self, states: Any, actions: Any, problem: Problem) -> None:
        super().__init__(
            RegressionBelief.start(Space(state=spaces.flatten_space(states), action=actions)), problem
        )
        self._states, self._fitted = states, 0
        self._waiting: list[History] = []

    def state(self, encoded: Any) -> Any:
        return spaces.flatten(self._states, encoded)

    def update(self, **row: Any) -> None:
        self._waiting.append(self.belief.space.read_history(None, count=None, **row))
        if row["terminated"] or len(self._waiting) > max(1, _GROWTH * self._fitted):
            self.belief = self.belief.absorb(History.extend(*self._waiting))
            self._fitted, self._waiting = self._fitted + len(self._waiting), []


class _Tables(_Learner):
    """For each input a sparse Dirichlet over successors, and a normal reward of unknown mean and variance.

    The reward's unit is taken from those seen. An ending leads to one added state that is worth nothing.
    """

    planner = "exploration_bonus"
    belief: ConjugateBelief

    def __init__(self, states: int, actions: int, problem: Problem) -> None:
        self._end, self._unit, states = states, 1.0, states + 1
        rows = Conjugate(SparseDirichlet(), torch.zeros(1, 1, 1, states, dtype=torch.float64))
        space = Tabular(states=states, actions=actions, rewards="real")
        super().__init__(
            ConjugateBelief.start(space, None, transitions=rows, rewards=self._reward_prior()),
            replace(
                problem, terminal=np.arange(states) == self._end, allowed=np.ones((states, actions), bool)
            ),
        )

    def allowing(self, state: Any, mask: np.ndarray) -> np.ndarray | None:
        if np.array_equal(self.problem.allowed[state], mask):
            return None
        allowed = self.problem.allowed.copy()
        allowed[state] = mask
        return allowed

    def update(self, **row: Any) -> None:
        if row.pop("terminated"):
            row["next_state"] = self._end
        self.belief = self.belief.update(**row)
        _, _, mean, _ = self.belief.statistics.rewards[0].numpy().T
        typical = np.median(np.abs(mean[mean != 0])) if mean.any() else self._unit
        if not self._unit / 2 < typical < 2 * self._unit:
            self._unit = float(typical)
            mixture = replace(self.belief.mixture, rewards=self._reward_prior())
            self.belief = ConjugateBelief(self.belief.space, None, mixture)

    def _reward_prior(self) -> Conjugate:
        return conjugate.normal(0.0, _SD * self._unit, _NOISE * self._unit, _SHAPE)
