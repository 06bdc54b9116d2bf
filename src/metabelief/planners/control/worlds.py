"""A few equally weighted worlds that stand for a belief, by stratified resampling (Kitagawa, 1996)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators, WeightedWorlds

# A posterior whose codes lie this near their mean, in prior sds, is served by one world, or by a few.
_IDENTIFIED, _NARROW = 0.06, 0.12
_FEW = 4
_AT_ONCE = 512  # worlds in a group, which bounds memory


@dataclass(frozen=True)
class Posterior:
    """Each task's weighted worlds."""

    worlds: Simulators  # [tasks, worlds]
    weight: Tensor  # [tasks, worlds]
    offset: Tensor  # [tasks, worlds, dimensions] each code less the posterior mean

    @classmethod
    def of(cls, belief: WeightedWorlds, count: int, rng: np.random.Generator) -> Self:
        worlds, log_weight = belief.weighted_worlds(count, rng)
        return cls.weighted(worlds, log_weight.float().softmax(-1))

    @classmethod
    def weighted(cls, worlds: Simulators, weight: Tensor) -> Self:
        code = worlds.code.float()
        return cls(worlds, weight, code - weight[:, None] @ code)

    def groups(self, most: int, *, alone: bool = True) -> list[tuple[Tensor, Simulators]]:
        """(tasks, their [tasks, n] worlds). The narrower a task's posterior, the fewer it gets, down to one `alone`."""
        spread = (self.weight * self.offset.square().sum(-1)).sum(-1).sqrt().numpy()
        counts = np.minimum(
            np.select([spread <= _IDENTIFIED, spread <= _NARROW], [1 if alone else _FEW, _FEW], most), most
        )
        members = {
            int(count): torch.from_numpy(np.flatnonzero(counts == count)) for count in np.unique(counts)
        }
        parts = [(part, count) for count, tasks in members.items() for part in tasks.split(_AT_ONCE // count)]
        return [(tasks, self.resampled(count, tasks)) for tasks, count in parts]

    def resampled(self, count: int, tasks: Tensor | None = None) -> Simulators:
        """[tasks, count] the worlds at even quantiles of the codes' main axis. One world is the most central."""
        tasks = torch.arange(len(self.weight)) if tasks is None else tasks
        weight, offset = self.weight[tasks], self.offset[tasks]
        if count == 1:
            plausible = weight >= weight.mean(-1, keepdim=True) / 10
            distance = offset.square().sum(-1).where(plausible, torch.inf)
            return self.worlds[tasks[:, None], distance.argmin(-1, keepdim=True)]
        axis = torch.linalg.eigh(offset.mT @ (weight[..., None] * offset)).eigenvectors[..., -1:]
        order = (offset @ axis)[..., 0].argsort(dim=-1, stable=True)
        edges = weight.gather(1, order).double().cumsum(-1)
        place = torch.searchsorted(edges, (torch.arange(count) + 0.5) / count * edges[:, -1:])
        return self.worlds[tasks[:, None], order.gather(1, place)]


def flattened(worlds: Simulators) -> Simulators:
    """[tasks × worlds] from [tasks, worlds]."""
    place = torch.arange(worlds.shape.numel())
    return worlds[place // worlds.shape[1], place % worlds.shape[1]]


def nearest_if_plausible(code: Tensor, draws: Simulators) -> tuple[Tensor, Tensor]:
    """[tasks] the nearest of a posterior's [tasks, n] draws to each code, and whether the code could be one more.

    It could not if it lies further from them all than any of them lies from the rest.
    """
    drawn = draws.code.float()
    distance, nearest = (drawn - code[:, None]).norm(dim=-1).min(-1)
    apart = (drawn[:, None] - drawn[:, :, None]).norm(dim=-1).topk(2, largest=False).values[..., 1]
    return nearest, distance <= apart.amax(-1)
