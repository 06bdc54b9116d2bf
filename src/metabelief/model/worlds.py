"""A decoder and a batch of codes, as simulators."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.history import History, Step
from metabelief.core.seeds import CommonNumbers
from metabelief.core.spaces.space import Space
from metabelief.model.decoder import Decoder


@dataclass(frozen=True, eq=False)
class DecodedWorlds(Simulators):
    """Worlds that are codes. `starts` holds states that episodes began in, and then states that they reached."""

    decoder: Decoder
    codes: Tensor  # [*shape, code_size]
    starts: Tensor  # [2, samples, *state]
    widening: Tensor | None = None  # [*shape, factors]
    power: Tensor | None = None  # [factors] the temper on the likelihood
    # [*shape, factors] each world's fixed noise where a next state is widened, as model discrepancy lasts
    bias: Tensor | None = None

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.decoder.space

    @property
    def code(self) -> Tensor:
        """Planners describe a belief by it, so coordinates that are only noise are left out."""
        return self.codes if self.decoder.coverage is None else self.codes[..., self.decoder.active]

    @property
    def ends(self) -> bool:
        return bool(self.decoder.ends)

    def __getitem__(self, index: Any) -> Self:
        widening, bias = (None if part is None else part[index] for part in (self.widening, self.bias))
        return replace(self, codes=self.codes[index], widening=widening, bias=bias)

    def draw(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        bias = None if self.bias is None else self.bias[..., None, :]
        return self.decoder.draw(self.codes[..., None, :], state, action, rng, self._widening, bias)

    def draw_common(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        return replace(self, bias=None).draw(state, action, CommonNumbers(rng.bit_generator))

    def mean(self, state: Tensor, action: Tensor) -> Step:
        return self.decoder.mean(self.codes[..., None, :], state, action)

    def log_prob(self, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        reward, next_state, terminated = outcome
        queries = torch.broadcast_shapes(
            reward.shape, action.shape[: action.ndim - len(self.space.action.shape)]
        )
        rows = History(state, action, reward, next_state, torch.ones(()).expand(queries), terminated.double())
        power = torch.ones_like(self.decoder.usual) if self.power is None else self.power
        skip = [name for name, place in self.decoder.places.items() if not power[place].any()]
        return (
            self.decoder.log_factors(self.codes[..., None, :], rows, self._widening, skip) @ power
        ).double()

    def uncovered(self, state: Tensor, action: Tensor) -> Tensor | None:
        odds = self.decoder.uncovered(state, action)
        # Below even odds there is no penalty at all, so that the classifier's doubt costs nothing within the data.
        return None if odds is None else odds.tanh().clamp(min=0)

    def reset(self, rng: np.random.Generator) -> Tensor:
        return self.starts[0, torch.as_tensor(rng.integers(self.starts.shape[1], size=self.shape))]

    def sample_states(self, rng: np.random.Generator) -> Tensor:
        return self.starts[1, torch.as_tensor(rng.integers(self.starts.shape[1], size=self.shape))]

    @property
    def _widening(self) -> Tensor | None:
        return None if self.widening is None else self.widening[..., None, :]
