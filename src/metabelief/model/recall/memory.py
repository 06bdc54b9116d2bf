"""Past tasks, kept in a network's weights, and what they say of any action."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from metabelief.core.numerics.gaussian import Conditioning
from metabelief.core.numerics.similarity import distance, matern, same
from metabelief.priors.past import PastTasks

FEW, _ENOUGH = 24, 48  # past tasks


@dataclass(frozen=True)
class Recalled:
    points: Tensor  # [..., n, inputs]
    shapes: Tensor  # [..., n, past] each past task's value there, in its own sds about its own mean
    novelty: Tensor  # [..., n] from 0 at an action that the past tasks tried, to 1 far from any
    unseen: Tensor  # [..., n, inputs] the levels that no past task tried, and -1 elsewhere

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.points[index], self.shapes[index], self.novelty[index], self.unseen[index])


class Memory(nn.Module):
    anchors: Tensor  # [anchors, inputs]
    shapes: Tensor  # [anchors, past]
    summary: Tensor  # [past, 4] mean, log sd, highest and lowest shape
    weight: Tensor  # [inputs]
    units: Tensor  # centre, spread, the usual sd within a task, the share of an action's own variance, trust

    def __init__(self, levels: tuple[int, ...]) -> None:
        super().__init__()
        self.levels = levels
        self._given: Conditioning | None = None
        for name in ("anchors", "shapes", "summary", "weight", "units"):
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """The sizes come from the log, and so from the weights."""
        for name, held in list(self.named_buffers()):
            setattr(self, name, torch.empty_like(state.get(prefix + name, held), device=held.device))
        self._given = None
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def trust(self) -> float:
        """How much of what training has learned is used. From a few past tasks it would learn their accidents."""
        return float(self.units[4]) if len(self.units) > 4 else 1.0  # a model of version 0.1.0 uses it all

    def store(self, prior: PastTasks) -> None:
        level, size = prior.expected.mean(-1), prior.expected.std(-1, correction=0)
        usable = torch.from_numpy(prior.usable)
        usual = float(prior.values[usable].std(-1, correction=0).median()) + 1e-6
        size = size + 1e-3 * usual  # a task whose actions all did alike has a flat shape
        shapes = (prior.expected - level[:, None]) / size[:, None]
        self.anchors, self.shapes, self.weight = prior.anchors, shapes.T.float(), prior.weight
        self.summary = torch.stack([level, size.log(), shapes.amax(-1), shapes.amin(-1)], -1).float()
        trust = min(max((len(shapes) - FEW) / (_ENOUGH - FEW), 0), 1)
        self.units = torch.tensor([prior.centre, prior.spread, usual, prior.own, trust], dtype=torch.float64)

    def _kernel(self, first: Tensor, second: Tensor) -> Tensor:
        own = self.units[3]
        return (1 - own) * matern(distance(first, second, self.weight, self.levels)) + own * same(
            first, second
        )

    def recall(self, points: Tensor, known: Tensor | None = None) -> Recalled:
        """Kriging from the anchors; in training, from only the `known` ones, to imitate unseen actions."""
        anchors, shapes = (part if known is None else part[known] for part in (self.anchors, self.shapes))
        given = self._given if known is None else None
        if given is None or given.root.device != points.device:
            given = Conditioning.on(self._kernel(anchors, anchors))
            self._given = given if known is None else self._given
        distinct, place = points.flatten(0, -2).unique(dim=0, return_inverse=True)
        exact, nearest = same(distinct, anchors).max(-1)
        recalled, novelty = shapes[nearest].double(), torch.zeros_like(exact, dtype=torch.float64)
        if not exact.all():
            cross = self._kernel(anchors, distinct[~exact])
            weights = given.solve(cross)
            recalled[~exact] = weights.T @ shapes.double()
            novelty[~exact] = (1 - (weights * cross).sum(0)).clamp(min=0).sqrt()
        unseen = torch.full_like(distinct, -1)
        for column in (column for column, level in enumerate(self.levels) if level):
            codes = distinct[:, column]
            unseen[:, column] = torch.where(torch.isin(codes, anchors[:, column]), -1, codes)
        novelty[(unseen >= 0).any(-1)] = 1
        return Recalled(distinct, recalled, novelty, unseen)[place.reshape(points.shape[:-1])]
