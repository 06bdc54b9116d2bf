"""Training examples for a network that reads pooled histories: a context, and a block of future outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from metabelief.core.history import History
from metabelief.core.spaces.features import log_uniform
from metabelief.core.statistics import Statistics
from metabelief.histories.batches import Batches, TrajectoryBatches, sequence_shape
from metabelief.histories.behaviours import Behaviours
from metabelief.histories.sampler import Sampler
from metabelief.priors.base import Prior

_WALK = 100  # the longest trajectory; longer histories of an MDP are drawn in blocks
# Blocks must be long enough to measure a rare outcome's rate. Longer ones make whatever the prior fixes
# exactly, such as a known noise, so sharp in the loss that it drowns the rest.
_BLOCK, _REAL_BLOCK = 100_000, 100
_SCORED = 32  # fresh outcomes of each input that every prefix is scored on


def log_uniform_counts(
    low: float, high: float | np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Whole numbers from `low` to `high`, about as many at each order of magnitude. `low` may be zero."""
    return log_uniform(low + 0.7, high + 1, size, rng).astype(np.int64)


def contexts(sampler: Sampler) -> Statistics:
    """Histories like those that planners produce: half of them short, the rest of any size."""
    size, rng, space = sampler.size, sampler.rng, sampler.space
    # Lopsided histories teach most: in the others, a long history leaves no input that the rest must speak for.
    behaviours = Behaviours("mixed", size, space.inputs, rng, shares=(0.15, 0.55, 0.15, 0.15))
    most = np.where(rng.random(size) < 0.5, min(40, sampler.most_pulls), sampler.most_pulls) * space.inputs
    pulls = log_uniform_counts(0, most, size, rng)
    if space.states == 1:
        return sampler.statistics(pulls, behaviours)
    walked = np.where(rng.random(size) < 0.4, log_uniform_counts(1, _WALK, size, rng), 0)
    walk = sampler.trajectories(_WALK, behaviours)
    kept = torch.from_numpy(np.arange(_WALK) < walked[:, None]).double()
    walk = replace(walk, count=kept, reward=walk.reward * kept)
    return space.pool(walk) + sampler.statistics(pulls * (walked == 0), behaviours)


def targets(sampler: Sampler) -> Statistics:
    """Many fresh outcomes an input, which gives far less gradient noise than one. Sizes never depend on θ."""
    size, rng = sampler.size, sampler.rng
    scored = rng.random((size, sampler.space.inputs)) < rng.uniform(0.2, 1.5, (size, 1))
    most = min(sampler.most_pulls, _REAL_BLOCK if sampler.space.real else _BLOCK)
    return sampler.block(scored * log_uniform_counts(min(16, most // 4), most, size, rng)[:, None])


@dataclass(frozen=True)
class PooledBatches(Batches):
    """(context, target) statistics. Where arms are exchangeable, a draw has from 2 to `arms` of them."""

    arms: int

    per_draw = 16

    def draw(
        self, prior: Prior, size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Statistics, Statistics]]:
        if prior.space.exchangeable:
            prior = prior.resized(actions=int(log_uniform_counts(2, self.arms, 1, rng)[0]))
        sampler = Sampler(prior, size * self.per_draw, rng)
        context, target = contexts(sampler), targets(sampler)
        for start in range(0, sampler.size, size):
            yield context[start : start + size], target[start : start + size]


@dataclass(frozen=True)
class PrefixBatches(TrajectoryBatches):
    """Trajectories of up to `longest` steps, with fresh outcomes of every input on which to score each prefix."""

    arms: int

    per_draw = 32

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[tuple[History, Statistics]]:
        if prior.space.exchangeable:
            prior = prior.resized(actions=int(rng.integers(2, max(2, self.arms) + 1)))
        size, length = sequence_shape(size, self.longest, rng)
        sampler = Sampler(prior, size * self.per_draw, rng)
        history = sampler.trajectories(length, Behaviours("mixed", sampler.size, sampler.space.inputs, rng))
        target = sampler.block(
            np.full((sampler.size, sampler.space.inputs), min(_SCORED, sampler.most_pulls))
        )
        for start in range(0, sampler.size, size):
            yield history[start : start + size], target[start : start + size]
