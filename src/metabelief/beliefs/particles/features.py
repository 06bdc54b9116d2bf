"""The particle belief over a function, in the form that the planners of feature spaces read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import LOG_ROOT_TAU, Labels, Marginals
from metabelief.beliefs.particles.belief import ParticleBelief, even_quantiles, pick
from metabelief.beliefs.particles.finite import matching_strength
from metabelief.beliefs.simulators import Simulators
from metabelief.core.history import History
from metabelief.core.limits import check_limit

# (particles [n], state [n, queries, contexts], action [n, queries, inputs]) -> (mean reward, noise sd)
Evaluate = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_KEPT = 512  # the resample that predictions come from
_CHUNK = 2**18  # (particle, query) pairs in one call of the prior


class FeatureParticles(FeatureBelief, ParticleBelief):
    """Each particle gives a mean and a normal noise, or class chances. It suits priors with a few unknowns."""

    def __init__(self, particles: Simulators, tasks: int | None, evaluate: Evaluate) -> None:
        super().__init__(particles, tasks, torch.zeros(particles.shape, dtype=torch.float64).log_softmax(0))
        self.evaluate, self.history = evaluate, self.space.empty_history(self.size)

    @property
    def _kept(self) -> Tensor:
        return pick(self.log_weight.exp(), even_quantiles(self.size, _KEPT))

    def _at(self, particle: Tensor, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean reward and the noise of the [size, n] particles, each [size, n, queries, *classes]."""
        queries, flat = action.shape[1], particle.flatten().numpy()
        check_limit(
            "world entries", 8 * len(flat) * queries, "Use fewer points, particles or tasks at a time."
        )
        task, step = np.arange(len(flat)) // particle.shape[1], max(1, _CHUNK // max(queries, 1))
        pieces = [
            self.evaluate(
                flat[at : at + step], *(part.numpy()[task[at : at + step]] for part in (state, action))
            )
            for at in range(0, len(flat), step)
        ]
        mean, noise = (torch.from_numpy(np.concatenate(part)).double() for part in zip(*pieces, strict=True))
        return mean.unflatten(0, particle.shape), noise.unflatten(0, particle.shape)

    def absorb(self, history: History) -> Self:
        after = super().absorb(history)
        after.history = self.history.extend(history)
        return after

    def _log_likelihood(self, seen: History) -> Tensor:
        """The mean of n outcomes has n times the squared error of one."""
        pulls = seen.count.clamp(min=1)
        fit = super()._log_likelihood(replace(seen, reward=seen.reward / pulls, count=seen.count / pulls))
        if (pulls == 1).all():
            return fit
        every = torch.arange(self.particles.shape[0]).expand(len(pulls), -1)
        peak = -self._at(every, seen.state, seen.action)[1].log().mT - LOG_ROOT_TAU
        return peak + pulls[..., None] * (fit - peak)

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        if self.space.classes:
            return super().marginals(state, action)
        mean, noise = (part.mT for part in self._at(self._kept, state, action))
        # A cloud that has shrunk to one particle is no surer than that many outcomes at one point would be.
        blur = 1 / (self.effective_particles * (1 + self.history.count.sum(-1)).sqrt())
        return Marginals(torch.full_like(mean, -np.log(_KEPT)), mean, noise * blur[:, None, None], noise)

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        if not self.space.classes:
            return super().labels(state, action)
        chances = self._at(self._kept, state, action)[0].transpose(0, 1)
        return Labels((chances.mean(0) * matching_strength(chances)).clamp(min=1e-9))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        kept = self._kept
        means = (self._at(kept, *inputs)[0] for inputs in (first, second))
        one, other = (torch.nn.functional.normalize(mean - mean.mean(1, True), dim=1) for mean in means)
        return one.mT @ other

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        drawn = pick(self.log_weight.exp(), torch.from_numpy(rng.random((self.size, worlds))))
        return self._at(drawn, state, action)[0]

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        chosen = super()._select(index, tasks)
        chosen.history = self.history[index]
        return chosen
