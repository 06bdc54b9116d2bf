"""A Bayes filter on a grid (the point-mass filter; Bucy and Senne, 1971), for Bernoulli arms whose logits drift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.particles.belief import pick
from metabelief.beliefs.simulators import Simulators
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.families import SURE, Conjugate, Dirichlet
from metabelief.core.runtime.once import once
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds

_REACH = 6.0  # the grid's last logit, in prior sds
_WIDEST = 0.05  # spacing of the grid. It is also no wider than one step's drift


@dataclass(frozen=True, eq=False)
class DriftingArmsBelief(TabularBelief):
    """Each arm's logit is a stationary AR(1) process. A row is one step, in which the arm may be pulled many times."""

    space: Tabular
    tasks: int | None
    logits: Tensor  # [nodes]
    drift: Tensor  # [nodes, nodes] the chances of a step from each node
    simulators: Callable[[np.ndarray], Simulators]  # from [worlds, arms] logits
    chances: Tensor  # [size, arms, nodes] at the next step
    seen: Statistics

    @classmethod
    def start(
        cls,
        space: Tabular,
        tasks: int | None,
        persistence: float,
        simulators: Callable[[np.ndarray], Simulators],
    ) -> Self:
        size, sd = batch_size(tasks), (1 - persistence**2) ** 0.5
        logits = torch.linspace(-_REACH, _REACH, int(2 * _REACH / min(_WIDEST, sd)) + 1, dtype=torch.float64)
        drift = (-(((logits - persistence * logits[:, None]) / sd) ** 2) / 2).softmax(-1)
        drift[drift < 1e-100] = 0  # products of smaller numbers underflow, which is slow
        chances = (-(logits**2) / 2).softmax(0).expand(size, space.actions, -1)
        return cls(space, tasks, logits, drift, simulators, chances, space.empty_statistics(size))

    def absorb(self, history: History) -> Self:
        seen, chances, task = self.seen + self.space.pool(history), self.chances, torch.arange(self.size)
        for arm, wins, pulls in zip(history.action.T, history.reward.T, history.count.T, strict=True):
            fit = wins[:, None] * self.logits + pulls[:, None] * F.logsigmoid(-self.logits)
            after = chances.index_put((task, arm), (chances[task, arm].log() + fit).softmax(-1))
            chances = (after @ self.drift).where(pulls[:, None, None] > 0, chances)
        return replace(self, chances=chances, seen=seen)

    @property
    def statistics(self) -> Statistics:
        return self.seen

    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        rate = (self.chances @ self.logits.sigmoid()).gather(1, action)[..., None]
        sure = torch.ones_like(rate[..., None])
        return Forecast(sure[..., 0], sure, torch.stack([1 - rate, rate], -1))

    @once
    def mixture(self) -> Mixture:
        """For search: a Beta for each arm, with the mean and variance that its rate has now."""
        mean, square = (self.chances @ self.logits.sigmoid() ** power for power in (1, 2))
        strength = (mean - square) / (square - mean**2).clamp(min=1e-12)
        betas = Conjugate(Dirichlet(), (torch.stack([1 - mean, mean], -1) * strength[..., None])[:, :, None])
        return Mixture(mean.new_zeros(self.size, 1), SURE, betas, self.space.empty_statistics(self.size))

    def _drawn_logits(self, worlds: int, rng: np.random.Generator) -> Tensor:
        """[size, worlds, arms], spread evenly over each node's cell, so that arms never tie."""
        quantile, place = torch.from_numpy(rng.random((2, self.size * self.space.actions, worlds)))
        drawn = (
            self.logits[pick(self.chances.flatten(0, 1), quantile)] + (place - 0.5) * self.logits[:2].diff()
        )
        return drawn.unflatten(0, (self.size, -1)).mT

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        rate = self._drawn_logits(worlds, rng).sigmoid()[:, :, None]
        return Worlds(self.space, torch.ones_like(rate[..., None]), torch.stack([1 - rate, rate], -1))

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[Simulators, Tensor]:
        """The arms as they may be now."""
        drawn = self.simulators(self._drawn_logits(worlds, rng).flatten(0, 1).numpy())
        index = torch.arange(self.size * worlds).view(self.size, worlds)
        return drawn[index], self.logits.new_full(index.shape, -np.log(worlds))

    @property
    def key(self) -> np.ndarray:
        return self._public(self.chances.flatten(1).numpy().round(12))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, chances=self.chances[index], seen=self.seen[index])
