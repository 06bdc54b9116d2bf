"""Between Gymnasium's spaces and the ids and vectors of a Space."""

from itertools import islice, product
from typing import Any

import numpy as np
from gymnasium import spaces

from metabelief.core.arrays import numbers
from metabelief.core.limits import LIMITS
from metabelief.core.spaces.parts import Arm, Part, Vector

_LARGEST = float(np.finfo(np.float32).max)  # Gymnasium's checker warns of infinite bounds


class Numbering:
    """The elements of a finite space, numbered from 0."""

    def __init__(self, space: spaces.Space[Any], what: str) -> None:
        self._space, self._what = space, what
        self._most = LIMITS["states" if what == "states" else "arms"]
        self.elements = self._list(space)
        self._numbers = {self._bytes(element): number for number, element in enumerate(self.elements)}

    def __len__(self) -> int:
        return len(self.elements)

    def number(self, element: Any) -> int:
        if not self._space.contains(element):
            raise ValueError(f"{element!r} is not among the environment's {self._what}, {self._space}")
        return self._numbers[self._bytes(element)]

    def _bytes(self, element: Any) -> bytes:
        return np.flatnonzero(spaces.flatten(self._space, element)).tobytes()  # type: ignore[arg-type]

    def _list(self, space: spaces.Space[Any]) -> list[Any]:
        every: Any
        match space:
            case spaces.Discrete():
                every = range(space.start, space.start + space.n)
            case spaces.Tuple():
                every = product(*map(self._list, space.spaces))
            case spaces.Dict():
                every = (
                    dict(zip(space, one, strict=True)) for one in product(*map(self._list, space.values()))
                )
            case spaces.MultiBinary():
                every = self._list(spaces.MultiDiscrete(np.full(space.shape, 2), np.int8))
            case spaces.MultiDiscrete():
                digits = product(*(self._list(spaces.Discrete(size)) for size in space.nvec.flat))
                every = (np.array(one, space.dtype).reshape(space.shape) + space.start for one in digits)
            case _:
                raise ValueError(
                    f"this needs finitely many {self._what}, but the environment's are {space}. Continuous "
                    f"{self._what} are not supported: map them to a Discrete space with a wrapper"
                )
        listed = list(islice(every, self._most + 1))
        if len(listed) > self._most:
            raise ValueError(f"{self._what}: {self._space} is past the limit of {self._most:,}")
        return listed


class Codec:
    """An environment's observations or actions as a Space takes them: ids if they are finite, or else flat vectors."""

    def __init__(self, given: spaces.Space[Any], what: str) -> None:
        self._given, self._numbering = given, Numbering(given, what) if _finite(given) else None
        self.space: Any = (
            spaces.Discrete(len(self._numbering)) if self._numbering else spaces.flatten_space(given)
        )
        if not isinstance(self.space, spaces.Box | spaces.Discrete):
            raise ValueError(f"the environment's {what} must have a fixed size; they are {given}")
        if what == "actions" and not self._numbering and not _continuous(given):
            raise ValueError(
                f"the environment's actions must be all finite or all real numbers; they are {given}"
            )

    def encode(self, element: Any) -> Any:
        if self._numbering:
            return self._numbering.number(element)
        return np.array(spaces.flatten(self._given, element), float)

    def decode(self, value: Any) -> Any:
        if self._numbering:
            return self._numbering.elements[int(value)]
        return spaces.unflatten(self._given, np.asarray(value, self.space.dtype))


def _leaves(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.values() if isinstance(space, spaces.Dict) else space.spaces
        return [leaf for part in inner for leaf in _leaves(part)]
    return [space]


def _finite(space: spaces.Space[Any]) -> bool:
    return all(
        isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
        for leaf in _leaves(space)
    )


def _continuous(space: spaces.Space[Any]) -> bool:
    return all(isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" for leaf in _leaves(space))


def gym_space(part: Part) -> spaces.Space[Any]:
    """A part as Gymnasium's space. A coordinate that is a category spans its levels, to be rounded."""
    if isinstance(part, Arm) or not isinstance(part, Vector) or part.absent:
        return spaces.Discrete(max(part.width, 1))
    levels, (low, high) = np.array(part.levels), np.clip(part.bounds, -_LARGEST, _LARGEST)
    return spaces.Box(np.where(levels, -0.5, low), np.where(levels, levels - 0.5, high), dtype=np.float64)


def from_gym(part: Part, space: spaces.Space[Any], action: Any) -> Any:
    """An element of `space`, which is `gym_space(part)`, as `Belief.update` takes it."""
    if isinstance(space, spaces.Box) and isinstance(part, Vector):
        given, levels = np.atleast_1d(numbers("action", action).numpy()), np.array(part.levels)
        point = given.clip(space.low, space.high) if given.shape == space.shape else np.nan
        if np.allclose(point, given):  # policies work in float32
            return np.where(levels, np.round(point).clip(0, levels - 1), point)
    elif space.contains(action):
        return int(action)
    raise ValueError(f"action {action!r} is not in {space}")


def unbounded(width: int) -> spaces.Box:
    return spaces.Box(-_LARGEST, _LARGEST, (width,), np.float32)
