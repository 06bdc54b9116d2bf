"""Batches of points for one study: from a table of candidates, or from the whole box.

Points that are pending, or already in the batch, are imagined to give their expected outcome, which draws the
next pick elsewhere (the kriging believer of Ginsbourger, Le Riche and Carraro, 2010).
A point nearer to a failure than to anything that worked is passed over while others remain;
that region shrinks as successes close in on it, so one chance failure does not hide an optimum for good.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief, single_pulls
from metabelief.core.arrays import whole
from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed, generator
from metabelief.planners import base
from metabelief.planners.agent import ValueAgent
from metabelief.planners.arms import Arms
from metabelief.planners.base import Agent, Planner
from metabelief.planners.candidates.acquisition import Acquisition, AcquisitionFunction
from metabelief.planners.candidates.candidates import Candidates, best_tried
from metabelief.planners.candidates.decision import CandidateDecision, allowed_rows
from metabelief.planners.candidates.refine import Snap, distances

_PASSES = 12  # times that a batch's candidates are scored; a larger batch takes several points each time
_UNGUIDED_PASSES = 64  # the same where the belief is not asked, and a pass costs little
_COMPARED = 192  # of the best candidates of a pass, those whose correlations are worked out
_HOPE = 0.8  # the quantile of a pending point's value that later picks must beat, or they crowd around it
_NEW = 0.5  # the share of its variance that a pass's earlier picks must leave to a further one
_IMAGINED = 512  # the most imagined outcomes that the belief is given at once
_WORK = 2e10  # candidates × (rows + 300)², past which only part of a table is scored
_SHORTLIST = 2048  # rows that stay in the running after the first pick
_CLEARANCE = 1.5  # in the box, a point must be this many times further from failures than from successes


@dataclass(frozen=True)
class _Nearness(AcquisitionFunction):
    """Scores for a user's own agent, which only acts: how near each candidate is to its pick from them."""

    agent: Agent

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        assert isinstance(arms, Candidates)
        point = self.agent.act(arms.belief, state=arms.action[0].numpy(), step=step)
        return -(arms.action - torch.as_tensor(point).flatten()).square().sum(-1).numpy()


@dataclass
class _Batch:
    acquisition: Acquisition
    belief: FeatureBelief  # with the imagined outcomes
    known: FeatureBelief  # without them
    incumbent: Tensor | None
    taken: Tensor  # [1, points, inputs] pending, or picked
    failed: Tensor
    nugget: float

    @classmethod
    def open(
        cls,
        planner: str | Planner | None,
        belief: FeatureBelief,
        problem: Problem,
        step: int,
        pending: Any,
        failed: Any,
        seed: Seed,
        nugget: float = 0.0,
    ) -> "_Batch":
        if belief.tasks is not None or belief.space.contexts:
            raise ValueError("a batch of points is chosen for a single belief, with no context")
        step, rng = min(step, problem.horizon - 1), generator(seed, "agent")
        agent = base.planner(planner or "auto").start(problem, seed=rng)
        if isinstance(agent, ValueAgent):
            acquisition = cast(CandidateDecision, agent.decision(belief, step=step)).acquisition(
                agent.planner
            )
        else:
            acquisition = Acquisition(_Nearness(agent), problem, step, rng)
        waiting, lost = (_read(belief, [] if points is None else points) for points in (pending, failed))
        incumbent = None if acquisition.fills_space(belief).all() else best_tried(belief, nugget)
        batch = cls(acquisition, belief, belief, incumbent, waiting[:, :0], lost, nugget)
        batch.imagine(lost)
        batch.take(waiting)
        return batch

    def view(self, points: Tensor) -> Candidates:
        return Candidates(self.belief, points[..., :0], points, self.incumbent, nugget=self.nugget)

    def imagine(self, points: Tensor) -> Tensor | None:
        """Condition on the median outcomes at `points`. For real ones, give a hopeful value of the best of them."""
        points = points[:, : max(min(_IMAGINED, LIMITS["observations"] - self.belief.history.rows), 0)]
        if not points.shape[1] or self.acquisition.fills_space(self.known).all():
            return None
        view, best = self.view(points), None
        if self.belief.space.classes:
            outcome = view.labels.probs.argmax(-1).double()
        else:
            outcome, hopeful = view.marginals.value().icdf(torch.tensor([0.5, _HOPE]).double().view(2, 1, 1))
            best = hopeful.amax(1, keepdim=True)
        pulls, rows = self.known.history.usual_count(), single_pulls(*view.inputs, outcome)
        self.belief = self.belief.assume(replace(rows, reward=pulls * rows.reward, count=pulls * rows.count))
        return best

    def take(self, points: Tensor) -> None:
        self.taken, best = torch.cat([self.taken, points], 1), self.imagine(points)
        if best is not None:
            self.incumbent = best if self.incumbent is None else torch.maximum(self.incumbent, best)

    def near_failure(self, points: Tensor, clearance: float) -> Tensor:
        """[1, points] flags on those that are too near a failure."""
        seen, space = self.known.history, self.known.space
        if not self.failed.shape[1] or not seen.rows or space.classes:
            return torch.zeros(points.shape[:2], dtype=torch.bool)
        return distances(space, points, self.failed) < clearance * distances(
            space, points, seen.action, seen.count > 0
        )

    def ranked(self, view: Candidates, clearance: float) -> np.ndarray:
        """Candidates from first choice to last. Those near a failure come last of all."""
        risky = self.near_failure(view.action, clearance)[0].numpy()
        safe = np.arange(len(risky)) if risky.all() else np.flatnonzero(~risky)
        scores = np.full(len(risky), -np.inf)
        part = view.take(torch.from_numpy(safe)[None])
        scores[safe] = self.acquisition.scores(part, torch.cat([self.taken, self.failed], 1))[0]
        return np.lexsort([self.acquisition.rng.random(len(scores)), -scores, risky])

    @property
    def unguided(self) -> bool:
        return self.acquisition.function.uniform or bool(self.acquisition.fills_space(self.known).all())

    def per_pass(self, count: int) -> int:
        return math.ceil(count / (_UNGUIDED_PASSES if self.unguided else _PASSES))

    def pick(self, view: Candidates, order: np.ndarray, count: int) -> np.ndarray:
        """The first `count` candidates of `order`, passing over those that the picks before them explain."""
        if count == 1 or count > _COMPARED // 2 or self.unguided:
            return order[:count]
        order = order[:_COMPARED]
        inputs = view.take(torch.from_numpy(order)[None]).inputs
        left, picks = self.belief.correlation(inputs, inputs)[0].numpy(), list[int]()
        for _ in range(min(count, len(order))):  # a pivoted Cholesky factorisation
            share = left.diagonal().clip(0, _NEW)
            share[picks] = -1
            picks.append(int(share.argmax()))
            left = left - np.outer(left[picks[-1]], left[picks[-1]]) / max(left[picks[-1], picks[-1]], 1e-9)
        return order[picks]


def _read(belief: FeatureBelief, points: Any) -> Tensor:
    return belief.space.read_inputs(None, state=None, action=points)[1]


@torch.no_grad()
def choose(
    planner: str | Planner | None,
    belief: FeatureBelief,
    candidates: Any,
    count: int = 1,
    *,
    problem: Problem,
    step: int = 0,
    pending: Any = None,
    failed: Any = None,
    targets: Any = None,
    nugget: float = 0.0,
    seed: Seed = None,
) -> np.ndarray:
    """[count] distinct rows of `candidates`. `targets` are the points whose predictions matter.

    `nugget` is the share of the belief's noise variance that expected improvement takes for a row's own effect.
    """
    table = _read(belief, candidates)
    check_limit("candidates", table.shape[1])
    check_limit("batch", whole("count", count))
    allowed = np.arange(table.shape[1])[allowed_rows(problem, belief, table)]
    if count > len(allowed):
        raise ValueError(f"{count} points were asked for, but only {len(allowed)} candidates are left")
    batch = _Batch.open(planner, belief, problem, step, pending, failed, seed, nugget)
    goals = table if targets is None else _read(belief, targets)
    rows, picks = allowed[_within_reach(batch, table[:, allowed], count)], list[int]()
    while len(picks) < count:
        view = replace(batch.view(table[:, rows]), targets=goals)
        order = batch.ranked(view, 1.0)
        new = rows[batch.pick(view, order, min(batch.per_pass(count), count - len(picks)))]
        picks, rows = [*picks, *new], rows[order][~np.isin(rows[order], new)]
        # The best, and others in case they are all alike.
        if len(rows) > 2 * (kept := max(_SHORTLIST // 2, count)):
            rows = np.r_[rows[:kept], batch.acquisition.rng.choice(rows[kept:], kept, replace=False)]
        if len(picks) < count:
            batch.take(table[:, new])
    return np.array(picks)


def _within_reach(batch: _Batch, table: Tensor, count: int) -> np.ndarray:
    """Every row, or where that would take too long, a sample and the rows nearest to its best and the best tried."""
    seen, rows = batch.known.history, table.shape[1]
    affordable = max(int(_WORK / (seen.rows + 300) ** 2), 2 * count)
    if rows <= affordable:
        return np.arange(rows)
    sample = batch.acquisition.rng.choice(rows, affordable // 2, replace=False)
    leaders = table[:, sample[batch.ranked(batch.view(table[:, sample]), 1.0)[:8]]]
    if not batch.known.space.classes:
        best = (
            (seen.reward / seen.count.clamp(min=1)).masked_fill(seen.count == 0, -torch.inf)[0].argsort()[-4:]
        )
        leaders = torch.cat([leaders, seen.action[:, best]], 1)
    return np.union1d(sample, distances(batch.known.space, table, leaders)[0].argsort()[: affordable // 2])


@torch.no_grad()
def propose(
    planner: str | Planner | None,
    belief: FeatureBelief,
    count: int = 1,
    *,
    problem: Problem,
    step: int = 0,
    pending: Any = None,
    failed: Any = None,
    avoid: Any = None,
    snap: Snap | None = None,
    seed: Seed = None,
) -> np.ndarray:
    """[count, inputs] distinct points of the box, none of them pending, failed or among those to `avoid`."""
    check_limit("batch", whole("count", count))
    allowed_rows(problem, belief, None)
    batch, space = _Batch.open(planner, belief, problem, step, pending, failed, seed), belief.space
    first, barred = batch.taken.shape[1], _read(belief, [] if avoid is None else avoid)

    def used(points: Tensor) -> Tensor:
        return distances(space, points, torch.cat([batch.taken, batch.failed, barred], 1)) < 1e-12

    def closed(points: Tensor) -> Tensor:
        return used(points) | batch.near_failure(points, _CLEARANCE)

    while (left := count - batch.taken.shape[1] + first) > 0:
        wanted = min(batch.per_pass(count), left)
        origin = batch.view(torch.zeros(1, 1, space.inputs, dtype=torch.float64))
        view = batch.acquisition.search(origin, snap, closed, varied=wanted > 1)
        stuck = bool(closed(view.action).all())
        # The search has then ranked its leaders by the score itself.
        ranked = wanted == 1 and batch.acquisition.function.separable and not (stuck or batch.unguided)
        if (
            stuck or wanted > _COMPARED // 2
        ):  # none is open, or too many are wanted to compare: take uniform ones
            view = view.at(torch.cat([view.action[:, :1], view.targets], 1))  # type: ignore[list-item]
        distinct = np.sort(np.unique(view.action[0].numpy(), axis=0, return_index=True)[1])
        free = torch.from_numpy(distinct)[~used(view.action[:, distinct])[0]]
        if not len(free):
            raise ValueError("no point is left to try: every one found is taken already")
        view = view.take(free[None])
        order = np.arange(len(free)) if ranked else batch.ranked(view, _CLEARANCE)
        new = view.action[:, batch.pick(view, order, wanted)]
        if left > new.shape[1]:
            batch.take(new)
        else:
            batch.taken = torch.cat([batch.taken, new], 1)
    return batch.taken[0, first:].numpy()
