"""The belief that a sequence model gives. Worlds come by predictive resampling (Fong, Holmes and Walker, 2023)."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief, Prediction, batch_size
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.runtime.once import once
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.space import Space
from metabelief.model.decoder import Decoder
from metabelief.model.worlds import DecodedWorlds

_CHAINED = 16  # draws of the earlier parts of an outcome, over which a later part's marginal is taken
_ROWS = 2**15  # that one forward pass reads


class Summariser(Protocol):
    decoder: Decoder
    starts: Tensor
    context: int
    imagined: int

    def summaries(self, rows: History) -> Tensor: ...


@dataclass(frozen=True, eq=False, repr=False)
class SequenceBelief(Belief):
    """It keeps the last `context` rows of each task, and predicts from the network's summary of them."""

    network: Summariser
    space: Space
    tasks: int | None
    history: History  # padding comes last

    @classmethod
    def start(cls, network: Summariser, tasks: int | None) -> Self:
        space = network.decoder.space
        return cls(network, space, tasks, space.empty_history(batch_size(tasks)))

    def absorb(self, history: History) -> Self:
        if (history.count > 1).any():
            raise ValueError("a sequence model reads single outcomes, and a sum does not say what they were")
        rows = self.history.extend(history)
        kept = (rows.count > 0) & (rows.count.flip(1).cumsum(1).flip(1) <= self.network.context)
        order = kept.argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
        return replace(
            self, history=replace(rows, count=kept.double())[torch.arange(self.size)[:, None], order]
        )

    @once
    @torch.no_grad()
    def code(self) -> Tensor:
        """[size, width] the network's summary of each history."""
        parts = []
        for tasks in torch.arange(self.size).split(max(_ROWS // (self.history.rows + 1), 1)):
            rows = self.history[tasks]
            parts.append(self.network.summaries(rows)[torch.arange(len(tasks)), rows.count.sum(1).long()])
        return torch.cat(parts)

    @torch.no_grad()
    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        reward, next_state, ended = self.network.decoder.draw(self.code[:, None], state, action, rng)
        if self.space.next_state is None:
            next_state = torch.zeros(reward.shape, dtype=torch.long)
        return History(state, action, reward, next_state, torch.ones_like(reward), ended)

    @torch.no_grad()
    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        draws = _CHAINED if len(self.space.outcomes) > 1 else 1
        code = self.code[:, None, None].expand(-1, 1, draws, -1)
        even = torch.zeros(self.size, 1, draws, dtype=torch.float32).log_softmax(-1)
        code, even, state, action = map(self._public, (code, even, state[:, :, None], action[:, :, None]))
        return self.network.decoder.predict(code, even, state, action, generator(0, "predict"))

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[DecodedWorlds, Tensor]:
        """A world is the summary after `imagined` more steps. What those leave unknown stays in it, as noise."""
        futures, decoder, starts = self.fork(worlds), self.network.decoder, self.network.starts
        for _ in range(self.network.imagined):
            state = starts[1, torch.from_numpy(rng.integers(starts.shape[1], size=(futures.size, 1)))]
            action = torch.from_numpy(self.space.action.sample((futures.size, 1), rng))
            futures = futures.absorb(futures.imagine(state, action, rng))
        even = torch.zeros(self.size, worlds, dtype=torch.float64).log_softmax(-1)
        return DecodedWorlds(decoder, futures.code.unflatten(0, (self.size, worlds)), starts), even

    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> DecodedWorlds:
        if at is not None:
            raise ValueError(
                "these worlds are simulators, and take no `at`: step them with step(state, action)"
            )
        entries = (
            self.size * whole("worlds", worlds) * (self.history.rows + 1) * self.network.decoder.row_width
        )
        check_limit("world entries", entries, "Draw fewer at a time.")
        return self._public(self.weighted_worlds(worlds, generator(seed))[0])

    @property
    def key(self) -> np.ndarray:
        return self._public(self.code.double().numpy())

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        chosen = replace(self, tasks=tasks, history=self.history[index])
        if "code" in vars(self):
            vars(chosen)["code"] = self.code[index]
        return chosen
