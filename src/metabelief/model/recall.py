"""The network for logs whose actions mean the same in every task.

It attends over the past tasks, regresses the results so far on those that it attends to, and turns what the heads
say of each action into a mixture of normals. No layer sees which action or task it is looking at, so a few tasks
suffice to train it. In training, a task is never in the memory that predicts it.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from metabelief.beliefs.marginals import Marginals
from metabelief.core.features import Features
from metabelief.core.similarity import same
from metabelief.core.space import Space
from metabelief.histories.recall import episodes
from metabelief.model.memory import Memory, Recalled
from metabelief.model.network import Network
from metabelief.model.recall_belief import RecallBelief
from metabelief.model.regression import Heads, Regression
from metabelief.priors.base import Prior, take
from metabelief.priors.past import PastTasks

_PAIR_FEATURES, _HEAD_FEATURES, _TASK_FEATURES = 11, 11, 10
_TAIL = 2.0  # the weight of the score for results above the best so far, which decisions turn on


@dataclass(frozen=True)
class Lesson:
    table: Recalled  # [points]
    usable: Tensor  # [tasks, past]
    tried: Tensor  # [tasks, n] rows of the table
    moments: Tensor  # [tasks, n, 4]
    asked: Tensor  # [tasks, queries]
    truth: Tensor  # [tasks, queries] mean rewards
    noise: Tensor  # [tasks]


@dataclass(frozen=True)
class Context:
    """Results so far, as the network has read them. Rewards are in the memory's units."""

    fit: Regression
    results: Tensor  # [tasks, n]
    mean: Tensor  # [tasks, 1] of the results
    best: Tensor  # [tasks, 1]
    at_best: Tensor  # [tasks, 1, past] each past task's shape at the best action so far
    past_best: Tensor  # [tasks, 1, past] its own best among the actions tried


class RecallNetwork(Network):
    lessons_per_draw = 8
    batch_size = 24
    lr = 4e-3

    def __init__(
        self, space: Space, *, width: PositiveInt = 64, heads: PositiveInt = 3, components: PositiveInt = 4
    ) -> None:
        super().__init__()
        if not isinstance(space, Features):
            raise ValueError(
                "network=recall is for logs of real rewards whose actions are given as data.action"
            )
        self.memory, self.heads = Memory(space.levels), Heads(heads, space.inputs)
        self.recallable: Tensor | None = None  # [past] if only some tasks are to be remembered
        self.attend = nn.Sequential(
            nn.Linear(_PAIR_FEATURES, 24), nn.SiLU(), nn.Linear(24, heads, bias=False)
        )
        self.embed = nn.Linear(heads * _HEAD_FEATURES + _TASK_FEATURES, width)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.read = nn.Linear(width, components * (heads + 5))
        nn.init.zeros_(self.read.weight)
        start = torch.zeros(components, heads + 5)
        start[:, 1], start[:, 2] = (
            torch.linspace(0.3, -0.3, components),
            torch.linspace(-0.7, 0.5, components),
        )
        self.read.bias = nn.Parameter(start.flatten())

    def tables(self) -> list[nn.Parameter]:
        return list(self.heads.parameters())

    def read_outs(self) -> list[Tensor]:
        return [self.read.weight]

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        prior = _past(prior)
        self.memory.store(prior)
        noise = (prior.noise_sd / (prior.values.std(-1, correction=0).mean(-1) + 1e-9))[
            prior.drawn
        ].median() ** 2
        self.heads.expect_noise(float(noise))

    def recalling(self, tasks: np.ndarray) -> Self:
        """The same network, remembering only the flagged `tasks`."""
        other = copy.copy(self)
        other.recallable = torch.from_numpy(tasks[: self.memory.shapes.shape[1]])
        return other

    def encode(self, seen: Recalled, moments: Tensor, usable: Tensor) -> Context:
        count, _, results, _ = moments.unbind(-1)
        live, usual = (count > 0).double(), self.memory.units[2]
        n = live.sum(-1, keepdim=True)
        share = live / n.clamp(min=1)
        mean = (share * results).sum(-1, keepdim=True)
        gaps = (results - mean) * live
        scatter = gaps.square().sum(-1, keepdim=True)
        best, leader = results.masked_fill(count == 0, -torch.inf).max(-1, keepdim=True)
        best = torch.where(n > 0, best, 0)

        shapes, kind = seen.shapes, seen.shapes.dtype
        levels, log_sizes, tops, _ = self.memory.summary.to(kind).unbind(-1)
        at_best = shapes.take_along_dim(leader[..., None], 1) * (n > 0)[..., None]
        past_best = shapes.masked_fill((count == 0)[..., None], -torch.inf).amax(1, keepdim=True)
        past_best = past_best.nan_to_num(neginf=-1)
        past_mean = share.to(kind)[:, None] @ shapes
        centred = (shapes - past_mean) * live.to(kind)[..., None]
        past_scatter = centred.square().sum(1)
        # Distances below the best, compressed, so that one bad result does not decide what a task resembles.
        sd = (scatter / n.clamp(min=1)).sqrt() + 1e-4 * usual
        near_top = -((best - results) / sd).clamp(min=0).mul(10).log1p().to(kind)
        past_sd = (past_scatter / n.clamp(min=1).to(kind)).sqrt()[:, None] + 1e-3
        past_near_top = -((past_best - shapes) / past_sd).clamp(min=0).mul(10).log1p()
        known, several = (n > 0).to(kind), (n > 1).to(kind)
        likeness = [
            _correlation(a, b, share.to(kind))
            for a, b in ((gaps.to(kind), shapes), (near_top, past_near_top))
        ]
        ratio = (sd.log().to(kind) - past_sd[:, 0].log() - log_sizes) * several
        pairs = [
            *likeness,
            *(-(1.02 - part).log() * n.clamp(max=60).sqrt().to(kind) / 3 for part in likeness),
            ratio.abs().clamp(max=5),
            ((mean.to(kind) - levels - log_sizes.exp() * past_mean[:, 0]) / usual.to(kind)).abs().asinh()
            * known,
            ((best.to(kind) - levels - log_sizes.exp() * past_best[:, 0]) / usual.to(kind))
            .abs()
            .mul(3)
            .asinh()
            * known,
            (past_best - at_best)[:, 0].mul(5).asinh() * known,
            (tops - past_best[:, 0]).mul(5).asinh(),
            1 / (1 + n.to(kind)),
            several,
        ]
        logits = self.attend(torch.stack(torch.broadcast_tensors(*pairs), -1).float()).mT
        attention = logits.masked_fill(~usable[:, None], -1e4).to(kind).softmax(-1)
        rough = ((scatter + usual**2) / n.clamp(min=1)).sqrt()[:, 0]
        fit = Regression(self.heads, self.memory, attention, seen, moments, rough)
        return Context(fit, results, mean, best, at_best, past_best)

    def decode(self, context: Context, asked: Recalled) -> Marginals:
        fit, best = context.fit, context.best[:, None]
        side = fit.side(asked)
        cross, white = fit.whitened(side)
        means, variances = fit.predict(side, white)
        sds = fit.size * variances.sqrt()
        unit = fit.size.log().mean(1, keepdim=True).exp()
        mean, sd = means.mean(1, keepdim=True), sds.log().mean(1, keepdim=True).exp()
        n = fit.live.sum(-1, keepdim=True)
        best = torch.where(n > 0, best, mean.detach())

        # The result of the most similar action tried: neighbours often tie.
        own = fit.covariance_diagonal(fit.seen)
        apart = (own[..., None] + fit.covariance_diagonal(side)[:, :, None] - 2 * cross).mean(1).clamp(
            min=0
        ) + 1e-3
        pull = fit.live[:, 0, :, None] / apart**3
        neighbour = torch.where(
            n > 0, (context.results[:, None] @ pull) / (pull.sum(1, keepdim=True) + 1e-30), mean
        )
        nearness = (pull.sum(1, keepdim=True) + 1e-3).log() / 6
        # The more an action's own results say, the less the layers may move its prediction.
        tried = same(fit.seen.at.points, asked.points)[:, None] & fit.live[..., None]
        free = (1 - (variances * (tried / fit.errors[..., None]).sum(-2)).mean(1, keepdim=True)).clamp(0, 1)

        gain = asked.shapes - context.past_best
        lead = asked.shapes - context.at_best
        votes = [
            fit.attention @ part.mT
            for part in (gain.clamp(min=0), torch.sigmoid(30 * gain), (5 * lead).asinh())
        ]
        by_head = [
            ((means - best) / unit * 3).asinh(),
            ((means - best) / sds).asinh(),
            (means - mean) / sd,
            (sds / unit).log().clamp(min=-5),
            side.mean,
            (side.variance + 1e-3).log() / 2,
            (fit.size / unit).log(),
            fit.misfit.log(),
            (votes[0] + 1e-3).log() / 2 + 2,
            3 * votes[1],
            votes[2],
        ]
        by_task = [
            n.clamp(max=60).log1p() - 2,
            n == 0,
            (unit / self.memory.units[2]).log().clamp(-4, 4),
            best.clamp(-4, 4),
            mean.clamp(-4, 4),
            ((best - context.mean[:, None]) / unit * 3).asinh() * (n > 0),
            ((neighbour - mean) / sd).asinh(),
            nearness,
            2 * asked.novelty[:, None],
            1 - free,
        ]
        features = torch.cat(
            [part.float().expand(-1, -1, mean.shape[-1]) for part in (*by_head, *by_task)], 1
        )
        hidden = self.embed(features.mT.clamp(-8, 8))
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        raw = self.read(hidden).unflatten(-1, (-1, means.shape[1] + 5)).double()
        options = (torch.cat([means, best.expand_as(mean), neighbour], 1) - mean).mT[:, :, None]
        mean, sd, free = mean.mT, sd.mT, free.mT
        shift = sd * raw[..., 1] + (
            raw[..., 3:] * (6 * sd[..., None]) * torch.tanh(options / (6 * sd[..., None]))
        ).sum(-1)
        noise = (fit.size * fit.noise.sqrt()).log().mean(1, keepdim=True).exp()
        spread = sd * (free * raw[..., 2].clamp(-3.5, 3)).exp()
        return Marginals(raw[..., 0].log_softmax(-1), mean + free * shift, spread, noise.expand_as(spread))

    def lessons(self, prior: Prior, size: int, rng: np.random.Generator) -> Iterator[Lesson]:
        prior, memory = _past(prior), copy.deepcopy(self.memory).cpu()
        if memory.shapes.T.shape != prior.expected.shape or float(memory.units[0]) != prior.centre:
            raise ValueError("init: that model remembers the tasks of another log; train without it")
        table = memory.recall(prior.points, _known(memory, rng))
        table = replace(table, shapes=table.shapes.float())
        past, drawn = np.arange(len(prior.expected)), prior.sample_tasks(size * self.lessons_per_draw, rng)
        for start in range(0, size * self.lessons_per_draw, size):
            tasks = take(drawn, slice(start, start + size))
            usable = prior.usable[past] & (tasks["sources"][..., None] != past).all(1)
            thinned = usable & (rng.random(usable.shape) < rng.uniform(0.6, 1.4, (size, 1)))
            usable = np.where(thinned.any(-1, keepdims=True), thinned, usable)
            tried, moments, asked = episodes(tasks, table.shapes.numpy(), usable, rng)
            truth = np.take_along_axis(tasks["values"], asked, 1)
            # A row of padding keeps every tensor from being empty.
            tried, moments = np.pad(tried, ((0, 0), (0, 1))), np.pad(moments, ((0, 0), (0, 1), (0, 0)))
            yield Lesson(
                table, *map(torch.from_numpy, (usable, tried, moments, asked, truth, tasks["noise"]))
            )

    def loss(self, lesson: Lesson) -> Tensor:
        with torch.autocast(lesson.truth.device.type, enabled=False):
            context = self.encode(lesson.table[lesson.tried], lesson.moments, lesson.usable)
            marginals = self.decode(context, lesson.table[lesson.asked])
            law, truth = marginals.value(), lesson.truth
            density = law.log_prob(truth)
            # A censored likelihood is a proper score too.
            below = (
                law.log_weight + torch.special.log_ndtr((context.best[..., None] - law.loc) / law.scale)
            ).logsumexp(-1)
            tail = torch.where(truth > context.best, density, below)
            ratio = (lesson.noise + 1e-9) / marginals.noise[:, 0, 0]
            return -(density + _TAIL * tail).mean() + 0.1 * ratio.log().square().add(1).sqrt().mean()

    def belief(self, space: Space, tasks: int | None) -> RecallBelief:
        assert isinstance(space, Features)
        if [bool(level) for level in space.levels] != [bool(level) for level in self.memory.levels]:
            raise ValueError(f"this model was trained on inputs with levels {list(self.memory.levels)}")
        return RecallBelief.start(self, space, tasks)


def _past(prior: Prior) -> PastTasks:
    if not isinstance(prior, PastTasks):
        raise ValueError("network=recall remembers past tasks, so it trains only on a log")
    return prior


def _known(memory: Memory, rng: np.random.Generator) -> Tensor | None:
    """Now and then, hide a level or a few actions from the memory."""
    if rng.random() > 0.25:
        return None
    column = int(rng.integers(len(memory.levels)))
    codes = memory.anchors[:, column].long() if memory.levels[column] else torch.arange(len(memory.anchors))
    number = int(codes.max()) + 1
    known = ~torch.isin(codes, torch.from_numpy(rng.choice(number, 1 + number // 6, replace=False)))
    return known if known.any() else None


def _correlation(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """[tasks, past] of [tasks, n] with [tasks, n, past], each row weighted by its `share`."""
    first = first - (share * first).sum(-1, keepdim=True)
    second = second - share[:, None] @ second
    norms = (share * first**2).sum(-1, keepdim=True) * (share[:, None] @ second**2)[:, 0]
    return (((share * first)[:, None] @ second)[:, 0] / (norms + 1e-14).sqrt()).clamp(-1, 1)
