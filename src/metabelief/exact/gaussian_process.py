"""The posterior of an RBF Gaussian process whose lengthscale and signal sd are unknown, by quadrature."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.correlated import correlated_normals
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Marginals
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.seeds import choose
from metabelief.core.spaces.features import Features

NODES = (32, 16)  # lengthscales, signal sds
_ROUNDING = 1e-14  # the least share of a variance that observations leave


@dataclass(frozen=True, eq=False)
class GaussianProcessBelief(FeatureBelief):
    """One eigendecomposition for each lengthscale serves every signal sd."""

    space: Features
    tasks: int | None
    history: History
    lengthscale: Tensor  # [lengthscales]
    signal_variance: Tensor  # [signals]
    log_prior: Tensor  # [lengthscales, signals]
    noise: float

    @classmethod
    def start(
        cls,
        space: Features,
        tasks: int | None,
        lengthscale: tuple[float, float],
        signal: tuple[float, float],
        noise: float,
    ) -> Self:
        (lengths, first), (signals, second) = map(_uniform_nodes, (lengthscale, signal), NODES)
        history = space.empty_history(batch_size(tasks))
        return cls(space, tasks, history, lengths, signals**2, first[:, None] + second, noise)

    def absorb(self, history: History) -> Self:
        check_limit("observations", self.history.rows + history.rows)
        return replace(self, history=self.history.extend(history))

    def _kernel(self, first: Tensor, second: Tensor) -> Tensor:
        """[size, lengthscales, first, second], at unit signal."""
        return _rbf((first - second.mT)[:, None] / self.lengthscale[:, None, None])

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Eigenvectors [t, l, n, n]; gains and the outcomes' weights on them [t, l, n, s]; log posterior."""
        seen = self.history
        whiten = (seen.count.sqrt() / self.noise)[:, None, :, None]
        values, vectors = torch.linalg.eigh(whiten * self._kernel(seen.action, seen.action) * whiten.mT)
        vectors = whiten * vectors
        rotated = vectors.mT @ (seen.reward / seen.count.clamp(min=1))[:, None, :, None]
        variance = 1 + values.clamp(min=0)[..., None] * self.signal_variance
        joint = self.log_prior - (rotated**2 / variance + variance.log()).sum(-2) / 2
        gain = self.signal_variance / variance
        return vectors, gain, rotated * gain, joint - joint.logsumexp((1, 2), keepdim=True)

    def _moments(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The queries on the eigenvectors [t, l, q, n]; their means and variances [t, l, q, s]."""
        vectors, gain, weights, _ = self._fit
        rotated = self._kernel(action, self.history.action) @ vectors
        return rotated, rotated @ weights, self.signal_variance * (1 - rotated**2 @ gain).clamp(min=_ROUNDING)

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        mean, variance = (part.transpose(1, 2).flatten(2) for part in self._moments(action)[1:])
        log_weight = self._fit[3].flatten(1)[:, None].expand_as(mean)
        return Marginals(log_weight, mean, variance.sqrt(), mean.new_tensor(self.noise).expand_as(mean))

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        _, gain, _, log_weight = self._fit
        weight = log_weight.exp()[:, :, None]
        sides = []
        for _, action in (first, second):
            rotated, mean, variance = self._moments(action)
            mean = mean - (weight * mean).sum((1, 3), keepdim=True)
            sides.append((rotated, mean, (weight * (variance + mean**2)).sum((1, 3)).sqrt()))
        (rotated, mean, sd), (other_rotated, other_mean, other_sd) = sides
        share = weight * self.signal_variance
        within = share.sum(-1, keepdim=True) * self._kernel(first[1], second[1])
        within -= rotated * (share @ gain.mT) @ other_rotated.mT
        return (within + weight * mean @ other_mean.mT).sum(1) / (sd[..., None] * other_sd[:, None])

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        vectors, gain, weights, log_weight = self._fit
        chances = log_weight.exp().flatten(1)[:, None].expand(-1, worlds, -1)
        node, drawn = choose(chances.numpy(), rng), action.new_empty(self.size, worlds, action.shape[1])
        for task, points in enumerate(action[..., 0]):
            for length, signal in (divmod(chosen, NODES[1]) for chosen in np.unique(node[task]).tolist()):
                scaled, seen = (
                    part / self.lengthscale[length] for part in (points, self.history.action[task, :, 0])
                )
                rotated = _rbf(scaled[:, None] - seen) @ vectors[task, length]
                known = rotated * gain[task, length, :, signal].sqrt()
                sd = (1 - known.square().sum(-1)).clamp(min=_ROUNDING).sqrt()
                here = torch.from_numpy(node[task] == length * NODES[1] + signal)
                normals = correlated_normals(
                    partial(_correlation, scaled, known, sd), len(points), int(here.sum()), rng
                )
                drawn[task, here] = (
                    rotated @ weights[task, length, :, signal]
                    + self.signal_variance[signal].sqrt() * sd * normals
                )
        return drawn

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, history=self.history[index])


def _rbf(gap: Tensor) -> Tensor:
    return torch.exp(-(gap**2) / 2)


def _correlation(scaled: Tensor, known: Tensor, sd: Tensor, some: Tensor, others: Tensor) -> Tensor:
    prior = _rbf(scaled[some, None] - scaled[others])
    return (prior - known[some] @ known[others].T) / (sd[some, None] * sd[others])


def _uniform_nodes(limits: tuple[float, float], count: int) -> tuple[Tensor, Tensor]:
    """Nodes and log weights of a uniform prior, spaced in the logarithm, where posteriors have even widths."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    values = limits[0] * (limits[1] / limits[0]) ** ((nodes + 1) / 2)
    return torch.from_numpy(values), torch.from_numpy(np.log(weights * values))
