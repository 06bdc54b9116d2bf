"""The parts of an input: a state, a context or an action is an id or a vector, or is absent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metabelief.core.arrays import indices, numbers, vectors, whole
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.base import Outcome
from metabelief.core.outcomes.category import Label
from metabelief.core.outcomes.vector import RealVector
from metabelief.core.stored import Stored

_ROUNDING = 1e-6  # of a bound's size: a Box keeps its bounds in float32


class Part(Stored, ABC):
    logged: ClassVar[bool] = False  # whether its bounds and names were read from a log

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one value."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features that `encode` gives."""

    @property
    def absent(self) -> bool:
        """Whether it has one possible value, which users may leave out."""
        return not self.width

    @abstractmethod
    def read(self, name: str, value: Any) -> Tensor:
        """[..., *shape] what a user passed, checked."""

    @abstractmethod
    def zeros(self, *leading: int) -> Tensor:
        """[*leading, *shape]"""

    @abstractmethod
    def sample(self, leading: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """[*leading, *shape] uniform draws."""

    @abstractmethod
    def encode(self, values: Tensor) -> Tensor:
        """[..., width] float32 features for a network."""

    @abstractmethod
    def outcome(self) -> Outcome:
        """The kind of outcome that a next state of this form is."""

    def check_bounds(self, name: str, values: Tensor) -> None:
        """Refuse values outside the space, where `read` lets them pass."""

    def as_given(self, values: Tensor) -> Tensor:
        """What a user would pass for these values: the inverse of `read`."""
        return values


@dataclass(frozen=True)
class Ids(Part):
    """A whole number from 0 to `size` − 1."""

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def width(self) -> int:
        return self.size if self.size > 1 else 0

    def read(self, name: str, value: Any) -> Tensor:
        return indices(name, numbers(name, value), self.size)

    def zeros(self, *leading: int) -> Tensor:
        return torch.zeros(leading, dtype=torch.long)

    def sample(self, leading: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.size, size=leading)

    def encode(self, values: Tensor) -> Tensor:
        return F.one_hot(values.long(), self.size)[..., : self.width].float()

    def outcome(self) -> Outcome:
        return Label(self.size)


@dataclass(frozen=True)
class Vector(Part):
    """Real coordinates between `low` and `high`, where None is no bound.

    A coordinate whose entry in `levels` is above 0 is instead one of that many categories, coded from 0.
    """

    low: tuple[float | None, ...]
    high: tuple[float | None, ...]
    levels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", self.levels or (0,) * len(self.low))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.low),)

    @property
    def width(self) -> int:
        return sum(level or 1 for level in self.levels)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """(low, high), infinite where there is none."""
        low, high = np.array([self.low, self.high], dtype=float)
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)

    def read(self, name: str, value: Any) -> Tensor:
        points = vectors(name, value, len(self.low))
        for column, level in enumerate(self.levels):
            if level:
                indices(f"input {column}'s category", points[..., column], level)
        return points

    def zeros(self, *leading: int) -> Tensor:
        return torch.zeros(*leading, len(self.low), dtype=torch.float64)

    def sample(self, leading: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.from_unit(rng.random((*leading, len(self.low))))

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Points from the unit cube's: numbers stretched over the bounds, categories in equal slices."""
        levels, (low, high) = np.array(self.levels), self.bounds
        if not np.isfinite(high - low).all():
            raise ValueError("points can be drawn only between finite bounds")
        return np.where(
            levels > 0, np.minimum(np.floor(unit * levels), levels - 1), low + unit * (high - low)
        )

    def encode(self, values: Tensor) -> Tensor:
        """Numbers stay in their own units, as bounds say little of where they lie. Categories become flags."""
        if not any(self.levels):
            return values.float()
        columns = zip(values.unbind(-1), self.levels, strict=True)
        return torch.cat(
            [(F.one_hot(x.long(), level) if level else x[..., None]).float() for x, level in columns], -1
        )

    def outcome(self) -> Outcome:
        return RealVector(self.low, self.high)

    def check_bounds(self, name: str, values: Tensor) -> None:
        (low, high), points = self.bounds, values.numpy()
        slack = _ROUNDING * (1 + np.abs(points))
        outside = ((points < low - slack) | (points > high + slack)) & (np.array(self.levels) == 0)
        if outside.any():
            place = tuple(np.argwhere(outside)[0])
            raise ValueError(
                f"{name} is outside its space: coordinate {place[-1]} is {points[place]:g}, "
                f"and must be from {low[place[-1]]:g} to {high[place[-1]]:g}"
            )


@dataclass(frozen=True)
class Arm(Vector):
    """One categorical coordinate, which users give as an id."""

    def read(self, name: str, value: Any) -> Tensor:
        return indices(name, numbers(name, value), self.levels[0]).double()[..., None]

    def as_given(self, values: Tensor) -> Tensor:
        return values[..., 0].long()


def as_part(name: str, given: Any) -> Part:
    """A part from Gymnasium's `Box` or `Discrete`; None is an absent one."""
    if given is None or isinstance(given, Part):
        return given or Ids(1)
    from gymnasium.spaces import Box, Discrete

    if isinstance(given, Discrete) and given.start == 0:
        return Ids(whole(name, given.n))
    if isinstance(given, Box) and len(given.shape) == 1:
        check_limit("inputs", whole(f"the size of {name}", given.shape[0]))
        low, high = (
            tuple(float(x) if np.isfinite(x) else None for x in end) for end in (given.low, given.high)
        )
        return Vector(low, high)
    raise ValueError(
        f"{name} must be a gymnasium Box with one axis, or a Discrete that starts at 0; got {given!r}"
    )
