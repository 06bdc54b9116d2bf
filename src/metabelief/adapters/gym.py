"""Any prior as a Gymnasium environment, and any belief as part of an observation."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from metabelief.adapters.gym_spaces import Codec, from_gym, gym_space, unbounded
from metabelief.beliefs.base import Belief
from metabelief.core import catalog
from metabelief.core.arrays import flags
from metabelief.core.problem import Problem
from metabelief.core.spaces.space import Space
from metabelief.priors.base import Prior, take
from metabelief.priors.base import prior as named
from metabelief.priors.check import stated_problem
from metabelief.priors.domains import Domain, OneTask, domain

Transition = tuple[Any, float, bool, bool, dict[str, Any]]


class PriorEnv(gym.Env[Any, Any]):
    """One Gymnasium episode is one task, from the first step to the Problem's horizon.

    The observation is the state or the context, or 0 where there is neither. `info` has `step`, `action_mask` if
    actions are finite, and after a step `outcome`: the arguments of `Belief.update`. An action that the mask
    forbids is replaced by the nearest one that it allows, which `outcome` names.
    """

    def __init__(self, prior: Prior, problem: Problem) -> None:
        self.prior, self.problem, self._space = prior, problem, prior.space
        self.observation_space = gym_space(self._space.state)
        self.action_space = gym_space(self._space.action)
        states, actions = (getattr(space, "n", 1) for space in (self.observation_space, self.action_space))
        self._allowed = flags("allowed", problem.allowed, True, [(states, actions), (actions,)])
        self._terminal = flags("terminal", problem.terminal, False, [(states,)])
        if problem.start >= states:
            raise ValueError(f"start {problem.start} is out of range: there are {states} states")
        self._step: int | None = None  # None while no episode is under way

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task, self._step = self.prior.sample_tasks(1, self.np_random), 0
        self._restart()
        return self.observation, self._info(0)

    def _restart(self) -> None:
        drawn = self.prior.overrides("reset") or self._space.state.shape
        self._state: Any = (
            self.prior.checked_reset(self._task, self.np_random)[0] if drawn else np.int64(self.problem.start)
        )

    @property
    def observation(self) -> Any:
        """The present one, as no wrapper has changed it."""
        return self._state.astype(float) if self.observation_space.shape else self._id

    @property
    def _id(self) -> int:
        """The state's row in the Problem's tables."""
        return 0 if self._space.state.shape else int(self._state)

    def step(self, action: Any) -> Transition:
        if self._step is None:
            raise gym.error.ResetNeeded("call reset() to start an episode")
        problem, step = self.problem, self._step + 1
        chosen = from_gym(self._space.action, self.action_space, action)
        if isinstance(chosen, int):
            legal = np.flatnonzero(self._allowed[self._id])
            chosen = int(legal[np.abs(legal - chosen).argmin()])
        reward, ended, outcome = self._play(chosen)
        if problem.episode and (ended or step % problem.episode == 0):
            self._restart()
            step, ended = step + -step % problem.episode, False
        truncated = step >= problem.horizon and not ended
        self._step = None if ended or truncated else step
        info = self._info(min(step, problem.horizon)) | {"outcome": outcome}
        return self.observation, reward, ended, truncated, info

    def _play(self, action: Any) -> tuple[float, bool, dict[str, Any]]:
        """Take the action: what it earns, whether the episode ends, and what a belief is told."""
        problem, before, same = self.problem, self.observation, np.zeros(self.problem.block, int)
        state, actions = self._state[None][same], np.reshape(action, (1, *self._space.action.shape))[same]
        rewards, reached, ended = self.prior.checked_step(
            take(self._task, same), state, actions, self.np_random
        )
        self._state, self._task = reached[0], self.prior.drifted(self._task, self.np_random)
        outcome = _row(self._space, before, action, float(rewards.sum()), self.observation, bool(ended[0]))
        if callable(problem.rewards):
            rewards = problem.known_reward(state, actions, reached)
        elif problem.rewards is not None:
            table = np.asarray(problem.rewards, float)
            rewards = table[(state, actions, reached)[: table.ndim]]
        over = bool(ended[0] or self._terminal[self._id])
        return float(rewards.sum()), over, outcome | {"count": problem.block}

    def _info(self, step: int) -> dict[str, Any]:
        mask = {} if self.action_space.shape else {"action_mask": self._allowed[self._id].astype(np.int8)}
        return {"step": step, **mask}


def _row(space: Space, state: Any, action: Any, reward: float, reached: Any, ended: bool) -> dict[str, Any]:
    """The arguments of `Belief.update` that this space has."""
    row = {"action": action, "reward": reward}
    if space.contextual:
        row["context"] = state
    elif space.state.shape != (0,):
        row |= {"state": state, "next_state": reached}
    return row | ({"terminated": ended} if space.terminated else {})


def make_env(
    prior: str | Prior | Domain,
    *,
    problem: Problem | None = None,
    render_mode: str | None = None,
    **rules: Any,
) -> gym.Env[Any, Any]:
    """An environment that draws a new task at each `reset`; a Domain's task is always the same.

    `rules`, such as `horizon=50`, replace those of the prior's own Problem. Other libraries pass a `render_mode`
    to every environment; these have nothing to draw.
    """
    if isinstance(prior, str) and prior in catalog.names("domain"):
        prior = domain(prior)
    source = prior if isinstance(prior, Domain) else named(prior)
    if problem is not None and rules:
        raise ValueError(f"give either a problem or rules such as {next(iter(rules))}=, not both")
    problem = problem or stated_problem(source, **rules)
    return PriorEnv(OneTask(source) if isinstance(source, Domain) else source, problem)


class BeliefWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Observations become {"observation": the original, "belief": `Belief.summary` in the present state}.

    The whole posterior is `self.belief`. It starts afresh at each `reset`, unless `keep` says that the task stays.
    """

    def __init__(self, env: gym.Env[Any, Any], belief: Belief, *, keep: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, belief=belief, keep=keep, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        if not isinstance(belief, Belief) or belief.tasks is not None:
            raise ValueError("an environment is one task: give a single belief, such as model.belief()")
        self.belief, self._first, self._keep, self._ended = belief, belief, keep, False
        inner = list(_wrappers(env))
        self._autoresets = any(isinstance(wrapper, wrappers.Autoreset) for wrapper in inner)
        # Our own environments report each outcome as it was, whatever wrappers lie between.
        self._ours = env.unwrapped if isinstance(env.unwrapped, PriorEnv) else None
        source = self._ours or env
        self._states = Codec(source.observation_space, "states")
        self._actions = Codec(source.action_space, "actions")
        for what, codec, part in (
            ("states", self._states, belief.space.state),
            ("actions", self._actions, belief.space.action),
        ):
            if (has := _size(codec.space, what)) != (wanted := _size(gym_space(part), what)):
                raise ValueError(f"the environment has {has}, but the belief has {wanted}")
        if not self._ours and any(
            isinstance(one, wrappers.NormalizeObservation | wrappers.NormalizeReward) for one in inner
        ):
            raise ValueError(
                "a belief needs states and rewards in their own units: apply BeliefWrapper first, then normalise"
            )
        width = len(belief.summary(belief.space.state.zeros(1))[0])
        self.observation_space = spaces.Dict(
            {"observation": env.observation_space, "belief": unbounded(width)}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin()
        return self._observe(observation), info

    def _begin(self) -> None:
        self.belief, self._ended = self.belief if self._keep else self._first, False

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._ended and self._autoresets:  # this step was a reset
            self._begin()
        else:
            self._ended = terminated or truncated
            if self._ours:
                row = info["outcome"]
            else:
                taken, reached = self._actions.encode(action), self._states.encode(observation)
                row = _row(self.belief.space, self._state, taken, float(reward), reached, terminated)
            self.belief = self.belief.update(**row)
        return self._observe(observation), float(reward), terminated, truncated, info

    def _observe(self, observation: Any) -> dict[str, Any]:
        part = self.belief.space.state
        self._state = self._ours.observation if self._ours else self._states.encode(observation)
        here = part.zeros(1) if part.absent else part.read("the observation", [self._state])
        return {"observation": observation, "belief": self.belief.summary(here)[0].float().numpy()}


def _wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _size(space: Any, what: str) -> str:
    return f"{what} of {space.shape[0]} numbers" if space.shape else f"{space.n} {what}"
