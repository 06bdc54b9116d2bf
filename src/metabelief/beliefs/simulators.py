"""Worlds that can be stepped, and beliefs that are weighted sets of them."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import Step
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.space import Space


class Simulators(ABC):
    """A batch of fully specified tasks, [*shape]: usually [tasks, worlds].

    `draw`, `mean` and `log_prob` take checked inputs that broadcast to [*shape, queries, *part], and give
    [*shape, queries, *part]. A part of the outcome that the space lacks is zero, and a context stays as it is.
    """

    space: Space

    @property
    @abstractmethod
    def code(self) -> Tensor:
        """[*shape, dimensions] each world's parameters, scaled to about a standard normal under the prior."""

    @property
    def shape(self) -> torch.Size:
        return self.code.shape[:-1]

    @property
    def ends(self) -> bool:
        """Whether a step can end an episode."""
        return self.space.terminated is not None

    @abstractmethod
    def __getitem__(self, index: Any) -> Self:
        """The worlds at `index`, which indexes the leading axes as it would a tensor's."""

    @abstractmethod
    def draw(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        """One outcome at each input."""

    def draw_common(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        """`draw` for [worlds, queries] inputs. A world's queries share their random numbers."""
        seed = np.random.SeedSequence(rng.integers(2**63))
        draws = [
            self.draw(here, taken, np.random.default_rng(seed))
            for here, taken in zip(state.split(1, 1), action.split(1, 1), strict=True)
        ]
        return Step(*(torch.cat(part, 1) for part in zip(*draws, strict=True)))

    @abstractmethod
    def mean(self, state: Tensor, action: Tensor) -> Step:
        """The expected reward, the expected next state (of ids, the likeliest) and the chance of an ending."""

    @abstractmethod
    def log_prob(self, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        """[*shape, queries] the log-likelihood of each outcome."""

    def reset(self, rng: np.random.Generator) -> Tensor:
        """[*shape, *part] the state in which an episode starts."""
        return self.space.state.zeros(*self.shape)

    def sample_states(self, rng: np.random.Generator) -> Tensor:
        """[*shape, *part] states from all the region that these worlds describe."""
        return self.reset(rng)

    def uncovered(self, state: Tensor, action: Tensor) -> Tensor | None:
        """[*shape, queries] from 0 to 1, how far each input lies beyond the data that these worlds came from.

        None where they hold everywhere. Planners keep away from the rest.
        """
        return None

    def step(self, state: Any, action: Any, *, seed: Seed = None) -> Step:
        """One step in every world, from one state and action for all of them, or from one for each."""
        inputs = []
        for name, part, value in (("state", self.space.state, state), ("action", self.space.action, action)):
            given = part.zeros() if value is None and part.absent else part.read(name, value)
            try:
                inputs.append(given.expand(*self.shape, *part.shape).unsqueeze(len(self.shape)))
            except RuntimeError:
                wanted = [*self.shape, *part.shape]
                raise ValueError(f"{name} has shape {list(given.shape)}, but must fit {wanted}") from None
        outcome = self.draw(inputs[0], inputs[1], generator(seed))
        reward, next_state, terminated = (part.squeeze(len(self.shape)) for part in outcome)
        return Step(reward, next_state, terminated > 0)


@runtime_checkable
class WeightedWorlds(Protocol):
    """A belief that planners can search by stepping its worlds, and reweighting them on imagined outcomes."""

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[Simulators, Tensor]:
        """[size, at most `worlds`] simulators, and their normalised log-weights."""


class Origin(NamedTuple):
    """The model behind a belief."""

    prior: WeightedWorlds  # its belief about one task, before any observation
    weights: str  # a digest of them
    folders: tuple[Path, ...]  # where offline work may lie. New work goes to the last


@runtime_checkable
class FromModel(Protocol):
    """A belief whose offline work can be kept, and found again."""

    def origin(self) -> Origin: ...
