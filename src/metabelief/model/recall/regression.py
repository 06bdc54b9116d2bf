"""Least-squares heads over remembered tasks: each regresses a task's results on the past tasks it attends to."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metabelief.core.similarity import distance, matern, same
from metabelief.model.recall.memory import Memory, Recalled

# Starting values: variances, in units of a task's own, then the other positive settings of a head.
_START = {
    "tilt": 0.05,  # along the past tasks' mean
    "past": 0.7,  # their covariance
    "smooth": 0.1,  # a kernel on the inputs
    "alike": 0.05,  # a kernel on how actions did in the past
    "own": 0.02,
    "novel": 1.0,  # for actions that the past tasks did not try
    "noise": 0.01,
    "level": 0.1,
    "trust": 1.0,  # in the past tasks' mean
    "reach": 1.0,  # of the kernel on how actions did
    "size": 1.0,  # a task's expected sd, over the attended tasks'
    "df": 2.0,  # pseudo-observations behind that
}


@dataclass(frozen=True)
class Side:
    """Points, with the attended tasks' mean and variance there, [tasks, heads, n]."""

    at: Recalled
    mean: Tensor
    variance: Tensor


class Heads(nn.Module):
    def __init__(self, heads: int, inputs: int) -> None:
        super().__init__()
        self.log_settings = nn.Parameter(
            torch.tensor(list(_START.values())).log() + 0.5 * torch.randn(heads, len(_START))
        )
        self.log_weight = nn.Parameter(torch.linspace(-1, 1, heads)[:, None].repeat(1, inputs))

    def expect_noise(self, variance: float) -> None:
        self.log_settings.data[:, list(_START).index("noise")] = math.log(variance + 1e-5)


class Regression:
    """The heads' posteriors given one batch of results. Shapes are [tasks, heads, ...], in float64."""

    def __init__(
        self, heads: Heads, memory: Memory, attention: Tensor, seen: Recalled, moments: Tensor, rough: Tensor
    ) -> None:
        """`attention` is [tasks, heads, past]; `rough` [tasks] is a first guess of each task's sd."""
        self.levels, self.attention = memory.levels, attention
        self.weight = memory.weight * heads.log_weight.double().exp()
        settings = heads.log_settings.double().clamp(-12, 8).exp()
        self.settings = own = dict(zip(_START, settings.T[..., None], strict=True))  # each [heads, 1]
        count, rows, average, squares = moments[:, None].unbind(-1)
        self.live = live = count > 0
        rough = rough[:, None, None] ** 2

        levels, log_sizes = memory.summary[:, :2].to(attention.dtype).unbind(-1)
        self.level = (attention @ levels).double()[..., None]
        scatter = ((attention @ levels**2).double()[..., None] - self.level**2).clamp(min=0)
        self.level_variance = (scatter + own["level"] * rough) / rough
        repeats, within = ((rows - 1) * live).sum(-1, keepdim=True), squares.sum(-1, keepdim=True)
        self.noise = (within / rough + 4 * own["noise"]) / (repeats + 4) + 1e-6

        self.seen = self.side(seen)
        self.errors = torch.where(live, self.noise / count.clamp(min=1), 1)
        matrix = self.covariance(self.seen, self.seen) * (live[..., None] & live[..., None, :])
        jitter = 1e-11 * matrix.diagonal(dim1=-2, dim2=-1)
        self.root = torch.linalg.cholesky(matrix + torch.diag_embed(self.errors + jitter))
        columns = torch.stack([average - self.level, own["trust"] * self.seen.mean], -1) * live[..., None]
        results, shape = torch.linalg.solve_triangular(self.root, columns, upper=False).unbind(-1)

        # Results are level + size × shape; the likeliest 1 / size solves a quadratic.
        expected = own["size"] * (attention @ log_sizes).double().exp()[..., None]
        a = results.square().sum(-1, keepdim=True) + within / self.noise + own["df"] * expected**2
        b = (results * shape).sum(-1, keepdim=True)
        c = live.sum(-1, keepdim=True) + repeats + own["df"]
        self.size = 2 * a / (b + (b**2 + 4 * a * c).sqrt())
        self.residual = results / self.size - shape
        self.misfit = (self.residual.square().sum(-1, keepdim=True) + 1) / (live.sum(-1, keepdim=True) + 1)

    def side(self, at: Recalled) -> Side:
        mean = (self.attention @ at.shapes.mT).double()
        return Side(at, mean, ((self.attention @ at.shapes.square().mT).double() - mean**2).clamp(min=0))

    def covariance(self, first: Side, second: Side) -> Tensor:
        """[tasks, heads, a, b] before any result, in units of the task's variance."""
        own = {name: value[..., None] for name, value in self.settings.items()}
        weighted = first.at.shapes[:, None] * self.attention[:, :, None]
        product = (weighted.flatten(1, 2) @ second.at.shapes.mT).unflatten(1, weighted.shape[1:3]).double()
        means = first.mean[..., None] * second.mean[..., None, :]
        squares = [side.variance + side.mean**2 for side in (first, second)]
        unlike = (squares[0][..., None] + squares[1][..., None, :] - 2 * product).clamp(min=0)
        a, b = first.at.points[:, None], second.at.points[:, None]
        smooth, equal = matern(distance(a, b, self.weight, self.levels)), same(a, b)
        novel = first.at.novelty[:, None, :, None] * second.at.novelty[:, None, None]
        novel = novel * same(first.at.unseen, second.at.unseen)[:, None]
        return (
            self.level_variance[..., None]
            + own["past"] * product
            + (own["tilt"] - own["past"]) * means
            + (own["smooth"] + own["novel"] * novel) * smooth
            + own["alike"] * torch.exp(-own["reach"] * unlike)
            + (own["own"] + 1e-4 + own["novel"] * novel**2 / 4) * equal
        )

    def whitened(self, asked: Side) -> tuple[Tensor, Tensor]:
        """[tasks, heads, seen, asked] covariances with the results: as they are, and with the results whitened."""
        cross = self.covariance(self.seen, asked) * self.live[..., None]
        return cross, torch.linalg.solve_triangular(self.root, cross, upper=False)

    def covariance_diagonal(self, side: Side) -> Tensor:
        own, novel = self.settings, side.at.novelty[:, None] ** 2
        learned = self.level_variance + own["past"] * side.variance + own["tilt"] * side.mean**2
        return (
            learned + own["smooth"] + own["alike"] + own["own"] + 1e-4 + own["novel"] * (novel + novel**2 / 4)
        )

    def predict(self, asked: Side, white: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean, and the variance in units of `size` squared."""
        before = self.covariance_diagonal(asked)
        shape = self.settings["trust"] * asked.mean + (white * self.residual[..., None]).sum(-2)
        least = 1e-12 * before if self.attention.dtype == torch.float64 else 1e-6  # what rounding leaves
        return self.level + self.size * shape, (before - white.square().sum(-2)).clamp(min=0) + least
