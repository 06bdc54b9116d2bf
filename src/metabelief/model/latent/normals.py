"""Mixtures of normals over codes: the prior, the transformer's answer, and every proposal."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

_RIDGE = 1e-4  # the least variance in a fitted prior, where parameters are functions of each other


@dataclass(frozen=True)
class Normals:
    log_weight: Tensor  # [tasks, components], normalised
    mean: Tensor  # [tasks, components, dimensions]
    root: Tensor  # [tasks, components, dimensions, dimensions] triangular; rootᵀ root is the precision

    @classmethod
    def standard(cls, dimensions: int) -> Self:
        return cls(
            torch.zeros(1, 1, dtype=torch.float32),
            torch.zeros(1, 1, dimensions, dtype=torch.float32),
            torch.eye(dimensions, dtype=torch.float32)[None, None],
        )

    @classmethod
    def matching(cls, code: Tensor, weight: Tensor, ridge: Tensor | float) -> Self:
        """One component for each row of `weight`, [tasks, components, draws], with the moments of those draws."""
        total, code = weight.sum(-1).double() + 1e-30, code.double()
        share = weight / total[..., None]
        mean = share @ code
        apart = code[:, None] - mean[:, :, None]
        covariance = (apart * share[..., None]).mT @ apart + ridge * torch.eye(
            code.shape[-1], dtype=torch.float32
        )
        root = torch.linalg.inv(torch.linalg.cholesky(covariance)).tril()
        return cls(total.log().log_softmax(-1).float(), mean.float(), root.float())

    @classmethod
    def joined(cls, *parts: tuple[float, Self]) -> Self:
        """A mixture of mixtures, each with its share."""
        tasks = max(len(part.mean) for _, part in parts)
        pieces = [(part.log_weight + math.log(share), part.mean, part.root) for share, part in parts]
        log_weight, mean, root = (
            torch.cat([piece.expand(tasks, *piece.shape[1:]) for piece in same], 1)
            for same in zip(*pieces, strict=True)
        )
        return cls(log_weight.log_softmax(-1), mean, root)

    def __getitem__(self, tasks: Any) -> Self:
        """A mixture that all tasks share stays as it is."""
        return (
            self
            if len(self.mean) == 1
            else type(self)(self.log_weight[tasks], self.mean[tasks], self.root[tasks])
        )

    @property
    def log_height(self) -> Tensor:
        """[tasks, components] each component's log-density at its mean."""
        return (
            self.root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
            - self.mean.shape[-1] * math.log(2 * math.pi) / 2
        )

    def log_joint(self, code: Tensor) -> Tensor:
        """[tasks, components, draws] for codes [tasks, draws, dimensions]."""
        scores = self.root @ (code.mT[:, None] - self.mean[..., None])
        return (self.log_weight + self.log_height)[..., None] - scores.square().sum(-2) / 2

    def log_prob(self, code: Tensor) -> Tensor:
        return self.log_joint(code).logsumexp(1)

    def draw(self, uniform: Tensor, normal: Tensor) -> Tensor:
        """[tasks, draws, dimensions] the codes that random numbers, [draws] and [draws, dimensions], give."""
        edges = self.log_weight.exp().cumsum(-1)[:, None, :-1]
        component = (edges < uniform[:, None]).sum(-1)
        task = torch.arange(len(component))[:, None]
        factor = torch.linalg.inv(self.root)[task, component]
        return self.mean[task, component] + (factor * normal[:, None]).sum(-1)

    def spread(self, draws: int, seed: int) -> Tensor:
        """Evenly spread draws, by randomised quasi-Monte Carlo. The first 2ⁿ of them are evenly spread too."""
        points = _sobol(self.mean.shape[-1] + 1, draws, seed % 16)
        return self.draw(points[:, 0], torch.special.ndtri(points[:, 1:]))


@lru_cache(256)
def _sobol(dimensions: int, draws: int, seed: int) -> Tensor:
    return (
        torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=seed)
        .draw(draws, dtype=torch.float32)
        .clamp(1e-6, 1 - 1e-6)
    )


def fit_prior(code: Tensor, most: int) -> Normals:
    """The standard normal, or a mixture fitted by EM to half of `code` if it suits the other half clearly better."""
    fitted, held = code[None].chunk(2, 1)
    best = Normals.standard(code.shape[-1])
    for components in (1, most // 4, most):
        nearest = torch.cdist(fitted[:, :components], fitted).argmin(1, keepdim=True)
        weight = (nearest == torch.arange(components)[:, None]).float()
        for _ in range(1 if components == 1 else 25):
            mixture = Normals.matching(fitted, weight, _RIDGE)
            weight = mixture.log_joint(fitted).softmax(1)
        gain = mixture.log_prob(held) - best.log_prob(held)
        if gain.mean() > 3 * gain.std() / math.sqrt(gain.numel()):
            best = mixture
        elif components > 1:
            break
    return best
