"""A search of the box for high scores. It needs no gradients, so integers and categories are no special case."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.spaces.features import Features, log_uniform

Snap = Callable[[np.ndarray], np.ndarray]  # [points, inputs] to the nearest points that can be tried

_EVEN, _NEAR_BEST, _EACH_ROUND = 384, 192, 128  # points: uniform, around the best tried, and in each round
_BEST_TRIED, _NEAR_RADII = 4, (0.002, 0.4)
_MOVED = 1.5  # a point moves a share of its inputs that is uniform up to this, so a third of points move all
_RELABELLED = 0.35  # the chance that a category which moves is drawn afresh
_PARENTS = (8, 4, 2, 1)  # the best points so far, around which each round looks
_RADII = ((0.01, 0.3), (0.005, 0.15), (0.002, 0.06), (0.0005, 0.03))  # of the box's side


def refine(
    belief: FeatureBelief,
    score: Callable[[Tensor], Tensor] | None,
    rng: np.random.Generator,
    snap: Snap | None,
) -> tuple[Tensor, Tensor, int]:
    """Every point visited, [tasks, points, inputs]; their scores; and how many come first that are uniform.

    Those are followed by clouds around the best points tried, and then by rounds of shrinking clouds around the
    best scores. Without a `score` there are only the uniform ones.
    """
    space, seen = belief.space, belief.history

    def snapped(points: np.ndarray) -> Tensor:
        return torch.tensor(
            points if snap is None else snap(points.reshape(-1, space.inputs)).reshape(points.shape)
        ).double()

    points = snapped(space.uniform((belief.size, _EVEN), rng))
    if score is None:
        return points, points[..., 0] * 0, _EVEN
    if seen.rows:
        outcome = torch.where(seen.count > 0, seen.reward / seen.count, -torch.inf)
        near = _cloud(space, _top(seen.action, outcome, _BEST_TRIED), _NEAR_BEST, _NEAR_RADII, rng)
        points = torch.cat([points, snapped(near)], 1)
    scores = score(points)
    for parents, radii in zip(_PARENTS, _RADII, strict=True):
        new = snapped(_cloud(space, _top(points, scores, parents), _EACH_ROUND, radii, rng))
        points, scores = torch.cat([points, new], 1), torch.cat([scores, score(new)], 1)
    return points, scores, _EVEN


def _top(points: Tensor, scores: Tensor, count: int) -> np.ndarray:
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    return points.take_along_dim(best[..., None], 1).numpy()


def _cloud(
    space: Features, parents: np.ndarray, count: int, radii: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Points around `parents`. Each moves some of its inputs, which in many dimensions gains more than moving all."""
    centre, (low, high) = parents[:, np.arange(count) % parents.shape[1]], space.bounds
    each = (*centre.shape[:2], 1)
    draw = rng.random(centre.shape)
    moved = draw <= np.maximum(rng.uniform(0, _MOVED, each), draw.min(-1, keepdims=True))
    radius = (high - low) * log_uniform(*radii, each, rng)
    numbers = np.clip(centre + moved * radius * rng.standard_normal(centre.shape), low, high)
    fresh = space.uniform(centre.shape[:2], rng)
    categories = np.where(moved & (rng.random(centre.shape) < _RELABELLED), fresh, centre)
    return np.where(np.array(space.levels) > 0, categories, numbers)


def distances(space: Features, points: Tensor, others: Tensor, shown: Tensor | None = None) -> Tensor:
    """[tasks, points] from each to the nearest of `others`, in sides of the box. Unlike categories are 1 apart."""
    if not others.shape[1]:
        return torch.full(points.shape[:2], torch.inf, dtype=torch.float64)
    named, side, nearest = torch.tensor(space.levels) > 0, space.bounds[1] - space.bounds[0], []
    for chunk in points.split(max(1, 2**20 // others[..., 0].numel()), 1):
        squares = (
            torch.cdist(chunk * ~named, others * ~named, compute_mode="donot_use_mm_for_euclid_dist") / side
        ) ** 2
        if named.any():
            squares += torch.cdist(chunk[..., named], others[..., named], p=0)
        nearest.append(
            (squares if shown is None else squares.masked_fill(~shown[:, None], torch.inf)).amin(-1)
        )
    return torch.cat(nearest, 1).sqrt()
