"""A belief over exchangeable arms, given a known effect for each: an offset, as in a generalised linear model."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import PooledBelief
from metabelief.core.runtime.once import once
from metabelief.core.statistics import Statistics


def odds_factors(effect: Tensor, rate: Tensor) -> Tensor:
    """[..., 2] factors on (failures, successes) that add `effect` to their log odds. The rarer barely changes."""
    return torch.stack([-effect * (1 - rate), effect * rate], -1).exp()


class ShiftedBelief(PooledBelief):
    """`effects` [size, arms] add to an arm's mean, or for successes to its log odds.

    `start` is given the outcomes with the effects taken out, and its components then have them put back. That is
    exact for real rewards, and for successes in the limit of rare ones, where an effect only scales the exposure.
    """

    def __init__(self, start: PooledBelief, effects: Tensor, statistics: Statistics | None = None) -> None:
        self.space, self.tasks, self._start = start.space, start.tasks, start
        self._effects = effects.expand(start.size, -1)
        self._statistics = start.statistics if statistics is None else statistics

    @classmethod
    def of(cls, start: Belief, effects: Tensor) -> Self:
        if not isinstance(start, PooledBelief):
            raise ValueError("data.features needs the default network, network=tabular")
        return cls(start, effects)

    @property
    def statistics(self) -> Statistics:
        return self._statistics

    @once
    def mixture(self) -> Mixture:
        seen, effects = self._statistics, self._effects
        if self.space.real:
            rewards = seen.rewards.clone()
            rewards[..., 2] -= effects * (seen.count > 0)
            plain = self._start.add(replace(seen, rewards=rewards)).mixture
            params = plain.rewards.params + torch.nn.functional.pad(effects[..., None, None], (0, 3))
        else:
            rate = seen.rewards[..., 1].sum(-1, keepdim=True) / seen.count.sum(-1, keepdim=True).clamp(min=1)
            rewards = seen.rewards / odds_factors(effects, rate)
            plain = self._start.add(
                replace(seen, transitions=rewards.sum(-1, keepdim=True), rewards=rewards)
            ).mixture
            params = plain.rewards.params
            params = params * odds_factors(effects[..., None], params[..., 1] / params.sum(-1))
        return replace(plain, rewards=replace(plain.rewards, params=params), statistics=seen)

    def add(self, new: Statistics) -> Self:
        return type(self)(self._start, self._effects, self._statistics + new)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self._start._select(index, tasks), self._effects[index], self._statistics[index])
