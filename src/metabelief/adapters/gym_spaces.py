"""Between Gymnasium's spaces and numbered states or points."""

from itertools import islice, product
from typing import Any

import numpy as np
from gymnasium import spaces

from metabelief.core.arrays import numbers
from metabelief.core.features import Features
from metabelief.core.limits import LIMITS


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


class Points:
    """A feature space's actions: an arm, or a Box in which a category's column is rounded to a level."""

    def __init__(self, features: Features) -> None:
        self._levels = np.array(features.levels)
        self._low = np.where(self._levels > 0, -0.5, features.bounds[0])
        self._high = np.where(self._levels > 0, self._levels - 0.5, features.bounds[1])
        box = spaces.Box(self._low, self._high, dtype=np.float64)
        self.space: spaces.Space[Any] = spaces.Discrete(features.actions) if features.actions else box

    def point(self, action: Any) -> np.ndarray:
        """[inputs] the point that `action` stands for."""
        point = np.atleast_1d(numbers("action", action).numpy())
        if not self.space.contains(point if isinstance(self.space, spaces.Box) else action):
            raise ValueError(f"action {action!r} is not in {self.space}")
        return np.where(self._levels > 0, point.round().clip(0, self._levels - 1), point)
