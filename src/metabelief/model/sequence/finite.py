"""A sequence model's belief on a bandit or an MDP. Its worlds are tables, from imagined outcomes."""

import math
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.category import Category
from metabelief.core.outcomes.families import CERTAIN
from metabelief.core.runtime.once import once
from metabelief.core.seeds import dirichlet, generator
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.model.sequence.belief import SequenceBelief
from metabelief.model.tables import decode_tables

_PARTICLES = 256  # worlds that stand in for the posterior where a mixture is asked for
_LONGEST_FUTURE = 256  # imagined steps
_CHUNK = 256  # futures imagined at once


class Memory(Protocol):
    """What a network keeps of the rows that it has read, for a batch of tasks."""

    def read(self, space: Tabular, rows: History) -> Self:
        """After these single pulls."""

    def select(self, index: Tensor) -> Self: ...

    def tables(self, space: Tabular) -> tuple[Tensor, Tensor]:
        """[tasks, inputs, x] the next transition and reward at every input, as in a Forecast."""


@dataclass(frozen=True)
class Summarised:
    """The memory of a network whose summaries go through a decoder."""

    belief: SequenceBelief

    def read(self, space: Tabular, rows: History) -> Self:
        return replace(self, belief=self.belief.absorb(space.unknown_rows(rows)))

    def select(self, index: Tensor) -> Self:
        return replace(self, belief=self.belief[index])

    def tables(self, space: Tabular) -> tuple[Tensor, Tensor]:
        tables = decode_tables(self.belief.network.decoder, space, self.belief.code)
        sure = torch.ones(self.belief.size, space.inputs, 1, dtype=torch.float64)
        rewards = tables.get("reward", sure).double()
        if space.real:
            rewards = torch.cat([CERTAIN * sure, rewards], -1)  # a normal, as Student's t
        return tables.get("next_state", sure), rewards


@dataclass(frozen=True, eq=False, repr=False)
class FiniteSequenceBelief(TabularBelief):
    space: Tabular
    tasks: int | None
    memory: Memory
    context: float  # the most rows that the memory can read
    imagined: int  # outcomes of each input that make a world
    seen: Statistics
    sequence: Tensor  # [size, 4 × steps] what has been read, in order

    imagines_worlds = True

    @classmethod
    def start(cls, space: Tabular, tasks: int | None, memory: Memory, context: float, imagined: int) -> Self:
        size = batch_size(tasks)
        nothing = torch.zeros(size, 0, dtype=torch.float64)
        return cls(space, tasks, memory, context, imagined, space.empty_statistics(size), nothing)

    @classmethod
    def over(cls, space: Tabular, belief: SequenceBelief) -> Self:
        memory = Summarised(belief.fork(1))
        return cls.start(space, belief.tasks, memory, math.inf, belief.network.imagined)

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
        if (longest := int(seen.count.sum(-1).max())) > self.context:
            raise ValueError(
                f"this sequence model reads up to {self.context} observations, not {longest:,}: "
                "train with a longer network.context, or use the default network, which has no such limit"
            )
        if not history.count.any():
            return self
        rows = history if history.count.max() <= 1 else self._singles(history)
        read = (
            torch.stack([rows.state + 1, rows.action, rows.next_state, rows.reward], -1)
            * rows.count[..., None]
        )
        sequence = torch.cat([self.sequence, read.flatten(1)], 1)
        return replace(self, memory=self.memory.read(self.space, rows), seen=seen, sequence=sequence)

    def _singles(self, history: History) -> History:
        """Rows with counts as single pulls, each row's rewards spread evenly through it."""
        if self.space.real:
            raise ValueError(
                "a sequence model reads single rewards, and a sum of real ones does not say what they were"
            )
        ends = history.count.cumsum(1)
        pull = torch.arange(int(ends.max()), dtype=torch.float64).repeat(self.size, 1)
        source = torch.searchsorted(ends, pull, right=True).clamp(max=history.rows - 1)
        rows, real = history[torch.arange(self.size)[:, None], source], (pull < ends[:, -1:]).double()
        count, values = rows.count.clamp(min=1), self.space.unknown_reward.support
        reward = rows.reward / count
        if len(values) == 2:
            rate = Category(values).counts(self.space.split(rows)[1], count)[..., 1] / count
            before = pull - (ends.gather(1, source) - count)
            won = ((before + 1) * rate + 0.5).floor() - (before * rate + 0.5).floor()
            reward = reward + (won - rate) * (values[1] - values[0])
        return replace(rows, reward=reward * real, count=real)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        memory = self.memory.select(index)
        return replace(self, tasks=tasks, memory=memory, seen=self.seen[index], sequence=self.sequence[index])

    @torch.no_grad()
    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        place = (torch.arange(self.size)[:, None], state * self.space.actions + action)
        transitions, rewards = (table[place][:, :, None] for table in self.memory.tables(self.space))
        return Forecast(torch.ones(self.size, 1, 1, dtype=torch.float64), transitions, rewards)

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
        room = self.context - int(self.seen.count.sum(-1).max())
        order = [row for _ in range(self.imagined) for row in rng.permutation(space.inputs)]
        for row in order[: int(min(room, _LONGEST_FUTURE))]:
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
