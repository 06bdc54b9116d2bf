"""A table's columns as a model's inputs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from metabelief.core.catalog import check_name
from metabelief.tables.table import Table, label


@dataclass(frozen=True)
class Number:
    """A quantity, with `low` at 0 and `high` at 1. Values beyond them are encoded too."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """The values' range, on a log scale if that spreads them more evenly."""
        distinct = np.unique(values)
        low, high, whole = float(distinct[0]), float(distinct[-1]), not (distinct % 1).any()
        scales = [cls(low, high, log, whole) for log in (False, True)[: 1 + (low > 0 and high >= 10 * low)]]
        even = np.linspace(0, 1, len(distinct))
        return min(scales, key=lambda scale: np.abs(scale.encode("", distinct) - even).mean())

    def _ends(self) -> np.ndarray:
        return np.log([self.low, self.high]) if self.log else np.array([self.low, self.high])

    def encode(self, name: str, values: Any) -> np.ndarray:
        numbers = np.asarray(pd.to_numeric(np.asarray(values), errors="coerce"), np.float64)
        wrong = ~np.isfinite(numbers) | (self.log & (numbers <= 0))
        if wrong.any():
            kind = "a positive number, as it is on a log scale" if self.log else "a number"
            raise ValueError(f"{name} must be {kind}; got {np.asarray(values)[wrong].tolist()[0]!r}")
        low, high = self._ends()
        return ((np.log(numbers) if self.log else numbers) - low) / (high - low or 1.0)

    def decode(self, points: np.ndarray) -> np.ndarray:
        low, high = self._ends()
        values = low + points * (high - low)
        values = np.clip(np.exp(values) if self.log else values, self.low, self.high)
        return values.round().astype(np.int64) if self.whole else values


@dataclass(frozen=True)
class Levels:
    """Names with no order. Each is encoded as its position."""

    names: tuple[str, ...]

    def encode(self, name: str, values: Any) -> np.ndarray:
        codes, distinct = _distinct(values)
        position = {level: index for index, level in enumerate(self.names)}
        for level in distinct:
            if level not in position:
                check_name(name, level, self.names)
        return np.array([position[level] for level in distinct], np.float64)[codes]

    def decode(self, points: np.ndarray) -> np.ndarray:
        return np.array(self.names, dtype=object)[points.round().astype(int).clip(0, len(self.names) - 1)]

    def declaring(self, values: Any) -> Self:
        return type(self)(tuple(dict.fromkeys([*self.names, *_distinct(values)[1]])))


def _distinct(values: Any) -> tuple[np.ndarray, list[str]]:
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return codes, [label(value) for value in distinct]


@dataclass(frozen=True)
class Encoding:
    """One input for each column."""

    columns: Mapping[str, Number | Levels]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        """Numeric columns as Numbers over their range, and the rest as Levels."""
        columns: dict[str, Number | Levels] = {}
        for name, values in frame.items():
            if is_numeric_dtype(values) and not is_bool_dtype(values):
                columns[str(name)] = Number.fit(Number(0, 1).encode(str(name), values))
            else:
                columns[str(name)] = Levels(()).declaring(values)
        return cls(columns)

    @property
    def levels(self) -> list[int]:
        """Each column's number of levels; 0 for a Number."""
        return [len(kind.names) if isinstance(kind, Levels) else 0 for kind in self.columns.values()]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """[rows, columns]"""
        self._check(frame)
        return np.stack([kind.encode(name, frame[name]) for name, kind in self.columns.items()], -1)

    def decode(self, points: np.ndarray) -> pd.DataFrame:
        kinds = enumerate(self.columns.items())
        return pd.DataFrame({name: kind.decode(points[:, index]) for index, (name, kind) in kinds})

    def declaring(self, frame: pd.DataFrame) -> Self:
        """The same encoding, with the levels that only `frame` has added after the known ones."""
        self._check(frame)
        return type(self)(
            {
                name: kind.declaring(frame[name]) if isinstance(kind, Levels) else kind
                for name, kind in self.columns.items()
            }
        )

    def read(self, table: Table) -> pd.DataFrame:
        """These columns of `table`, each read as its kind."""
        return pd.DataFrame(
            {
                name: table.labels(name) if isinstance(kind, Levels) else table.numbers(name)
                for name, kind in self.columns.items()
            }
        )

    def _check(self, frame: pd.DataFrame) -> None:
        missing = [name for name in self.columns if name not in frame.columns]
        if missing:
            raise ValueError(f"the column {missing[0]!r} is missing; the inputs are {list(self.columns)}")

    def to_json(self) -> dict[str, Any]:
        return {
            name: list(kind.names) if isinstance(kind, Levels) else asdict(kind)
            for name, kind in self.columns.items()
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            {
                name: Levels(tuple(kind)) if isinstance(kind, list) else Number(**kind)
                for name, kind in content.items()
            }
        )
