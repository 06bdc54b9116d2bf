"""Gaussian process regression (Rasmussen and Williams, 2006), for several processes of each task at once.

Outcomes may be warped (Snelson, Rasmussen and Ghahramani, 2004). A long history is summarised at inducing points
(FITC: Snelson and Ghahramani, 2006).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.beliefs.marginals import Warp
from metabelief.core.numerics.gaussian import JITTER, Conditioning
from metabelief.core.runtime.once import once
from metabelief.model.gp.kernel import Columns, Gram, Kernel

_ROWS_AT_ONCE = 256  # of a long history, so that memory does not grow with it
_LEAST_PRECISION = 1e-6  # of the summary of a long history, where the prior's is 1


@dataclass(frozen=True)
class Observations:
    """A history as the processes read it."""

    columns: Columns
    points: Tensor  # [tasks, rows, columns]
    outcome: Tensor  # [tasks, rows, outputs] standardised; classes are centred one-hot rows
    count: Tensor  # [tasks, rows] in units of the pulls that the noise variance is for; 0 is padding
    outputs: Tensor  # [tasks] how many columns of the outcome vary freely
    extent: Tensor | None  # [tasks, 2] the low end and the span of the outcomes, if they are to be warped

    def select(self, task: Tensor) -> Self:
        parts = (self.points, self.outcome, self.count, self.outputs, self.extent)
        return type(self)(self.columns, *(part if part is None else part[task] for part in parts))  # type: ignore[arg-type]

    def rows(self, index: Any) -> Self:
        """The rows at `index`: a slice, or [tasks, some]."""
        place = torch.arange(len(self.count), device=self.count.device)[:, None], index
        place = (slice(None), index) if isinstance(index, slice) else place  # type: ignore[assignment]
        return replace(self, points=self.points[place], outcome=self.outcome[place], count=self.count[place])

    def extend(self, later: Self) -> Self:
        pairs = (self.points, later.points), (self.outcome, later.outcome), (self.count, later.count)
        points, outcome, count = (torch.cat(pair, 1) for pair in pairs)
        return replace(self, points=points, outcome=outcome, count=count)

    @once
    def observed(self) -> Tensor:  # [tasks, 1, rows]
        return (self.count > 0)[:, None]

    @once
    def noise_share(self) -> Tensor:  # [tasks, 1, rows] each row's noise variance, over a process's own
        return 1 / self.count[:, None].where(self.observed, 1)

    @once
    def expanded(self) -> Tensor:
        return self.columns.expand(self.points)

    @once
    def trends(self) -> Tensor:
        return self.columns.trends(self.expanded, self.expanded)

    def hashes(self, *, outcomes: bool = True) -> Tensor:
        """[tasks, rows] a number from −1 to 1 for each row, as good as random, that its place does not affect."""
        rounded = (4096 * self.outcome).round()  # so that a change of the outcome's units does not alter it
        parts = torch.cat([self.points, rounded], -1) if outcomes else self.points
        return torch.sin(1e3 * parts @ torch.arange(2, parts.shape[-1] + 2).to(parts).sqrt() + 1)

    def thinned(self, rows: int, extremes: int = 0) -> Self:
        """A sample of at most so many rows, with the `extremes` highest outcomes and as many of the lowest."""
        if self.count.shape[1] <= rows:
            return self
        rank = self.hashes()
        for sign in (1, -1):
            ends = (sign * self.outcome[..., 0]).where(self.count > 0, -torch.inf).topk(extremes).indices
            rank = rank.scatter(1, ends, -2)
        return self.rows(rank.where(self.count > 0, 2).argsort(-1)[:, :rows])

    def warp(self, kernel: Kernel) -> Warp | None:
        """Its fields are [tasks, processes or 1, 1]."""
        if self.extent is None:
            return None
        low, span = self.extent[:, None, None].unbind(-1)
        return Warp(torch.ones_like(low), low, span, kernel.bend)

    def warped(self, kernel: Kernel) -> tuple[Tensor, Tensor | float]:
        """The outcomes [tasks, processes, rows, outputs] as each process sees them, and the log Jacobian."""
        if (warp := self.warp(kernel)) is None:
            return self.outcome[:, None].expand(*kernel.noise.shape[:2], -1, -1), 0.0
        latent, log_slope = warp.forward(self.outcome[:, None, :, 0])
        return latent[..., None], (log_slope * self.observed).sum(-1)


@dataclass(frozen=True)
class GaussianProcesses:
    """The posteriors of each task's processes. More rows extend the factor, and leave the hyperparameters alone."""

    kernel: Kernel
    observations: Observations
    basis: Tensor  # [tasks, n, features] the points conditioned on: the rows', or the inducing points
    conditioning: Conditioning  # [tasks, processes, n, n]
    latent: Tensor  # [tasks, processes, n, outputs] what was observed there, once warped
    log_jacobian: Tensor | float  # [tasks, processes] of the warp

    @classmethod
    def fit(cls, kernel: Kernel, seen: Observations, gram: Gram | None = None) -> Self:
        gram = gram or Gram(kernel, seen.expanded, seen.expanded, seen.trends)
        conditioning = Conditioning.on(gram.total(), kernel.noise * seen.noise_share, seen.observed)
        return cls(
            kernel, replace(seen), seen.expanded, conditioning, *seen.warped(kernel)
        )  # without its caches

    @classmethod
    def fit_sparse(cls, kernel: Kernel, seen: Observations, inducing: Observations) -> Self:
        """All that the rows say of the values at the inducing points, as correlated observations of those."""
        basis, size = inducing.expanded, inducing.count.shape[1]
        prior = Conditioning.on(kernel.between(basis, basis), None, inducing.observed)
        identity = torch.eye(size).to(basis)
        precision, information = _LEAST_PRECISION * identity, basis.new_zeros(())
        for start in range(0, seen.count.shape[1], _ROWS_AT_ONCE):
            part = seen.rows(slice(start, start + _ROWS_AT_ONCE))
            loading = prior.whiten(kernel.between(part.expanded, basis).mT)
            rest = _remaining(kernel.diagonal(part.expanded), loading)
            weighted = loading * (part.observed / (rest + kernel.noise * part.noise_share))[:, :, None]
            precision = precision + weighted @ loading.mT
            information = information + weighted @ part.warped(kernel)[0]
        noise = torch.cholesky_inverse(Conditioning.on(precision).root)  # in the prior's whitened coordinates
        conditioning = Conditioning(prior.root @ Conditioning.on(identity + noise).root, inducing.observed)
        return cls(kernel, seen, basis, conditioning, prior.root @ (noise @ information), 0.0)

    def extend(self, new: Observations) -> Self:
        kernel, basis = self.kernel, torch.cat([self.basis, new.expanded], 1)
        cross, own = kernel.between(basis, new.expanded).split([self.basis.shape[1], new.count.shape[1]], 2)
        conditioning = self.conditioning.extend(cross, own, kernel.noise * new.noise_share, new.observed)
        latent, log_jacobian = new.warped(kernel)
        outcomes = torch.cat([self.latent, latent], 2), self.log_jacobian + log_jacobian
        return type(self)(kernel, self.observations.extend(new), basis, conditioning, *outcomes)

    def select(self, task: Tensor, process: Tensor) -> Self:
        """The processes `process`, [tasks or 1, some], of the tasks `task`."""
        place, (root, observed) = (task[:, None], process), vars(self.conditioning).values()
        log_jacobian = self.log_jacobian[place] if isinstance(self.log_jacobian, Tensor) else 0.0
        solved = Conditioning(root[place], observed[task]), self.latent[place], log_jacobian
        return type(self)(self.kernel[place], self.observations.select(task), self.basis[task], *solved)

    @once
    def warp(self) -> Warp | None:
        return self.observations.warp(self.kernel)

    @once
    def white(self) -> Tensor:  # [tasks, processes, n, outputs]
        return self.conditioning.whiten(self.latent)

    @once
    def squares(self) -> Tensor:  # [tasks, processes] the outcomes' squared Mahalanobis distance
        return self.white.square().sum((2, 3))

    @once
    def evidence(self) -> Tensor:
        """[tasks, processes] the log marginal likelihood, up to a constant."""
        volume = self.observations.outputs[:, None] * self.conditioning.log_determinant
        return self.log_jacobian - (volume + self.squares) / 2

    def rescaled(self, chosen: Tensor) -> Self:
        """In the `chosen` tasks, each process's sds all times the one factor that best fits the rows."""
        observed = self.observations.observed
        factor = torch.where(chosen[:, None], (self.squares + 1) / (observed.sum(-1) + 1), 1).sqrt()
        root = self.conditioning.root * torch.where(observed, factor[..., None], 1)[..., None]
        return replace(self, kernel=self.kernel.scaled(factor), conditioning=Conditioning(root, observed))

    def predict(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean [tasks, processes, queries, outputs]; the posterior and prior variances [..., queries]."""
        _, known, prior = self._project(points)
        return known.mT @ self.white, _remaining(prior, known), prior

    def correlation(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, processes, first, second] given the rows."""
        one = self._project(first)
        other = one if second is first else self._project(second)
        sd, other_sd = (_remaining(prior, known).sqrt() for _, known, prior in (one, other))
        covariance = self.kernel.between(one[0], other[0]) - one[1].mT @ other[1]
        return (covariance / (sd[..., None] * other_sd[:, :, None])).clamp(-1, 1)

    def _project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The points, expanded; their whitened covariance with the basis; and their prior variance."""
        points = self.kernel.columns.expand(points)
        known = self.conditioning.whiten(self.kernel.between(points, self.basis).mT)
        return points, known, self.kernel.diagonal(points)


def _remaining(prior: Tensor, known: Tensor) -> Tensor:
    """The posterior variance, which rounding must not take to zero."""
    return torch.maximum(prior - known.square().sum(-2), JITTER / 100 * prior)


def differentiate(kernel: Kernel, seen: Observations) -> tuple[GaussianProcesses, Tensor, Tensor]:
    """The processes, the gradient of their evidence by the hyperparameters, and its Fisher information.

    That is the average information of Gilmour, Thompson and Cullis (1995): never indefinite, and free of traces.
    """
    gram = Gram(kernel, seen.expanded, seen.expanded, seen.trends)
    fit = GaussianProcesses.fit(kernel, seen, gram)
    whitener = fit.conditioning.whiten(torch.eye(seen.count.shape[1]).to(seen.count))
    weights, inverse = whitener.mT @ fit.white, whitener.mT @ whitener
    product, trace = gram.derivatives(weights, inverse)
    noise, by_bend = kernel.noise * seen.noise_share, torch.zeros_like(weights)
    jacobian_by_bend: Tensor | float = 0.0
    if fit.warp:
        latent, log_slope = fit.warp.derivatives(seen.outcome[:, None, :, 0])
        by_bend, jacobian_by_bend = -latent[..., None], (log_slope * seen.observed).sum(-1)
    product = torch.cat([product, torch.stack([noise[..., None] * weights, by_bend], -1)], -1)
    trace = torch.cat([trace, (noise * inverse.diagonal(0, -2, -1)).sum(-1, keepdim=True)], -1)
    gradient = (weights[..., None] * product).sum((2, 3)) - F.pad(seen.outputs[:, None, None] * trace, (0, 1))
    gradient[..., -1] += jacobian_by_bend
    white = (whitener @ product.flatten(3)).reshape(*gradient.shape[:2], -1, gradient.shape[-1])
    information = white.mT @ white
    information[..., :-1, :-1] *= 2  # all but the bend move the determinant as much as the residuals
    return fit, gradient, information
