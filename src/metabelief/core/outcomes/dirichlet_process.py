"""Dirichlet processes (Ferguson, 1973) and their mixtures (Antoniak, 1974): priors for rewards of any shape.

A process is held as pseudo-observations, in the layout of `Amount`'s statistics, so conditioning merges the two.
The first three moments of its mean follow from theirs in closed form, and are matched by a skewed Student t.
"""

import numpy as np
import torch
from torch import Tensor

from metabelief.core.outcomes.families import Family
from metabelief.core.seeds import choose

# Columns of the statistics. SIGNS counts the rows below, at and above zero; BINS counts single rewards.
PULLS, ROWS, MEAN, SQUARES, CUBES = range(5)
SIGNS, BINS = slice(5, 8), slice(8, None)
MOST_SKEW = 0.4  # of `mean_at`, a sixth of the skewness; past it the cubic folds a tail into a spike
EXTRA_DEGREES = 3  # a t's degrees of freedom beyond the rows, which keep its variance finite
_TINY = 1e-300


def merge(first: Tensor, second: Tensor) -> Tensor:
    """The statistics of two sets of rows (Pébay, 2008)."""
    (n, _, mean, squares, _), (m, _, other, more, _) = (part[..., :5].unbind(-1) for part in (first, second))
    share, gap = m / (n + m).clamp(min=_TINY), other - mean
    merged = first + second
    merged[..., MEAN] = mean + gap * share
    merged[..., SQUARES] += gap**2 * n * share
    merged[..., CUBES] += gap**3 * n * share * (1 - 2 * share) + 3 * gap * (
        (1 - share) * more - share * squares
    )
    return merged


def _noise(params: Tensor) -> Tensor:
    return (params[..., SQUARES] / params[..., ROWS]).clamp(min=1e-180)


class DirichletProcess(Family):
    """Its predictive is (mean, variance, shares of the three signs, chances of the bins)."""

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        return merge(params, seen)

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        """Of the new rewards' mean alone, which is taken as normal."""
        variance = _noise(params) * (1 / (params[..., PULLS] + 1) + 1 / seen[..., PULLS].clamp(min=1))
        score = (seen[..., MEAN] - params[..., MEAN]) ** 2 / variance
        return -(score + (2 * torch.pi * variance).log()) / 2 * (seen[..., PULLS] > 0)

    def predictive(self, params: Tensor) -> Tensor:
        counts = (params[..., part] / params[..., part].sum(-1, keepdim=True) for part in (SIGNS, BINS))
        variance = _noise(params) + self.moments(params, torch.zeros(()))[1]
        return torch.cat([params[..., MEAN, None], variance[..., None], *counts], -1)

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        degrees = params[..., ROWS] + EXTRA_DEGREES
        return params[..., MEAN], _noise(params) / (params[..., PULLS] + 1) * degrees / (degrees - 2)

    def skew(self, params: Tensor) -> Tensor:
        """A sixth of the skewness of the mean reward."""
        rows, cubed = params[..., ROWS], _noise(params) ** 1.5
        return (params[..., CUBES] / rows / cubed / (3 * (rows + 1).sqrt())).clamp(-MOST_SKEW, MOST_SKEW)

    def mean_at(self, params: Tensor, t: Tensor) -> Tensor:
        """The mean reward that a Student `t` stands for, by Hall's (1992) rising cubic."""
        sd, skew, degrees = _noise(params).sqrt(), self.skew(params), params[..., ROWS] + EXTRA_DEGREES
        skewed = t + skew * (t**2 - degrees / (degrees - 2)) + skew**2 * t**3 / 3
        return params[..., MEAN] + sd / (params[..., PULLS] + 1).sqrt() * skewed

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        """(mean, sd). Where no reward has one of the signs, neither has the mean."""
        mean = self.mean_at(
            params, torch.as_tensor(rng.standard_t(params[..., ROWS].numpy() + EXTRA_DEGREES))
        )
        below, _, above = params[..., SIGNS].unbind(-1)
        return torch.stack(
            [mean.where(torch.where(mean < 0, below, above) > 0, 0), _noise(params).sqrt()], -1
        )


class DirichletProcessMixture(Family):
    """A mixture over fixed `processes`, [groups, members, statistics]. Within a group, members weigh the same.

    Parameters are the groups' logits, and then the statistics of what has been seen.
    """

    def __init__(self, processes: Tensor, centres: Tensor) -> None:
        self.processes, self.groups, self._one = processes, len(processes), DirichletProcess()
        chances = processes[..., BINS] / processes[..., BINS].sum(-1, keepdim=True)
        self._log_chances = chances.log().flatten(0, 1).T
        between = (chances * (centres - (chances @ centres)[..., None]) ** 2).sum(-1)
        self._within = (1 - between / _noise(processes)).clamp(0, 1)  # the share of the noise that bins hide
        self._concentration = processes[..., PULLS].median()

    def log_likelihood(self, seen: Tensor) -> Tensor:
        """[..., groups, members], up to a term that all share.

        The bins' multinomial likelihood is tempered, as a Dirichlet's is for many rewards. What they do not show
        of the mean, because rewards were summed or bins are wide, comes from its normal likelihood.
        """
        binned, pulls = seen[..., BINS].sum(-1, keepdim=True), seen[..., PULLS, None].clamp(min=1e-9)
        tempered = seen[..., BINS] * self._concentration / (self._concentration + binned)
        hidden = 1 - (binned / pulls).clamp(max=1)[..., None] * (1 - self._within)
        of_mean = self._one.log_marginal(self.processes, seen[..., None, None, :])
        return (tempered @ self._log_chances).unflatten(-1, self._within.shape) + hidden * of_mean

    def condition(self, params: Tensor, seen: Tensor) -> Tensor:
        logits, before = self._split(params)
        after = merge(before, _once(seen))
        logits = logits + self.log_likelihood(after).logsumexp(-1)
        if before.any():
            logits = logits - self.log_likelihood(before).logsumexp(-1)
        shape = torch.broadcast_shapes(params.shape[:-1], seen.shape[:-1])
        return torch.cat([logits.expand(*shape, -1), after.expand(*shape, -1)], -1)

    def log_marginal(self, params: Tensor, seen: Tensor) -> Tensor:
        logits, before = self._split(params)
        of_group = (self.log_likelihood(before).log_softmax(-1) + self.log_likelihood(seen)).logsumexp(-1)
        return (logits.log_softmax(-1) + of_group).logsumexp(-1)

    def predictive(self, params: Tensor) -> Tensor:
        group, member, seen, after = self._posterior(params)
        mean, variance = self._one.moments(after, torch.zeros(()))
        parts = [part[..., None] for part in _pooled(group, member, mean, variance + _noise(after))]
        for columns in (SIGNS, BINS):
            own, counts = self.processes[..., columns], seen[..., columns]
            share = member / (own.sum(-1) + counts.sum(-1)[..., None, None])
            of_group = (
                torch.einsum("...gm,gmk->...gk", share, own) + share.sum(-1)[..., None] * counts[..., None, :]
            )
            parts.append(torch.einsum("...g,...gk->...k", group, of_group))
        return torch.cat(parts, -1)

    def moments(self, params: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        group, member, _, after = self._posterior(params)
        return _pooled(group, member, *self._one.moments(after, values))

    def draw(self, params: Tensor, rng: np.random.Generator) -> Tensor:
        logits, seen = self._split(params)
        shape = params.shape[:-1]
        group = torch.as_tensor(choose(logits.softmax(-1).numpy(), rng))
        members = self.log_likelihood(seen).softmax(-1).expand(*shape, -1, -1)
        member = choose(members.numpy()[(*np.indices(shape, sparse=True), group.numpy())], rng)
        return self._one.draw(
            merge(self.processes[group, member, : BINS.start], seen[..., : BINS.start]), rng
        )

    def _split(self, params: Tensor) -> tuple[Tensor, Tensor]:
        return params[..., : self.groups], _once(params[..., self.groups :].detach())

    def _posterior(self, params: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The groups' chances, their members', what was seen, and each process's moments after it."""
        logits, seen = self._split(params)
        after = merge(self.processes[..., : SIGNS.start], seen[..., None, None, : SIGNS.start])
        return logits.softmax(-1), self.log_likelihood(seen).softmax(-1), seen, after


def _pooled(group: Tensor, member: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the mixture whose processes have these."""
    for weight in (member, group):
        overall = (weight * mean).sum(-1)
        mean, variance = overall, (weight * (variance + (mean - overall[..., None]) ** 2)).sum(-1)
    return mean, variance


def _once(seen: Tensor) -> Tensor:
    """Statistics without their copies for each component or world, so that a likelihood is computed once."""
    for axis in range(seen.ndim - 1):
        if seen.shape[axis] > 1 and seen.equal((first := seen.narrow(axis, 0, 1)).expand_as(seen)):
            seen = first
    return seen
