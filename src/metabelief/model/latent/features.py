"""The latent belief over a function, as the planners of feature spaces read it: one curve for each world."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.beliefs.base import Prediction
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.beliefs.particles.finite import matching_strength
from metabelief.core.history import History
from metabelief.core.outcomes.base import Head
from metabelief.core.spaces.features import Features
from metabelief.model.latent.belief import LatentBelief

_WORLDS = 64  # that planners' marginals come from
_CHUNK = 2**15  # decoder calls at a time
_PRECISION = 0.02  # of the noise: the least doubt about a mean, as the decoder is no more exact


@dataclass(frozen=True, eq=False, repr=False)
class FeatureLatentBelief(FeatureBelief):
    space: Features
    tasks: int | None
    history: History
    codes: LatentBelief

    @classmethod
    def over(cls, space: Features, codes: LatentBelief) -> Self:
        return cls(space, codes.tasks, codes.history, codes)

    @property
    def outside_prior(self) -> Tensor:
        """[*batch] flags on tasks that no world of the prior explains."""
        return self.codes.outside_prior

    def absorb(self, history: History) -> Self:
        each = replace(history, reward=history.reward / history.count.clamp(min=1))
        return replace(self, history=self.history.extend(history), codes=self.codes.absorb(each))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, history=self.history[index], codes=self.codes._select(index, tasks))

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        return self.codes._predict(state, action)

    @torch.no_grad()
    def _curves(self, code: Tensor, state: Tensor, action: Tensor) -> Tensor:
        """[size, queries, worlds, x] each class's chance, or the outcome's mean and sd."""
        network, pieces, widening = self.codes.network, [], self.codes.widening[:, None, None]

        def keep(name: str, head: Head, outcome: Any) -> Tensor:
            pieces.append(
                outcome.probs if self.space.classes else torch.stack([outcome.mean, outcome.stddev], -1)
            )
            return pieces[-1]

        features, size = network.codes(code)[:, None], max(_CHUNK // code.shape[:2].numel(), 1)
        for here, chosen in zip(state.split(size, 1), action.split(size, 1), strict=True):
            network.decoder.chain(features, here[:, :, None], chosen[:, :, None], keep, widening)
        return torch.cat(pieces, 1).double()

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        if self.space.classes:
            return super().marginals(state, action)
        code, log_weight = self.codes.thinned(_WORLDS)
        mean, noise = self._curves(code, state, action).unbind(-1)
        return Marginals(log_weight[:, None].expand_as(mean), mean, _PRECISION * noise, noise)

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        if not self.space.classes:
            return super().labels(state, action)
        code, log_weight = self.codes.thinned(_WORLDS)
        chances = self._curves(code, state, action).movedim(2, 0)
        mean = (chances * log_weight.exp().T[..., None, None]).sum(0)
        return Labels((mean * matching_strength(chances)).clamp(min=1e-9))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        code, _ = self.codes.thinned(_WORLDS)
        means = (self._curves(code, *inputs)[..., 0] for inputs in (first, second))
        one, other = (F.normalize(mean - mean.mean(-1, True), dim=-1) for mean in means)
        return one @ other.mT

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        code = self.codes.codes_at(torch.from_numpy(rng.random((self.size, worlds))))
        curves = self._curves(code, state, action).transpose(1, 2)
        return curves if self.space.classes else curves[..., 0]
