"""Agents at play on bandits and MDPs, a batch of true tasks at a time."""

import threading
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.arrays import indices, numbers
from metabelief.core.cores import spread_batches
from metabelief.core.history import History
from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.seeds import generator
from metabelief.evaluation.plan_report import Played, Run
from metabelief.evaluation.tasks import Oracle, Truth, batch_sizes, draw_truth, earned
from metabelief.planners.base import Agent, Planner
from metabelief.planners.finite.solve import known
from metabelief.priors.base import Prior
from metabelief.priors.domains import Domain

_ENTRIES = 4_000_000  # numbers in the mixtures of one agent's tasks
_FEWEST = 32  # tasks for one agent, however large their mixtures
_LOGGED = 1_000_000  # rows of steps.csv


def play_tables(
    source: Prior | Domain, belief: TabularBelief, planner: Planner, problem: Problem, tasks: int, seed: int
) -> Run:
    if problem.objective == "learn":
        raise ValueError("objective='learn' is for continuous inputs; here it must be total or best")
    rules, horizon, sizes = Rules.of(problem, belief.space), problem.horizon, batch_sizes(belief.space, tasks)
    marks = np.unique(np.linspace(horizon, 1, max(1, min(100, 10_000_000 // tasks))).round().astype(int))
    prepared = planner.prepare(belief, problem, seed=generator(seed, "prepare"))
    match = Match(belief, prepared, problem, rules, marks, seed, threading.Event())

    def play(batch: int) -> tuple[Played, np.ndarray, bool]:
        truth = draw_truth(source, belief.space, sizes[batch], generator(seed, "tasks", batch))
        logged = np.clip(max(1, _LOGGED // horizon) - sum(sizes[:batch]), 0, truth.size)
        return *match.play(truth, batch, int(logged)), truth.estimated

    try:
        batches = spread_batches(play, range(len(sizes)), nested=prepared.spreads)
    finally:
        match.stop.set()
    played, logs, estimated = zip(*batches, strict=True)
    choice = getattr(prepared, "choice", None)
    return Run(Played.join(played), marks, _steps(np.concatenate(logs)), choice, any(estimated))


@dataclass(frozen=True)
class Match:
    """What all the batches of one run share."""

    belief: TabularBelief  # single
    planner: Planner
    problem: Problem
    rules: Rules
    marks: np.ndarray  # the step counts at which running totals are kept
    seed: int
    stop: threading.Event

    def play(self, truth: Truth, batch: int, logged: int) -> tuple[Played, np.ndarray]:
        """Batch number `batch`, with every step of its first `logged` tasks."""
        problem, rules, size = self.problem, self.rules, truth.size
        oracle = Oracle(truth.known(rules, generator(self.seed, "probes", batch)), problem, rules)
        # The tasks and their noise never depend on the belief; how many of them one agent takes does.
        most = self._group
        groups = [slice(at, min(at + most, size)) for at in range(0, size, most)]
        beliefs = [self.belief.fork(group.stop - group.start) for group in groups]
        agents = [
            self.planner.start(problem, seed=generator(self.seed, "agent", batch, g.start)) for g in groups
        ]
        task, state, totals = np.arange(size), np.full(size, problem.start), np.zeros((2, size))
        curves, log, marks = [], np.empty((4, logged, problem.horizon)), set(self.marks.tolist())
        for step in range(problem.horizon):
            if self.stop.is_set():
                raise InterruptedError
            parts = zip(agents, beliefs, groups, strict=True)
            action = np.concatenate(
                [self._act(agent, belief, state[group], step) for agent, belief, group in parts]
            )
            seen, reward = self._step(truth, state, action, generator(self.seed, "noise", batch, step))
            shares = [seen[group] for group in groups] if len(groups) > 1 else [seen]
            beliefs = [belief.absorb(part) for belief, part in zip(beliefs, shares, strict=True)]
            reached, weight = seen.next_state[:, 0].numpy(), problem.scored_with**step
            totals[0] += weight * reward
            totals[1] += weight * problem.block * oracle.gap(state, action, step)
            if step + 1 in marks:
                curves.append(totals.copy())
            log[:, :, step] = state[:logged], action[:logged], reward[:logged], reached[:logged]
            state = np.full(size, problem.start) if rules.resets_after(step) else reached
        if problem.objective == "best":
            means = np.concatenate([known(belief.mean_world(), rules).reward for belief in beliefs])
            named = np.where(rules.allowed[0], means, -np.inf).argmax(-1)
            totals = np.stack([oracle.worlds.reward[task, named], oracle.gap(state, named, 0)])
        running = np.stack(curves, -1)
        played = Played(
            score=totals[0],
            best=oracle.score(),
            expected_regret=totals[1],
            running=running[0],
            running_regret=running[1],
        )
        return played, log.transpose(1, 2, 0)

    @property
    def _group(self) -> int:
        space, components = self.belief.space, self.belief.mixture.log_weight.shape[1]
        return max(_FEWEST, _ENTRIES // (space.inputs * components * (space.branching + len(space.values))))

    def _act(self, agent: Agent, belief: TabularBelief, state: np.ndarray, step: int) -> np.ndarray:
        chosen = numbers("the planner's action", agent.act(belief, state=state.copy(), step=step))
        if chosen.shape != state.shape:
            raise ValueError(
                f"act must give one action a task, shape [{len(state)}]; got {list(chosen.shape)}"
            )
        action = indices("the planner's action", chosen, belief.space.actions).numpy()
        barred = ~self.rules.allowed[state, action]
        if barred.any():
            raise ValueError(
                f"the planner chose action {action[barred][0]}, not allowed in state {state[barred][0]}"
            )
        return action

    def _step(
        self, truth: Truth, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[History, np.ndarray]:
        """What each agent sees, [tasks, pulls], and what it earns. In a terminal state it does neither."""
        rules, live = self.rules, ~self.rules.terminal[state]
        # A task that has ended takes a legal step that is thrown away, so that the others' noise stays the same.
        asked = (
            np.where(live, state, rules.start),
            np.where(live, action, rules.allowed[rules.start].argmax()),
        )
        pulls = [truth.step(*asked, rng) for _ in range(self.problem.block)]
        reward = sum(earned(rules, *asked, *pull) for pull in pulls) * live
        observed, reached = (np.stack(part, 1) for part in zip(*pulls, strict=True))
        ones = np.ones_like(observed, dtype=np.int64)
        columns = (state[:, None] * ones, action[:, None] * ones, observed * live[:, None])
        reached = np.where(live[:, None], reached, state[:, None])
        return History(*map(torch.from_numpy, (*columns, reached, live[:, None] * ones * 1.0))), reward


def _steps(log: np.ndarray) -> pd.DataFrame:
    """`log` is [tasks, steps, (state, action, reward, next state)]."""
    task, step = np.indices(log.shape[:2]).reshape(2, -1)
    state, action, reward, reached = log.reshape(-1, 4).T
    columns = {"state": state.astype(int), "action": action.astype(int), "reward": reward}
    return pd.DataFrame(
        {"task": task, "step": step, **columns, "next_state": reached.astype(int)}, copy=False
    )
