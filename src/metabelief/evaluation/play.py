"""The episode loop: agents at play on true tasks, a batch at a time on each core."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from metabelief.beliefs.base import Belief
from metabelief.core.history import History
from metabelief.core.problem import Problem
from metabelief.core.runtime.cores import spread_batches
from metabelief.core.seeds import generator
from metabelief.core.spaces.space import Space
from metabelief.evaluation.environments.base import Environment, as_rows
from metabelief.evaluation.kinds import kind_of
from metabelief.planners.base import Planner
from metabelief.priors.base import Prior

_LOGGED = 1_000_000  # steps that are kept
_MARKS, _ASSESSED = 100, 10  # points on the curve of a running total, and of a score that asks the belief
_CURVE_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Played:
    """Arrays lead with the task. Without an oracle, there is no `best` and no `regret`."""

    score: np.ndarray  # [tasks, marks] the problem's own, so far
    regret: np.ndarray | None  # [tasks, marks] what the actions so far truly cost, on average
    best: np.ndarray | None  # [tasks] the oracle's expected score
    earned: np.ndarray  # [logged tasks, steps]
    rows: History  # [logged tasks, steps] what the beliefs were told; of a block, its first pull


@dataclass(frozen=True)
class Run:
    played: Played
    marks: np.ndarray  # the step counts of the curves
    choice: str | None  # the planner that `auto` chose
    estimated: bool  # the oracle's score comes from simulation or from a search
    offline_seconds: float  # of CPU time, before the first step


def play(prior: Prior, belief: Belief, planner: Planner, problem: Problem, tasks: int, seed: int) -> Run:
    """`tasks` fresh tasks, each played from the single `belief`."""
    kind = kind_of(prior).environment
    batches = math.ceil(tasks / kind.together(prior.space, tasks))
    batches += batches % 2 * (1 < batches < tasks)  # an even number keeps two cores busy to the end
    edges = np.linspace(0, tasks, batches + 1).astype(int).tolist()
    points = max(1, min(_MARKS if problem.objective == "total" else _ASSESSED, _CURVE_ENTRIES // tasks))
    marks = np.unique(np.linspace(problem.horizon, 1, points).round().astype(int))
    began = time.process_time()
    prepared = planner.prepare(belief, problem, seed=generator(seed, "prepare"))
    offline_seconds = time.process_time() - began
    match = _Match(belief, prepared, problem, set(marks.tolist()), seed, threading.Event())

    def play_batch(batch: int) -> tuple[Played, bool]:
        size = edges[batch + 1] - edges[batch]
        environment = kind(prior, belief, problem, size, generator(seed, "tasks", batch))
        logged = min(max(max(1, _LOGGED // problem.horizon) - edges[batch], 0), size)
        return match.play(environment, batch, logged), environment.estimated

    try:
        parts, estimated = zip(
            *spread_batches(play_batch, range(batches), nested=prepared.spreads), strict=True
        )
    finally:
        match.stop.set()
    return Run(_joined(parts), marks, getattr(prepared, "choice", None), any(estimated), offline_seconds)


def played_histories(
    prior: Prior, belief: Belief, planner: Planner, seed: int
) -> Callable[[int, int, np.random.Generator], tuple[Any, History]]:
    """A function of (tasks, steps, rng) that gives fresh tasks, and the histories that `planner` makes on them."""
    problem = prior.problem()
    prepared = planner.prepare(belief, problem, seed=generator(seed, "prepare"))

    def histories(size: int, steps: int, rng: np.random.Generator) -> tuple[Any, History]:
        """A history that is longer than the problem is several runs of it, with the belief carried on."""
        world = Environment(prior, belief, problem, size, rng)
        held = belief.fork(size)
        rows = prior.space.empty_history(size)
        while rows.count.sum(1).min() < steps:
            match = _Match(
                held, prepared, problem, {problem.horizon}, int(rng.integers(2**63)), threading.Event()
            )
            run = match.play(world, 0, size).rows
            held, rows = held.absorb(run), rows.extend(run)
        played_first = rows.count.argsort(dim=1, descending=True, stable=True)
        return world.tasks, rows[torch.arange(size)[:, None], played_first[:, :steps]]

    return histories


@dataclass(frozen=True)
class _Match:
    """What all the batches of one run share."""

    belief: Belief  # single, or one for each task of a batch that one agent takes
    planner: Planner
    problem: Problem
    marks: set[int]
    seed: int
    stop: threading.Event

    @torch.no_grad()
    def play(self, world: Environment, batch: int, logged: int) -> Played:
        """Batch number `batch`, with every step of its first `logged` tasks."""
        problem, space, size, most = self.problem, world.space, world.size, world.group
        groups = [slice(at, min(at + most, size)) for at in range(0, size, most)]
        beliefs = [self.belief.fork((group.stop - group.start) // self.belief.size) for group in groups]
        agents = [
            self.planner.start(problem, seed=generator(self.seed, "agent", batch, g.start)) for g in groups
        ]
        score, regret, scores, regrets = np.zeros(size), np.zeros(size), [], []
        log, drifts = _Log(space, logged, problem.horizon), world.prior.overrides("drift")
        for step in range(problem.horizon):
            if self.stop.is_set():
                raise InterruptedError
            if step and drifts:
                world.drift(generator(self.seed, "drift", batch, step))
            if step % (problem.episode or problem.horizon) == 0:
                state, live = world.reset(generator(self.seed, "start", batch, step)), np.ones(size, bool)
            shown, chosen = world.shown(state), []
            for agent, belief, group in zip(agents, beliefs, groups, strict=True):
                action = agent.act(belief, state=None if shown is None else shown[group], step=step)
                chosen.append(_read_action(space, action, belief.size))
            action = np.concatenate(chosen)
            if (barred := live & ~world.allows(state, action)).any():
                raise ValueError(
                    f"the planner chose action {action[barred][0]}, not allowed in state {state[barred][0]}"
                )

            noise = generator(self.seed, "noise", batch, step)
            pulls = [world.step(state, action, noise) for _ in range(problem.block)]
            earned = sum(world.earned(state, action, pull) for pull in pulls) * live
            first, *others = (as_rows(space, state, action, pull, live) for pull in pulls)
            seen = first.extend(*others) if others else first
            shares = [seen[group] for group in groups] if len(groups) > 1 else [seen]
            beliefs = [world.inform(belief, rows, step) for belief, rows in zip(beliefs, shares, strict=True)]

            weight, gap = problem.scored_with**step, world.gap(state, action, step)
            score, regret = score + weight * earned, regret + weight * (0 if gap is None else gap * live)
            if step + 1 in self.marks:
                scores.append(score if problem.objective == "total" else world.assess(beliefs))
                regrets.append(regret)
            log.write(step, first, earned)
            state, live = world.following(state, pulls[-1], live), live & ~pulls[-1].terminated
        curve, best = np.stack(scores, 1), world.best()
        if best is None:
            return Played(curve, None, None, log.earned, log.rows)
        lost = np.stack(regrets, 1) if problem.objective == "total" else best[:, None] - curve
        return Played(curve, lost, best, log.earned, log.rows)


class _Log:
    def __init__(self, space: Space, tasks: int, steps: int) -> None:
        like = vars(space.empty_history(tasks)).values()
        self.rows = History(*(column.new_zeros(tasks, steps, *column.shape[2:]) for column in like))
        self.earned = np.zeros((tasks, steps))
        self._columns = [part.numpy() for part in vars(self.rows).values()]

    def write(self, step: int, rows: History, earned: np.ndarray) -> None:
        self.earned[:, step] = earned[: len(self.earned)]
        for kept, new in zip(self._columns, vars(rows).values(), strict=True):
            kept[:, step] = new.numpy()[: len(kept), 0]


def _read_action(space: Space, action: Any, tasks: int) -> np.ndarray:
    checked, shape = space.action.read("the planner's action", action).numpy(), (tasks, *space.action.shape)
    if checked.size != math.prod(shape) or not np.ndim(action):
        raise ValueError(
            f"act must give one action a task, shape {list(shape)}; got {list(np.shape(action))}"
        )
    return checked.reshape(shape)


def _joined(parts: Any) -> Any:
    """Batches of a dataclass of arrays, as one."""
    if isinstance(parts[0], np.ndarray | torch.Tensor):
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else torch.cat(parts)
    return parts[0] and type(parts[0])(
        *(_joined([getattr(part, column.name) for part in parts]) for column in fields(parts[0]))
    )
