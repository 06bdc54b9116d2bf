"""Candidate points, seen as the arms of a bandit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.core.limits import check_limit
from metabelief.core.runtime.once import once
from metabelief.planners.arms import Arms, expected_rise

SHORTLIST = 128  # candidates whose knowledge gradient is worked out, and rivals that each is set against
_CONTENDING = 512  # of a longer history, the best outcomes, among which the best mean is sought


@dataclass(frozen=True)
class Candidates(Arms):
    belief: FeatureBelief
    state: Tensor  # [tasks, candidates, contexts]
    action: Tensor  # [tasks, candidates, inputs]
    incumbent: Tensor | None = None  # [tasks, 1] the best posterior mean among the points tried, if any
    targets: Tensor | None = None  # [tasks, targets, inputs] where predictions matter; by default, here
    # The share of the noise variance that is a candidate's own effect, and so part of its value.
    nugget: float = 0.0

    @property
    def inputs(self) -> Inputs:
        return self.state, self.action

    def take(self, index: Tensor) -> Self:
        """The candidates at `index`, [tasks, some]."""
        place = torch.arange(len(index))[:, None], index
        return replace(self, state=self.state[place], action=self.action[place])

    def at(self, action: Tensor) -> Self:
        """Other points, in the same context."""
        return replace(self, state=self.state[:, :1].expand(-1, action.shape[1], -1), action=action)

    def spread(self, index: Tensor, scores: Tensor, rest: float) -> np.ndarray:
        """[tasks, candidates] with `scores` at `index`, and `rest` elsewhere."""
        return torch.full(self.action.shape[:2], rest).double().scatter(1, index, scores.double()).numpy()

    @once
    def marginals(self) -> Marginals:
        return self.belief.marginals(*self.inputs)

    @once
    def labels(self) -> Labels:
        return self.belief.labels(*self.inputs)

    @once
    def mean(self) -> np.ndarray:
        if self.belief.space.classes:  # a label earns nothing
            return np.zeros(self.action.shape[:2])
        return self.marginals.value().mean.numpy()

    @once
    def variance(self) -> Tensor:
        return self.marginals.value().variance.clamp(min=1e-300)

    @once
    def noise(self) -> np.ndarray:
        return torch.maximum(self.marginals.outcome().variance - self.variance, 1e-12 * self.variance).numpy()

    @once
    def covariance(self) -> np.ndarray:
        check_limit(
            "world entries", 50 * self.action[..., 0].numel() * self.action.shape[1], "Use fewer candidates."
        )
        return self.covariance_with(self).numpy()

    def covariance_with(self, other: Self) -> Tensor:
        sds = self.variance.sqrt()[..., None] * other.variance.sqrt()[:, None]
        return sds * self.belief.correlation(self.inputs, other.inputs)

    def draw(self, worlds: int, rng: np.random.Generator) -> np.ndarray:
        self.belief.marginals(self.state[:, :1], self.action[:, :1])  # refuses classes
        return self.belief.draw(*self.inputs, worlds, rng).numpy()

    @once
    def log_improvement(self) -> Tensor:
        """[tasks, candidates] over the incumbent; before there is one, over the best mean here."""
        best = torch.from_numpy(self.mean).amax(1, keepdim=True) if self.incumbent is None else self.incumbent
        own = self.marginals
        own = replace(own, sd=own.sd.hypot(self.nugget**0.5 * own.noise)) if self.nugget else own
        return own.value().log_improvement(best)

    def gain(self, pulls: float) -> np.ndarray:
        """Each promising candidate is set against those, the best means here, and the best points tried."""
        count, seen = min(SHORTLIST, self.action.shape[1]), self.belief.history
        promising = self.log_improvement.topk(count).indices
        chosen, leaders = self.take(promising), self.take(torch.from_numpy(self.mean).topk(count).indices)
        pieces = [chosen.action, leaders.action[:, : SHORTLIST // 4]]
        if not self.belief.space.contexts and not self.belief.space.actions:
            gain = torch.where(seen.count > 0, seen.reward / seen.count, -torch.inf)
            best = gain.topk(min(SHORTLIST // 4, seen.rows)).indices[..., None]
            pieces.append(
                torch.where(seen.count[..., None] > 0, seen.action, chosen.action[:, :1]).take_along_dim(
                    best, 1
                )
            )
        rivals = self.at(torch.cat(pieces, 1))
        sd = (chosen.variance + torch.from_numpy(chosen.noise) / pulls).sqrt()
        rise = expected_rise(rivals.mean, (chosen.covariance_with(rivals) / sd[..., None]).numpy())
        return self.spread(promising, torch.from_numpy(rise), 0.0)


def best_tried(belief: FeatureBelief, nugget: float = 0.0) -> Tensor | None:
    """[tasks, 1] the highest posterior mean among the points tried, where that is something to improve on.

    A point outside the box counts only if all are, since nothing inside need be able to match it.
    """
    seen = belief.history
    if belief.space.classes or belief.space.contexts or not (seen.count > 0).any(1).all():
        return None
    (low, high), named = belief.space.bounds, torch.tensor(belief.space.levels) > 0
    inside = (named | ((seen.action >= low) & (seen.action <= high))).all(-1) & (seen.count > 0)
    counted = inside.where(inside.any(1, keepdim=True), seen.count > 0)
    outcome, action = seen.reward / seen.count.clamp(min=1), seen.action
    if seen.rows > _CONTENDING:
        place = (
            torch.arange(belief.size)[:, None],
            outcome.where(counted, -torch.inf).topk(_CONTENDING).indices,
        )
        outcome, action, counted = outcome[place], action[place], counted[place]
    means = belief.marginals(action[..., :0], action).value().mean.lerp(outcome, nugget)
    return means.where(counted, -torch.inf).amax(1, keepdim=True)
