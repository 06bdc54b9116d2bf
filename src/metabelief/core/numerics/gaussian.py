"""Conditioning a Gaussian on noisy observations, by Cholesky factorisation.

Rasmussen and Williams (2006), algorithm 2.1. With L the factor of the observations' covariance, the posterior mean
at some queries is whiten(cross)ᵀ · whiten(outcomes), and their covariance falls by whiten(cross)ᵀ · whiten(cross).
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

JITTER = 1e-11  # the share of each variance that is always added to it, against rounding
_RETRIES = (1e-9, 1e-6, 1e-4, 1e-2)  # the shares added in turn to a matrix whose factorisation fails


def cholesky(covariance: Tensor, variance: Tensor | None = None) -> Tensor:
    """The lower factor of each matrix, with the least jitter that it needs, or else a ValueError.

    Jitter is a share of `variance` [..., n], which is the diagonal unless cancellation has shrunk that.
    """
    variance = covariance.diagonal(0, -2, -1) if variance is None else variance
    share: Tensor | float = JITTER
    for larger in (*_RETRIES, torch.nan):
        root, failed = torch.linalg.cholesky_ex(covariance + torch.diag_embed(share * variance))
        if not failed.any():
            return root
        share = torch.where(failed[..., None] > 0, larger, share)
    raise ValueError(
        "a covariance matrix is not positive definite: are the inputs or outcomes of extreme size?"
    )


@dataclass(frozen=True)
class Conditioning:
    """The factored covariance of some observations. Those that are padding have no effect."""

    root: Tensor  # [..., n, n] lower triangular
    observed: Tensor | None = None  # broadcasts to [..., n]; False for padding

    @classmethod
    def on(
        cls,
        covariance: Tensor,
        noise: Tensor | None = None,
        observed: Tensor | None = None,
        explained: Tensor | None = None,
    ) -> Self:
        """`noise` is a variance for each observation. `explained` is the part of `covariance` already known."""
        variance = covariance.diagonal(0, -2, -1)
        covariance = covariance if explained is None else covariance - explained
        covariance = covariance if noise is None else covariance + torch.diag_embed(noise)
        if observed is not None:
            identity = torch.eye(observed.shape[-1], dtype=covariance.dtype, device=covariance.device)
            covariance = covariance.where(observed[..., None] & observed[..., None, :], identity)
            variance = variance * observed
        return cls(cholesky(covariance, variance), observed)

    def whiten(self, columns: Tensor) -> Tensor:
        """L⁻¹ · columns, for [..., n, k]."""
        columns = columns if self.observed is None else columns * self.observed[..., None]
        return torch.linalg.solve_triangular(self.root, columns, upper=False)

    def solve(self, columns: Tensor) -> Tensor:
        """The inverse of the covariance times `columns`."""
        return torch.linalg.solve_triangular(self.root.mT, self.whiten(columns), upper=True)

    @property
    def log_determinant(self) -> Tensor:
        return 2 * self.root.diagonal(0, -2, -1).log().sum(-1)

    def extend(self, cross: Tensor, covariance: Tensor, noise: Tensor, observed: Tensor) -> Self:
        """With more observations, at quadratic cost. `cross` [..., old, new] is their covariance with the old."""
        assert self.observed is not None
        known = (self.whiten(cross) * observed[..., None, :]).mT
        corner = self.on(covariance, noise, observed, known @ known.mT).root
        root = torch.cat([F.pad(self.root, (0, corner.shape[-1])), torch.cat([known, corner], -1)], -2)
        return type(self)(root, torch.cat([self.observed, observed], -1))
