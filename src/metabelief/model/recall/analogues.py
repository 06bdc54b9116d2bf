"""Analogue forecasts: an action will beat the best so far by as much as it did in a past task.

The expected improvement under them alone, with equal weights, ranks actions as the greedy portfolio of the past tasks
does. Nothing here is learned, so no amount of training on a few tasks can spoil it.
"""

import math

import torch
from torch import Tensor

from metabelief.beliefs.marginals import LOG_ROOT_TAU, Marginals
from metabelief.model.recall.belief import Encoded
from metabelief.model.recall.memory import Memory, Recalled

_SHARE = 0.6  # of the prediction, at most
_RESULTS, _NOISE = 10, 0.1  # the results, and their noise variance over the task's, at which it has halved
_BANDWIDTH, _SHRINKAGE = 0.1, 0.15  # as a share of a task's range; towards the mean of the past tasks


def with_analogues(
    marginals: Marginals, encoded: Encoded, asked: Recalled, memory: Memory, free: Tensor
) -> Marginals:
    """Two more components: the analogues above the best result, and those below. `free` is [tasks, queries, 1]."""
    fit, own, usable = encoded.fit, encoded.own, encoded.usable[:, None]
    if memory.trust == 1:
        return marginals
    noise = (fit.errors * fit.observed).mean(1, keepdim=True).sum(-1, keepdim=True) / own.n.clamp(min=1)
    share = _SHARE * (1 - memory.trust) * (own.n > 0) / (1 + (own.n / _RESULTS) ** 2) / (1 + noise / _NOISE)
    share = share * free * (1 - asked.novelty[..., None])

    top, bottom = memory.summary[:, 2:].double().T
    span, even = (top - bottom).clamp(min=1), usable / usable.sum(-1, keepdim=True)
    now, seen = (shapes / span for shapes in (asked.shapes, encoded.past.values))
    now, seen = (part.lerp((part * even).sum(-1, keepdim=True), _SHRINKAGE) for part in (now, seen))
    gain = now - seen.masked_fill(~fit.observed.mT, -1).amax(1, keepdim=True)
    sides = _sides(gain / _BANDWIDTH, _weights(encoded, memory))
    chance, mean, sd = (torch.stack(part, -1) for part in zip(*sides, strict=True))
    unit = _BANDWIDTH * (span * even).sum(-1, keepdim=True) * fit.size.log().mean(1, keepdim=True).exp()
    return Marginals(
        torch.cat([marginals.log_weight + (1 - share).log(), (share * chance).clamp(min=1e-300).log()], -1),
        torch.cat([marginals.mean, own.best + unit * mean], -1),
        torch.cat([marginals.sd, unit * sd], -1),
        torch.cat([marginals.noise, marginals.noise[..., :1].expand_as(sd)], -1),
    )


def _weights(encoded: Encoded, memory: Memory) -> Tensor:
    """[tasks, 1, past] a tempered Student's t kernel on the level of the results, and one on their differences."""
    own, (level, log_size) = encoded.own, memory.summary[:, :2].double().T[:2]
    gaps = (level + log_size.exp() * encoded.past.values - own.values) / memory.units[2]
    offset = own.average(gaps)
    scatter = own.n * own.average((gaps - offset) ** 2)
    logits = -offset.square().log1p() / 2 - (own.n + 1) / 4 * (scatter / 0.75).log1p()
    return logits.masked_fill(~encoded.usable[:, None], -math.inf).softmax(-1)


def _sides(centres: Tensor, weights: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The chance, mean and sd above zero and below it, of a mixture of unit normals along the last axis."""
    found = []
    for sign in (1, -1):
        at = sign * centres
        mass, height = torch.special.ndtr(at), (-at.square() / 2 - LOG_ROOT_TAU).exp()
        moments = mass, at * mass + height, (at.square() + 1) * mass + at * height
        chance, first, second = ((weights * part).sum(-1).clamp(min=1e-30) for part in moments)
        mean = first / chance
        # Narrow enough that little of the normal lies on the other side.
        found.append(
            (chance, sign * mean, (second / chance - mean**2).clamp(min=1e-4).sqrt().minimum(mean / 2))
        )
    return found
