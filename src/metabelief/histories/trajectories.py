"""Trajectories of any prior, with each task's own parameters. Behaviour sees what happened, and never the task."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.core.history import History
from metabelief.core.problem import Problem
from metabelief.core.seeds import choose
from metabelief.planners.base import Planner
from metabelief.priors.base import Prior, Tasks, calling, take

STARTS = 512  # states that a model keeps, for its worlds to start from
_ANYWHERE = 0.6  # the share of tasks whose episodes start from `sample_states`
_JUMP = 0.04  # the chance, at each step, that such a task starts another
_TABLE_JUMP = 0.8  # the same in a table, whose every state must be seen often
_CLIMBERS = 0.4  # the share of such tasks that return to their best state
_RETURN = 0.6  # the chance, at each step, that they do


@dataclass(frozen=True)
class Trajectories:
    rows: History  # [tasks, steps], without padding: where an episode ends, the next begins
    parameters: Tensor  # [tasks, steps + 1, parameters] before each step, and after the last

    def __getitem__(self, tasks: Any) -> Self:
        return type(self)(self.rows[tasks], self.parameters[tasks])

    def some_rows(self, size: int, rng: np.random.Generator) -> tuple[History, Tensor]:
        """[size] rows drawn with replacement, and [size, 2, parameters] their tasks then and one step later."""
        task, step = torch.from_numpy(rng.integers(self.rows.count.shape, size=(size, 2))).T
        return self.rows[task, step], self.parameters[task[:, None], step[:, None] + torch.arange(2)]


@dataclass
class Player:
    """A planner that acts on a batch of beliefs, one for each task."""

    planner: Planner
    belief: Belief
    problem: Problem
    rng: np.random.Generator
    step: int = 0

    def __call__(self, state: np.ndarray) -> np.ndarray:
        step = self.step % self.problem.horizon
        if not step:
            self._agent = self.planner.start(self.problem, seed=self.rng)
        here = None if self.belief.space.state.absent else state
        return np.asarray(self._agent.act(self.belief, state=here, step=step))

    def observe(self, rows: History) -> None:
        self.belief, self.step = self.belief.absorb(rows), self.step + 1


def sample_trajectories(
    prior: Prior,
    size: int,
    steps: int,
    rng: np.random.Generator,
    *,
    anywhere: bool = True,
    player: Player | None = None,
) -> Trajectories:
    """Random play of many styles, or a `player`'s. Without `anywhere`, episodes start and end as the problem says."""
    space, problem = prior.space, prior.problem()
    with calling(prior, "sample_tasks"):
        tasks = prior.sample_tasks(size, rng)
    listed = space.playable(problem) is not None
    roams = (rng.random(size) < _ANYWHERE) & (anywhere and (listed or prior.overrides("sample_states")))
    behaviour, drifts = _Behaviour(prior, size, rng), prior.overrides("drift")
    state = _restarted(prior, tasks, space.state.zeros(size).numpy(), np.ones(size, bool), roams, rng)
    climb = _Climb(roams & (rng.random(size) < _CLIMBERS) & (not listed), state)
    columns, parameters = [], [prior.parameter_vectors(tasks)]
    for step in range(1, steps + 1):
        action = (player or behaviour)(state)
        outcome = prior.checked_step(tasks, state, action, rng)
        columns.append((state, action, *outcome))
        if player:
            player.observe(space.rows(state, action, outcome))
        if drifts:
            tasks = prior.drifted(tasks, rng)
            parameters.append(prior.parameter_vectors(tasks))
        chance = rng.random(size)
        over = (
            outcome.terminated
            | behaviour.stuck(outcome.next_state)
            | (step % (problem.episode or problem.horizon) == 0)
        )
        stay = outcome.next_state.copy()
        stay[over] = state[over]
        climb.observe(outcome.reward, stay)
        over |= roams & (chance < np.where(climb.searching, _RETURN, _TABLE_JUMP if listed else _JUMP))
        state = _restarted(prior, tasks, outcome.next_state, over, roams, rng)
        returns = climb.climbs & ~climb.searching & (chance > 1 - _RETURN)
        state[returns] = climb.best_state[returns]
    state, action, *outcomes = (np.concatenate(column) for column in zip(*columns, strict=True))
    rows = space.rows(state, action, outcomes)[torch.arange(size * steps).view(steps, size).T, 0]  # type: ignore[arg-type]
    return Trajectories(rows, torch.from_numpy(np.stack(parameters, 1)).expand(-1, steps + 1, -1))


def sample_starts(prior: Prior, rows: History, rng: np.random.Generator) -> Tensor:
    """[2, STARTS, *state] states that episodes begin in, and states that `rows` reached."""
    first = sample_trajectories(prior, STARTS, 1, rng, anywhere=False).rows.state[:, 0]
    reached = rows.state.flatten(0, 1)[torch.from_numpy(rng.integers(rows.count.numel(), size=STARTS))]
    return torch.stack([first, reached])


def _restarted(
    prior: Prior,
    tasks: Tasks,
    state: np.ndarray,
    over: np.ndarray,
    roams: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    state = state.copy()
    for anywhere in (False, True):
        if len(chosen := np.flatnonzero(over & (roams == anywhere))):
            state[chosen] = prior.checked_reset(take(tasks, chosen), rng, anywhere=anywhere)
            if anywhere and not prior.overrides("sample_states"):  # a table's states can all be stepped from
                state[chosen] = prior.space.probe(prior.problem(), state[chosen], rng)[0]
    return state


class _Climb:
    """Go-Explore (Ecoffet et al. 2021): return to the best-paying state so far, near which a planner will stay."""

    def __init__(self, climbs: np.ndarray, state: np.ndarray) -> None:
        self.climbs, self.best_state = climbs, state.copy()
        self._best, self._worst = np.full(len(state), -np.inf), np.full(len(state), np.inf)

    def observe(self, reward: np.ndarray, state: np.ndarray) -> None:
        better = reward > self._best
        self.best_state[better] = state[better]
        self._best, self._worst = np.maximum(self._best, reward), np.minimum(self._worst, reward)

    @property
    def searching(self) -> np.ndarray:
        """Flags on the climbers that have seen only one reward, and so jump often."""
        return self.climbs & (self._best == self._worst)


class _Behaviour:
    """Noise with each task's own strength and persistence, plus for some a linear feedback on the state.

    Vector actions pass through tanh, so that they crowd the bounds, as planners' do, and yet never repeat exactly.
    """

    def __init__(self, prior: Prior, size: int, rng: np.random.Generator) -> None:
        space = prior.space
        self._state, self._action, self._rng = space.state, space.action, rng
        self._allowed = space.playable(prior.problem())
        width = space.action.shape[0] if space.action.shape else max(space.action.width, 1)
        self._persistence = np.where(rng.random((size, 1)) < 0.4, 0, 1 - 10 ** rng.uniform(-2, 0, (size, 1)))
        self._strength = 10 ** rng.uniform(-0.7, 0.5, (size, 1))
        self._noise, self._taste = rng.standard_normal((2, size, width))
        self._taste *= rng.uniform(0, 3, (size, 1)) * (not space.action.shape)
        self._gain = rng.standard_normal((size, space.state.width, width)) * (rng.random((size, 1, 1)) < 0.3)

    def __call__(self, state: np.ndarray) -> np.ndarray:
        fresh = np.sqrt(1 - self._persistence**2) * self._rng.standard_normal(self._noise.shape)
        self._noise = self._persistence * self._noise + fresh
        features = np.arcsinh(self._state.encode(torch.from_numpy(state)).numpy())
        feedback = np.tanh(np.einsum("ts,tsa->ta", features, self._gain)) * 2
        return self._actions(state, self._strength * self._noise + feedback + self._taste)

    def stuck(self, state: np.ndarray) -> np.ndarray:
        """Flags on terminal states."""
        return np.zeros(len(state), bool) if self._allowed is None else ~self._allowed[state].any(-1)

    def _actions(self, state: np.ndarray, score: np.ndarray) -> np.ndarray:
        if self._action.shape:
            return self._action.from_unit((np.tanh(score.clip(-5, 5)) + 1) / 2)  # type: ignore[attr-defined]
        chances = np.exp(score - score.max(-1, keepdims=True)) + 1e-9
        return choose(chances if self._allowed is None else chances * self._allowed[state], self._rng)
