"""What training needs for rewards of any shape: bins fitted to a prior, and batches that hold the arms' means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from scipy.stats import kurtosis, skew
from torch import Tensor

from metabelief.core.outcomes.amount import Amount
from metabelief.core.outcomes.base import Outcome
from metabelief.core.outcomes.histogram import fit_bins
from metabelief.core.outcomes.normal import Normal
from metabelief.core.spaces.features import log_uniform
from metabelief.core.spaces.tabular import Tabular
from metabelief.histories.batches import Batches
from metabelief.histories.pooled import log_uniform_counts
from metabelief.priors.amounts import AmountBandit
from metabelief.priors.base import Prior, take
from metabelief.priors.tabular import TabularPrior

_INPUTS, _PULLS = 1000, 200  # of the sample that shows a prior's shape
# in that sample, noise is normal if its typical skewness and excess kurtosis are less
_SKEW, _KURTOSIS = 0.1, 0.1
_ROWS, _SUMMED, _MOST_PULLS = 400, 40, 1000  # the most of a typical arm, of one row, and of any arm


def fit_shape(prior: Prior, rng: np.random.Generator) -> Prior:
    """`prior`, with rewards="real" replaced by an `Amount` fitted to its draws, unless those are normal."""
    space = _open_space(prior)
    return prior if space is None else with_shape(prior, _fitted_kind(prior, space, rng))


def with_shape(prior: Prior, kind: Outcome | None) -> Prior:
    """`prior`, with rewards="real" replaced by a model's `kind` of reward, if that is an `Amount`."""
    if _open_space(prior) is None or not isinstance(kind, Amount):
        return prior
    shaped = _blank(type(prior), kind)
    vars(shaped).update(vars(prior))
    return shaped


def _open_space(prior: Prior) -> Tabular | None:
    """A finite space of real rewards, if the prior states no likelihood that makes them normal."""
    space = prior.space
    real = isinstance(space, Tabular) and space.reward == Normal() and not isinstance(prior, TabularPrior)
    return cast(Tabular, space) if real else None


def _fitted_kind(prior: Prior, space: Tabular, rng: np.random.Generator) -> Normal:
    inputs = rng.choice(np.flatnonzero(space.playable(prior.problem())), _INPUTS).repeat(_PULLS)
    tasks = take(prior.sample_tasks(_INPUTS, rng), np.arange(_INPUTS).repeat(_PULLS))
    state, action = np.divmod(inputs, space.actions)
    reward, next_state = prior.checked_step(tasks, state, action, rng)[:2]
    history = space.read_history(
        None, state=state, action=action, reward=reward, next_state=next_state, count=None
    )
    rewards = space.split(history)[1].numpy().reshape(_INPUTS, _PULLS)
    noisy = rewards[rewards.std(1) > 1e-9 * np.abs(rewards).max(1)]
    if not len(noisy):
        return Normal()
    lopsided = np.mean(skew(noisy, 1) ** 2) - 6 / _PULLS  # less what chance alone gives
    if lopsided < _SKEW**2 and abs(kurtosis(noisy, 1, bias=False).mean()) < _KURTOSIS and (rewards % 1).any():
        return Normal()
    return Amount(*fit_bins(rewards.ravel()))


def _blank(base: type[Prior], kind: Amount) -> Prior:
    """An instance, with no attributes yet, of a subclass that differs from `base` in its kind of reward alone."""

    class Shaped(base):  # type: ignore[valid-type, misc]
        @property
        def space(self) -> Tabular:
            return replace(vars(self).get("space") or super().space, rewards=kind)

        def __reduce__(self) -> tuple[Any, ...]:
            return _blank, (base, kind), vars(self)

    Shaped.__name__ = base.__name__
    return object.__new__(Shaped)


@dataclass(frozen=True)
class MeanBatches(Batches):
    """(statistics of 2 to `arms` arms, their true means). In some tasks, every row is a sum."""

    arms: int

    def draw(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        if not isinstance(prior, AmountBandit):
            raise ValueError("network=amounts learns from amount_bandit, or a subclass of it")
        arms = int(log_uniform_counts(2, self.arms, 1, rng)[0])
        prior = prior.resized(actions=arms)
        tasks = prior.sample_tasks(size, rng)
        summed = np.where(rng.random(size) < 0.25, log_uniform_counts(2, _SUMMED, size, rng), 1)[:, None]
        uneven = rng.lognormal(0, 2 * rng.random((size, 1)) * (rng.random((size, 1)) < 0.5), (size, arms))
        rows = ((log_uniform(1, _ROWS, size, rng)[:, None] / summed + 1) * uneven).clip(
            max=_MOST_PULLS / summed
        )
        task, arm = np.divmod(np.repeat(np.arange(size * arms), rows.astype(int).ravel()), arms)
        row = np.repeat(np.arange(len(task)), summed[task, 0])
        # Each arm as a task of its own, so that a pull copies one arm's parameters and not all.
        pulled = {name: part[task, arm][row, None] for name, part in tasks.items()}
        zero = np.zeros(len(row), np.int64)
        total = np.bincount(row, prior.step(pulled, zero, zero, rng)[0])
        history = prior.space.read_history(
            None, state=0, action=arm, reward=total, next_state=0, count=summed[task, 0]
        )
        seen = prior.space.pool(history, torch.from_numpy(task)[None], size)
        yield seen.rewards, torch.from_numpy(prior.mean_rewards(tasks))
