"""Joint normal draws at any number of points."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from metabelief.core.numerics.gaussian import Conditioning

EXACT_UP_TO = 2048
ANCHORS = 1024
_CHUNK = 4096


def correlated_normals(
    correlation: Callable[[Tensor, Tensor], Tensor], points: int, draws: int, rng: np.random.Generator
) -> Tensor:
    """[..., draws, points] standard normals, given `correlation(some, others)` -> [..., some, others].

    Past EXACT_UP_TO points, the joint is exact on a random set of anchors, and the others are independent
    given those, so that time and memory grow in proportion to the points.
    """
    exact = points <= EXACT_UP_TO
    anchors = torch.arange(points) if exact else torch.from_numpy(rng.choice(points, ANCHORS, replace=False))
    given = Conditioning.on(correlation(anchors, anchors))
    root = given.root
    base = torch.from_numpy(rng.standard_normal((*root.shape[:-2], draws, len(anchors)))).to(root)
    if exact:
        return base @ root.mT
    parts = []
    for chunk in torch.arange(points).split(_CHUNK):
        loading = given.whiten(correlation(anchors, chunk))
        rest = (1 - loading.square().sum(-2, keepdim=True)).clamp(min=0).sqrt()
        own = torch.from_numpy(rng.standard_normal((*base.shape[:-1], len(chunk)))).to(root)
        parts.append(base @ loading + rest * own)
    return torch.cat(parts, -1)
