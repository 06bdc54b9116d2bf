"""Exact posteriors by quadrature over a task's shared parameters."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import roots_legendre

from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.spaces.tabular import Tabular
from metabelief.exact.conjugate import dirichlet

Shapes = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def unit_rule(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that integrate over (0, 1)."""
    points, weights = roots_legendre(nodes)
    return (points + 1) / 2, weights / 2


def midpoints(nodes: int) -> np.ndarray:
    """Points that integrate over (0, 1) with equal weights. They suit a narrow peak that may lie anywhere."""
    return (np.arange(nodes) + 0.5) / nodes


def grid(*axes: np.ndarray) -> np.ndarray:
    """[points, axes] every combination."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def shared_beta(space: Tabular, tasks: int | None, shapes: Shapes) -> ConjugateBelief:
    """Arms drawn from one Beta, whose (alpha, beta) is `shapes` of two uniform numbers.

    Even arms known outright pin the level down only to (the Beta's sd) / √arms, so a grid a little finer than
    that is converged for any data that the prior produces.
    """
    alpha, beta = shapes(np.linspace(0, 1, 257), np.ones(257))
    level = alpha / (alpha + beta)
    sd = np.sqrt(level * (1 - level) / (alpha + beta + 1))
    widths = (np.abs(np.diff(level)) / sd[1:]).sum()  # how many of its narrowest sds the level spans
    root = np.sqrt(space.actions)
    first, first_weight = unit_rule(16 + int(1.4 * widths * root))
    second, second_weight = unit_rule(10 + int(3.5 * root))
    alpha, beta = shapes(*(grid.ravel() for grid in np.meshgrid(first, second, indexing="ij")))
    log_weight = torch.from_numpy(np.log(np.outer(first_weight, second_weight)).ravel())
    return ConjugateBelief.start(
        space, tasks, rewards=dirichlet(np.stack([beta, alpha], -1)), log_weight=log_weight
    )
