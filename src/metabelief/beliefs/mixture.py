"""A mixture of conjugate distributions: the form of learned, exact and particle posteriors over finite inputs."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.core.outcomes.families import Conjugate, Known
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds


@dataclass(frozen=True)
class Mixture:
    """Given the component, inputs are independent, and so are an input's transition and reward."""

    log_weight: Tensor  # [tasks, components], normalised, given `statistics`
    transitions: Conjugate
    rewards: Conjugate
    statistics: Statistics

    @classmethod
    def of_worlds(cls, worlds: Worlds, log_weight: Tensor | None = None) -> Self:
        """Point masses on `worlds`, [tasks or 1, components], with nothing seen yet."""
        transitions, rewards = (
            part.flatten(2, 3).transpose(1, 2) for part in (worlds.transitions, worlds.rewards)
        )
        if log_weight is None:
            log_weight = torch.zeros(worlds.transitions.shape[:2], dtype=torch.float64)
        statistics = worlds.space.empty_statistics(len(log_weight))
        return cls(
            log_weight.log_softmax(-1),
            Conjugate(Known(), transitions),
            statistics.kind.point_mass(rewards),
            statistics,
        )

    @classmethod
    def join(cls, pieces: list[Self]) -> Self:
        """One batch from several, each with parameters of its own for every task."""
        first = pieces[0]
        if len(pieces) == 1:
            return first

        def stack(field: str) -> Tensor:
            return torch.cat([attrgetter(field)(piece) for piece in pieces])

        transitions, rewards = (
            replace(distribution, params=stack(f"{name}.params")) if seen.shape[-1] > 1 else distribution
            for name, (distribution, seen) in zip(("transitions", "rewards"), first._parts(), strict=True)
        )
        statistics = Statistics(
            stack("statistics.transitions"), stack("statistics.rewards"), first.statistics.kind
        )
        return cls(stack("log_weight"), transitions, rewards, statistics)

    def _parts(self) -> tuple[tuple[Conjugate, Tensor], tuple[Conjugate, Tensor]]:
        return (self.transitions, self.statistics.transitions), (self.rewards, self.statistics.rewards)

    def log_joint(self, new: Statistics) -> Tensor:
        """[tasks, components] log P(component, new outcomes). Only the inputs that `new` touches cost time."""
        task, row = new.count.nonzero(as_tuple=True)
        total = self.log_weight
        for (distribution, seen), more in zip(self._parts(), (new.transitions, new.rewards), strict=True):
            if more.shape[-1] > 1:
                evidence = distribution.family.log_marginal(
                    distribution.at(task, row, seen), more[task, row][:, None]
                )
                total = total.index_add(0, task, evidence.expand(-1, total.shape[1]))
        return total

    def update(self, new: Statistics) -> Self:
        """Bayes' rule, in closed form."""
        if self.log_weight.shape[1] == 1:
            return replace(self, statistics=self.statistics + new)
        joint = self.log_joint(new)
        if joint.amax(-1).isneginf().any():
            raise ValueError(
                "the prior cannot produce these observations together: no task explains them all"
            )
        return replace(self, log_weight=joint.log_softmax(-1), statistics=self.statistics + new)

    def select(self, index: Tensor) -> Self:
        transitions, rewards = self.transitions.select(index), self.rewards.select(index)
        return type(self)(self.log_weight[index], transitions, rewards, self.statistics[index])

    def to(self, device: torch.device | str) -> Self:
        transitions, rewards = self.transitions.to(device), self.rewards.to(device)
        return type(self)(self.log_weight.to(device), transitions, rewards, self.statistics.to(device))

    def predictive(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """Each component's predictive for the transition and for the reward: [tasks, queries, components or 1, ...]."""
        task = torch.arange(len(row))[:, None]
        transitions, rewards = (
            distribution.family.predictive(distribution.at(task, row, seen))
            for distribution, seen in self._parts()
        )
        return transitions, rewards

    @property
    def factorises(self) -> bool:
        """Whether an input's next transition and finite reward are independent, the component summed out."""
        return self.statistics.kind.finite and 1 in (
            self.transitions.params.shape[2],
            self.rewards.params.shape[2],
        )

    def marginals(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """The chances of the transition and of a finite reward, each [tasks, queries, outcomes]."""
        task, weight, chances = torch.arange(len(row))[:, None], self.log_weight.exp(), []
        for distribution, seen in self._parts():
            params = distribution.params
            if params.shape[1] > 1:
                params = params[:, row[0]] if (row == row[0]).all() else params[task % len(params), row]
            shares = weight if params.shape[2] > 1 else weight.new_ones(len(row), 1)
            chances.append(distribution.family.mixed(shares, params, seen[task, row]).expand(*row.shape, -1))
        return chances[0], chances[1]

    def moments(self, transition_values: Tensor, reward_values: Tensor) -> tuple[Tensor, Tensor]:
        """[tasks, inputs] the posterior mean and variance of an input's expected value, over both parts."""
        mean = variance = torch.zeros(())
        for (distribution, seen), values in zip(
            self._parts(), (transition_values[:, None], reward_values), strict=True
        ):
            part = distribution.family.moments(
                distribution.family.condition(distribution.params, seen[:, :, None]), values
            )
            mean, variance = mean + part[0], variance + part[1]
        weight = self.log_weight.exp()[:, None]
        overall = (weight * mean).sum(-1)
        return overall, (weight * (variance + (mean - overall[..., None]) ** 2)).sum(-1)

    def draw(self, space: Tabular, worlds: int, rng: np.random.Generator) -> Worlds:
        """[tasks, worlds] joint draws: a component each, then every input's distribution."""
        edges = self.log_weight.exp().cumsum(-1)
        point = torch.from_numpy(rng.random((len(edges), worlds))) * edges[:, -1:]
        component = torch.searchsorted(edges, point, right=True).clamp(max=edges.shape[1] - 1)
        task = torch.arange(len(edges))[:, None]
        drawn = []
        for distribution, seen in self._parts():
            params = distribution.params.expand(*seen.shape[:2], edges.shape[1], -1)[task, :, component]
            drawn.append(
                space.unflatten(
                    distribution.family.draw(distribution.family.condition(params, seen[:, None]), rng)
                )
            )
        return Worlds(space, *drawn)
