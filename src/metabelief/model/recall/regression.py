"""Gaussian processes whose prior mean and covariance are those of the past tasks that each attends to.

A task's results are level + size × shape. The shape is the process; the size has a scaled inverse χ² prior.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metabelief.core.numerics.gaussian import Conditioning
from metabelief.core.numerics.similarity import distance, matern, same
from metabelief.model.recall.memory import Memory, Recalled

# Starting values: variances, in units of a task's own, then the other hyperparameters of a process.
_START = {
    "tilt": 0.05,  # along the past tasks' mean
    "past": 0.7,  # their covariance
    "smooth": 0.1,  # a kernel on the inputs
    "alike": 0.05,  # a kernel on how actions did in the past
    "own": 0.02,
    "novel": 1.0,  # for actions that the past tasks did not try
    "noise": 0.01,
    "level": 0.1,
    "mean": 1.0,  # the weight of the past tasks' mean
    "relevance": 1.0,  # 1 / (2 lengthscale²) of the kernel on how actions did
    "size": 1.0,  # a task's expected sd, over the attended tasks'
    "df": 2.0,  # pseudo-observations behind that
}
# How far processes start apart, and a step that gives each hyperparameter its own phase.
_SPREAD, _GOLDEN = 0.5, 0.618
_NOISE_DF = 4  # repeats that a process's noise level counts for, against the task's own
_LEAST_OWN, _LEAST_NOISE = 1e-4, 1e-6  # variances


@dataclass(frozen=True)
class PriorAt:
    """Points, with the attended tasks' mean and variance there, [tasks, processes, n]."""

    recalled: Recalled
    mean: Tensor
    variance: Tensor


def _starting_values(processes: int) -> Tensor:
    """[processes, hyperparameters] logarithms, spread evenly about `_START` so that the processes differ."""
    turns = torch.arange(processes)[:, None] / processes + torch.arange(len(_START)) * _GOLDEN
    return torch.tensor(list(_START.values())).log() + _SPREAD * torch.sin(2 * math.pi * turns)


def _starting_weights(processes: int, inputs: int) -> Tensor:
    return torch.linspace(-1, 1, processes)[:, None].repeat(1, inputs)


class Hyperparameters(nn.Module):
    def __init__(self, processes: int, inputs: int) -> None:
        super().__init__()
        self.log_values = nn.Parameter(_starting_values(processes))
        self.log_weight = nn.Parameter(_starting_weights(processes, inputs))

    def distance_from_start(self) -> Tensor:
        """Squared, in logarithms. The noise starts from the log's own, and is left out."""
        gaps = self.log_values - _starting_values(len(self.log_values)).to(self.log_values)
        return (gaps * gaps.new_tensor([name != "noise" for name in _START])).square().sum()

    def trusted(self, trust: float) -> tuple[Tensor, Tensor]:
        """The log values and weights, only that share of the way from their start. The noise goes all of it."""
        values, weight = self.log_values, self.log_weight
        shares = values.new_tensor([1 if name == "noise" else trust for name in _START])
        start = _starting_values(len(values)).to(values), _starting_weights(*weight.shape).to(weight)
        return start[0].lerp(values, shares), start[1].lerp(weight, trust)

    def expect_noise(self, variance: float) -> None:
        self.log_values.data[:, list(_START).index("noise")] = math.log(variance + 1e-5)


class Regression:
    """The processes' posteriors given one batch of results. Shapes are [tasks, processes, ...], in float64."""

    def __init__(
        self,
        learned: Hyperparameters,
        memory: Memory,
        attention: Tensor,
        seen: Recalled,
        moments: Tensor,
        sd: Tensor,
    ) -> None:
        """`attention` is [tasks, processes, past]; `sd` [tasks] is a first guess of each task's."""
        self.levels, self.attention = memory.levels, attention
        log_values, log_weight = learned.trusted(memory.trust)
        self.weight = memory.weight * log_weight.double().exp()
        values = log_values.double().clamp(-12, 8).exp()
        self.hyperparameters = own = dict(
            zip(_START, values.T[..., None], strict=True)
        )  # each [processes, 1]
        count, rows, average, squares = moments[:, None].unbind(-1)
        self.observed = observed = count > 0
        variance = sd[:, None, None] ** 2

        levels, log_sizes = memory.summary[:, :2].to(attention.dtype).unbind(-1)
        self.level = (attention @ levels).double()[..., None]
        scatter = ((attention @ levels**2).double()[..., None] - self.level**2).clamp(min=0)
        self.level_variance = (scatter + own["level"] * variance) / variance
        repeats, within = ((rows - 1) * observed).sum(-1, keepdim=True), squares.sum(-1, keepdim=True)
        self.noise = (within / variance + _NOISE_DF * own["noise"]) / (repeats + _NOISE_DF) + _LEAST_NOISE

        self.seen = self.prior_at(seen)
        self.errors = torch.where(observed, self.noise / count.clamp(min=1), 1)
        self.given = Conditioning.on(self.covariance(self.seen, self.seen), self.errors, observed)
        columns = torch.stack([average - self.level, own["mean"] * self.seen.mean], -1)
        results, shape = self.given.whiten(columns).unbind(-1)

        # The likeliest 1 / size solves a quadratic.
        expected = own["size"] * (attention @ log_sizes).double().exp()[..., None]
        a = results.square().sum(-1, keepdim=True) + within / self.noise + own["df"] * expected**2
        b = (results * shape).sum(-1, keepdim=True)
        c = observed.sum(-1, keepdim=True) + repeats + own["df"]
        self.size = 2 * a / (b + (b**2 + 4 * a * c).sqrt())
        self.residual = results / self.size - shape
        self.misfit = (self.residual.square().sum(-1, keepdim=True) + 1) / (
            observed.sum(-1, keepdim=True) + 1
        )

    def prior_at(self, at: Recalled) -> PriorAt:
        mean = (self.attention @ at.shapes.mT).double()
        return PriorAt(at, mean, ((self.attention @ at.shapes.square().mT).double() - mean**2).clamp(min=0))

    def covariance(self, first: PriorAt, second: PriorAt) -> Tensor:
        """[tasks, processes, a, b] before any result, in units of the task's variance."""
        own = {name: value[..., None] for name, value in self.hyperparameters.items()}
        weighted = first.recalled.shapes[:, None] * self.attention[:, :, None]
        product = (
            (weighted.flatten(1, 2) @ second.recalled.shapes.mT).unflatten(1, weighted.shape[1:3]).double()
        )
        means = first.mean[..., None] * second.mean[..., None, :]
        squares = [at.variance + at.mean**2 for at in (first, second)]
        unlike = (squares[0][..., None] + squares[1][..., None, :] - 2 * product).clamp(min=0)
        a, b = first.recalled.points[:, None], second.recalled.points[:, None]
        smooth, equal = matern(distance(a, b, self.weight, self.levels)), same(a, b)
        novel = first.recalled.novelty[:, None, :, None] * second.recalled.novelty[:, None, None]
        novel = novel * same(first.recalled.unseen, second.recalled.unseen)[:, None]
        return (
            self.level_variance[..., None]
            + own["past"] * product
            + (own["tilt"] - own["past"]) * means
            + (own["smooth"] + own["novel"] * novel) * smooth
            + own["alike"] * torch.exp(-own["relevance"] * unlike)
            + (own["own"] + _LEAST_OWN + own["novel"] * novel**2 / 4) * equal
        )

    def whitened(self, asked: PriorAt) -> tuple[Tensor, Tensor]:
        """[tasks, processes, seen, asked] covariances with the results: as they are, and with the results whitened."""
        cross = self.covariance(self.seen, asked)
        return cross, self.given.whiten(cross)

    def covariance_diagonal(self, at: PriorAt) -> Tensor:
        own, novel = self.hyperparameters, at.recalled.novelty[:, None] ** 2
        learned = self.level_variance + own["past"] * at.variance + own["tilt"] * at.mean**2
        return (
            learned
            + own["smooth"]
            + own["alike"]
            + own["own"]
            + _LEAST_OWN
            + own["novel"] * (novel + novel**2 / 4)
        )

    def predict(self, asked: PriorAt, white: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean, and the variance in units of `size` squared."""
        before = self.covariance_diagonal(asked)
        shape = self.hyperparameters["mean"] * asked.mean + (white * self.residual[..., None]).sum(-2)
        least = 1e-12 * before if self.attention.dtype == torch.float64 else 1e-6  # what rounding leaves
        return self.level + self.size * shape, (before - white.square().sum(-2)).clamp(min=0) + least
