"""The network for feature vectors: a transformer that tunes least-squares heads, and a readout of each query."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from metabelief.beliefs.base import Belief, batch_size
from metabelief.beliefs.marginals import Labels, Marginals, Warp
from metabelief.core.features import Features
from metabelief.core.history import History
from metabelief.core.space import Space
from metabelief.histories.features import LABELS, Lesson, lesson, with_strays
from metabelief.model.gp.kernel import DIALS, Columns, Kernel
from metabelief.model.gp.readouts import LabelReadout, RealReadout
from metabelief.model.gp.ridge import Heads, Rows
from metabelief.model.gp.tuner import Tuner
from metabelief.model.network import Network
from metabelief.priors.base import Prior
from metabelief.priors.features import feature_prior

TUNED_ROWS = 256  # the dials are set from at most this many rows, though the heads then solve on all
ENSEMBLE_ROWS = 512  # past this many, only the best head is kept
_OUTLIER = 8.0  # nats, past which a loss grows only as its logarithm


@dataclass(frozen=True)
class Encoded:
    """A context, ready for queries. The heads see (outcome − centre) / unit; a class is one-hot."""

    heads: Heads
    log_weight: Tensor  # [tasks, heads]
    summary: Tensor  # [tasks, heads, width]
    centre: Tensor  # [tasks, 1, outputs]
    unit: Tensor  # [tasks, 1, 1]; negative where the outcomes are flipped
    pulls: Tensor  # [tasks, 1] how many the heads count as one

    def select(self, task: Tensor) -> Self:
        heads = self.heads.select(task, torch.arange(self.log_weight.shape[1], device=task.device)[None])
        own = (self.log_weight, self.summary, self.centre, self.unit, self.pulls)
        return type(self)(heads, *(part[task] for part in own))


class FeatureNetwork(Network):
    """Settings:

    heads: least-squares heads, each a component of the predictive.
    layers: rounds in which the transformer moves their dials.
    neighbours: rows that softmax components may copy from; not for classes or scale-free outcomes.
    rows, targets: the longest training context, and the queries that score each.
    adaptive: the share of training histories whose inputs follow the outcomes.
    strays: the share of training tasks that are distorted, so that data can overrule a wrong prior.
    plain: heads have only a reach, a signal and a noise, without the rough and the trend terms.
    shortcut: differentiate only the last round of regressions. A step takes half as long, but is biased.
    """

    batch_size, lr = 32, 4e-3

    def __init__(
        self,
        space: Space,
        heads: PositiveInt = 4,
        layers: NonNegativeInt = 2,
        width: PositiveInt = 32,
        neighbours: NonNegativeInt = 6,
        rows: Annotated[int, Field(ge=4)] = 64,
        targets: PositiveInt = 32,
        adaptive: Annotated[float, Field(ge=0, le=1)] = 0.5,
        strays: Annotated[float, Field(ge=0, le=1)] = 0.02,
        plain: bool = False,
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(space, Features):
            raise ValueError("this network is for feature vectors, and the prior is tabular")
        self.rows, self.targets, self.adaptive, self.space = rows, targets, adaptive, space
        self.strays, self.plain, self.shortcut = strays, plain, shortcut
        named = space.max_inputs is None
        self.tuner = Tuner(heads, layers, width, 32, named * (space.contexts + space.inputs), plain)
        place = named * (space.contexts + space.levels.count(0))
        self.readout = (
            LabelReadout(32)
            if space.classes
            else RealReadout(32, 0 if space.scale_free else neighbours, place)
        )
        self.trust = nn.Parameter(torch.tensor(0.4))  # how far the heads' evidence decides their weights
        self.register_buffer("outcome_scale", torch.tensor([0.0, 1.0], dtype=torch.float64))
        self.register_buffer("context_scale", torch.tensor([[0.0], [1.0]]).double().repeat(1, space.contexts))

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        seen = lesson(feature_prior(prior), np.full(256, 8), 1, rng, adaptive=0).seen
        for name, sample in {"outcome_scale": seen.reward, "context_scale": seen.state}.items():
            if sample.numel():
                sd = sample.std((0, 1))
                self.get_buffer(name).copy_(torch.stack([sample.mean((0, 1)), torch.where(sd > 0, sd, 1)]))

    def tables(self) -> list[nn.Parameter]:
        return [
            value
            for name, value in self.named_parameters()
            if name.endswith((".start", ".nudges", ".noise", "trust"))
        ]

    def read_outs(self) -> list[Tensor]:
        return [self.get_parameter("tuner.close.4.weight")]

    def lessons(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[Lesson]:
        longest = round(4 + (self.rows - 4) * rng.random() ** 1.5)
        shortest = longest // 2 if longest > 12 else 2 * self.space.scale_free
        lengths = np.r_[longest, rng.integers(shortest, longest + 1, size - 1)]
        drawn = lesson(feature_prior(prior).varied(rng), lengths, self.targets, rng, adaptive=self.adaptive)
        free = self.space.scale_free or self.space.classes
        yield drawn if free else with_strays(drawn, self.strays, rng)

    def loss(self, lesson: Lesson) -> Tensor:
        classes = lesson.outcome.shape[-1] if self.space.classes else 0
        levels = tuple(lesson.levels.tolist())
        space = replace(
            self.space,
            inputs=len(levels),
            levels=levels,
            classes=classes,
            actions=levels[0] * bool(self.space.actions),
        )
        with torch.autocast(self.device.type, enabled=False):
            distribution = self.answer(space, self.encode(space, lesson.seen), lesson.state, lesson.action)
        if isinstance(distribution, Labels):
            alpha, total = distribution.concentration, distribution.concentration.sum(-1)
            block = (
                (torch.lgamma(alpha + lesson.outcome) - alpha.lgamma()).sum(-1)
                - torch.lgamma(total + LABELS)
                + total.lgamma()
            )
            return -(block / LABELS + (lesson.mean * distribution.probs.log()).sum(-1)).mean() / 2
        # The noise-free value is scored too, or noise and ignorance could stand in for each other.
        losses = -torch.stack(
            [distribution.outcome().log_prob(lesson.outcome), distribution.value().log_prob(lesson.mean)]
        )
        losses = torch.where(
            losses > _OUTLIER, _OUTLIER * (1 + (losses.clamp(min=_OUTLIER) / _OUTLIER).log()), losses
        )
        return 0.75 * losses[0].mean() + 0.25 * losses[1].mean()

    def belief(self, space: Space, tasks: int | None) -> Belief:
        from metabelief.model.gp.belief import LearnedFeatureBelief

        assert isinstance(space, Features)
        return LearnedFeatureBelief(self, space, tasks, space.empty_history(batch_size(tasks)))

    def points(self, space: Features, state: Tensor, action: Tensor) -> Tensor:
        """[tasks, queries, columns] laid out as `Columns` says."""
        (low, high), (centre, sd), action = (
            space.bounds,
            self.get_buffer("context_scale"),
            action.to(self.device),
        )
        numbers = [column for column, level in enumerate(space.levels) if not level]
        parts = [
            (state.to(self.device) - centre) / (sd * math.sqrt(12)),
            (action[..., numbers] - low) / (high - low) - 0.5,
        ]
        parts += [
            F.one_hot(action[..., column].long(), level) for column, level in enumerate(space.levels) if level
        ]
        return torch.cat(parts, -1)

    def _rows(self, space: Features, history: History, centre: Tensor, unit: Tensor, pulls: Tensor) -> Rows:
        count, reward = history.count.to(self.device), history.reward.to(self.device)
        outcome = (
            F.one_hot(reward.long(), space.classes)
            if space.classes
            else (reward / count.clamp(min=1))[..., None]
        )
        outcome = torch.where(count[..., None] > 0, (outcome - centre) / unit, 0)
        return Rows(self.points(space, history.state, history.action), outcome, count / pulls)

    def encode(self, space: Features, history: History) -> Encoded:
        zero = torch.zeros(len(history.count), 1, 1, dtype=torch.float64, device=self.device)
        # With no scale for outcomes there is none for a pull either: a mean over 2,000 visitors may be as
        # noisy as one measurement. So the prior's noise is taken to be that of a usual row.
        pulls = history.usual_count().to(self.device) if space.scale_free else zero[:, 0] + 1
        raw, outputs, extent = self._rows(space, history, zero, zero + 1, pulls), zero[:, 0, 0] + 1, None
        if space.classes:
            seen = (raw.outcome.sum(1, keepdim=True) > 0).double()
            centre, unit = seen / seen.sum(-1, keepdim=True).clamp(min=2), zero + 0.5
            outputs = (seen.sum((1, 2)) - 1).clamp(min=1)
        elif space.scale_free:
            centre, unit, extent = _standardise(raw)
        else:
            centre, unit = (zero + part for part in self.get_buffer("outcome_scale"))
        rows = replace(raw, outcome=(raw.outcome - centre) / unit * (raw.count[..., None] > 0))
        columns, sample = (
            _columns(space, self.device, curved=not (space.classes or self.plain)),
            _thinned(rows),
        )
        dials, log_prior, summary = self.tuner(
            self._facts(space, columns, sample),
            lambda dials: Heads.fit(Kernel(columns, dials), extent, outputs, sample),
            self.shortcut,
        )
        if rows.count.shape[1] > ENSEMBLE_ROWS:
            best = (
                log_prior + self.trust * Heads.fit(Kernel(columns, dials), extent, outputs, sample).evidence
            ).argmax(1)
            place = torch.arange(len(best), device=self.device)[:, None], best[:, None]
            dials, log_prior, summary = dials[place], log_prior[place], summary[place]
        heads = Heads.fit(Kernel(columns, dials), extent, outputs, rows)
        if sample is not rows and not (space.scale_free or space.classes):
            # A few rounds cannot take the dials far from the prior, so a long history sets their scale itself.
            heads = heads.rescaled((rows.count > 0).sum(-1) > TUNED_ROWS)
        log_weight = (log_prior + self.trust * heads.evidence).log_softmax(-1)
        return Encoded(heads, log_weight, summary, centre, unit, pulls)

    def _facts(self, space: Features, columns: Columns, rows: Rows) -> Tensor:
        """[tasks, dials, FACTS] of each input, and of the context's size."""
        shown = (rows.count > 0)[..., None].double()
        seen = shown.sum(1)
        centre = (rows.points * shown).sum(1) / seen.clamp(min=1)
        variance = (
            ((rows.points - centre[:, None]).square() * shown).sum(1) / seen.clamp(min=1) @ columns.owner
        )
        levels = columns.owner.sum(0)
        spread = (12 * variance + 0.01).log() / 3
        own = torch.stack(torch.broadcast_tensors(spread, levels.log() / 2), -1)
        sizes = [math.log(len(levels)) / 2, math.log(max(space.classes, 1)) / 2]
        shared = [
            seen.clamp(2 * space.scale_free, self.rows).log1p() / 2 - 1,
            spread.mean(-1, keepdim=True),
            *(seen * 0 + size for size in sizes),
        ]
        own = F.pad(own, (0, 0, 0, DIALS))
        return torch.cat([own, torch.stack(shared, -1).expand(-1, own.shape[1], -1)], -1).float()

    def extend(self, space: Features, encoded: Encoded, history: History) -> Encoded:
        """Add rows to the heads' regressions, and reweight the heads by how well each foresaw them."""
        heads = encoded.heads.extend(self._rows(space, history, encoded.centre, encoded.unit, encoded.pulls))
        log_weight = (encoded.log_weight + heads.evidence - encoded.heads.evidence).log_softmax(-1)
        return replace(encoded, heads=heads, log_weight=log_weight)

    def answer(self, space: Features, encoded: Encoded, state: Tensor, action: Tensor) -> Marginals | Labels:
        """The distribution at each query, in the outcome's own units."""
        distribution = self.readout(
            encoded.heads, encoded.log_weight, encoded.summary, self.points(space, state, action)
        )
        if isinstance(distribution, Labels):
            return distribution
        centre, unit, size, warp = encoded.centre, encoded.unit, encoded.unit.abs(), distribution.warp
        warp = warp and Warp(unit.sign(), unit.sign() * centre + size * warp.low, size * warp.span, warp.bend)
        pulls = encoded.pulls[..., None] if (encoded.pulls > 1).any() else None
        return Marginals(
            distribution.log_weight,
            centre + unit * distribution.mean,
            size * distribution.sd,
            size * distribution.noise,
            warp,
            pulls,
        )


def _columns(space: Features, device: torch.device, *, curved: bool) -> Columns:
    levels = (0,) * space.contexts + space.levels
    owners = [index for index, level in enumerate(levels) if not level]
    owners += [index for index, level in enumerate(levels) for _ in range(level)]
    owner = torch.eye(len(levels), dtype=torch.float64)[owners].to(device)
    return Columns(levels.count(0), owner, curved)


def _thinned(rows: Rows) -> Rows:
    if rows.count.shape[1] <= TUNED_ROWS:
        return rows
    rank = rows.lots() + 4 * (rows.count == 0)
    return rows[torch.arange(len(rank), device=rank.device)[:, None], rank.argsort(-1)[:, :TUNED_ROWS]]


def _standardise(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """The centre and unit that give the outcomes mean 0, sd 1 and their long tail on top; then their extent.

    The network therefore sees the same numbers whatever the outcome's origin, unit and sign.
    """
    shown = F.pad(rows.count > 0, (0, 1))  # a spare row, so that there is always one
    outcome, share = (
        F.pad(rows.outcome[..., 0], (0, 1)),
        shown.double() / shown.sum(1, keepdim=True).clamp(min=1),
    )
    anchor = outcome.gather(1, share.argmax(1, keepdim=True))  # equal outcomes then differ by exactly zero
    centre = anchor + (share * (outcome - anchor)).sum(1, keepdim=True)
    gap = (outcome - centre) * shown
    largest = gap.abs().amax(1, keepdim=True)
    sd = largest * (share * (gap / largest).square()).sum(1, keepdim=True).sqrt()
    unit = torch.where(largest > 0, sd, torch.where(centre == 0, 1, centre))
    skew = share * ((gap / unit) ** 3 + 1e-3 * gap / unit * F.pad(rows.lots(outcomes=False), (0, 1)))
    unit = torch.where(skew.sum(1, keepdim=True) < 0, -unit, unit)
    low, high = (gap / unit).aminmax(dim=1)
    return centre[..., None], unit[..., None], torch.stack([low, torch.where(high > low, high - low, 1)], -1)
