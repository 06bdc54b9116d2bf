"""The belief that a causal transformer gives: a key-value cache, and worlds from imagined outcomes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.once import once
from metabelief.core.outcomes.category import Category
from metabelief.core.seeds import dirichlet, generator
from metabelief.core.statistics import Statistics
from metabelief.core.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.model.causal.network import Cache, CausalTransformer, Steps

_PARTICLES = 256  # worlds that stand in for the posterior where a mixture is asked for
_CHUNK = 256  # futures imagined at once


@dataclass(frozen=True, eq=False, repr=False)
class CausalBelief(TabularBelief):
    network: CausalTransformer
    space: Tabular
    tasks: int | None
    cache: Cache
    seen: Statistics
    sequence: Tensor  # [size, 3 × steps] what the cache holds, in order

    @classmethod
    def start(cls, network: CausalTransformer, space: Tabular, tasks: int | None) -> Self:
        if space.inputs > network.space.inputs:
            raise ValueError(
                f"this causal model serves up to {network.space.actions} arms, not {space.actions}: "
                "train with more network.arms, or use the default network, which serves any number"
            )
        size = batch_size(tasks)
        with torch.no_grad():
            cache = network.begin(size)
        return cls(
            network,
            space,
            tasks,
            cache,
            space.empty_statistics(size),
            torch.zeros(size, 0, dtype=torch.float64),
        )

    @property
    def statistics(self) -> Statistics:
        return self.seen

    @property
    def key(self) -> np.ndarray:
        """Order matters to this model, so only equal sequences merge."""
        return self._public(torch.nn.functional.pad(self.sequence, (1, 0)).numpy())

    @torch.no_grad()
    def absorb(self, history: History) -> Self:
        seen = self.seen + self.space.pool(history)
        if (longest := int(seen.count.sum(-1).max())) > self.network.context:
            raise ValueError(
                f"this causal model reads up to {self.network.context} observations, not {longest:,}: "
                "train with a longer network.context, or use the default network, which has no such limit"
            )
        if not history.count.any():
            return self
        steps = Steps.of(self.space, history) if history.count.max() <= 1 else self._singles(history)
        _, cache = self.network(
            self.cache, Steps(*(part.to(self.network.device) for part in vars(steps).values()))
        )
        rows = (
            torch.stack([steps.row + 1, steps.transition, steps.reward], -1).double() * steps.real[..., None]
        )
        return replace(self, cache=cache, seen=seen, sequence=torch.cat([self.sequence, rows.flatten(1)], 1))

    def _singles(self, history: History) -> Steps:
        """Rows with counts as single pulls, each row's rewards spread evenly through it."""
        if self.space.real:
            raise ValueError(
                "a causal model reads single rewards, and a sum of real ones does not say what they were"
            )
        steps, ends = Steps.of(self.space, history), history.count.cumsum(1)
        pull = torch.arange(int(ends.max()), dtype=torch.float64).repeat(self.size, 1)
        source = torch.searchsorted(ends, pull, right=True).clamp(max=history.rows - 1)
        row, transition, reward, count, end = (
            part.gather(1, source)
            for part in (steps.row, steps.transition, steps.reward, history.count, ends)
        )
        if len(self.space.values) == 2:
            wins = Category(self.space.unknown_reward.support).counts(
                self.space.split(history)[1], history.count
            )
            wins = wins[..., 1].gather(1, source)
            before, count = pull - (end - count), count.clamp(min=1)
            reward = (
                ((before + 1) * wins / count + 0.5).floor() - (before * wins / count + 0.5).floor()
            ).long()
        return Steps(row, transition, reward, pull < ends[:, -1:])

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        cache = self.cache.select(index)
        return replace(self, tasks=tasks, cache=cache, seen=self.seen[index], sequence=self.sequence[index])

    @torch.no_grad()
    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        place = (torch.arange(self.size)[:, None], state * self.space.actions + action)
        transitions, rewards = (
            distribution.cpu().double()[place][:, :, None]
            for distribution in self.network.distributions(self.cache.output)
        )
        weight = torch.ones(self.size, 1, 1, dtype=torch.float64)
        return Forecast(weight, transitions.softmax(-1), rewards if self.space.real else rewards.softmax(-1))

    @once
    def mixture(self) -> Mixture:
        return Mixture.of_worlds(self._draw(_PARTICLES, generator(0)))

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        owners = torch.arange(self.size).repeat_interleave(worlds).split(_CHUNK)
        parts = zip(*(self._select(index, len(index))._future(rng) for index in owners), strict=True)
        return Worlds(
            self.space,
            *(self.space.unflatten(torch.cat(part)).unflatten(0, (self.size, worlds)) for part in parts),
        )

    def _future(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Imagine more outcomes of every input; the predictive tends to a draw of the distribution."""
        belief, space = self, self.space
        room = self.network.context - int(self.seen.count.sum(-1).max())
        order = [row for _ in range(self.network.imagined) for row in rng.permutation(space.inputs)]
        for row in order[:room]:
            state, action = (torch.full((self.size, 1), int(part)) for part in divmod(row, space.actions))
            belief = belief.absorb(belief.imagine(state, action, rng))
        # Stopping early would leave the worlds too narrow: the rest of the sequence is a Pólya urn's.
        forecast, count = belief.forecast(*belief.every_input()), belief.seen.count[..., None]
        transitions, rewards = forecast.transitions[:, :, 0], forecast.rewards[:, :, 0]

        def urn(chances: Tensor) -> Tensor:
            return torch.from_numpy(dirichlet((chances * (count + chances.shape[-1])).numpy(), rng))

        if not space.real:
            return urn(transitions), urn(rewards)
        _, mean, sd = rewards.unbind(-1)
        noise = torch.from_numpy(rng.normal(size=mean.shape))
        return urn(transitions), torch.stack([mean + noise * sd / (count[..., 0] + 2).sqrt(), sd], -1)
