"""Importance sampling from a prior over functions. It suits priors with a few unknown parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.families import ABSENT
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.beliefs.particles import even_quantiles, matching_strength, pick
from metabelief.core.features import Features
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.once import once

# (particles [n], state [n, queries, contexts], action [n, queries, inputs]) -> (mean reward, noise sd)
Evaluate = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_KEPT = 512  # the resample that predictions come from
_CHUNK = 2**18  # (particle, query) pairs in one call of the prior


@dataclass(frozen=True, eq=False)
class CurveParticles(FeatureBelief):
    """A weight for each drawn task. Noise is normal, so no outcome is left without a particle."""

    space: Features
    tasks: int | None
    evaluate: Evaluate
    log_weight: Tensor  # [size, particles], normalised
    history: History

    @property
    def effective_particles(self) -> Tensor:
        """[*batch] the effective sample size. Below a few dozen, the belief is only a rough guide."""
        return self._public(self._effective)

    @once
    def _effective(self) -> Tensor:
        return 1 / (2 * self.log_weight).exp().sum(-1)

    @once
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
        every, total = torch.arange(self.log_weight.shape[1]).expand(self.size, -1), self.log_weight
        for row in range(history.rows):
            seen = history[:, row : row + 1]
            mean, noise = (part[:, :, 0] for part in self._at(every, seen.state, seen.action))
            if self.space.classes:
                fit = mean.take_along_dim(seen.reward.long()[..., None], -1)[..., 0].clamp(min=ABSENT).log()
            else:
                miss = (seen.reward / seen.count.clamp(min=1) - mean) / noise
                fit = -(seen.count * miss**2).clamp(max=1e300) / 2 - noise.log()
            total = (total + fit * (seen.count > 0)).log_softmax(-1)
        return replace(self, log_weight=total, history=self.history.extend(history))

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        if self.space.classes:
            return super().marginals(state, action)
        mean, noise = (part.mT for part in self._at(self._kept, state, action))
        # A cloud that has shrunk to one particle is no surer than that many outcomes at one point would be.
        blur = 1 / (self._effective * (1 + self.history.count.sum(-1)).sqrt())
        return Marginals(torch.full_like(mean, -np.log(_KEPT)), mean, noise * blur[:, None, None], noise)

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        if not self.space.classes:
            return super().labels(state, action)
        chances = self._at(self._kept, state, action)[0].transpose(0, 1)
        return Labels((chances.mean(0) * matching_strength(chances)).clamp(min=1e-9))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        means = (self._at(self._kept, *inputs)[0] for inputs in (first, second))
        one, other = (torch.nn.functional.normalize(mean - mean.mean(1, True), dim=1) for mean in means)
        return one.mT @ other

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        drawn = pick(self.log_weight.exp(), torch.from_numpy(rng.random((self.size, worlds))))
        return self._at(drawn, state, action)[0]

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, log_weight=self.log_weight[index], history=self.history[index])
