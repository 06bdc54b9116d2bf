"""A mixture of conjugate laws shared across inputs: the form of learned, exact and particle posteriors alike."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.laws import CERTAIN, Family, Known, NormalInverseGamma
from metabelief.core.tabular import Tabular
from metabelief.core.tally import Tally
from metabelief.core.worlds import Worlds


@dataclass(frozen=True)
class Law:
    """One part of the outcome (the move or the pay), before an input's own observations are added."""

    family: Family
    params: Tensor  # [tasks or 1, inputs or 1, components or 1, width] float64

    def at(self, task: Tensor, row: Tensor, seen: Tensor) -> Tensor:
        """[*index, components or 1, width] the parameters of the indexed inputs, given `seen`."""
        params = self.params.expand(*seen.shape[:2], -1, -1)[task, row]
        return self.family.condition(params, seen[task, row][..., None, :])

    def select(self, index: Tensor) -> Self:
        return self if len(self.params) == 1 else replace(self, params=self.params[index])

    def to(self, device: torch.device | str) -> Self:
        return replace(self, params=self.params.to(device))


SURE = Law(Known(), torch.ones(1, 1, 1, 1, dtype=torch.float64))  # the law of a part with one outcome


@dataclass(frozen=True)
class Mixture:
    """Given the component, inputs are independent, and so are an input's move and pay."""

    log_weight: Tensor  # [tasks, components], normalised, given `tally`
    moves: Law
    pays: Law
    tally: Tally

    @classmethod
    def of_worlds(cls, worlds: Worlds, log_weight: Tensor | None = None) -> Self:
        """Point masses on `worlds`, [tasks or 1, components], with nothing seen yet."""
        moves, pays = (part.flatten(2, 3).transpose(1, 2) for part in (worlds.moves, worlds.pays))
        family: Family = Known()
        if worlds.space.real:
            mean, sd = pays.unbind(-1)
            certain = torch.full_like(mean, CERTAIN)
            family, pays = NormalInverseGamma(), torch.stack([mean, certain, certain, certain * sd**2], -1)
        if log_weight is None:
            log_weight = torch.zeros(worlds.moves.shape[:2], dtype=torch.float64)
        tally = worlds.space.empty_tally(len(log_weight))
        return cls(log_weight.log_softmax(-1), Law(Known(), moves), Law(family, pays), tally)

    @classmethod
    def join(cls, pieces: list[Self]) -> Self:
        """One batch from several, each with parameters of its own for every task."""
        first = pieces[0]
        if len(pieces) == 1:
            return first

        def stack(field: str) -> Tensor:
            return torch.cat([attrgetter(field)(piece) for piece in pieces])

        moves, pays = (
            replace(law, params=stack(f"{name}.params")) if seen.shape[-1] > 1 else law
            for name, (law, seen) in zip(("moves", "pays"), first._parts(), strict=True)
        )
        tally = Tally(stack("tally.moves"), stack("tally.pays"), first.tally.real)
        return cls(stack("log_weight"), moves, pays, tally)

    def _parts(self) -> tuple[tuple[Law, Tensor], tuple[Law, Tensor]]:
        return (self.moves, self.tally.moves), (self.pays, self.tally.pays)

    def log_joint(self, new: Tally) -> Tensor:
        """[tasks, components] log P(component, new outcomes). Only the inputs that `new` touches cost time."""
        task, row = new.count.nonzero(as_tuple=True)
        total = self.log_weight
        for (law, seen), more in zip(self._parts(), (new.moves, new.pays), strict=True):
            if more.shape[-1] > 1:
                evidence = law.family.log_marginal(law.at(task, row, seen), more[task, row][:, None])
                total = total.index_add(0, task, evidence.expand(-1, total.shape[1]))
        return total

    def update(self, new: Tally) -> Self:
        """Bayes' rule, in closed form."""
        if self.log_weight.shape[1] == 1:
            return replace(self, tally=self.tally + new)
        joint = self.log_joint(new)
        if joint.amax(-1).isneginf().any():
            raise ValueError(
                "the prior cannot produce these observations together: no task explains them all"
            )
        return replace(self, log_weight=joint.log_softmax(-1), tally=self.tally + new)

    def select(self, index: Tensor) -> Self:
        moves, pays = self.moves.select(index), self.pays.select(index)
        return type(self)(self.log_weight[index], moves, pays, self.tally[index])

    def to(self, device: torch.device | str) -> Self:
        moves, pays = self.moves.to(device), self.pays.to(device)
        return type(self)(self.log_weight.to(device), moves, pays, self.tally.to(device))

    def predictive(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """Each component's predictive for the move and for the pay: [tasks, queries, components or 1, ...]."""
        task = torch.arange(len(row))[:, None]
        moves, pays = (law.family.predictive(law.at(task, row, seen)) for law, seen in self._parts())
        return moves, pays

    @property
    def factorises(self) -> bool:
        """Whether an input's next move and finite pay are independent, the component summed out."""
        return not self.tally.real and 1 in (self.moves.params.shape[2], self.pays.params.shape[2])

    def marginals(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """The chances of the move and of a finite pay, each [tasks, queries, outcomes]."""
        task, weight, chances = torch.arange(len(row))[:, None], self.log_weight.exp(), []
        for law, seen in self._parts():
            params = law.params
            if params.shape[1] > 1:
                params = params[:, row[0]] if (row == row[0]).all() else params[task % len(params), row]
            shares = weight if params.shape[2] > 1 else weight.new_ones(len(row), 1)
            chances.append(law.family.mixed(shares, params, seen[task, row]).expand(*row.shape, -1))
        return chances[0], chances[1]

    def moments(self, move_values: Tensor, pay_values: Tensor) -> tuple[Tensor, Tensor]:
        """[tasks, inputs] the posterior mean and variance of an input's expected (move's value + pay's value)."""
        mean = variance = torch.zeros(())
        for (law, seen), values in zip(self._parts(), (move_values[:, None], pay_values), strict=True):
            part = law.family.moments(law.family.condition(law.params, seen[:, :, None]), values)
            mean, variance = mean + part[0], variance + part[1]
        weight = self.log_weight.exp()[:, None]
        overall = (weight * mean).sum(-1)
        return overall, (weight * (variance + (mean - overall[..., None]) ** 2)).sum(-1)

    def draw(self, space: Tabular, worlds: int, rng: np.random.Generator) -> Worlds:
        """[tasks, worlds] joint draws: a component each, then every input's law."""
        edges = self.log_weight.exp().cumsum(-1)
        point = torch.from_numpy(rng.random((len(edges), worlds))) * edges[:, -1:]
        component = torch.searchsorted(edges, point, right=True).clamp(max=edges.shape[1] - 1)
        task = torch.arange(len(edges))[:, None]
        drawn = []
        for law, seen in self._parts():
            params = law.params.expand(*seen.shape[:2], edges.shape[1], -1)[task, :, component]
            drawn.append(space.unflatten(law.family.draw(law.family.condition(params, seen[:, None]), rng)))
        return Worlds(space, *drawn)
