"""Conjugate posteriors, and finite mixtures of them."""

from typing import Any

import torch

from metabelief.core.outcomes.families import CERTAIN, Conjugate, Dirichlet, NormalInverseGamma


def dirichlet(concentration: Any) -> Conjugate:
    """The same Dirichlet at every input: [outcomes], or [components, outcomes] for a mixture."""
    params = torch.as_tensor(concentration, dtype=torch.float64)
    return Conjugate(Dirichlet(), params.reshape(1, 1, -1, params.shape[-1]))


def normal(mean: float, sd: float, noise: float, shape: float | None) -> Conjugate:
    """A normal mean at every input, with known `noise`, or an inverse-gamma variance of that `shape`."""
    shape = shape or CERTAIN
    params = torch.tensor([mean, (noise / sd) ** 2, shape, shape * noise**2], dtype=torch.float64)
    return Conjugate(NormalInverseGamma(), params.reshape(1, 1, 1, 4))
