"""Bayes' rule over codes: adaptive importance sampling from the transformer's proposal.

A pilot sample sets the proposal's weights (population Monte Carlo, Cappé et al. 2008). Where it fits badly, Fisher
scoring adds Laplace approximations at the best draws; where that fails too, Metropolis moves follow.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.model.decoder import Decoder
from metabelief.model.latent.codes import Codes
from metabelief.model.latent.normals import Normals

_CHUNK = 4096  # decoder calls at a time, which fit a core's cache
_PILOT = 4  # a pilot has this many times fewer draws
# Effective shares of a sample: good enough without Newton steps; poor enough for moves.
_GOOD, _POOR = 0.4, 0.15
_STARTS, _NEWTON_STEPS = 4, 8
_STEP_SIZES = torch.tensor([0.25, 1, 3], dtype=torch.float32)
_CONVERGED = 0.1  # nats
_FISHER_ROWS = 16  # imagined outcomes for each dimension of a code, at least
_MOVES = 6


@dataclass(frozen=True)
class Likelihood:
    """The tempered likelihood of each task's rows."""

    codes: Codes
    decoder: Decoder
    rows: History  # [tasks, rows]
    temper: Tensor  # [tasks, factors]
    widening: Tensor | None  # [tasks, factors]
    skip: Collection[str]  # parts of the outcome that say nothing of the code

    def __getitem__(self, tasks: Any) -> Self:
        widening = None if self.widening is None else self.widening[tasks]
        return replace(self, rows=self.rows[tasks], temper=self.temper[tasks], widening=widening)

    def factors(self, code: Tensor) -> Tensor:
        """[tasks, draws, factors] untempered, summed over the rows."""
        (tasks, draws, _), features = code.shape, self.codes(code)
        rows = min(self.rows.rows, max(_CHUNK // draws, 1))
        together, totals = max(_CHUNK // (draws * rows), 1), []
        for first in range(0, tasks, together):
            some, total = slice(first, first + together), torch.zeros((), dtype=torch.float64)
            for row in range(0, self.rows.rows, rows):
                seen = self.rows[some, None, row : row + rows]
                terms = self.decoder.log_factors(features[some, :, None], seen, self._wide(some), self.skip)
                total = total + (terms * seen.count[..., None]).sum(2)
            totals.append(total)
        return torch.cat(totals)

    def tempered(self, factors: Tensor) -> Tensor:
        return (factors * self.temper[:, None]).sum(-1)

    def fisher(self, code: Tensor, rng: np.random.Generator) -> Tensor:
        """[tasks, draws, size, size] the information in the rows' inputs, from the scores of imagined outcomes."""
        copies = math.ceil(_FISHER_ROWS * max(code.shape[-1], 4) / self.rows.rows)
        rows = self.rows[:, None, torch.arange(self.rows.rows).repeat(copies)]
        each, widening = code[:, :, None].repeat(1, 1, rows.count.shape[-1], 1), self._wide(slice(None))
        reward, next_state, ended = self.decoder.draw(
            self.codes(each), rows.state, rows.action, rng, widening
        )
        rows = replace(rows, reward=reward, next_state=next_state, terminated=ended)

        def total(code: Tensor) -> Tensor:
            terms = self.decoder.log_factors(self.codes(code), rows, widening, self.skip)
            return terms * self.temper[:, None, None].sqrt()

        scores = _gradient(total, each).double()
        return (scores * rows.count[..., None] / copies).mT @ scores

    def _wide(self, tasks: slice) -> Tensor | None:
        return None if self.widening is None else self.widening[tasks, None, None]


@dataclass(frozen=True)
class Particles:
    """A weight is `offset` plus the tempered `factors`, so that new rows and a new temper cost no old ones."""

    code: Tensor  # [tasks, particles, size]
    offset: Tensor  # [tasks, particles]
    factors: Tensor  # [tasks, particles, factors]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.code[index], self.offset[index], self.factors[index])

    def log_weight(self, temper: Tensor) -> Tensor:
        return (self.offset + (self.factors * temper[:, None]).sum(-1)).log_softmax(-1)

    def resampled(self, temper: Tensor) -> Self:
        """With equal weights."""
        weight = self.log_weight(temper).exp()
        kept = self[torch.arange(len(weight))[:, None], systematic(weight, weight.shape[1], 0.5)]
        return replace(kept, offset=-(kept.factors * temper[:, None]).sum(-1))

    def put(self, tasks: Tensor, others: Self) -> Self:
        parts = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(*(old.index_copy(0, tasks, new) for old, new in parts))


def effective(log_weight: Tensor) -> Tensor:
    """[tasks] the effective sample size."""
    return 1 / (2 * log_weight).exp().sum(-1)


def systematic(weight: Tensor, draws: int, shift: Tensor | float) -> Tensor:
    """[tasks, draws] the particles at evenly spaced quantiles."""
    edges = weight.cumsum(-1)
    quantile = (torch.arange(draws) + shift) / draws * edges[:, -1:]
    return torch.searchsorted(edges, quantile, right=True).clamp(max=weight.shape[1] - 1)


def infer(
    prior: Normals, likelihood: Likelihood, proposal: Normals, draws: int, rng: np.random.Generator
) -> Particles:
    """Weighted draws from prior × likelihood."""
    pilot = _sample(prior, likelihood, proposal, draws // _PILOT, rng)
    log_weight = pilot.log_weight(likelihood.temper)
    good = effective(log_weight) >= _GOOD * log_weight.shape[1]
    particles = Particles(
        *(part.new_zeros(len(part), draws, *part.shape[2:]) for part in vars(pilot).values())
    )
    for tasks, refine in ((good.nonzero()[:, 0], False), ((~good).nonzero()[:, 0], True)):
        if not len(tasks):
            continue
        before, data, mixture, trial = prior[tasks], likelihood[tasks], proposal[tasks], pilot[tasks]
        if refine:
            height = before.log_prob(trial.code) + data.tempered(trial.factors)
            starts = trial.code.take_along_dim(height.topk(_STARTS).indices[..., None], 1)
            mixture = Normals.joined((0.5, _laplace(before, data, starts, rng)), (0.5, mixture))
            trial = _sample(before, data, mixture, draws // _PILOT, rng)
        mixture = _reweighted(mixture, trial.code, trial.log_weight(data.temper))
        drawn = _sample(before, data, mixture, draws, rng)
        if len(poor := (effective(drawn.log_weight(data.temper)) < _POOR * draws).nonzero()[:, 0]):
            drawn = drawn.put(poor, _moved(before[poor], data[poor], drawn[poor], rng))
        particles = particles.put(tasks, drawn)
    return particles


def _sample(
    prior: Normals, likelihood: Likelihood, proposal: Normals, draws: int, rng: np.random.Generator
) -> Particles:
    code = proposal.spread(draws, int(rng.integers(2**16)))
    return Particles(
        code, (prior.log_prob(code) - proposal.log_prob(code)).double(), likelihood.factors(code)
    )


def _reweighted(proposal: Normals, code: Tensor, log_weight: Tensor) -> Normals:
    """Two EM steps on the components' weights. A tenth stays as it was, in case the pilot missed something."""
    joint = proposal.log_joint(code) - proposal.log_weight[..., None]
    weight = log_weight.exp().float()[..., None]
    shares = before = proposal.log_weight.exp()
    for _ in range(2):
        shares = ((joint + shares.clamp(min=1e-20).log()[..., None]).softmax(1) @ weight)[..., 0]
    return replace(proposal, log_weight=(0.9 * shares + 0.1 * before).clamp(min=1e-20).log())


def _laplace(prior: Normals, likelihood: Likelihood, code: Tensor, rng: np.random.Generator) -> Normals:
    """A normal at the mode nearest to each of `code`, weighted by its evidence. Whole numbers stay as they start."""

    def height(code: Tensor) -> Tensor:
        return prior.log_prob(code) + likelihood.tempered(likelihood.factors(code))

    code, cell = likelihood.codes.cells(code)
    now, free = height(code), cell.isinf()
    for _ in range(_NEWTON_STEPS):
        curvature = torch.einsum(
            "tcd,tcij->tdij", prior.log_joint(code).softmax(1), prior.root.mT @ prior.root
        )
        precision = (likelihood.fisher(code, rng) + curvature) * (free[..., None] & free[..., None, :])
        precision = precision + (cell**-2 + 1e-9 * precision.diagonal(dim1=-2, dim2=-1)).diag_embed()
        step = torch.linalg.solve(precision, (_gradient(height, code) * free).double()).float()
        trials = code[:, :, None] + _STEP_SIZES[:, None] * step.clamp(-2, 2)[:, :, None]
        best, size = height(trials.flatten(1, 2)).view(trials.shape[:3]).max(-1)
        moved, gain = trials.take_along_dim(size[..., None, None], 2)[:, :, 0], best - now
        code, now = moved.where(gain[..., None] > 0, code), now.maximum(best)
        if gain.amax() < _CONVERGED * code.shape[-1] ** 0.5:
            break
    # Somewhat wider than the posterior, so that the weights stay bounded.
    root = torch.linalg.cholesky(precision).mT.float() / (1 + 0.2 / code.shape[-1] ** 0.5)
    modes = Normals(now.float(), code, root)
    evidence = (now - modes.log_height).softmax(-1)
    return replace(modes, log_weight=(0.9 * evidence + 0.1 / _STARTS).log().float())


def _moved(
    prior: Normals, likelihood: Likelihood, particles: Particles, rng: np.random.Generator
) -> Particles:
    """Resample, then Metropolis moves along the differences of other draws (ter Braak 2006), at many scales."""
    code, _, factors = vars(particles.resampled(likelihood.temper)).values()
    (_, draws, size), now = code.shape, prior.log_prob(code) + likelihood.tempered(factors)
    for move in range(_MOVES):
        others = code if move % 2 else particles.code
        scale = torch.from_numpy(10 ** rng.uniform(-1.3, 0.2, (draws, 1))).float() / size**0.5
        trial = code + scale * (others[:, rng.permutation(draws)] - others[:, rng.permutation(draws)])
        new = likelihood.factors(trial)
        then = prior.log_prob(trial) + likelihood.tempered(new)
        taken = then - now > -torch.from_numpy(rng.standard_exponential(draws))
        code, factors = trial.where(taken[..., None], code), new.where(taken[..., None], factors)
        now = then.where(taken, now)
    return Particles(code, -likelihood.tempered(factors), factors)


def _gradient(function: Callable[[Tensor], Tensor], code: Tensor) -> Tensor:
    with torch.enable_grad():
        code = code.detach().requires_grad_()
        total = function(code).sum() + 0 * code.sum()
        return torch.autograd.grad(total, code)[0].nan_to_num(0, 0, 0)
