"""A belief as weighted codes: iterated batch importance sampling (Chopin 2002), or a particle filter where tasks drift.

A new row costs one decoder call a particle. The whole history is read again only when half of the effective
particles are lost, which happens ever more rarely: about once each time that the history doubles.
"""

import hashlib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief, Prediction, batch_size
from metabelief.beliefs.simulators import Origin
from metabelief.beliefs.weighted import WorldsBelief
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.runtime.once import once
from metabelief.core.seeds import generator
from metabelief.core.spaces.space import Space
from metabelief.model.decoder import Decoder
from metabelief.model.format import fingerprint
from metabelief.model.latent.codes import Codes
from metabelief.model.latent.drift import Autoregression, Drift
from metabelief.model.latent.inference import Likelihood, Particles, effective, infer, systematic
from metabelief.model.latent.normals import Normals
from metabelief.model.latent.proposer import WINDOW, Proposer
from metabelief.model.latent.temper import Temper
from metabelief.model.worlds import DecodedWorlds

_SHORT = 16  # past this many rows the particles are halved, and again past twice as many
_TOGETHER = 16  # tasks that are refreshed at a time
_WINDOWS = 8  # of a long history, that the transformer reads
_COLLAPSED = 0.1  # the effective share below which a filter's particles are drawn afresh, and not resampled
# Of the posterior's sd, on the coordinates of a drifting code that stay fixed (Liu and West 2001).
_JITTER = 0.15
_WIDENINGS = 3.0 ** torch.arange(7)  # the hypotheses for how much wider outcomes are than the decoder says
_ALARM, _ONE_ROW = 14.0, 4.0  # nats of evidence that widening needs, and the most that one row can give
_JUDGED_TOGETHER = 8  # rows of a long history: judging each alone costs more than weighing it
_FORGETTING = 0.97  # of that evidence, at each step of a task that drifts
_CURVE_BITS, _DIGITS = 32, 1e7
_RAREST = 4.5  # the score of a parameter past which a task counts as outside the prior
# Worlds are thinned to keep a call to this many predictions, but to no fewer.
_PREDICTIONS, _FEWEST = 2**19, 64


class LatentModel(Protocol):
    """What a belief reads of a `LatentNetwork`."""

    codes: Codes
    decoder: Decoder
    proposer: Proposer
    drift: Drift | Autoregression | None
    temper: Temper
    starts: Tensor
    factors: int
    particles: int
    proposes: bool
    folders: tuple[Path, ...]

    @property
    def prior(self) -> Normals: ...
    @property
    def uninformative(self) -> list[str]: ...
    def state_dict(self) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class LatentBelief(WorldsBelief):
    network: LatentModel
    space: Space
    tasks: int | None
    history: History  # where tasks drift, only its last rows
    particles: Particles
    healthy: Tensor  # [size] the effective particles when they were last drawn
    misfit: Tensor  # [size, widenings, factors] the best code's log-likelihood under each widening
    widening: Tensor  # [size, factors]
    steps: int = 0  # rows absorbed, padding included
    judged: int = 0  # those of them that `misfit` holds

    @classmethod
    def start(cls, network: LatentModel, tasks: int | None) -> Self:
        size = batch_size(tasks)
        space = network.decoder.space
        draws = network.particles
        factors = network.factors
        check_limit("world entries", size * draws * network.codes.size, "Use fewer tasks at a time.")
        code, zero = network.prior.spread(draws, 0).expand(size, -1, -1), torch.zeros((), dtype=torch.float64)
        particles = Particles(code, zero.expand(size, draws), zero.expand(size, draws, factors))
        misfit = zero.expand(size, len(_WIDENINGS), factors)
        widening = torch.ones(size, factors, dtype=torch.float32)
        return cls(
            network,
            space,
            tasks,
            space.empty_history(size),
            particles,
            zero.expand(size) + draws,
            misfit,
            widening,
        )

    @once
    def log_weight(self) -> Tensor:
        """[size, particles]"""
        return self.particles.log_weight(self._temper)

    @property
    def effective_particles(self) -> Tensor:
        """[*batch] the effective sample size."""
        return self._public(effective(self.log_weight))

    @property
    def outside_prior(self) -> Tensor:
        """[*batch] flags on tasks that no world of the prior explains. Their predictions are widened to fit."""
        mean = (self.log_weight.exp()[..., None] * self.particles.code).sum(1)
        # Up to the floor that training used, a wider noise is only the decoder's own error.
        misfits = (self.widening * self.network.decoder.trim > 1).any(-1)
        return self._public(misfits | (mean.abs() > _RAREST).any(-1))

    def __repr__(self) -> str:
        outside = int(self.outside_prior.sum())
        return super().__repr__()[:-1] + (f", {outside} outside the prior)" if outside else ")")

    @torch.no_grad()
    def absorb(self, history: History) -> Self:
        belief = self
        if history.rows and not self.network.drift:
            return belief._extended(history)._weighed(history)._refreshed()
        for row in range(history.rows):
            new = history[:, row, None]
            belief = belief._extended(new)._weighed(new)._filtered(new, belief)
        return belief

    def _extended(self, new: History) -> Self:
        history, steps = self.history.extend(new), self.steps + new.rows
        if self.network.drift:
            return replace(self, history=history[:, -WINDOW:], steps=steps)
        kept = self.network.particles >> ((steps > _SHORT) + (steps > 2 * _SHORT))
        healthy = self.healthy * kept / self.particles.code.shape[1]
        return replace(
            self, history=history, steps=steps, particles=self.particles[:, :kept], healthy=healthy
        )

    def _weighed(self, new: History) -> Self:
        factors = self.particles.factors + self._likelihood(new).factors(self.particles.code)
        return replace(self, particles=replace(self.particles, factors=factors))

    def _refreshed(self) -> Self:
        """Draw afresh where the particles have thinned out, or where the evidence calls for another widening."""
        stale = effective(self.log_weight) < self.healthy / 2
        if self.steps > 2 * _SHORT and self.steps < self.judged + _JUDGED_TOGETHER and not stale.any():
            return self
        belief = replace(self._redrawn(stale, self.network.prior, self.history), judged=self.steps)
        misfit = self.misfit + belief._misfit(self.history[:, self.judged :])
        if stale.any():
            misfit[stale] = belief._select(stale, 0)._misfit(self.history[stale])
        belief = belief._widened(misfit)
        changed = (belief.widening != self.widening).any(-1)
        return belief._redrawn(changed, self.network.prior, self.history)

    def _filtered(self, new: History, before: Self) -> Self:
        """The rest of a particle filter's step: resample where that is due, and drift."""
        drift, rng, belief = self.network.drift, generator(self.steps, "drift"), self
        assert drift is not None
        share = effective(self.log_weight) / self.log_weight.shape[1]
        if (collapsed := share < _COLLAPSED).any():
            belief = self._redrawn(collapsed, before._normal(), new)
        belief = belief._widened(_FORGETTING * self.misfit + belief._misfit(new))
        particles = belief.particles
        if len(due := (share < 0.5).nonzero()[:, 0]):
            fresh = particles[due].resampled(belief._temper[due])
            sd, mean = torch.std_mean(fresh.code, 1, keepdim=True)
            noise = torch.from_numpy(rng.standard_normal(fresh.code.shape[1:], np.float32))
            jittered = mean + (1 - _JITTER**2) ** 0.5 * (fresh.code - mean) + _JITTER * sd * noise
            particles = particles.put(due, replace(fresh, code=jittered.where(drift.fixed, fresh.code)))
        code = drift.draw(particles.code, rng).where(new.count[..., None] > 0, particles.code)
        return replace(belief, particles=replace(particles, code=code))

    def _redrawn(self, flags: Tensor, prior: Normals, rows: History) -> Self:
        if not flags.any():
            return self
        particles, likelihood, chosen = self.particles, self._likelihood(rows), flags.nonzero()[:, 0]
        rng, drawn = generator(self.steps, "particles"), []
        for tasks in chosen.split(_TOGETHER):
            some = self._select(tasks, len(tasks))
            parts = [(0.45, some._normal()), (0.05, prior[tasks])]
            if self.network.proposes:
                parts.append((0.5, some._proposed()))
            drawn.append(
                infer(prior[tasks], likelihood[tasks], Normals.joined(*parts), particles.code.shape[1], rng)
            )
        fresh = Particles(*map(torch.cat, zip(*(vars(part).values() for part in drawn), strict=True)))
        healthy = self.healthy.index_copy(0, chosen, effective(fresh.log_weight(self._temper[chosen])))
        return replace(self, particles=particles.put(chosen, fresh), healthy=healthy)

    def _normal(self) -> Normals:
        """A normal a little wider than the weighted particles, and much wider where few of them count."""
        code, doubt = self.particles.code, effective(self.log_weight)[:, None, None, None] ** -2
        ridge = doubt * code.var(1)[:, None, None] + 1e-10
        normal = Normals.matching(code, self.log_weight.exp()[:, None], ridge)
        return replace(normal, root=normal.root / (1 + 0.2 / code.shape[-1] ** 0.5))

    def _proposed(self) -> Normals:
        """The transformer's answers to evenly spaced windows of the history, pooled."""
        rows = self.history.rows
        length = min(rows, WINDOW)
        starts = torch.linspace(0, rows - length, min(-(-rows // WINDOW), _WINDOWS)).long()
        windows = self.history[:, starts[:, None] + torch.arange(length)]
        features = self.network.decoder.features(windows).flatten(0, 1)
        answer = self.network.proposer(features, windows.count.flatten(0, 1) > 0)
        log_weight, mean, root = (
            part.reshape(self.size, -1, *part.shape[2:]) for part in vars(answer).values()
        )
        return Normals(log_weight.log_softmax(-1), mean, root)

    def _misfit(self, rows: History) -> Tensor:
        """[size, widenings, factors] Where tasks drift no code stays the best, so there it is this step's."""
        likelihood = self._likelihood(rows).tempered(self.particles.factors)
        best = (self.log_weight if self.network.drift else likelihood).argmax(-1)
        code = self.network.codes(self.particles.code[torch.arange(self.size), best])
        code = code[:, None, None].expand(-1, len(_WIDENINGS), -1, -1)
        total = torch.zeros((), dtype=torch.float64)
        for first in range(0, rows.rows, WINDOW):
            some = rows[:, None, first : first + WINDOW]
            terms = self.network.decoder.log_factors(
                code, some, _WIDENINGS[:, None, None].expand(-1, 1, self.network.factors)
            )
            total = total + (
                (terms - terms.amax(1, keepdim=True)).clamp(min=-_ONE_ROW) * some.count[..., None]
            ).sum(2)
        return total

    def _widened(self, misfit: Tensor) -> Self:
        """With the widening that the evidence favours. The present one is kept unless another is clearly better."""
        present = _WIDENINGS[:, None] == self.widening[:, None]
        score = (
            misfit - _ALARM * (_WIDENINGS[:, None] > 1) + _ONE_ROW * present * (self.widening[:, None] > 1)
        )
        return replace(self, misfit=misfit, widening=_WIDENINGS[score.argmax(1)])

    @once
    def _temper(self) -> Tensor:
        count = self.history.count.sum(-1)
        return self.network.temper(torch.ones_like(count) if self.network.drift else count)

    @property
    def _wide(self) -> Tensor | None:
        return self.widening if (self.widening > 1).any() else None

    def _likelihood(self, rows: History) -> Likelihood:
        network = self.network
        return Likelihood(
            network.codes, network.decoder, rows, self._temper, self._wide, network.uninformative
        )

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        names = ("history", "particles", "healthy", "misfit", "widening")
        chosen = {name: getattr(self, name)[index] for name in names}
        return replace(self, tasks=tasks if tasks != 0 else len(chosen["healthy"]), **chosen)

    def thinned(self, worlds: int, shift: Tensor | float = 0.5) -> tuple[Tensor, Tensor]:
        """At most `worlds` codes, with log-weights: a systematic resample, calibrated to keep means and variances."""
        code, weight = self.particles.code, self.log_weight.exp()
        if worlds >= code.shape[1]:
            return code, self.log_weight
        apart = code - weight[:, None].float() @ code
        scores = apart / (weight[:, None].float() @ apart**2).sqrt().clamp(min=1e-9)
        order = _z_order(scores)
        picked = order.gather(1, systematic(weight.gather(1, order), worlds, shift))[..., None]
        moments = torch.cat([scores, scores**2 - 1], -1).take_along_dim(picked, 1).double()
        log_weight = weight.new_zeros(self.size, worlds)
        if worlds >= 4 * moments.shape[-1]:  # the regression estimator of survey sampling
            gap, centred = moments.mean(1, keepdim=True), moments - moments.mean(1, keepdim=True)
            gram = centred.mT @ centred / worlds + 0.01 * torch.eye(moments.shape[-1], dtype=torch.float32)
            log_weight = (1 - centred @ torch.linalg.solve(gram, gap.mT))[..., 0].clamp(min=0.1).log()
        return code.take_along_dim(picked, 1), log_weight.log_softmax(-1)

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[DecodedWorlds, Tensor]:
        if not self.steps:
            code = self.network.prior.spread(worlds, int(rng.integers(2**16))).expand(self.size, -1, -1)
            return self._worlds(code), torch.zeros(self.size, worlds, dtype=torch.float64).log_softmax(-1)
        code, log_weight = self.thinned(worlds, torch.from_numpy(rng.random((self.size, 1))))
        return self._worlds(code), log_weight

    def worlds_at(self, quantile: Tensor) -> DecodedWorlds:
        return self._worlds(self.codes_at(quantile[..., 0]))

    def codes_at(self, quantile: Tensor) -> Tensor:
        edges = self.log_weight.exp().cumsum(-1)
        picked = torch.searchsorted(edges, quantile * edges[:, -1:]).clamp(max=edges.shape[1] - 1)
        return self.particles.code.take_along_dim(picked[..., None], 1)

    def origin(self) -> Origin:
        return Origin(
            self.start(self.network, None), fingerprint(self.network.state_dict()), self.network.folders
        )

    def _worlds(self, code: Tensor) -> DecodedWorlds:
        network, wide = self.network, self._wide
        worlds = DecodedWorlds(
            network.decoder, network.codes(code).detach(), network.starts, power=network.temper.power
        )
        if wide is None:
            return worlds
        # The last digits of a code are as good as random, and stay with its world.
        digits = (code[..., :1].double() * _DIGITS * torch.arange(2, network.factors + 2).log()) % 1
        bias = torch.special.ndtri(digits.clamp(1e-4, 1 - 1e-4)).float().where(wide[:, None] > 1, torch.nan)
        return replace(worlds, widening=wide[:, None].expand_as(bias), bias=bias)

    def _for_rollout(self, rng: np.random.Generator) -> Belief:
        one = replace(self.particles[:, :1], code=self.codes_at(torch.from_numpy(rng.random((self.size, 1)))))
        own: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(_OneWorld(**own, rng=rng), particles=one)

    @torch.no_grad()
    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        queries, decoder = max(action.shape[1], 1), self.network.decoder
        check_limit(
            "world entries", self.size * queries * _FEWEST * self.network.factors, "Predict fewer at a time."
        )
        code, log_weight = self.thinned(max(_PREDICTIONS // (self.size * queries), _FEWEST))
        code, log_weight, state, action, widening = map(
            self._public,
            (
                self.network.codes(code)[:, None],
                log_weight[:, None],
                state[:, :, None],
                action[:, :, None],
                self.widening[:, None, None],
            ),
        )
        rng, wide = generator(self.steps, "predict"), None if self._wide is None else widening
        return decoder.predict(code, log_weight, state, action, rng, wide)

    @property
    def key(self) -> np.ndarray:
        """A digest of the weighted particles."""
        parts = zip(self.particles.code.numpy(), self.log_weight.numpy(), self.widening.numpy(), strict=True)
        digests = [
            hashlib.blake2b(b"".join(each.tobytes() for each in part), digest_size=8).digest()
            for part in parts
        ]
        return self._public(np.frombuffer(b"".join(digests), np.uint32).reshape(self.size, 2).astype(float))


def _z_order(scores: Tensor) -> Tensor:
    """[tasks, particles] their order along Morton's space-filling curve, so that a resample is even in every axis."""
    scores = scores[..., :_CURVE_BITS]
    size = scores.shape[-1]
    bits = torch.arange(min(_CURVE_BITS // size, 16))
    cells = (torch.special.ndtr(scores) * 2 ** len(bits)).long().clamp(max=2 ** len(bits) - 1)
    places = bits * size + torch.arange(size)[:, None]
    return (((cells[..., None] >> bits) & 1) << places).sum((-1, -2)).argsort(-1)


@dataclass(frozen=True, eq=False, repr=False)
class _OneWorld(LatentBelief):
    """A single code for each task, which outcomes cannot change."""

    rng: Any = None

    def assume(self, history: History) -> Self:
        drift, particles = self.network.drift, self.particles
        return (
            replace(self, particles=replace(particles, code=drift.draw(particles.code, self.rng)))
            if drift
            else self
        )
