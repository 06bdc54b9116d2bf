"""Training examples for a network that remembers past tasks: results so far, and actions to predict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.histories.batches import Batches
from metabelief.histories.features import simulate
from metabelief.histories.pooled import log_uniform_counts
from metabelief.priors.base import Prior, Tasks, take
from metabelief.priors.past import PastTasks

_LONGEST, _QUERIES, _ROUNDS = 60, 32, 3


def episodes(
    tasks: Tasks, shapes: np.ndarray, usable: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(tried [tasks, n], their moments [tasks, n, 4], asked [tasks, queries]), as indices of the prior's points.

    Players range from random to greedy, led by the `shapes` [points, past] of the `usable` [tasks, past] tasks that
    resemble the results so far. Neither they nor the queries depend on anything unseen.
    """
    values, size, points = tasks["values"], len(usable), len(shapes)
    length = min(int(log_uniform_counts(1, _LONGEST + 1, 1, rng)[0]) - 1 + int(rng.integers(3)), points)
    repeated = rng.random((size, 1)) < np.clip(tasks["noise"] / (values.std(-1) + 1e-9), 0.1, 0.9)[:, None]
    count = np.where(
        repeated,
        log_uniform_counts(1, 10 ** rng.uniform(0.3, 4, size * points), size * points, rng).reshape(size, -1),
        1,
    )
    rows = np.where(rng.random((size, 1)) < 0.5, count, 1)
    mean = values + tasks["noise"][:, None] * rng.standard_normal(values.shape) / np.sqrt(count)
    squares = 2 * tasks["noise"][:, None] ** 2 * rng.standard_gamma((rows - 1) / 2)

    greed = np.where(rng.random((size, 1)) < 0.25, 0, np.exp(rng.uniform(0, 4, (size, 1))))
    task, tried = np.arange(size)[:, None], np.zeros((size, 0), np.int64)

    def promise() -> np.ndarray:
        """[tasks, points] how much each point would add to the best so far, in tasks like this one."""
        seen, results = shapes[tried], mean[task, tried]
        likeness = np.zeros(usable.shape)
        if tried.shape[1] > 1:
            centred, results = seen - seen.mean(1, keepdims=True), results - results.mean(1, keepdims=True)
            norms = np.linalg.norm(centred, axis=1) * np.linalg.norm(results, axis=1, keepdims=True)
            likeness = np.einsum("bnj,bn->bj", centred, results) / (norms + 1e-9) * tried.shape[1] ** 0.5
        chosen = np.where(usable, 2 * likeness + rng.gumbel(size=usable.shape), -np.inf).argsort(-1)[:, -4:]
        best = seen.max(1, initial=-1)[task, chosen]
        gains = shapes.T[chosen] - best[..., None]
        return (np.maximum(gains, 0) + 0.05 * gains).mean(1)

    def pick(scores: np.ndarray, number: int) -> np.ndarray:
        scores = scores + rng.gumbel(size=scores.shape)
        scores[task, tried] = -np.inf
        return np.argsort(-scores, -1)[:, :number]

    for end in np.unique(np.ceil(length * np.linspace(0, 1, _ROUNDS + 1)[1:] ** 1.5).astype(int)):
        tried = np.concatenate([tried, pick(3 * greed * promise(), end - tried.shape[1])], 1)
    promising = pick(30 * promise(), min(_QUERIES // 2, (points - length) // 2))
    again = tried[:, rng.permutation(length)[:2]]
    anywhere = rng.integers(points, size=(size, min(_QUERIES // 2, points)))
    moments = np.stack([count, rows, mean, squares], -1)[task, tried]
    return tried, moments, np.concatenate([promising, again, anywhere], 1)


@dataclass(frozen=True)
class RecallBatch:
    table: Any  # [points] what the network's memory holds of each
    usable: Tensor  # [tasks, past]
    tried: Tensor  # [tasks, n] rows of the table
    moments: Tensor  # [tasks, n, 4]
    asked: Tensor  # [tasks, queries]
    truth: Tensor  # [tasks, queries] mean rewards
    noise: Tensor  # [tasks]


@dataclass(frozen=True)
class RecallBatches(Batches):
    """Tasks that may recall neither the past tasks that they were made from, nor those held out."""

    recalled: Callable[[PastTasks, np.random.Generator], Any]

    per_draw = 8

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[RecallBatch]:
        prior = past_tasks(prior)
        table = self.recalled(prior, rng)
        past, drawn = np.arange(len(prior.expected)), prior.sample_tasks(size * self.per_draw, rng)
        for start in range(0, size * self.per_draw, size):
            tasks = take(drawn, slice(start, start + size))
            usable = prior.usable[past] & (tasks["sources"][..., None] != past).all(1)
            thinned = usable & (rng.random(usable.shape) < rng.uniform(0.6, 1.4, (size, 1)))
            usable = np.where(thinned.any(-1, keepdims=True), thinned, usable)
            tried, moments, asked = episodes(tasks, table.shapes.numpy(), usable, rng)
            truth = np.take_along_axis(tasks["values"], asked, 1)
            # A row of padding keeps every tensor from being empty.
            tried, moments = np.pad(tried, ((0, 0), (0, 1))), np.pad(moments, ((0, 0), (0, 1), (0, 0)))
            yield RecallBatch(
                table, *map(torch.from_numpy, (usable, tried, moments, asked, truth, tasks["noise"]))
            )

    def histories(self, prior: Prior, size: int, rows: int, rng: np.random.Generator) -> History:
        return simulate(prior, size, rows, rng)


def past_tasks(prior: Prior) -> PastTasks:
    if not isinstance(prior, PastTasks):
        raise ValueError("network=recall remembers past tasks, so it trains only on a log")
    return prior
