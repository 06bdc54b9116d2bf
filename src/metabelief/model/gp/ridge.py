"""Least-squares heads: each solves a ridge regression on the context where attention would take an average."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.linalg import solve_triangular

from metabelief.beliefs.marginals import Warp
from metabelief.model.gp.kernel import Kernel

_JITTER = 1e-11  # of the prior variance


@dataclass(frozen=True)
class Rows:
    """A context as the heads read it."""

    points: Tensor  # [tasks, rows, columns]
    outcome: Tensor  # [tasks, rows, outputs] on a standard scale; classes are centred one-hot rows
    count: Tensor  # [tasks, rows] in units of the pulls that a head's noise is for; 0 is padding

    def __getitem__(self, index: object) -> Self:
        return type(self)(self.points[index], self.outcome[index], self.count[index])  # type: ignore[index]

    @property
    def noise_share(self) -> Tensor:
        """[tasks, 1, rows] each row's noise variance, over a head's own."""
        return 1 / self.count.where(self.count > 0, 1)[:, None]

    def lots(self, *, outcomes: bool = True) -> Tensor:
        """[tasks, rows] a number from −1 to 1 for each row, as good as random, that its place does not affect."""
        parts = torch.cat([self.points, (4096 * self.outcome).round()], -1) if outcomes else self.points
        return torch.sin(1e3 * parts @ torch.arange(2, parts.shape[-1] + 2).to(parts).sqrt() + 1)

    def extend(self, later: Self) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*(torch.cat(pair, 1) for pair in pairs))


@dataclass(frozen=True)
class Heads:
    """The solved regressions. More rows extend the factor, and leave the dials as they are."""

    kernel: Kernel
    extent: Tensor | None  # [tasks, 2] the low end and the span of the outcomes, if they are to be warped
    outputs: Tensor  # [tasks] how many columns of the outcome vary freely
    rows: Rows
    root: Tensor  # [tasks, heads, rows, rows] the Cholesky factor
    white: Tensor  # [tasks, heads, rows, outputs] root⁻¹ · outcome
    evidence: Tensor  # [tasks, heads] the log-likelihood of the outcomes, up to a constant

    @classmethod
    def fit(cls, kernel: Kernel, extent: Tensor | None, outputs: Tensor, rows: Rows) -> Self:
        none = kernel.dials.new_zeros(*kernel.dials.shape[:2], 0, 0)
        return cls(kernel, extent, outputs, rows[:, :0], none, none, none.sum((2, 3))).extend(rows)

    def warp(self, stretch: float = 1.0) -> Warp | None:
        """Fields are [tasks, heads, 1]."""
        if self.extent is None:
            return None
        low, span = self.extent[:, None, None].unbind(-1)
        return Warp(torch.ones_like(low), low, span, self.kernel.bend * stretch)

    def _latent(self, rows: Rows, stretch: float = 1.0) -> tuple[Tensor, Tensor | float]:
        """The warped outcomes [tasks, heads, rows, outputs], and the log of the warp's Jacobian."""
        warp, shown = self.warp(stretch), (rows.count > 0)[:, None]
        if warp is None:
            return rows.outcome[:, None] * shown[..., None], 0.0
        outcome = rows.outcome[:, None, :, 0]
        return (warp.forward(outcome) * shown)[..., None], (warp.log_slope(outcome) * shown).sum(-1)

    def extend(self, new: Rows) -> Self:
        shown = (new.count > 0)[:, None]
        gram = self.kernel.between(new.points, new.points)
        ridge = self.kernel.noise * new.noise_share + _JITTER * gram.diagonal(0, -2, -1)
        gram = gram * (shown[..., None] & shown[:, :, None]) + torch.diag_embed(torch.where(shown, ridge, 1))
        latent, log_jacobian = self._latent(new)
        if old := self.root.shape[-1]:
            known = self.project(new.points) * shown[:, :, None]
            gram, latent = gram - known.mT @ known, latent - known.mT @ self.white
        root = torch.linalg.cholesky_ex(gram)[0]
        white = solve_triangular(root, latent, upper=False)
        log_scale = self.outputs[:, None] * root.diagonal(0, -2, -1).log().sum(-1)
        evidence = self.evidence + log_jacobian - log_scale - white.square().sum((2, 3)) / 2
        if old:
            root = torch.cat([F.pad(self.root, (0, root.shape[-1])), torch.cat([known.mT, root], -1)], -2)
            white = torch.cat([self.white, white], -2)
        return replace(self, rows=self.rows.extend(new), root=root, white=white, evidence=evidence)

    def rescaled(self, chosen: Tensor) -> Self:
        """In the `chosen` tasks, each head's sds all times the one factor that best fits the rows."""
        rows, squares = (self.rows.count > 0).sum(-1, keepdim=True), self.white.square().sum((2, 3))
        factor = torch.where(chosen[:, None], (squares + 1) / (rows + 1), 1).sqrt()
        evidence = self.evidence - rows * factor.log() + squares * (1 - factor**-2) / 2
        shown = (self.rows.count > 0)[:, None, :, None]
        each = torch.where(shown, factor[..., None, None], 1)
        kernel = self.kernel.scaled(factor)
        return replace(self, kernel=kernel, root=self.root * each, white=self.white / each, evidence=evidence)

    def project(self, points: Tensor) -> Tensor:
        """[tasks, heads, rows, queries] root⁻¹ · the kernel between the rows and `points`."""
        cross = self.kernel.between(points, self.rows.points) * (self.rows.count > 0)[:, None, None]
        return solve_triangular(self.root, cross.mT, upper=False)

    def predict(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean [tasks, heads, queries, outputs]; the variance after and before the rows [..., queries]."""
        known, before = self.project(points), self.kernel.diagonal(points)
        return known.mT @ self.white, _left(before, known), before

    def correlation(self, first: Tensor, second: Tensor) -> Tensor:
        """[tasks, heads, first, second] given the rows."""
        one = self.project(first)
        other = one if second is first else self.project(second)
        sd, other_sd = (
            _left(self.kernel.diagonal(x), known).sqrt() for x, known in ((first, one), (second, other))
        )
        covariance = self.kernel.between(first, second) - one.mT @ other
        return (covariance / (sd[..., None] * other_sd[:, :, None])).clamp(-1, 1)

    def select(self, task: Tensor, head: Tensor) -> Self:
        """The heads `head`, [tasks or 1, heads], of the tasks `task`."""
        place, extent = (task[:, None], head), None if self.extent is None else self.extent[task]
        solved = self.root[place], self.white[place], self.evidence[place]
        return type(self)(self.kernel.select(*place), extent, self.outputs[task], self.rows[task], *solved)

    def sensitivity(self) -> tuple[Tensor, Tensor]:
        """The gradient of the evidence by the dials, and the average information, which stands for its curvature.

        After Gilmour, Thompson and Cullis (1995): unlike the Hessian, it is never indefinite and needs no traces.
        """
        shown = (self.rows.count > 0)[:, None]
        unwind = solve_triangular(
            self.root, torch.diag_embed(shown.to(self.root)).expand_as(self.root), upper=False
        )
        weights, inverse = unwind.mT @ self.white, unwind.mT @ unwind
        moved, trace = self.kernel.slopes(self.rows.points, weights, inverse)
        ridge = self.kernel.noise * self.rows.noise_share
        (latent, log_jacobian), (bent, bent_jacobian) = (
            self._latent(self.rows),
            self._latent(self.rows, 1 + 1e-5),
        )
        by_bend = ((latent - bent) / 1e-5).expand_as(weights)
        moved = torch.cat([moved, (ridge[..., None] * weights)[..., None], by_bend[..., None]], -1)
        trace = torch.cat([trace, (ridge * inverse.diagonal(0, -2, -1)).sum(-1, keepdim=True)], -1)
        gradient = (weights[..., None] * moved).sum((2, 3)) - F.pad(
            self.outputs[:, None, None] * trace, (0, 1)
        )
        gradient[..., -1] += (bent_jacobian - log_jacobian) / 1e-5
        whitened = (unwind @ moved.flatten(3)).reshape(*gradient.shape[:2], -1, gradient.shape[-1])
        information = whitened.mT @ whitened
        information[..., :-1, :-1] *= 2  # these dials move the determinant as much as the residuals
        return gradient, information


def _left(before: Tensor, known: Tensor) -> Tensor:
    return torch.maximum(before - known.square().sum(-2), _JITTER / 100 * before)
