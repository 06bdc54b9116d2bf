"""A history in the units that the Gaussian processes work in, and their answers in the user's."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.beliefs.marginals import STRAIGHT, Marginals, Warp
from metabelief.core.history import History
from metabelief.core.spaces.features import Features
from metabelief.model.gp.kernel import UNIFORM_VARIANCE, Columns
from metabelief.model.gp.processes import Observations

_LINEAR_BEYOND = 3  # sides of the box; further out than this, distances shrink to their logarithms


@dataclass(frozen=True)
class Scaling:
    """The processes see (outcome − centre) / unit, where a class is one-hot. Tensors are [tasks, 1, ...]."""

    space: Features
    columns: Columns
    contexts: Tensor  # [2, contexts] their mean and sd under the prior
    centre: Tensor
    unit: Tensor  # negative where the outcomes are flipped
    pulls: Tensor  # how many count as one observation
    outputs: Tensor
    extent: Tensor | None = None  # as in `Observations`
    constant: Tensor | None = None  # flags on tasks whose outcomes have no scale, and have never differed
    # [tasks, 2, numbers] the ends of a box that holds the rows outside the space's
    hull: Tensor | None = None

    @classmethod
    def of(cls, space: Features, history: History, outcomes: Tensor, contexts: Tensor, plain: bool) -> Self:
        """`outcomes` and `contexts` are a mean and an sd under the prior."""
        one = outcomes.new_ones(len(history.count), 1, 1)
        columns = Columns.of((0,) * space.contexts + space.levels, one.device, not (space.classes or plain))
        raw = cls(space, columns, contexts, 0 * one, one, one, one[:, 0, 0])
        if space.classes:
            seen = (raw.observations(history).outcome.sum(1, keepdim=True) > 0).double()
            centre = seen / seen.sum(-1, keepdim=True).clamp(min=2)
            return replace(raw, centre=centre, unit=one / 2, outputs=(seen.sum((1, 2)) - 1).clamp(min=1))
        if not space.scale_free:
            return replace(raw, centre=outcomes[0] * one, unit=outcomes[1] * one)
        # With no scale for outcomes there is none for a pull either: a mean over 2,000 visitors may be as
        # noisy as one measurement. So the prior's noise is taken to be that of a usual row.
        rows, pulls = raw.observations(history), history.usual_count().to(one)[..., None]
        numbers, hull = rows.points[..., space.contexts : columns.numbers] * rows.observed.mT, None
        if (numbers.abs() > 0.5).any():
            low, high = _compressed(numbers).aminmax(dim=1)
            hull = torch.stack([low.clamp(max=-0.5), high.clamp(min=0.5)], 1)
        return replace(raw, pulls=pulls, hull=hull, **_standardise(rows))  # type: ignore[arg-type]

    def select(self, task: Tensor) -> Self:
        own = {
            name: part for name, part in vars(self).items() if isinstance(part, Tensor) and name != "contexts"
        }
        return replace(self, **{name: part[task] for name, part in own.items()})  # type: ignore[arg-type]

    def points(self, state: Tensor, action: Tensor) -> Tensor:
        """[tasks, queries, columns] laid out as `Columns` says."""
        (low, high), levels, action = self.space.bounds, self.space.levels, action.to(self.unit.device)
        numbers = (
            action[..., [column for column, level in enumerate(levels) if not level]]
            if any(levels)
            else action
        )
        numbers = (numbers - low) / (high - low) - 0.5
        if self.hull is not None:
            numbers = (_compressed(numbers) - self.hull.mean(1, keepdim=True)) / self.hull.diff(dim=1)
        parts = [
            numbers,
            *(F.one_hot(action[..., at].long(), level) for at, level in enumerate(levels) if level),
        ]
        if self.space.contexts:
            parts.insert(
                0, (state.to(action) - self.contexts[0]) * math.sqrt(UNIFORM_VARIANCE) / self.contexts[1]
            )
        return torch.cat(parts, -1)

    def observations(self, history: History) -> Observations:
        count, reward, classes = history.count.to(self.unit), history.reward.to(self.unit), self.space.classes
        outcome = F.one_hot(reward.long(), classes) if classes else (reward / count.clamp(min=1))[..., None]
        outcome = torch.where(count[..., None] > 0, (outcome - self.centre) / self.unit, 0)
        points = self.points(history.state, history.action)
        return Observations(
            self.columns, points, outcome, count / self.pulls[:, 0], self.outputs, self.extent
        )

    def warp(self, inner: Warp | None) -> Warp | None:
        """The processes' warp, for outcomes in their own units."""
        if self.constant is None:
            return None
        one = torch.ones_like(self.unit)
        inner = inner or Warp(one, one, one, STRAIGHT * one)
        inner, sign, size = inner.map(lambda part: part.mT), self.unit.sign(), self.unit.abs()
        bend = inner.bend.masked_fill(self.constant, STRAIGHT)
        return Warp(sign, sign * self.centre + size * inner.low, size * inner.span, bend)

    def restore(self, inner: Marginals, warp: Warp | None) -> Marginals:
        size, pulls = self.unit.abs(), self.pulls if (self.pulls > 1).any() else None
        mean = torch.addcmul(self.centre, self.unit, inner.mean)
        if self.constant is not None:  # equal outcomes are their own mirror image, so they are also the mean
            mean = self.centre.where(self.constant, mean)
        return Marginals(inner.log_weight, mean, size * inner.sd, size * inner.noise, warp, pulls)


def _compressed(numbers: Tensor) -> Tensor:
    inside = numbers.clamp(-0.5, 0.5)
    return inside + _LINEAR_BEYOND * ((numbers - inside) / _LINEAR_BEYOND).asinh()


def _standardise(rows: Observations) -> dict[str, Tensor]:
    """The scaling that gives the outcomes mean 0, sd 1 and their long tail on top.

    The network therefore sees the same numbers whatever the outcome's origin, unit and sign.
    """
    # So that there is a row.
    real, outcome = F.pad(rows.count > 0, (0, 1)), F.pad(rows.outcome[..., 0], (0, 1))
    share = real.double() / real.sum(1, keepdim=True).clamp(min=1)
    anchor = outcome.gather(1, share.argmax(1, keepdim=True))  # equal outcomes then differ by exactly zero
    centre = anchor + (share * (outcome - anchor)).sum(1, keepdim=True)
    gap = (outcome - centre) * real
    largest = gap.abs().amax(1, keepdim=True)
    sd = largest * (share * (gap / largest).square()).sum(1, keepdim=True).sqrt()
    unit = torch.where(largest > 0, sd, torch.where(centre == 0, 1, centre))
    tie_break = 1e-3 * F.pad(
        rows.hashes(outcomes=False), (0, 1)
    )  # for outcomes with no skew, such as any two
    skew = share * gap / unit * ((gap / unit) ** 2 + tie_break)
    unit = torch.where(skew.sum(1, keepdim=True) < 0, -unit, unit)
    low, high = (gap / unit).aminmax(dim=1)
    extent = torch.stack([low, torch.where(high > low, high - low, 1)], -1)
    return {
        "centre": centre[..., None],
        "unit": unit[..., None],
        "extent": extent,
        "constant": largest[..., None] == 0,
    }
