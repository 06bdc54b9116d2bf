"""What a belief over feature vectors says of each query on its own."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from metabelief.core.numerics.univariate import Univariate
from metabelief.core.runtime.once import once

LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
STRAIGHT = 1e-9  # the bend of a warp that changes nothing
# of a quantile's bracket, within which the distribution function is then taken to be straight
_BISECTIONS = 20
_ASYMPTOTIC = 1e3  # sds, past which the expected excess is its leading term


def normal_nodes(count: int) -> tuple[Tensor, Tensor]:
    """Gauss–Hermite (nodes, chances) for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return torch.from_numpy(nodes), torch.from_numpy(weights / weights.sum())


_NODES, _CHANCES = normal_nodes(10)


@dataclass(frozen=True)
class Warp:
    """A rising map from outcomes to the scale on which they are normal.

    It is logarithmic over the outcomes seen, from `low` to `low + span` once multiplied by `sign`, and
    straight beyond them, so that it makes no tail heavier than the data do. Fields broadcast against outcomes.
    """

    sign: Tensor
    low: Tensor
    span: Tensor
    bend: Tensor  # above 0; the slope at `low` is 1 + bend times that at the other end

    def map(self, change: Any) -> Self:
        return type(self)(change(self.sign), change(self.low), change(self.span), change(self.bend))

    @once
    def _gain(self) -> Tensor:
        return torch.log1p(self.bend)

    def forward(self, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """The warped outcome, and the logarithm of the map's slope there."""
        place = self.bend * ((self.sign * outcome - self.low) / self.span)
        inside = place.clamp(min=0).minimum(self.bend)
        log = torch.log1p(inside)
        bent = torch.addcdiv(log, place - inside, 1 + inside) / self._gain
        return self.sign * torch.addcmul(self.low, self.span, bent), torch.log(self.bend / self._gain) - log

    def inverse(self, latent: Tensor) -> Tensor:
        place = (self.sign * latent - self.low) / self.span
        inside = place.clamp(0, 1)
        grown = torch.expm1(self._gain * inside)
        return self.sign * (
            self.low + self.span * (grown + (place - inside) * self._gain * (1 + grown)) / self.bend
        )

    def derivatives(self, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """Of both results of `forward`, by the logarithm of the bend, for outcomes within the span."""
        place = self.bend * ((self.sign * outcome - self.low) / self.span).clamp(0, 1)
        own, whole = place / (1 + place), self.bend / (1 + self.bend) / self._gain
        return self.sign * self.span / self._gain * (own - torch.log1p(place) * whole), 1 - whole - own


@dataclass(frozen=True)
class Marginals:
    """A mixture of normals at each query. Fields are [tasks, queries, components]."""

    log_weight: Tensor
    mean: Tensor
    sd: Tensor  # epistemic: of the mean reward
    noise: Tensor  # aleatoric: the sd of one outcome about it
    warp: Warp | None = None  # if given, the above describe the warped outcome; [tasks, 1, components]
    pulls: Tensor | None = None  # [tasks, 1, 1] if given, with a warp, `noise` is that of a mean of so many

    def value(self) -> "NormalMixture":
        """The distribution of the mean reward."""
        return NormalMixture(self.log_weight, self.mean, self.sd, self.warp)

    def outcome(self) -> "NormalMixture":
        """The distribution of one more outcome."""
        row = NormalMixture(self.log_weight, self.mean, torch.hypot(self.sd, self.noise), self.warp)
        if self.pulls is None or self.warp is None:
            return row
        # The warp describes means of many pulls. One pull's far wider noise is added outside it.
        (mean, epistemic), (_, total), summed = self.value().moments, row.moments, self.pulls > 1
        sd = (epistemic + self.pulls * (total - epistemic).clamp(min=0)).sqrt()
        straight = replace(self.warp, bend=self.warp.bend.masked_fill(summed, STRAIGHT))
        return NormalMixture(
            self.log_weight, mean.where(summed, row.loc), sd.where(summed, row.scale), straight
        )

    def cpu(self) -> Self:
        if self.mean.is_cpu:
            return self
        moved = {name: part.cpu() for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, warp=self.warp and self.warp.map(Tensor.cpu), **moved)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """One result from those for consecutive runs of queries."""
        if len(parts) == 1:
            return parts[0]
        names = ("log_weight", "mean", "sd", "noise")
        joined: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts], 1) for name in names
        }
        return replace(parts[0], **joined)


class NormalMixture(Univariate):
    """A mixture, along the last axis, of normals that may each be warped."""

    def __init__(self, log_weight: Tensor, loc: Tensor, scale: Tensor, warp: Warp | None = None) -> None:
        self.log_weight, self.loc, self.scale = torch.broadcast_tensors(log_weight, loc, scale)
        self.warp = warp
        super().__init__(self.loc.shape[:-1], validate_args=False)

    def __getitem__(self, task: int) -> Self:
        warp = self.warp and self.warp.map(lambda part: part[task])
        return type(self)(self.log_weight[task], self.loc[task], self.scale[task], warp)

    def pick(self, component: Tensor, score: Tensor) -> Tensor:
        """The outcome that lies `score` sds above the centre of `component`. Both are [..., *batch_shape]."""

        def own(part: Tensor) -> Tensor:
            if part.shape[-1] == 1:
                return part[..., 0]
            return part.expand(*component.shape, -1).gather(-1, component[..., None])[..., 0]

        latent = torch.addcmul(own(self.loc), own(self.scale), score)
        return self.warp.map(own).inverse(latent) if self.warp else latent

    def at(self, score: Tensor | float) -> Tensor:
        """[..., components] the outcome that lies `score` sds above each component's centre."""
        latent = self.loc + self.scale * score
        return self.warp.inverse(latent) if self.warp else latent

    def _score(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """`value` in each component's sds, and the log of that sd in the outcome's units."""
        value = torch.as_tensor(value, dtype=self.loc.dtype, device=self.loc.device)[..., None]
        if self.warp is None:
            return (value - self.loc) / self.scale, self.scale.log()
        latent, log_slope = self.warp.forward(value)
        return (latent - self.loc) / self.scale, self.scale.log() - log_slope

    @once
    def moments(self) -> tuple[Tensor, Tensor]:
        """[..., components] each one's mean and variance."""
        if self.warp is None:
            return self.loc, self.scale**2
        nodes, chances = (part.to(self.loc).view(-1, *[1] * self.loc.ndim) for part in (_NODES, _CHANCES))
        outcomes = self.at(nodes)
        mean = (chances * outcomes).sum(0)
        return mean, (chances * (outcomes - mean).square()).sum(0)

    @property
    def mean(self) -> Tensor:
        return (self.log_weight.exp() * self.moments[0]).sum(-1)

    @property
    def variance(self) -> Tensor:
        means, variances = self.moments
        return (self.log_weight.exp() * (variances + (means - self.mean[..., None]) ** 2)).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        score, log_sd = self._score(value)
        return (self.log_weight - score**2 / 2 - log_sd).logsumexp(-1) - LOG_ROOT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return (self.log_weight.exp() * torch.special.ndtr(self._score(value)[0])).sum(-1)

    def icdf(self, value: Tensor) -> Tensor:
        chance = torch.as_tensor(value, dtype=self.loc.dtype, device=self.loc.device)
        low, high = self.at(torch.special.ndtri(chance)[..., None]).aminmax(dim=-1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < chance
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        first, last = self.cdf(torch.stack([low, high]))
        return low.where(
            low == high, low.lerp(high, ((chance - first) / (last - first)).nan_to_num(0.5).clamp(0, 1))
        )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        component = Categorical(logits=self.log_weight).sample(sample_shape)
        return self.pick(component, torch.randn_like(component, dtype=self.loc.dtype))

    def log_improvement(self, best: Tensor) -> Tensor:
        """log E[max(value − best, 0)], finite however far below `best` the value lies.

        A warp is taken to go straight on from `best`, as it does beyond the outcomes seen.
        """
        score, log_sd = self._score(best)
        return (self.log_weight + log_sd + log_excess(score)).logsumexp(-1)


def log_excess(score: Tensor) -> Tensor:
    """log E[max(Z − score, 0)] for a standard normal Z."""
    size = score.abs()
    near = size.clamp(max=_ASYMPTOTIC)
    ratio = torch.log1p(-near * math.sqrt(math.pi / 2) * torch.special.erfcx(near / math.sqrt(2)))
    tail = (
        torch.where(size < _ASYMPTOTIC, ratio, -2 * size.clamp(min=_ASYMPTOTIC).log())
        - size**2 / 2
        - LOG_ROOT_TAU
    )
    return torch.where(score >= 0, tail, (size + tail.exp()).log())


@dataclass(frozen=True)
class Labels:
    """A Dirichlet over each query's class probabilities."""

    concentration: Tensor  # [tasks, queries, classes]

    @property
    def probs(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    def cpu(self) -> Self:
        return type(self)(self.concentration.cpu())

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(torch.cat([part.concentration for part in parts], 1))
