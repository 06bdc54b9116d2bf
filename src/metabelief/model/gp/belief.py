"""The belief that the feature network gives."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.correlated import correlated_normals
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Labels, Marginals
from metabelief.core.features import Features
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.model.gp.ridge import Heads

if TYPE_CHECKING:
    from metabelief.model.gp.network import Encoded, FeatureNetwork

_CHUNK = 150_000  # kernel entries at a time, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class LearnedFeatureBelief(FeatureBelief):
    """The history is encoded when first asked about, so a run of updates costs nothing."""

    network: "FeatureNetwork" = field(repr=False)
    space: Features
    tasks: int | None
    history: History = field(repr=False)
    _cache: list["Encoded"] = field(default_factory=list, repr=False)

    @property
    def encoded(self) -> "Encoded":
        if not self._cache:
            with torch.no_grad():
                self._cache.append(self.network.encode(self.space, self.history))
        return self._cache[0]

    def absorb(self, history: History) -> Self:
        rows = self.history.rows + history.rows
        check_limit("observations", rows, "Give repeats of a point as one row, with their sum and count=.")
        check_limit("world entries", self.size * rows**2, "Use a smaller batch of tasks.")
        return replace(self, history=self.history.extend(history), _cache=[])

    def assume(self, history: History) -> Self:
        later = self.absorb(history)
        if self.history.rows:  # with nothing seen, there is no encoding worth keeping
            later._cache.append(self.network.extend(self.space, self.encoded, history))
        return later

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        cache = [encoded.select(index.to(self.network.device)) for encoded in self._cache]
        return replace(self, tasks=tasks, history=self.history[index], _cache=cache)

    def _answers(self, state: Tensor, action: Tensor) -> list[Any]:
        chunk = max(256, _CHUNK // (self.encoded.log_weight.numel() * max(self.history.rows, 16)))
        pairs = zip(state.split(chunk, 1), action.split(chunk, 1), strict=True)
        return [self.network.answer(self.space, self.encoded, *pair).cpu() for pair in pairs]

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        return (
            super().marginals(state, action)
            if self.space.classes
            else Marginals.join(self._answers(state, action))
        )

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        return (
            Labels.join(self._answers(state, action)) if self.space.classes else super().labels(state, action)
        )

    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        """Within each head, and from the heads' disagreement."""
        heads, weight = self.encoded.heads, self.encoded.log_weight.exp()[..., None]
        sides, warp = [], heads.warp()
        for points in (self.network.points(self.space, *side) for side in (first, second)):
            means, variance, _ = heads.predict(points)
            mean, sd = means[..., 0] * (not self.space.classes), variance.sqrt()
            if warp:
                mean = warp.inverse(mean)
                sd = sd / warp.log_slope(mean).exp()
            mean = mean - (weight * mean).sum(1, keepdim=True)
            share = (weight / (weight * (sd**2 + mean**2)).sum(1, keepdim=True) + 1e-300).sqrt()
            sides.append((points, share * mean, share * sd))
        (points, mean, sd), (other_points, other_mean, other_sd) = sides
        within = heads.correlation(points, other_points) * sd[..., None] * other_sd[:, :, None]
        return (within.sum(1) + mean.mT @ other_mean).cpu()

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        """One number picks a world's head, and its component at every query; that head correlates the queries."""
        lot = torch.from_numpy(rng.random((self.size, worlds, 1)))
        head = _pick(self.encoded.log_weight.cpu()[:, None], lot[..., 0])
        normals = partial(self._normals, self.network.points(self.space, state, action), head, rng)
        if self.space.classes:
            return _dirichlet(
                self.labels(state, action).concentration[:, None], normals(2 * self.space.classes)
            )
        distribution, score = self.marginals(state, action).value(), normals(1)
        parts = []
        for run in torch.arange(worlds).split(max(1, 8 * _CHUNK // max(distribution.loc.numel(), 1))):
            component = _pick(distribution.log_weight[:, None], lot[:, run])[..., None]
            values = distribution.at(score[:, run].transpose(0, 1)).transpose(0, 1)
            parts.append(values.gather(-1, component)[..., 0])
        return torch.cat(parts, 1)

    def _normals(self, points: Tensor, head: Tensor, rng: np.random.Generator, copies: int) -> Tensor:
        """[size, worlds, queries, copies] standard normals, correlated as each world's head says."""
        task, queries = torch.arange(self.size), points.shape[1]
        result = torch.empty(*head.shape, queries, copies, dtype=torch.float64)
        for index in head.unique().tolist():
            mine = head == index
            heads = self.encoded.heads.select(
                task.to(points.device), torch.tensor([[index]], device=points.device)
            )
            most = int(mine.sum(1).max())
            drawn = correlated_normals(partial(_correlation, heads, points), queries, most * copies, rng)
            drawn = drawn.cpu().view(self.size, most, copies, queries).mT
            result[mine] = drawn[torch.arange(most) < mine.sum(1, keepdim=True)]
        return result


def _correlation(heads: Heads, points: Tensor, some: Tensor, others: Tensor) -> Tensor:
    first = points[:, some]
    return heads.correlation(first, first if others is some else points[:, others])[:, 0]


def _pick(log_weight: Tensor, lot: Tensor) -> Tensor:
    """The component in which `lot`, a number from 0 to 1, falls."""
    return (log_weight.exp().cumsum(-1)[..., :-1] <= lot[..., None]).sum(-1)


def _dirichlet(concentration: Tensor, normals: Tensor) -> Tensor:
    """Gamma(a) is Gamma(a + 1) · U^(1/a), and the first is nearly the cube of a normal (Wilson and Hilferty)."""
    first, second = normals.float().chunk(2, -1)
    alpha = concentration.float()
    ninth = 1 / (9 * (alpha + 1))
    cube_root = (1 - ninth + ninth.sqrt() * first).clamp(min=1e-3)
    uniform = torch.special.ndtr(second).clamp(min=1e-30)
    return (alpha.log1p() + 3 * cube_root.log() + uniform.log() / alpha).softmax(-1).double()
