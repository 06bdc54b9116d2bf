"""The posterior of a linear contextual bandit: Bayesian linear regression for each arm."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Marginals
from metabelief.core.history import History
from metabelief.core.numerics.gaussian import Conditioning
from metabelief.core.spaces.features import Features


@dataclass(frozen=True, eq=False)
class LinearBelief(FeatureBelief):
    """Each arm's weights are N(0, I) a priori, and the noise is known."""

    space: Features
    tasks: int | None
    history: History
    noise: float
    precision: Tensor  # [size, arms, contexts, contexts]
    shift: Tensor  # [size, arms, contexts] the precision times the mean

    @classmethod
    def start(cls, space: Features, tasks: int | None, noise: float) -> Self:
        size = batch_size(tasks)
        precision = torch.eye(space.contexts).double().expand(size, space.actions, -1, -1)
        return cls(space, tasks, space.empty_history(size), noise, precision, 0 * precision[..., 0])

    def absorb(self, history: History) -> Self:
        arm = (history.action == torch.arange(self.space.actions)) / torch.tensor(self.noise).double() ** 2
        state = history.state
        precision = self.precision + torch.einsum(
            "tra,tri,trj->taij", arm * history.count[..., None], state, state
        )
        shift = self.shift + torch.einsum("tra,tri->tai", arm * history.reward[..., None], state)
        return replace(self, history=self.history.extend(history), precision=precision, shift=shift)

    @cached_property
    def _posterior(self) -> tuple[Tensor, Tensor]:
        """Each arm's mean weights, and a root of their covariance."""
        identity = torch.eye(self.space.contexts, dtype=torch.float64)
        root = Conditioning.on(self.precision).whiten(identity).mT
        return (root @ (root.mT @ self.shift[..., None]))[..., 0], root

    def _project(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean reward at each query, and its loadings on that arm's standard normals."""
        mean, root = (
            part[torch.arange(self.size)[:, None], action[..., 0].long()] for part in self._posterior
        )
        return (mean * state).sum(-1), torch.einsum("tqi,tqij->tqj", state, root)

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        mean, loading = self._project(state, action)
        sd = loading.norm(dim=-1, keepdim=True).clamp(min=1e-150)
        return Marginals(torch.zeros_like(sd), mean[..., None], sd, torch.full_like(sd, self.noise))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        one, other = (
            torch.nn.functional.normalize(self._project(*side)[1], dim=-1) for side in (first, second)
        )
        return one @ other.mT * (first[1] == second[1].mT)

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        mean, loading = self._project(state, action)
        normals = torch.from_numpy(rng.standard_normal((*self.shift.shape, worlds)))
        chosen = normals[torch.arange(self.size)[:, None], action[..., 0].long()]
        return mean[:, None] + torch.einsum("tqi,tqiw->twq", loading, chosen)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(
            self.space, tasks, self.history[index], self.noise, self.precision[index], self.shift[index]
        )
