"""Any prior as a Gymnasium environment, and any belief as part of an observation."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import qmc

from metabelief.adapters.gym_spaces import Numbering, Points
from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import FeatureBelief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core import catalog
from metabelief.core.features import Features
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.tabular import Tabular
from metabelief.priors.base import Prior, take
from metabelief.priors.base import prior as named
from metabelief.priors.check import stated_problem
from metabelief.priors.domains import Domain, domain
from metabelief.priors.features import FeaturePrior, feature_prior
from metabelief.priors.tabular import step_worlds

Step = tuple[Any, float, bool, bool, dict[str, Any]]

_PROBES = 64  # points at which a belief over a continuous space is read
_LARGEST = float(np.finfo(np.float32).max)  # Gymnasium's checker warns of infinite bounds


class _TaskEnv(gym.Env[Any, Any]):
    """One Gymnasium episode is one task, from the first step to the Problem's horizon."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._step: int | None = None  # None while no episode is under way

    def _advance(self) -> int:
        if self._step is None:
            raise gym.error.ResetNeeded("call reset() to start an episode")
        return self._step + 1


class TabularEnv(_TaskEnv):
    """A bandit or an MDP. The observation is the state.

    `info` has `step`, `action_mask` and, after a step, `outcome`: the arguments of `Belief.update`. An action
    that the mask forbids is replaced by the nearest one that it allows, which `outcome` names.
    """

    def __init__(self, source: Prior | Domain, space: Tabular, problem: Problem) -> None:
        super().__init__(problem)
        self._source, self._rules = source, Rules.of(problem, space)
        self.observation_space, self.action_space = (
            spaces.Discrete(space.states),
            spaces.Discrete(space.actions),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._step = self.problem.start, 0
        if isinstance(self._source, Prior):
            self._task = self._source.sample_tasks(1, self.np_random)
        return self._state, self._info(0)

    def step(self, action: Any) -> Step:
        step, problem = self._advance(), self.problem
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        legal = np.flatnonzero(self._rules.allowed[self._state])
        outcome = self._play(int(legal[np.abs(legal - int(action)).argmin()]))
        self._state = reached = outcome["next_state"]
        reward = outcome["reward"]
        if problem.rewards is not None:
            known = np.asarray(problem.rewards)[outcome["state"], outcome["action"]]
            reward = float(known[reached] if known.ndim else known) * outcome["count"]
        ended = bool(self._rules.terminal[reached])
        if problem.episode and (ended or step % problem.episode == 0):
            self._state, step, ended = problem.start, step + -step % problem.episode, False
        truncated = step >= problem.horizon and not ended
        self._step = None if ended or truncated else step
        return (
            self._state,
            reward,
            ended,
            truncated,
            self._info(min(step, problem.horizon)) | {"outcome": outcome},
        )

    def _play(self, action: int) -> dict[str, Any]:
        count = self.problem.block
        same = np.zeros(count, dtype=np.int64)
        inputs = (same + self._state, same + action, self.np_random)
        if isinstance(self._source, Domain):
            reward, reached = step_worlds(self._source.worlds(count), *inputs)
        else:
            reward, reached = self._source.step(take(self._task, same), *inputs)
        given = {"state": self._state, "action": action, "count": count}
        return given | {"reward": float(np.sum(reward)), "next_state": int(reached[0])}

    def _info(self, step: int) -> dict[str, Any]:
        return {"step": step, "action_mask": self._rules.allowed[self._state].astype(np.int8)}


class FeatureEnv(_TaskEnv):
    """A function to probe, or a contextual bandit. The observation is the context, or 0 where there is none.

    The reward is the outcome at the point or arm chosen, and `info` is as for `TabularEnv`.
    """

    def __init__(self, prior: FeaturePrior, problem: Problem) -> None:
        super().__init__(problem)
        self._prior, self._points = prior, Points(prior.space)
        self.action_space = self._points.space
        contexts = prior.space.contexts
        self.observation_space = _unbounded(contexts, np.float64) if contexts else spaces.Discrete(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task, self._step = self._prior.sample_tasks(1, self.np_random), 0
        self._context = self._prior.sample_contexts((1,), self.np_random)
        return self._observation(), {"step": 0}

    def step(self, action: Any) -> Step:
        step, point = self._advance(), self._points.point(action)
        outcome: dict[str, Any] = {"action": int(point[0]) if self._prior.space.actions else point}
        if self._prior.space.contexts:
            outcome["context"] = self._observation()
        reward, self._context = self._prior.step(self._task, self._context, point[None], self.np_random)
        outcome["reward"] = float(reward[0])
        self._step = step if step < self.problem.horizon else None
        return (
            self._observation(),
            outcome["reward"],
            False,
            self._step is None,
            {"step": step, "outcome": outcome},
        )

    def _observation(self) -> Any:
        return self._context[0].astype(np.float64) if self._prior.space.contexts else 0


def make_env(
    prior: str | Prior | Domain, *, problem: Problem | None = None, **rules: Any
) -> gym.Env[Any, Any]:
    """An environment that draws a new task at each `reset`; a Domain's task is always the same.

    `rules`, such as `horizon=50`, replace those of the prior's own Problem.
    """
    if isinstance(prior, str) and prior in catalog.names("domain"):
        prior = domain(prior)
    source = prior if isinstance(prior, Domain) else named(prior)
    if problem is not None and rules:
        raise ValueError(f"give either a problem or rules such as {next(iter(rules))}=, not both")
    problem = problem or stated_problem(source, **rules)
    believed = source.prior if isinstance(source, Domain) else source
    if isinstance(believed.space, Tabular):
        return TabularEnv(source, believed.space, problem)
    return FeatureEnv(feature_prior(believed), problem)


class BeliefWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Observations become {"observation": the original, "belief": a vector that sums up the posterior}.

    For a bandit or an MDP the vector holds each input's mean reward, then each input's log(1 + visits), then
    any chances of its transitions. Over features it holds the mean and then the sd of the mean reward, or the class
    chances, at each arm or at fixed probe points. The whole posterior is `self.belief`.

    The belief starts afresh at each `reset`, unless `keep` says that the task stays the same.
    """

    def __init__(self, env: gym.Env[Any, Any], belief: Belief, *, keep: bool = False) -> None:
        super().__init__(env)
        if not isinstance(belief, Belief) or belief.tasks is not None:
            raise ValueError("an environment is one task: give a single belief, such as model.belief()")
        self.belief, self._first, self._keep = belief, belief, keep
        if isinstance(belief.space, Tabular):
            self._states = Numbering(env.observation_space, "states")
            self._actions = Numbering(env.action_space, "actions")
            sizes = (len(self._states), len(self._actions))
            if sizes != (belief.space.states, belief.space.actions):
                raise ValueError(
                    f"the environment has {sizes[0]} states and {sizes[1]} actions, "
                    f"but the belief has {belief.space.states} and {belief.space.actions}"
                )
        elif not isinstance(env.unwrapped, FeatureEnv):
            raise ValueError("a belief over features needs an environment from make_env, of a feature prior")
        summary = _unbounded(len(self._summary(np.zeros(env.observation_space.shape or ()))), np.float32)
        self.observation_space = spaces.Dict({"observation": env.observation_space, "belief": summary})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if not self._keep:
            self.belief = self._first
        return self._observe(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if isinstance(self.env.unwrapped, _TaskEnv):
            self.belief = self.belief.update(**info["outcome"])
        else:
            state, reached = self._states.number(self._last), self._states.number(observation)
            taken = self._actions.number(action)
            self.belief = self.belief.update(state=state, action=taken, reward=reward, next_state=reached)
        return self._observe(observation), float(reward), terminated, truncated, info

    def _observe(self, observation: Any) -> dict[str, Any]:
        self._last = observation
        return {"observation": observation, "belief": self._summary(observation)}

    def _summary(self, observation: Any) -> np.ndarray:
        belief = self.belief
        if isinstance(belief, TabularBelief):
            world = belief.mean_world()
            parts = [world.mean_reward, belief.statistics.count.log1p(), world.transitions][
                : 2 + (belief.space.branching > 1)
            ]
        else:
            assert isinstance(belief, FeatureBelief)
            probes = _probes(belief.space, observation)
            if belief.space.classes:
                parts = [belief.predict(**probes).reward.probs]  # type: ignore[attr-defined]
            else:
                value = belief.value(**probes)
                parts = [value.mean, value.stddev]
        return np.concatenate([part.numpy().ravel() for part in parts], dtype=np.float32)


def _probes(space: Features, context: Any) -> dict[str, Any]:
    if space.actions:
        action = np.arange(space.actions)
    else:
        action = space.from_unit(qmc.Sobol(space.inputs, seed=0).random(_PROBES))
    return {"action": action, "context": np.tile(context, (len(action), 1)) if space.contexts else None}


def _unbounded(width: int, dtype: Any) -> spaces.Box:
    return spaces.Box(-_LARGEST, _LARGEST, (width,), dtype)
