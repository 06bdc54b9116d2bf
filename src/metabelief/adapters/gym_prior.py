"""A family of Gymnasium environments as a prior."""

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from metabelief.adapters.gym_pool import Family, Make, Pool, Slot
from metabelief.adapters.gym_spaces import Codec
from metabelief.core.arrays import whole
from metabelief.core.problem import Problem
from metabelief.core.runtime.cores import cores
from metabelief.core.seeds import generator
from metabelief.core.spaces.space import Space
from metabelief.priors.base import Prior, Tasks

_SLOT = "<environment>"  # the entry of a batch of tasks that holds their live environments
_PROBES = 4  # environments that are made at the start, to learn the family's spaces
_MOST_OPTIONS = 16  # of each choice, that are also made then
_LONGEST = 1000  # steps for which one that states no time limit is played, to find it


class GymPrior(Prior):
    """A task is `make(**parameters)`, with each parameter drawn independently.

    An environment's state cannot be set, so each task is stepped only from the state that it gave last.

    Args:
        make: a function that returns an environment, or a registered id, which `gym.make` gets the parameters for.
        parameters: a pair (low, high) is uniform, and a list is a choice; or a frozen `scipy.stats` distribution.
        horizon: steps in a task; by default one episode.
        episode: steps after which the environment is reset; by default its own time limit.
        processes: that share out the environments; by default one a core.
    """

    def __init__(
        self,
        make: Make | str,
        /,
        *,
        horizon: int | None = None,
        episode: int | None = None,
        processes: int | None = None,
        **parameters: Any,
    ) -> None:
        if not (isinstance(make, str) or callable(make)) or not parameters:
            raise ValueError(
                "give a function that makes an environment, and what varies: "
                'GymPrior(lambda g: gym.make("Pendulum-v1", g=g), g=(5, 15))'
            )
        self._make = partial(gym.make, make) if isinstance(make, str) else make
        self._parameters = {name: _Parameter(name, given) for name, given in parameters.items()}
        self._processes = cores() if processes is None else whole("processes", processes)
        self._pools: dict[int, Pool] = {}  # by process id, as a forked copy needs its own
        limit = self._probe(find_limit=episode is None)
        self._episode = limit if episode is None else whole("episode", episode)
        self._horizon = (self._episode or Problem.horizon) if horizon is None else whole("horizon", horizon)

    def _probe(self, find_limit: bool) -> int | None:
        """Set the space from a few members of the family, and give their time limit."""
        states, actions, limit = [], [], None
        members = self._settings(self.sample_tasks(_PROBES, generator(0, "probe")))
        for (
            name,
            parameter,
        ) in self._parameters.items():  # a choice may well change the spaces, so each is tried
            members += [members[0] | {name: option} for option in parameter.options[:_MOST_OPTIONS]]
        for settings in members:
            with closing(self._made(settings)) as env:
                states.append(Codec(env.observation_space, "states"))
                actions.append(Codec(env.action_space, "actions"))
                if find_limit and settings is members[0]:
                    limit = (env.spec and env.spec.max_episode_steps) or _time_limit(env)
        self._states, self._actions, state = states[0], actions[0], states[0].space
        if any(other.space != self._actions.space for other in actions):
            raise ValueError("the environments of a family must have one action space, but it varies")
        if any(other.space != state for other in states):
            if not state.shape or any(other.space.shape != state.shape for other in states):
                raise ValueError("the environments of a family must have states of one size, but it varies")
            state = spaces.Box(-np.inf, np.inf, state.shape)  # the bounds depend on the parameters
        self._space = Space(state=state, action=self._actions.space, terminated=True)
        return limit

    def _made(self, settings: dict[str, Any]) -> gym.Env[Any, Any]:
        try:
            env = self._make(**settings)
        except (TypeError, gym.error.Error) as error:
            raise ValueError(f"GymPrior cannot make an environment with {settings}: {error}") from error
        if not isinstance(env, gym.Env):
            raise ValueError(f"GymPrior's function must return a gymnasium.Env; got {env!r}")
        return env

    @property
    def space(self) -> Space:
        return self._space

    def problem(self, **rules: Any) -> Problem:
        several = self._episode and rules.get("horizon", self._horizon) > self._episode
        return Problem(**{"horizon": self._horizon, "episode": self._episode if several else None, **rules})

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        drawn = {name: parameter.sample(n, rng) for name, parameter in self._parameters.items()}
        return drawn | {_SLOT: np.array([Slot() for _ in range(n)], object)}

    def parameter_vectors(self, tasks: Tasks) -> np.ndarray:
        return super().parameter_vectors({name: tasks[name] for name in self._parameters})

    def _settings(self, tasks: Tasks) -> list[dict[str, Any]]:
        columns = (parameter.values(tasks[name]) for name, parameter in self._parameters.items())
        return [dict(zip(self._parameters, row, strict=True)) for row in zip(*columns, strict=True)]

    def reset(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        slots, seen = tasks[_SLOT], set()
        for row, slot in enumerate(slots):
            if id(slot) in seen:  # each copy of a task gets an environment of its own
                slots[row] = Slot()
            seen.add(id(slot))
        seeds = rng.integers(2**32, size=len(slots)).tolist()
        observations = self._pool.call("reset", slots, self._settings(tasks), seeds)
        for slot, observation in zip(slots, observations, strict=True):
            slot.state, slot.ended = observation, False
        return np.array([slot.state for slot in slots])

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """The randomness comes from the seed that `reset` drew. A task that has ended stays as it is."""
        slots = tasks[_SLOT]
        live = np.array([not slot.ended for slot in slots])
        last = [slot.state for slot in slots[live]]
        unset = any(one is None for one in last) or len(set(map(id, slots))) < len(slots)
        if unset or (live.any() and not np.allclose(last, state[live], equal_nan=True)):
            raise ValueError(
                "a Gymnasium environment goes on only from the state that reset or step gave last, "
                "so it cannot be tried twice, or from another state"
            )
        reward = np.zeros(len(slots))
        results = self._pool.call("step", slots[live], action[live].tolist())
        for row, (observation, reward[row], ended) in zip(np.flatnonzero(live), results, strict=True):
            slots[row].state, slots[row].ended = observation, ended
        return reward, np.array([slot.state for slot in slots]), np.array([slot.ended for slot in slots])

    @property
    def _pool(self) -> Pool:
        if os.getpid() not in self._pools:
            self._pools.setdefault(
                os.getpid(), Pool(Family(self._make, self._states, self._actions), self._processes)
            )
        return self._pools[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pools": {}}


class _Parameter:
    """A choice among numbers is kept as its number, and any other choice as one flag for each option."""

    def __init__(self, name: str, given: Any) -> None:
        self._given: Any = list(given) if isinstance(given, range | np.ndarray) else given
        self.options = self._given if isinstance(self._given, list) else []
        self._numeric = isinstance(self._given, Sequence) and all(isinstance(x, Real) for x in self._given)
        ranged = (
            isinstance(given, tuple)
            and len(given) == 2
            and self._numeric
            and -np.inf < given[0] <= given[1] < np.inf
        )
        if not (ranged or self.options or hasattr(given, "rvs")):
            raise ValueError(
                f"{name}={given!r} must be a range (low, high), a list of choices or a scipy.stats distribution; "
                "for a fixed value, give a list of one"
            )

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        if self.options:
            table = np.array(self.options, float) if self._numeric else np.eye(len(self.options))
            return table[rng.integers(len(table), size=n)]
        if isinstance(self._given, tuple):
            return rng.uniform(self._given[0], self._given[1], n)
        return np.asarray(self._given.rvs(size=n, random_state=rng))

    def values(self, drawn: np.ndarray) -> list[Any]:
        """As `make` takes them."""
        if not self.options:
            return drawn.tolist() if drawn.ndim == 1 else list(drawn)
        matches = drawn[:, None] == np.array(self.options, float) if self._numeric else drawn
        return [self.options[index] for index in matches.argmax(1)]


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    env.action_space.seed(0)
    steps = 0
    for seed in range(_LONGEST):
        if not steps:
            env.reset(seed=seed)
        *_, terminated, truncated, _ = env.step(env.action_space.sample())
        if truncated:
            return steps + 1
        steps = 0 if terminated else steps + 1
    return None
