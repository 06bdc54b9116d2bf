"""The particle belief over a bandit or an MDP: likelihoods from tables, and a rescue when the data outgrow it.

A fixed cloud of worlds is weighted by the likelihood. Alone, it ends on one world that the data contradict
more with every step. So conjugate components run beside it, with the prior weight of a few particles: one
that matches the cloud's moments, and the likeliest particle blurred to several widths. They take over when
their marginal likelihood beats the cloud's, and they fade wherever many particles still count.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief, batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.particles.belief import ParticleBelief, even_quantiles, pick
from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.simulators import Simulators
from metabelief.beliefs.tabular import Forecast
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.families import (
    ABSENT,
    CERTAIN,
    Conjugate,
    Dirichlet,
    Family,
    NormalInverseGamma,
)
from metabelief.core.runtime.once import once
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds

_BLURS = (10.0, 300.0, 10_000.0)  # how many observations of an input a blurred particle is worth
_MATCHED_WORTH, _BLURRED_WORTH = 16.0, 0.05  # prior weights, in particles
# Scales those weights in a quadrature, where they serve only data that no node can produce.
_LAST_RESORT = 1e-200
_ENOUGH = 30  # effective particles, past which those weights fall off
_CONTAMINATION = 1e-4  # the pseudo-count that a blurred particle gives to an outcome it rules out
_QUANTILES = 256  # of a real reward, in a forecast
_KEPT, _KEPT_ENTRIES = (24, 128), 2**24  # `mixture` is a resample of the cloud, smaller for a large batch


@dataclass(frozen=True)
class _Chances:
    """One finite part of the outcome, for every particle."""

    table: Tensor  # [particles, inputs, outcomes]
    possible: Tensor  # [inputs, outcomes] flags
    family: Family = Dirichlet()  # noqa: RUF009 (it has no state)

    @once
    def _logs(self) -> Tensor:
        return self.table.clamp(min=ABSENT).log().flatten(1).T

    def log_likelihood(self, seen: Tensor) -> Tensor:  # [tasks, particles]
        return seen.flatten(1) @ self._logs

    def around(self, centre: Tensor, strength: float) -> Tensor:
        floor = _CONTAMINATION * self.possible if strength < CERTAIN else 0
        return (centre * strength + floor).clamp(min=ABSENT)

    @once
    def matched(self) -> Tensor:
        return self.around(self.table.mean(0) * matching_strength(self.table), 1.0)


@dataclass(frozen=True)
class _Normals:
    """A real reward, for every particle."""

    table: Tensor  # [particles, inputs, (mean, sd)]
    family: Family = NormalInverseGamma()  # noqa: RUF009 (it has no state)

    @once
    def _terms(self) -> Tensor:
        mean, sd = self.table.unbind(-1)
        mean, precision = mean - self.matched[:, 0], sd**-2
        terms = [(2 * torch.pi / precision).log(), precision, -2 * mean * precision, mean**2 * precision]
        return -torch.stack(terms, -1).flatten(1).T / 2

    def log_likelihood(self, seen: Tensor) -> Tensor:  # [tasks, particles]
        count, rows, mean, squares = seen.unbind(-1)
        mean = mean - self.matched[:, 0]  # centred, so that a large offset costs no digits
        return (
            torch.stack([rows, squares + count * mean**2, count * mean, count], -1).flatten(1) @ self._terms
        )

    def around(self, centre: Tensor, strength: float) -> Tensor:
        mean, sd = centre.unbind(-1)
        worth = torch.full_like(mean, strength)
        return torch.stack([mean, worth, worth, worth * sd**2], -1)

    @once
    def matched(self) -> Tensor:
        mean, sd = self.table.unbind(-1)
        noise = (sd**2).mean(0)
        strength = (noise / mean.var(0, correction=0)).clamp(max=_BLURS[-1])
        shape = 2 + (noise**2 / (sd**2).var(0, correction=0)).clamp(max=_BLURS[-1])
        return torch.stack([mean.mean(0), strength, shape, (shape - 1) * noise], -1)


class Cloud:
    """[particles] tasks, as simulators and as tables, shared by every task and every later belief."""

    def __init__(self, particles: Simulators, worlds: Worlds, *, rescue: bool = True) -> None:
        order, self._rescue = _main_order(worlds), 1.0 if rescue else _LAST_RESORT
        space, worlds, self.particles = worlds.space, worlds[order], particles[order]
        self.worlds, self.size = worlds, len(worlds.transitions)
        transitions, rewards = (part.flatten(1, 2) for part in (worlds.transitions, worlds.rewards))
        if space.real and not (rewards[..., 1] > 0).all():
            raise ValueError("particles need a likelihood: every real reward must have an sd above 0")
        self.parts: tuple[_Chances, _Chances | _Normals] = (
            _Chances(transitions, space.successor.flatten(0, 1) >= 0),
            _Normals(rewards) if space.real else _Chances(rewards, torch.ones_like(rewards[0])),
        )

    @once
    def outcomes(self) -> Tensor:
        """[particles, inputs, successors, reward values] joint chances of a finite outcome."""
        transitions, rewards = (part.table for part in self.parts)
        return (
            transitions[..., None]
            if rewards.shape[-1] == 1
            else transitions[..., None] * rewards[..., None, :]
        )

    @once
    def by_mean(self) -> Tensor:
        """[inputs, particles] the particles in order of each input's mean real reward."""
        return self.parts[1].table[..., 0].T.argsort(-1)

    def log_likelihood(self, statistics: Statistics) -> Tensor:
        """[tasks, particles]"""
        total = torch.zeros(len(statistics.transitions), self.size, dtype=torch.float64)
        for part, seen in zip(self.parts, (statistics.transitions, statistics.rewards), strict=True):
            if seen.shape[-1] > 1:
                total += part.log_likelihood(seen)
        return total

    def weigh(self, statistics: Statistics) -> tuple[Tensor, Mixture]:
        """The particles' log weights, [tasks, particles], and the blurred components, which weigh the rest."""
        check_limit("world entries", len(statistics.transitions) * self.size, "Use fewer particles or tasks.")
        sharp = self.log_likelihood(statistics)
        distributions = []
        for part in self.parts:
            best = part.table[sharp.argmax(-1)]
            params = [part.matched.expand(len(best), -1, -1), *(part.around(best, blur) for blur in _BLURS)]
            distributions.append(Conjugate(part.family, torch.stack(params, 2)))
        unseen = self.worlds.space.empty_statistics(len(sharp))
        need = 1 / (1 + (_ENOUGH * sharp.softmax(-1).square().sum(-1, keepdim=True)) ** -2)
        worth = sharp.new_tensor([_MATCHED_WORTH, *[_BLURRED_WORTH] * len(_BLURS)])
        blurred = Mixture((self._rescue * worth * need).log(), distributions[0], distributions[1], unseen)
        log_weight = torch.cat([sharp, blurred.log_joint(statistics)], -1).log_softmax(-1)
        return log_weight[:, : self.size], replace(
            blurred, log_weight=log_weight[:, self.size :], statistics=statistics
        )


class FiniteParticles(PooledBelief, ParticleBelief):
    """The weights come from the sufficient statistics, so their cost does not grow with the history."""

    def __init__(self, cloud: Cloud, tasks: int | None, statistics: Statistics) -> None:
        self.space, self.cloud, self.tasks, self._statistics = cloud.worlds.space, cloud, tasks, statistics
        self.particles = cloud.particles

    @classmethod
    def start(cls, cloud: Cloud, tasks: int | None) -> Self:
        """The belief before any observation."""
        return cls(cloud, tasks, cloud.worlds.space.empty_statistics(batch_size(tasks)))

    @property
    def log_weight(self) -> Tensor:
        return self.cloud.log_likelihood(self._statistics).log_softmax(-1)

    def _for_rollout(self, rng: np.random.Generator) -> Belief:
        return self  # a drawn particle would leave out the conjugate components

    @property
    def statistics(self) -> Statistics:
        return self._statistics

    def add(self, new: Statistics) -> Self:
        return type(self)(self.cloud, self.tasks, self._statistics + new)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self.cloud, tasks, self._statistics[index])

    @once
    def _weighed(self) -> tuple[Tensor, Mixture]:
        log_weight, blurred = self.cloud.weigh(self._statistics)
        return log_weight.exp(), blurred

    @property
    def effective_particles(self) -> Tensor:
        """[*batch] the effective sample size. Below a few dozen, the belief is only a rough guide."""
        weight, blurred = self._weighed
        return self._public(1 / ((weight**2).sum(-1) + blurred.log_weight.exp().sum(-1) ** 2))

    @once
    def mixture(self) -> Mixture:
        weight, blurred = self._weighed
        per_component = self._statistics.transitions.numel() + self._statistics.rewards.numel()
        kept = int(np.clip(_KEPT_ENTRIES // per_component, *_KEPT))
        index = torch.arange(self.cloud.size).expand(self.size, -1)
        if kept < self.cloud.size:
            index = pick(weight, even_quantiles(self.size, kept))
            weight = weight.sum(-1, keepdim=True).expand(-1, kept) / kept
        distributions = []
        for part, distribution in zip(self.cloud.parts, (blurred.transitions, blurred.rewards), strict=True):
            sharp = part.around(part.table[index], CERTAIN).transpose(1, 2)
            distributions.append(Conjugate(distribution.family, torch.cat([sharp, distribution.params], 2)))
        return Mixture(
            torch.cat([weight.log(), blurred.log_weight], -1),
            distributions[0],
            distributions[1],
            self._statistics,
        )

    @once
    def _outcomes(self) -> Tensor:
        """[size, inputs, successors, reward values] the predictive, as one matrix product over the cloud."""
        weight, blurred = self._weighed
        rows = torch.arange(self.space.inputs).expand(self.size, -1)
        rest = Forecast(blurred.log_weight.exp()[:, None], *blurred.predictive(rows)).outcome_probs()
        return rest + (weight @ self.cloud.outcomes.flatten(1)).view(rest.shape)

    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        if self.space.real:
            return self._real_forecast(state * self.space.actions + action)
        joint = self._outcomes[torch.arange(self.size)[:, None], state * self.space.actions + action].mT
        chance = joint.sum(-1)  # one component for each reward keeps its tie to the transition
        rewards = torch.eye(chance.shape[-1], dtype=torch.float64).expand(*chance.shape, -1)
        return Forecast(chance, joint / chance[..., None], rewards)

    def _real_forecast(self, row: Tensor) -> Forecast:
        """Each query gets the particles at evenly spaced quantiles of its own mean reward."""
        (weight, blurred), (transitions, rewards) = self._weighed, self.cloud.parts
        quantile = even_quantiles(self.size, _QUANTILES)
        picked = row.new_empty(*row.shape, _QUANTILES)
        for query, column in enumerate(row.T):
            order = self.cloud.by_mean[column]
            picked[:, query] = order.gather(1, pick(weight.gather(1, order), quantile))
        place = (picked, row[..., None])
        sharp = (
            transitions.table[place],
            rewards.family.predictive(rewards.around(rewards.table[place], CERTAIN)),
        )
        both = (torch.cat(parts, 2) for parts in zip(sharp, blurred.predictive(row), strict=True))
        each = weight.sum(-1, keepdim=True).expand(-1, _QUANTILES) / _QUANTILES
        return Forecast(torch.cat([each, blurred.log_weight.exp()], -1)[:, None], *both)

    def _log_joint(self, new: Statistics) -> Tensor:
        weight, blurred = self._weighed
        return torch.cat([weight.log() + self.cloud.log_likelihood(new), blurred.log_joint(new)], -1)

    def moments(self, transition_values: Tensor, reward_values: Tensor) -> tuple[Tensor, Tensor]:
        """As `Mixture.moments`, over the whole cloud and not a resample of it."""
        (weight, blurred), (transitions, rewards) = self._weighed, self.cloud.parts
        each = torch.einsum("pim,im->pi", transitions.table, transition_values)
        each += self.space.unknown_reward.mean(rewards.table, reward_values)
        centre, share = each.mean(0), blurred.log_weight.exp().sum(-1, keepdim=True)
        mean, variance = _alone(blurred).moments(transition_values, reward_values)
        first = weight @ (each - centre) + share * (mean - centre)
        second = weight @ (each - centre) ** 2 + share * (variance + (mean - centre) ** 2)
        return centre + first, (second - first**2).clamp(min=0)

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        weight, blurred = self._weighed
        drawn = self.cloud.worlds[pick(weight, torch.from_numpy(rng.random((self.size, worlds))))]
        task, world = (
            (torch.from_numpy(rng.random((self.size, worlds))) >= weight.sum(-1)[:, None]).nonzero().T
        )
        if len(task):
            others = _alone(blurred).select(task).draw(self.space, 1, rng)[:, 0]
            drawn.transitions[task, world], drawn.rewards[task, world] = others.transitions, others.rewards
        return drawn


def matching_strength(chances: Tensor) -> Tensor:
    """[..., 1] the total of the Dirichlet that has the spread of `chances`, [particles, ..., outcomes]."""
    mean, spread = chances.mean(0), chances.var(0, correction=0).sum(-1, keepdim=True)
    strength = (mean * (1 - mean)).sum(-1, keepdim=True) / spread.clamp(min=ABSENT) - 1
    return strength.clamp(0.1, _BLURS[-1])


def _alone(blurred: Mixture) -> Mixture:
    return replace(blurred, log_weight=blurred.log_weight.log_softmax(-1))


def _main_order(worlds: Worlds) -> Tensor:
    """Particles in order along their first principal axis, so that an evenly spaced resample is stratified."""
    table = torch.cat([worlds.transitions.flatten(1), worlds.rewards.flatten(1)], 1)
    table -= table.mean(0)
    score = table @ table[0]
    for _ in range(4):
        score = table @ (torch.nn.functional.normalize(score, dim=0) @ table)
    return score.argsort()
