"""Rules for collecting data: entropy, BALD (Houlsby et al., 2011) and EPIG (Bickford Smith et al., 2023).

Scores are in nats. For real outcomes they are those of a normal with the predictive's variances.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from metabelief.planners.candidates.candidates import Candidates
from metabelief.planners.scores.improvement import PointRule


@dataclass(frozen=True)
class Entropy(PointRule):
    """The input whose outcome is least predictable."""

    def rate(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        if candidates.belief.space.classes:
            return torch.special.entr(candidates.labels.probs).sum(-1).numpy()
        return np.log(2 * math.pi * math.e * (candidates.variance.numpy() + candidates.noise)) / 2


@dataclass(frozen=True)
class Bald(PointRule):
    """The input whose outcome says most about the task."""

    def rate(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        if not candidates.belief.space.classes:
            return np.log1p(candidates.variance.numpy() / candidates.noise) / 2
        alpha, probs = candidates.labels.concentration, candidates.labels.probs
        left = probs * (torch.digamma(alpha.sum(-1, keepdim=True) + 1) - torch.digamma(alpha + 1))
        return (torch.special.entr(probs) - left).sum(-1).numpy()


@dataclass(frozen=True, kw_only=True)
class Epig(PointRule):
    """The input whose outcome says most about the outcomes at the others.

    Attributes:
        candidates: how many are scored, drawn in proportion to their BALD score.
        targets: how many of the others the information is averaged over.
    """

    candidates: PositiveInt = 192
    targets: PositiveInt = 256

    separable = False

    def guide(self, candidates: Candidates, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(Bald().rate(candidates, rng))

    def rate(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        own = np.log(Bald().rate(candidates, rng).clip(1e-300))
        index = torch.from_numpy(np.argsort(-own - rng.gumbel(size=own.shape))[:, : self.candidates])
        pool = candidates.action if candidates.targets is None else candidates.targets
        chosen = candidates.take(index)
        targets = candidates.at(pool[:, rng.permutation(pool.shape[1])[: self.targets]])
        correlation = candidates.belief.correlation(chosen.inputs, targets.inputs)
        if candidates.belief.space.classes:
            information = label_information(
                chosen.labels.concentration, targets.labels.concentration, correlation
            )
        else:
            one, other = (
                side.variance / (side.variance + torch.from_numpy(side.noise)) for side in (chosen, targets)
            )
            information = (
                -torch.log1p(-(correlation**2 * one[..., None] * other[:, None]).clamp(max=1 - 1e-9)) / 2
            )
        return candidates.spread(index, information.mean(-1), -np.inf)


def label_information(first: Tensor, second: Tensor, correlation: Tensor) -> Tensor:
    """[tasks, first, second] the mutual information of two labels, from their Dirichlets' concentrations.

    The labels' joint distribution is the product of the marginals plus the covariance of the two probability vectors,
    taken to be linear in `correlation`. That is exact at 0, and for an item with itself.
    """
    sides = []
    for alpha in (first, second):
        total = alpha.sum(-1, keepdim=True)
        probs = (alpha / total).float()
        root = (torch.eye(probs.shape[-1], dtype=torch.float32) - probs[..., None]) * (
            probs / (total.float() + 1)
        ).sqrt()[..., None, :]
        sides.append((probs.flatten(1), root.flatten(1, 2)))  # root · rootᵀ is the Dirichlet's covariance
    (p, root), (q, other_root) = sides
    shape = (*first.shape, *second.shape[1:])
    apart = (p[..., None] * q[:, None]).view(shape).clamp_(min=1e-30)
    joint = (root @ other_root.mT).view(shape).mul_(correlation.float()[:, :, None, :, None]).add_(apart)
    joint.clamp_(min=1e-30)
    return ((joint / apart).log_().sub_(1).mul_(joint).add_(apart)).sum(2).sum(-1)
