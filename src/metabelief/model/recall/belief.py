"""The belief of a network that remembers past tasks."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.features import FeatureBelief, Inputs
from metabelief.beliefs.marginals import Marginals, NormalMixture
from metabelief.core.features import Features
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.model.recall.memory import Recalled

if TYPE_CHECKING:
    from metabelief.model.recall.network import Context, RecallNetwork

_CHUNK = 2_000_000  # numbers in the largest tensor of one pass
_SCORES = torch.linspace(-5, 5, 41, dtype=torch.float64)


class RecallBelief(FeatureBelief):
    """Each action's distribution is the network's mixture; a Gaussian copula from its regression heads joins them."""

    def __init__(
        self, network: "RecallNetwork", space: Features, tasks: int | None, history: History
    ) -> None:
        self._network, self.space, self.tasks, self.history = network, space, tasks, history

    @classmethod
    def start(cls, network: "RecallNetwork", space: Features, tasks: int | None) -> Self:
        return cls(network, space, tasks, space.empty_history(batch_size(tasks)))

    def absorb(self, history: History) -> Self:
        return type(self)(self._network, self.space, self.tasks, self.history.extend(history))

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return type(self)(self._network, self.space, tasks, self.history[index])

    def _recall(self, action: Tensor) -> Recalled:
        return self._network.memory.recall(action.to(self._network.device))

    @cached_property
    @torch.no_grad()
    def _context(self) -> "Context":
        network = self._network
        points, moments = _pooled(self.history, *network.memory.units[:2].tolist())
        usable = (
            torch.ones(network.memory.shapes.shape[1]) > 0
            if network.recallable is None
            else network.recallable
        )
        return network.encode(
            self._recall(points), moments.to(network.device), usable.to(network.device)[None]
        )

    @torch.no_grad()
    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        network, context = self._network, self._context
        step = max(
            1, _CHUNK // (self.size * (3 * context.own.values.shape[1] + sum(network.memory.shapes.shape)))
        )
        distribution = Marginals.join(
            [network.decode(context, self._recall(part)) for part in action.split(step, 1)]
        )
        centre, spread = network.memory.units[:2].tolist()
        parts = (
            distribution.log_weight,
            centre + spread * distribution.mean,
            spread * distribution.sd,
            spread * distribution.noise,
        )
        log_weight, mean, sd, noise = (part.cpu() for part in parts)
        return Marginals(log_weight, mean, sd, noise)

    @torch.no_grad()
    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        fit = self._context.fit
        sides = [fit.side(self._recall(action)) for _, action in (first, second)]
        whites = [fit.whitened(side)[1] for side in sides]
        a, b = (fit.predict(side, white)[1].mean(1).sqrt() for side, white in zip(sides, whites, strict=True))
        covariance = (fit.covariance(*sides) - whites[0].mT @ whites[1]).mean(1)
        return (covariance / a[:, :, None] / b[:, None]).clamp(-1, 1).cpu()

    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        check_limit("observations", action.shape[1], "Draw jointly at fewer points.")
        correlation = self.correlation((state, action), (state, action))
        root, failed = torch.linalg.cholesky_ex(correlation + 1e-8 * torch.eye(action.shape[1]))
        if failed.any():  # rounding, where results have left almost no doubt
            values, vectors = torch.linalg.eigh(correlation)
            root = vectors * values.clamp(min=0).sqrt()[:, None]
        scores = root @ torch.from_numpy(rng.standard_normal((*action.shape[:2], worlds)))
        return _quantiles(self.marginals(state, action).value(), scores).mT


def _pooled(history: History, centre: float, spread: float) -> tuple[Tensor, Tensor]:
    """Each task's distinct points and their standardised moments, padded to at least one row."""
    size, _, inputs = history.action.shape
    task, row = (history.count > 0).nonzero(as_tuple=True)
    count = history.count[task, row]
    result = (history.reward[task, row] / count - centre) / spread
    keys, cell = torch.cat([task[:, None], history.action[task, row]], -1).unique(dim=0, return_inverse=True)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(len(keys)).index_add(0, cell, values)

    owner, mean = keys[:, 0].long(), total(count * result) / total(count)
    place = torch.arange(len(keys)) - torch.searchsorted(owner, owner)
    width = int(place.max()) + 1 if len(keys) else 1
    check_limit("observations", width)
    points, moments = (count.new_zeros(size, width, last) for last in (inputs, 4))
    points[owner, place] = keys[:, 1:]
    squares = total(count * (result - mean[cell]) ** 2)
    moments[owner, place] = torch.stack([total(count), total(torch.ones_like(count)), mean, squares], -1)
    return points, moments


def _quantiles(distribution: NormalMixture, scores: Tensor) -> Tensor:
    """[tasks, queries, worlds] the values at these standard normal `scores`, interpolated in a table."""
    values = (
        (distribution.loc[..., None] + distribution.scale[..., None] * _SCORES).flatten(-2).sort(-1).values
    )
    chances = distribution.cdf(values.movedim(-1, 0)).movedim(0, -1).clamp(1e-12, 1 - 1e-12)
    knots = torch.special.ndtri(chances).contiguous()
    upper = torch.searchsorted(knots, scores.contiguous()).clamp(1, knots.shape[-1] - 1)
    low, high = knots.gather(-1, upper - 1), knots.gather(-1, upper)
    share = ((scores - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
    return values.gather(-1, upper - 1).lerp(values.gather(-1, upper), share)
