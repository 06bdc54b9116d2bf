"""A search space as users declare it: ranges and lists of choices."""

import copy
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real as RealNumber
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd

from metabelief.core.limits import check_limit
from metabelief.logs.encoding import Encoding, Levels, Number
from metabelief.tables.table import label

_ROUNDING = 1e-6  # of an input's range: a value this near to a member of the space is that member


def is_number(value: Any) -> bool:
    return isinstance(value, RealNumber) and not isinstance(value, bool) and math.isfinite(value)


def read_bounds(given: Any) -> tuple[float, float]:
    """An outcome's bounds, with infinities for those not given."""
    ends = [None, None] if given is None else list(given) if np.iterable(given) else []
    if len(ends) == 2:
        low, high = (
            limit if end is None else end for end, limit in zip(ends, (-math.inf, math.inf), strict=True)
        )
        if isinstance(low, RealNumber) and isinstance(high, RealNumber) and float(low) < float(high):
            return float(low), float(high)
    raise ValueError(f"bounds must be (low, high) with low below high, and None for no limit; got {given!r}")


@dataclass(frozen=True)
class Real:
    """Any number from `low` to `high`. With `log`, ratios matter and not differences."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (is_number(self.low) and is_number(self.high) and self.low <= self.high):
            raise ValueError(f"{self} needs two finite numbers, low then high")
        if self.log and self.low <= 0:
            raise ValueError(f"{self} is on a log scale, so low must be above 0")

    @property
    def size(self) -> float:
        return math.inf if self.low < self.high else 1

    @property
    def values(self) -> Iterable[Any]:
        """Every value, where `size` is finite."""
        return [float(self.low)]

    @cached_property
    def scale(self) -> Number:
        return Number(float(self.low), float(self.high), self.log)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return values.clip(self.low, self.high)


@dataclass(frozen=True)
class Integer(Real):
    """A whole number from `low` to `high`, both included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low % 1 or self.high % 1 or max(-self.low, self.high) > 2**53:
            raise ValueError(f"{self} needs whole numbers, no larger than 2**53")

    @property
    def size(self) -> float:
        return self.high - self.low + 1

    @property
    def values(self) -> Iterable[Any]:
        return range(int(self.low), int(self.high) + 1)

    @cached_property
    def scale(self) -> Number:
        """Half a step wider at each end, so that the ends get as much of the range as their neighbours."""
        return Number(self.low - 0.5, self.high + 0.5, self.log)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return values.round().clip(self.low, self.high).astype(np.int64)


@dataclass(frozen=True)
class Choices:
    """One of `values`. Numbers keep their order and distances; anything else is a name."""

    values: tuple[Any, ...]

    @classmethod
    def of(cls, name: str, given: Any) -> Self:
        if isinstance(given, tuple) and len(given) == 2 and all(map(is_number, given)):
            raise ValueError(
                f"{name}: write Real{given} for a range, or {list(given)} for just these two values"
            )
        if not isinstance(given, list | tuple | range | np.ndarray | pd.Index | pd.Series):
            raise ValueError(f"{name} must be a Real, an Integer or a list of choices; got {given!r}")
        check_limit(
            "arms", len(given), f"For so many values of {name}, use an Integer or a table of candidates."
        )
        values = tuple(value.item() if isinstance(value, np.generic) else value for value in given)
        for value in values:
            if not (value is None or isinstance(value, str | bool) or is_number(value)):
                raise ValueError(f"{name}: a choice is text, a number, a bool or None; got {value!r}")
        if not 0 < len(values) == len(set(values)) == len(set(map(label, values))):
            raise ValueError(f"{name} needs one or more choices, all different; got {list(values)}")
        return cls(values)

    @property
    def size(self) -> float:
        return len(self.values)

    @cached_property
    def scale(self) -> Number | Levels:
        if not all(map(is_number, self.values)):
            return Levels(tuple(map(label, self.values)))
        fitted = Number.fit(np.array(self.values, np.float64))
        return Number(fitted.low, fitted.high, fitted.log)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        scale = self.scale
        if isinstance(scale, Levels):
            return np.array(self.values, object)[scale.encode("", values).astype(int)]
        ordered = np.array(sorted(self.values), object)
        places = scale.encode("", ordered)
        return ordered[np.searchsorted((places[1:] + places[:-1]) / 2, scale.encode("", values))]


class SearchSpace:
    """Every combination of the inputs' values. Its encoding also serves points that were tried outside it."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        if not isinstance(inputs, Mapping) or not inputs or not all(isinstance(name, str) for name in inputs):
            raise ValueError("space must be a dict from each input's name to a Real, an Integer or a list")
        self.inputs: dict[str, Real | Choices] = {
            name: given if isinstance(given, Real) else Choices.of(name, given)
            for name, given in inputs.items()
        }
        self.encoding = Encoding({name: kind.scale for name, kind in self.inputs.items()})

    def remembering(self, frame: pd.DataFrame) -> Self:
        """The same space, whose encoding also has the names that only `frame` holds, after those of the choices."""
        space, columns = copy.copy(self), dict(self.encoding.columns)
        for name, scale in columns.items():
            if isinstance(scale, Levels):
                columns[name] = scale.declaring(sorted(scale.declaring(frame[name]).names))
        space.encoding = Encoding(columns)
        return space

    @property
    def declared(self) -> Mapping[str, Any]:
        """As a user writes it; read-only, since a change in place would go unheeded."""
        kinds = self.inputs.items()
        return MappingProxyType(
            {name: kind if isinstance(kind, Real) else list(kind.values) for name, kind in kinds}
        )

    @cached_property
    def size(self) -> float:
        return math.prod(float(kind.size) for kind in self.inputs.values())

    def _frame(self, columns: Iterable[np.ndarray]) -> pd.DataFrame:
        named = zip(self.inputs, columns, strict=True)
        # A plain array of text would become pandas' string type, and its Nones NaN.
        return pd.DataFrame(
            {name: pd.Series(v, dtype=object) if v.dtype == object else v for name, v in named}
        )

    def every_point(self) -> pd.DataFrame:
        rows = np.array(list(itertools.product(*(kind.values for kind in self.inputs.values()))), object)
        return self.check(self._frame(rows.T))

    def decode(self, points: np.ndarray) -> pd.DataFrame:
        """The members of the space that are nearest to encoded `points`."""
        parts = zip(self.inputs.values(), self.snap(points).T, strict=True)
        return self._frame(kind.nearest(kind.scale.decode(column)) for kind, column in parts)

    def snap(self, points: np.ndarray) -> np.ndarray:
        """`points` of the encoding's box, each moved to the nearest member of the space."""
        snapped = points.copy()
        for column, (name, kind) in enumerate(self.inputs.items()):
            if isinstance(kind.scale, Levels):
                snapped[:, column] %= kind.size  # a choice that was dropped stands for one that remains
            elif kind.size < math.inf:
                snapped[:, column] = kind.scale.encode(
                    name, kind.nearest(kind.scale.decode(points[:, column]))
                )
        return snapped

    def _members(self, points: np.ndarray) -> np.ndarray:
        """[points, inputs] flags on the encoded values that the space has."""
        boxed = np.where(self.encoding.levels, points, points.clip(0, 1))
        return np.abs(self.snap(boxed) - points) <= _ROUNDING

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self._members(points).all(-1))

    def check(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with each value as the space declares it. One outside the space stays as it is."""
        columns = []
        for (name, kind), inside in zip(
            self.inputs.items(), self._members(self.encoding.encode(frame)).T, strict=True
        ):
            given = frame[name].to_numpy().astype(object if isinstance(kind.scale, Levels) else np.float64)
            members = kind.nearest(given[inside])
            if (
                isinstance(kind, Integer)
                and (wrong := ~inside & ((given % 1 > 0) | (np.abs(given) > 2**53))).any()
            ):
                raise ValueError(f"{name}={given[wrong][0]} is not a whole number, as {kind} needs")
            columns.append(np.empty(len(given), members.dtype))
            columns[-1][inside], columns[-1][~inside] = members, given[~inside]
        return self._frame(columns)

    def to_json(self) -> dict[str, Any]:
        return {
            name: list(kind.values)
            if isinstance(kind, Choices)
            else asdict(Number(float(kind.low), float(kind.high), bool(kind.log), isinstance(kind, Integer)))
            for name, kind in self.inputs.items()
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        def declared(low: float, high: float, log: bool, whole: bool) -> Real:
            return (Integer if whole else Real)(low, high, log)

        return cls(
            {name: kind if isinstance(kind, list) else declared(**kind) for name, kind in content.items()}
        )
