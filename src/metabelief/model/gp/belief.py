"""The belief that an ensemble of Gaussian processes gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.correlated import correlated_normals
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Labels, Marginals, Warp
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.runtime.once import once
from metabelief.core.spaces.features import Features
from metabelief.model.gp.processes import GaussianProcesses
from metabelief.model.gp.readouts import LabelReadout, RealReadout
from metabelief.model.gp.scaling import Scaling

_CHUNK = 100_000  # kernel entries at a time, so that they stay in the cache
# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then each chunk's temporary arrays
# come from the system afresh, and the page faults double the time of a query.
np.empty(2**24, np.uint8)


@dataclass(frozen=True)
class Ensemble:
    """Weighted Gaussian processes, conditioned on a history and ready for queries."""

    scaling: Scaling
    fit: GaussianProcesses
    log_weight: Tensor  # [tasks, processes]
    summary: Tensor  # [tasks, processes, width] what the transformer tells the read-out of each
    readout: RealReadout | LabelReadout

    @once
    def warp(self) -> Warp | None:
        return self.scaling.warp(self.fit.warp)

    def select(self, task: Tensor) -> Self:
        task = task.to(self.summary.device)
        every = torch.arange(self.summary.shape[1], device=self.summary.device)
        parts = (
            self.scaling.select(task),
            self.fit.select(task, every[None]),
            self.log_weight[task],
            self.summary[task],
        )
        return type(self)(*parts, self.readout)

    def extend(self, history: History) -> Self:
        """Condition on more rows, and reweight the processes by how well each predicted them."""
        fit = self.fit.extend(self.scaling.observations(history))
        return replace(
            self, fit=fit, log_weight=(self.log_weight + fit.evidence - self.fit.evidence).log_softmax(-1)
        )

    def predict(self, state: Tensor, action: Tensor) -> Any:
        """Marginals in the outcome's own units, or Labels."""
        inner = self.readout(self.fit, self.log_weight, self.summary, self.scaling.points(state, action))
        return inner if self.scaling.space.classes else self.scaling.restore(inner, self.warp)


@dataclass(frozen=True, eq=False)
class EnsembleBelief(FeatureBelief):
    """The history is encoded when first asked about, so a run of updates costs nothing."""

    encode: Callable[[Features, History, bool], Ensemble] = field(repr=False)
    space: Features
    tasks: int | None
    history: History = field(repr=False)
    supposed: int = 0
    warped: bool = True  # where the outcomes have no scale
    _cache: list[Ensemble] = field(default_factory=list, repr=False)

    @property
    def ensemble(self) -> Ensemble:
        if not self._cache:
            with torch.no_grad():
                self._cache.append(self.encode(self.space, self.history, self.warped))
        return self._cache[0]

    def absorb(self, history: History) -> Self:
        rows = self.history.rows + history.rows
        check_limit("observations", rows, "Give repeats of a point as one row, with their sum and count=.")
        check_limit("world entries", self.size * rows**2, "Use a smaller batch of tasks.")
        return replace(self, history=self.history.extend(history), supposed=0, _cache=[])

    def assume(self, history: History) -> Self:
        later = self.absorb(history)
        if not self.history.rows:  # with nothing seen, there are no hyperparameters worth keeping
            return later
        return replace(later, supposed=self.supposed + history.rows, _cache=[self.ensemble.extend(history)])

    def unwarped(self) -> Self:
        return replace(self, warped=False, supposed=0, _cache=[])

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        cache = [ensemble.select(index) for ensemble in self._cache]
        return replace(self, tasks=tasks, history=self.history[index], _cache=cache)

    def _in_chunks(self, state: Tensor, action: Tensor) -> list[Any]:
        chunk = max(256, _CHUNK // (self.ensemble.log_weight.numel() * max(self.history.rows, 16)))
        pairs = zip(state.split(chunk, 1), action.split(chunk, 1), strict=True)
        return [self.ensemble.predict(*pair).cpu() for pair in pairs]

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        if self.space.classes:
            return super().marginals(state, action)
        return Marginals.join(self._in_chunks(state, action))

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        if not self.space.classes:
            return super().labels(state, action)
        return Labels.join(self._in_chunks(state, action))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        """By the law of total covariance: within each process, and from the processes' disagreement."""
        fit, weight = self.ensemble.fit, self.ensemble.log_weight.exp()[..., None]

        def standardised(inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
            points = self.ensemble.scaling.points(*inputs)
            means, variance, _ = fit.predict(points)
            mean, sd = means[..., 0] * (not self.space.classes), variance.sqrt()
            if fit.warp:
                mean = fit.warp.inverse(mean)
                sd = sd / fit.warp.forward(mean)[1].exp()
            mean = mean - (weight * mean).sum(1, keepdim=True)
            share = (weight / (weight * (sd**2 + mean**2)).sum(1, keepdim=True) + 1e-300).sqrt()
            return points, share * mean, share * sd

        points, mean, sd = one = standardised(first)
        other_points, other_mean, other_sd = one if second is first else standardised(second)
        within = fit.correlation(points, other_points) * sd[..., None] * other_sd[:, :, None]
        return (within.sum(1) + mean.mT @ other_mean).cpu()

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        """One uniform picks a world's process, which correlates the queries, and its component at every query."""
        uniform = torch.from_numpy(rng.random((self.size, worlds, 1)))
        process = _pick(self.ensemble.log_weight.cpu()[:, None], uniform[..., 0])
        normals = partial(self._normals, self.ensemble.scaling.points(state, action), process, rng)
        if self.space.classes:
            return _dirichlet(
                self.labels(state, action).concentration[:, None], normals(2 * self.space.classes)
            )
        value, scores = self.marginals(state, action).value(), normals(1)[..., 0].transpose(0, 1)
        runs = torch.arange(worlds).split(max(1, 8 * _CHUNK // max(value.loc.numel(), 1)))
        parts = [
            value.pick(_pick(value.log_weight, uniform.transpose(0, 1)[run]), scores[run]) for run in runs
        ]
        return torch.cat(parts).transpose(0, 1)

    def _normals(self, points: Tensor, process: Tensor, rng: np.random.Generator, copies: int) -> Tensor:
        """[size, worlds, queries, copies] standard normals, correlated as each world's process says."""
        task, queries = torch.arange(self.size, device=points.device), points.shape[1]
        result = torch.empty(*process.shape, queries, copies, dtype=torch.float64)
        for index in process.unique().tolist():
            mine, fit = process == index, self.ensemble.fit.select(task, task.new_tensor([[index]]))
            most = int(mine.sum(1).max())
            drawn = correlated_normals(partial(_correlation, fit, points), queries, most * copies, rng)
            drawn = drawn.cpu().view(self.size, most, copies, queries).mT
            result[mine] = drawn[torch.arange(most) < mine.sum(1, keepdim=True)]
        return result


def _correlation(fit: GaussianProcesses, points: Tensor, some: Tensor, others: Tensor) -> Tensor:
    first = points[:, some]
    return fit.correlation(first, first if others is some else points[:, others])[:, 0]


def _pick(log_weight: Tensor, uniform: Tensor) -> Tensor:
    """The component in which `uniform` falls."""
    return (log_weight.exp().cumsum(-1)[..., :-1] <= uniform[..., None]).sum(-1)


def _dirichlet(concentration: Tensor, normals: Tensor) -> Tensor:
    """Gamma(a) is Gamma(a + 1) · U^(1/a), and the first is nearly the cube of a normal (Wilson and Hilferty)."""
    first, second = normals.float().chunk(2, -1)
    alpha = concentration.float()
    ninth = 1 / (9 * (alpha + 1))
    cube_root = (1 - ninth + ninth.sqrt() * first).clamp(min=1e-3)
    uniform = torch.special.ndtr(second).clamp(min=1e-30)
    return (alpha.log1p() + 3 * cube_root.log() + uniform.log() / alpha).softmax(-1).double()
