"""Agents at play on priors over feature vectors."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.features import FeatureBelief, single_pulls
from metabelief.core.cores import spread_batches
from metabelief.core.features import Features
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.problem import Problem
from metabelief.core.seeds import generator
from metabelief.evaluation.plan_report import Played, Run
from metabelief.planners.base import Planner
from metabelief.planners.candidates.refine import refine
from metabelief.priors.base import Prior
from metabelief.priors.features import FeaturePrior, feature_prior

_TOGETHER = 16  # tasks that step together
_POOL, _TESTS = 128, 128  # when the objective is to learn: items to pick from, and others to be scored on
_ALWAYS_ENCODED = 64  # rows; past them, a history is encoded afresh each time that it has grown by a quarter


def play_features(
    prior: Prior, belief: FeatureBelief, planner: Planner, problem: Problem, tasks: int, seed: int
) -> Run:
    """The return is the sum of the rewards for "total", and for "best" the true value of the tried point with the
    best posterior mean. For "learn" it is minus the loss on unseen inputs: log-loss, or for real outcomes the
    squared error of the mean.
    """
    source, space = feature_prior(prior), feature_prior(prior).space
    if space.classes and problem.objective != "learn":
        raise ValueError("a label earns nothing: with classes, the objective must be 'learn'")
    if space.contexts and problem.objective == "best":
        raise ValueError(
            "the best action depends on the context, so the objective must be 'total' or 'learn'"
        )
    for rule, default in {"rewards": None, "terminal": None, "episode": None, "block": 1}.items():
        if getattr(problem, rule) is not default:
            raise ValueError(f"{rule} is for bandits and MDPs, not continuous inputs")
    check_limit("observations", problem.horizon, "Use a shorter horizon.")
    marks = np.unique(
        np.linspace(1, problem.horizon, 100 if problem.objective == "total" else 10).round().astype(int)
    )
    game = partial(_play, source, belief, planner, problem, marks, seed, tasks)
    games, logs, choices = zip(*spread_batches(game, range(0, tasks, _TOGETHER)), strict=True)
    searched = not space.actions and problem.objective != "learn"
    return Run(Played.join(games), marks, pd.concat(logs, ignore_index=True), choices[0], searched)


@dataclass
class _Truth:
    """A few tasks, with what is needed to score a belief or a choice on them."""

    prior: FeaturePrior
    size: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.tasks = self.prior.sample_tasks(self.size, self.rng)

    def mean(self, state: Any, action: Any) -> np.ndarray:
        action = np.asarray(action)
        state = np.broadcast_to(state, (*action.shape[:2], self.prior.space.contexts))
        return self.prior.mean_reward(self.tasks, state, action)

    def peak(self, state: np.ndarray, blank: FeatureBelief, allowed: Any) -> np.ndarray:
        """[tasks] the best mean reward in this context: over every allowed arm, or by a search of the box."""
        if arms := self.prior.space.actions:
            means = self.mean(state, np.tile(np.arange(arms, dtype=float)[:, None], (self.size, 1, 1)))
            return means.max(1, where=True if allowed is None else np.ravel(allowed) > 0, initial=-np.inf)
        searches = (
            refine(blank, lambda points: torch.from_numpy(self.mean(state, points)), self.rng, None)
            for _ in range(3)
        )
        return np.max([scores.amax(1).numpy() for _, scores, _ in searches], axis=0)

    def learned(
        self, belief: FeatureBelief, state: np.ndarray, action: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[tasks] minus the belief's loss at these inputs, and minus the least that is possible."""
        truth, inputs = (
            torch.from_numpy(self.mean(state, action)),
            (torch.from_numpy(state), torch.from_numpy(action)),
        )
        if self.prior.space.classes:
            ours, best = (
                torch.xlogy(truth, probs).sum(-1) for probs in (belief.labels(*inputs).probs, truth)
            )
            return ours.mean(1).numpy(), best.mean(1).numpy()
        return -(belief.marginals(*inputs).value().mean - truth).square().mean(1).numpy(), np.zeros(self.size)


@torch.no_grad()
def _play(
    prior: FeaturePrior,
    start: FeatureBelief,
    planner: Planner,
    problem: Problem,
    marks: np.ndarray,
    seed: int,
    tasks: int,
    first: int,
) -> tuple[Played, pd.DataFrame, str | None]:
    space, size, objective = prior.space, min(_TOGETHER, tasks - first), problem.objective
    truth, task = _Truth(prior, size, generator(seed, "tasks", first)), np.arange(size)
    contexts = prior.sample_contexts((size, problem.horizon + _TESTS), truth.rng)
    items = prior.sample_inputs(truth.tasks, (size, _TESTS + max(_POOL, problem.horizon)), truth.rng)
    pool = items[:, _TESTS:] if space.classes and not space.contexts else None
    belief = blank = start.fork(size)
    agent, encoded_at = planner.start(problem, seed=generator(seed, "agent", first)), 0
    means, peaks, curve = np.zeros((size, problem.horizon)), np.zeros((size, problem.horizon)), []
    for step in range(problem.horizon):
        state = contexts[:, step : step + 1]
        action = agent.act(belief, state=state[:, 0] if space.contexts else pool, step=step)
        inputs = space.read_inputs(
            size,
            state=state if space.contexts else None,
            action=np.reshape(action, (size, 1) if space.actions else (size, 1, -1)),
        )
        if pool is not None:
            taken = np.square(pool - inputs[1].numpy()).sum(-1).argmin(1)
            pool = pool[np.arange(pool.shape[1]) != taken[:, None]].reshape(size, -1, space.inputs)
        mean = truth.mean(*inputs)
        seen = single_pulls(
            *inputs, torch.from_numpy(prior.observe(truth.tasks, mean, generator(seed, "noise", first, step)))
        )
        if step < _ALWAYS_ENCODED or step >= 1.25 * encoded_at:
            belief, encoded_at = belief.absorb(seen), step
        else:
            belief = belief.assume(seen)
        if objective != "learn":
            means[:, step] = mean[:, 0]
            peaks[:, step] = (
                truth.peak(state, blank, problem.allowed) if space.contexts or not step else peaks[:, 0]
            )
        if step + 1 in marks and objective == "best":
            curve.append(
                means[
                    task, belief.marginals(belief.history.state, belief.history.action).value().mean.argmax(1)
                ]
            )
        elif step + 1 in marks and objective == "learn":
            score, best = truth.learned(belief, contexts[:, -_TESTS:], items[:, :_TESTS])
            curve.append(score)
    if not space.contexts:  # the search may have missed what the agent found
        peaks = np.maximum(peaks, means.max(1, keepdims=True))
    if objective == "total":
        weights = problem.scored_with ** np.arange(problem.horizon)
        running, gaps = (
            (weights * part).cumsum(1)[:, marks - 1]
            for part in (belief.history.reward.numpy(), peaks - means)
        )
        played = Played(
            score=running[:, -1],
            best=peaks @ weights,
            running=running,
            expected_regret=gaps[:, -1],
            running_regret=gaps,
        )
    else:
        played = Played(
            score=curve[-1], best=peaks[:, 0] if objective == "best" else best, running=np.stack(curve, 1)
        )
    return played, _steps(belief.history, space, first), getattr(agent, "choice", None)


def _steps(seen: History, space: Features, first: int) -> pd.DataFrame:
    task, step = np.indices(seen.reward.shape).reshape(2, -1)
    columns = {f"context_{index}": part.flatten().numpy() for index, part in enumerate(seen.state.unbind(-1))}
    if space.actions:
        columns["action"] = seen.action.flatten().long().numpy()
    else:
        columns |= {
            f"action_{index}": part.flatten().numpy() for index, part in enumerate(seen.action.unbind(-1))
        }
    return pd.DataFrame(
        {"task": first + task, "step": step, **columns, "reward": seen.reward.flatten().numpy()}
    )
