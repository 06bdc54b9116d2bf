"""A task's results so far, set beside what each remembered task gave at the same actions."""

import torch
from torch import Tensor

from metabelief.model.recall.memory import Memory

PAIR_FEATURES = 11
USUAL_ROWS = 60  # longer histories are described as this long, which training has seen


class Profile:
    """Summaries of `values`, [tasks, n, series], over each task's `observed` rows. Each is [tasks, 1, series]."""

    def __init__(self, values: Tensor, observed: Tensor, least_sd: Tensor | float) -> None:
        self.values, observed = values, observed[..., None]
        self.n = observed.sum(1, keepdim=True).to(values.dtype)
        self.share = observed / self.n.clamp(min=1)
        self.mean = self.average(values)
        self.variance = self.average((values - self.mean) ** 2)
        self.sd = self.variance.sqrt() + least_sd
        best, self.leader = values.masked_fill(~observed, -torch.inf).max(1, keepdim=True)
        self.best = best.nan_to_num(neginf=-1)

    def average(self, values: Tensor) -> Tensor:
        return self.share.mT @ values

    def views(self) -> list[Tensor]:
        """The values, centred: as they are, and compressed below the best, so that one bad result weighs little."""
        near_top = -(10 * (self.best - self.values) / self.sd).clamp(min=0).log1p()
        return [view - self.average(view) for view in (self.values, near_top)]


def pair_features(own: Profile, past: Profile, memory: Memory) -> Tensor:
    """[tasks, past, features] how far each past task resembles this one, and how much it has still to offer.

    The bare factors only bring each feature to about unit size.
    """
    kind, usual = past.values.dtype, float(memory.units[2])
    levels, log_sizes, tops, _ = memory.summary.to(kind).unbind(-1)
    known, several = past.n > 0, past.n > 1

    def correlation(first: Tensor, second: Tensor) -> Tensor:
        norms = past.average(first**2) * past.average(second**2)
        return (past.average(first * second) / (norms + 1e-14).sqrt()).clamp(-1, 1)

    def apart(value: Tensor, shape: Tensor) -> Tensor:
        return (value.to(kind) - levels - log_sizes.exp() * shape).abs() / usual * known

    likeness = [correlation(a.to(kind), b) for a, b in zip(own.views(), past.views(), strict=True)]
    features = [
        *likeness,
        *(-(1.02 - part).log() * past.n.clamp(max=USUAL_ROWS).sqrt() / 3 for part in likeness),
        ((own.sd / past.sd).log() - log_sizes).abs().clamp(max=5) * several,
        apart(own.mean, past.mean).asinh(),
        (3 * apart(own.best, past.best)).asinh(),
        (5 * (past.best - past.values.take_along_dim(own.leader, 1))).asinh() * known,
        (5 * (tops - past.best)).asinh(),
        1 / (1 + past.n),
        several,
    ]
    return torch.stack(torch.broadcast_tensors(*(part.float() for part in features)), -1)[:, 0]
