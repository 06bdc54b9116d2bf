"""Histories over feature vectors, under the kinds of behaviour that planners have.

Behaviour reads the outcomes that the history shows, and never the task.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.core.spaces.features import Features, log_uniform
from metabelief.histories.batches import Batches
from metabelief.priors.base import Prior, Tasks
from metabelief.priors.features import FeaturePrior, feature_prior

ROUNDS = 6  # times that behaviour looks at the outcomes so far
LABELS = 4  # outcomes at each target; their agreement is what tells noise from ignorance


@dataclass(frozen=True)
class PointBatch:
    """Contexts, and targets whose inputs depend on nothing else."""

    seen: History
    state: Tensor  # [tasks, targets, contexts]
    action: Tensor  # [tasks, targets, inputs]
    outcome: Tensor  # [tasks, targets]; with classes, [tasks, targets, classes] counts of LABELS labels
    mean: Tensor  # [tasks, targets] the outcome without its noise; with classes, each one's chance
    levels: Tensor  # [inputs]


@dataclass(frozen=True)
class PointBatches(Batches):
    """Up to `rows` observations a task. A share `contamination` of tasks lie outside a prior of fixed scale."""

    rows: int
    targets: int
    adaptive: float
    contamination: float

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[PointBatch]:
        prior = feature_prior(prior)
        longest = round(
            4 + (self.rows - 4) * rng.random() ** 1.5
        )  # short histories are cheaper, and matter more
        shortest = longest // 2 if longest > 12 else 2 * prior.space.scale_free
        lengths = np.r_[longest, rng.integers(shortest, longest + 1, size - 1)]
        drawn = draw_points(prior.varied(rng), lengths, self.targets, rng, adaptive=self.adaptive)
        free = prior.space.scale_free or prior.space.classes
        yield drawn if free else contaminated(drawn, self.contamination, rng)

    def histories(self, prior: Prior, size: int, rows: int, rng: np.random.Generator) -> History:
        return simulate(prior, size, rows, rng)


def simulate(prior: Prior, tasks: int, rows: int, rng: np.random.Generator) -> History:
    """[tasks, rows] histories on fresh tasks."""
    return draw_points(feature_prior(prior), np.full(tasks, rows), 1, rng).seen


def draw_points(
    prior: FeaturePrior, lengths: np.ndarray, targets: int, rng: np.random.Generator, *, adaptive: float = 0.6
) -> PointBatch:
    """A fresh task for each of `lengths`. A share `adaptive` of them choose their inputs by the outcomes."""
    size, rows = len(lengths), int(lengths.max())
    tasks = prior.sample_tasks(size, rng)
    greed = rng.uniform(0.3, 0.95, (size, 1)) * (rng.random((size, 1)) < adaptive)
    shown = np.arange(rows) < lengths[:, None]
    state = prior.sample_contexts((size, rows + targets), rng)
    behave = _label if prior.space.classes else _climb
    action, mean, reward = behave(prior, tasks, state, shown, greed, rng)
    outcome = reward[:, rows:]
    if prior.space.classes:
        labels = np.stack([prior.observe(tasks, mean[:, rows:], rng) for _ in range(LABELS)], -1)
        outcome = (labels[..., None] == np.arange(prior.space.classes)).sum(-2)
    past = (state[:, :rows], action[:, :rows], reward[:, :rows] * shown, shown)
    states, actions, rewards, counts = (torch.tensor(part, dtype=torch.float64) for part in past)
    future = (
        torch.tensor(part, dtype=torch.float64)
        for part in (state[:, rows:], action[:, rows:], outcome, mean[:, rows:])
    )
    seen = History(states, actions, rewards, torch.zeros_like(counts).long(), counts)
    return PointBatch(seen, *future, levels=torch.tensor(prior.space.levels))  # type: ignore[misc]


def contaminated(drawn: PointBatch, share: float, rng: np.random.Generator) -> PointBatch:
    """A `share` of the tasks with their real outcomes stretched, shifted and made noisier than the prior says."""
    seen, each = drawn.seen, (len(drawn.mean), 1)
    outside, sd = rng.random(each) < share, drawn.outcome.std(correction=0).item()
    stretch = torch.from_numpy(np.where(outside, log_uniform(0.3, 10, each, rng), 1))
    shift = stretch * torch.from_numpy(
        outside * sd * log_uniform(0.1, 10, each, rng) * rng.standard_normal(each)
    )
    noise = stretch * torch.from_numpy(outside * sd * log_uniform(0.05, 3, each, rng))
    reward, outcome = (
        stretch * part + shift + noise * torch.from_numpy(rng.standard_normal(part.shape))
        for part in (seen.reward, drawn.outcome)
    )
    return replace(
        drawn,
        seen=replace(seen, reward=reward * seen.count),
        outcome=outcome,
        mean=stretch * drawn.mean + shift,
    )


def _rounds(rows: int, total: int) -> list[slice]:
    """The rows of each round, and last the targets."""
    edges = [*np.unique(np.linspace(0, rows, ROUNDS + 1).round().astype(int)).tolist(), total]
    return list(map(slice, edges[:-1], edges[1:]))


def _climb(
    prior: FeaturePrior,
    tasks: Tasks,
    state: np.ndarray,
    shown: np.ndarray,
    greed: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random inputs, mixed with ones near the highest outcomes, or the lowest, and ones on the bounds."""
    size, total = state.shape[:2]
    action = prior.sample_inputs(tasks, (size, total), rng)
    mean, reward, direction = np.zeros((size, total)), np.zeros((size, total)), rng.choice([-1, 1], (size, 1))
    for new in _rounds(shown.shape[1], total):
        if new.start:
            gain = np.where(shown[:, : new.start], direction * reward[:, : new.start], -np.inf)
            rank = rng.geometric(0.5, (size, new.stop - new.start)) - 1
            rank = np.minimum(rank, np.maximum(shown[:, : new.start].sum(1, keepdims=True) - 1, 0))
            parent = np.take_along_axis(np.argsort(-gain, 1, kind="stable"), rank, 1)
            near = np.take_along_axis(action, parent[..., None], 1)
            action[:, new] = _move(prior.space, action[:, new], near, greed * shown[:, :1], rng)
        mean[:, new] = prior.mean_reward(tasks, state[:, new], action[:, new])
        reward[:, new] = prior.observe(tasks, mean[:, new], rng)
    return action, mean, reward


def _move(
    space: Features, fresh: np.ndarray, near: np.ndarray, greed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    (low, high), numeric, each = space.bounds, np.array(space.levels) == 0, (*fresh.shape[:2], 1)
    radius = (high - low) * log_uniform(0.01, 0.4, each, rng) * (rng.random(each) > 0.03)
    nudged = np.clip(near + radius * rng.standard_normal(near.shape), low, high)
    local = np.where(numeric, nudged, np.where(rng.random(near.shape) < 0.3, fresh, near))
    outward = numeric & (rng.random(near.shape) < greed[..., None] * rng.random(each) ** 2)
    far = np.where(outward, np.where(fresh > (low + high) / 2, high, low), fresh)
    return np.where(rng.random(each) < greed[..., None], local, far)


def _label(
    prior: FeaturePrior,
    tasks: Tasks,
    state: np.ndarray,
    shown: np.ndarray,
    greed: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random items, mixed with those on which a kernel ridge fit to the labels so far is most torn."""
    (size, total), rows, classes = state.shape[:2], shown.shape[1], prior.space.classes
    spare = 64 + rows // 2  # items that are neither labelled nor targets, so that there is a choice
    items = prior.sample_inputs(tasks, (size, total + spare), rng)
    contexts = np.concatenate([state, prior.sample_contexts((size, spare), rng)], 1)
    mean = prior.mean_reward(tasks, contexts, items)
    labels, task = prior.observe(tasks, mean, rng), np.arange(size)[:, None]
    open_items = np.r_[:rows, total : total + spare]
    points = items[:, open_items].astype(np.float32)
    squares = (points**2).sum(-1)
    distance = squares[..., None] + squares[:, None] - 2 * points @ points.mT
    kernel = np.exp(-distance / (distance.mean((1, 2), keepdims=True) + 1e-9))
    order = np.zeros((size, 0), int)
    for new in _rounds(rows, total)[:-1]:
        near = kernel[task, order]
        ridge = np.take_along_axis(near, order[:, None], 2) + 0.1 * np.eye(new.start, dtype=np.float32)
        votes = near.mT @ np.linalg.solve(
            ridge, np.eye(classes, dtype=np.float32)[labels[task, open_items[order]].astype(int)]
        )
        top = np.sort(votes, -1)[..., -2:]
        score = greed * (top[..., 1] - top[..., 0]) + (1 - greed) * rng.random(squares.shape)
        score[task, order] = np.inf
        order = np.concatenate([order, np.argsort(score, 1)[:, : new.stop - new.start]], 1)
    chosen = np.concatenate(
        [open_items[order], np.broadcast_to(np.arange(rows, total), (size, total - rows))], 1
    )
    state[:] = contexts[task, chosen]
    return items[task, chosen], mean[task, chosen], labels[task, chosen]
