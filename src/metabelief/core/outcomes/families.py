"""Conjugate families over one input's outcome distribution.

Each works on parameters [..., width] and on sufficient statistics that broadcast against them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.core.outcomes.distributions import log_rising
from metabelief.core.seeds import dirichlet

ABSENT = 1e-100  # the concentration of an outcome that cannot happen; zero would make log Γ infinite
_WORTH_COMPILING = 10_000  # numbers; fewer don't repay the loading of a kernel
CERTAIN = 1e15  # a pseudo-count that no data will move


class Family(ABC):
    @abstractmethod
    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        """The parameters after `seen`."""

    @abstractmethod
    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        """[...] the log-probability of one sequence of outcomes with these statistics."""

    @abstractmethod
    def predictive(self, params: Tensor) -> Tensor:
        """The next outcome's chances; for real outcomes, its Student t as (df, loc, scale)."""

    @abstractmethod
    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        """One distribution: chances, or for real outcomes (mean, sd)."""

    def mixed(self, weight: Tensor, params: Tensor, seen: Tensor) -> Tensor:
        """[tasks, inputs, outcomes] the predictive chances, averaged over components.

        Shapes are [tasks, components], [tasks or 1, inputs or 1, components, width] and [tasks, inputs, outcomes].
        """
        return torch.einsum("tc,ticx->tix", weight, self.predictive(self.condition(params, seen[:, :, None])))

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and variance of an outcome's expected value. `values` are the outcomes' own."""
        chances = self.predictive(params)
        mean, square = (chances * values).sum(-1), torch.zeros(())
        for outcome, once in enumerate(torch.eye(chances.shape[-1], dtype=params.dtype)):
            after = (self.predictive(self.condition(params, once)) * values).sum(-1)
            square = square + chances[..., outcome] * values[..., outcome] * after  # two outcomes in a row
        return mean, (square - mean**2).clamp(min=0)


class Known(Family):
    """Chances that are known outright, as in one particle or one of finitely many tasks."""

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        return params

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        return torch.xlogy(seen, params).sum(-1)

    def predictive(self, params: Tensor) -> Tensor:
        return params

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        return params

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        mean = (params * values).sum(-1)
        return mean, torch.zeros_like(mean)


class Dirichlet(Family):
    """Parameters are concentrations."""

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        return params + seen

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        if (
            params.is_cpu
            and params.numel() > _WORTH_COMPILING
            and seen.shape == (len(params), 1, params.shape[-1])
        ):
            from metabelief.core.outcomes.evidence import DirichletEvidence

            return DirichletEvidence.apply(params, seen[:, 0])
        return log_rising(params, seen).sum(-1) - log_rising(params.sum(-1), seen.sum(-1))

    def predictive(self, params: Tensor) -> Tensor:
        return params / params.sum(-1, keepdim=True)

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(dirichlet(params.numpy(), rng))

    def mixed(self, weight: Tensor, params: Tensor, seen: Tensor) -> Tensor:
        # Never [..., components, outcomes].
        share = weight[:, None] / (params.sum(-1) + seen.sum(-1, keepdim=True))
        return torch.einsum("tic,ticx->tix", share, params) + share.sum(-1, keepdim=True) * seen

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        total, first, second = (torch.einsum("...x,...x->...", params, values**power) for power in (0, 1, 2))
        mean = first / total
        return mean, (second / total - mean**2).clamp(min=0) / (total + 1)


class NormalInverseGamma(Family):
    """Parameters are (mean, strength, shape, rate): σ² ~ InvGamma(shape, rate), μ ~ N(mean, σ² / strength).

    A row that sums n rewards is one observation of their mean, with variance σ² / n.
    """

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        mean, strength, shape, rate = params.unbind(-1)
        count, rows, average, _ = seen.unbind(-1)
        centre = mean + (average - mean) * count / (strength + count)
        return torch.stack([centre, strength + count, shape + rows / 2, rate + _surprise(params, seen)], -1)

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        _, strength, shape, rate = params.unbind(-1)
        count, rows, _, _ = seen.unbind(-1)
        surprise = _surprise(params, seen)
        return (
            log_rising(shape, rows / 2)
            - shape * torch.log1p(surprise / rate)
            - rows / 2 * torch.log(2 * math.pi * (rate + surprise))
            - 0.5 * torch.log1p(count / strength)
        )

    def predictive(self, params: Tensor) -> Tensor:
        mean, strength, shape, rate = params.unbind(-1)
        return torch.stack([2 * shape, mean, (rate / shape * (1 + 1 / strength)).sqrt()], -1)

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        mean, strength, shape, rate = np.moveaxis(params.numpy(), -1, 0)
        sd = np.sqrt(rate / rng.standard_gamma(shape))
        return torch.from_numpy(np.stack([rng.normal(mean, sd / np.sqrt(strength)), sd], -1))

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        mean, strength, shape, rate = params.unbind(-1)
        return mean, rate / (shape - 1).clamp(min=0) / strength


def _surprise(params: Tensor, seen: Tensor) -> Tensor:
    mean, strength, _, _ = params.unbind(-1)
    count, _, average, squares = seen.unbind(-1)
    return (squares + (average - mean) ** 2 * strength * count / (strength + count)) / 2


@dataclass(frozen=True)
class Conjugate:
    """One part of the outcome (the transition or the reward), before an input's own observations are added."""

    family: Family
    params: Tensor  # [tasks or 1, inputs or 1, components or 1, width] float64

    def at(self, task: Tensor, row: Tensor, seen: Tensor) -> Tensor:
        """[*index, components or 1, width] the parameters of the indexed inputs, given `seen`."""
        params = self.params.expand(*seen.shape[:2], -1, -1)[task, row]
        return self.family.condition(params, seen[task, row][..., None, :])

    def select(self, index: Tensor) -> Self:
        return self if len(self.params) == 1 else replace(self, params=self.params[index])

    def to(self, device: torch.device | str) -> Self:
        return replace(self, params=self.params.to(device))


# The distribution of a part with one outcome.
SURE = Conjugate(Known(), torch.ones(1, 1, 1, 1, dtype=torch.float64))
