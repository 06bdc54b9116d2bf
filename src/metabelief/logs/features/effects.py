"""An arm's effect as a linear function of its features, and what a model's card keeps of it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from metabelief.logs.features.text import embed
from metabelief.tables.cells import label
from metabelief.tables.table import Table

_KNOTS = 7  # quantiles of a number, between which its effect is linear and beyond which it is flat
_LEVELS = 500  # the commonest of a category; the rest, and new ones, have no effect
# A column is text if it has more distinct values than this, of this many words on average.
_TEXTS, _WORDS = 20, 2
# And how much of its embedding is kept.
_PROBE, _PROBED = "Is this the encoder that the model was trained with?", 8
_CHUNK = 20_000  # rows whose basis is held at once


@dataclass(frozen=True)
class Feature:
    """One column, and the basis functions that it is expanded in. A blank has no effect."""

    name: str
    kind: Literal["number", "category", "text"]
    knots: list[float] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    encoder: str | None = None
    probe: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # of the basis functions, once fitted
    mean: float = 0.0  # of their weighted sum over the log

    @classmethod
    def of(cls, table: Table, name: str, encoder: str) -> Self:
        labels = table.labels(name, blank=True)
        names = labels.categories[labels.categories != ""]
        if not len(names):
            raise ValueError(f"{table.name}: the feature {name!r} is blank in every row")
        if len(names) > _TEXTS and np.mean([_words(text) for text in names[:_CHUNK]]) >= _WORDS:
            return cls(name, "text", encoder=encoder, probe=embed([_PROBE], encoder)[0, :_PROBED].tolist())
        values = table.take(np.asarray(labels != "")).values(name)
        if isinstance(values, np.ndarray):
            return cls(
                name, "number", knots=np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS))).tolist()
            )
        return cls(name, "category", levels=list(pd.Series(values).value_counts().index[:_LEVELS]))

    def read(self, table: Table) -> Any:
        if self.kind == "number":
            return table.numbers(self.name, words={"": np.nan})
        return table.labels(self.name, blank=True)

    def basis(self, values: pd.Series) -> np.ndarray:
        """[rows, functions], with NaN in the rows that are blank."""
        if self.kind == "number":
            numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64)
            if (wrong := np.isnan(numbers) & (values.map(label) != "")).any():
                raise ValueError(f"the feature {self.name!r} must be a number; got {values[wrong].iloc[0]!r}")
            # Ramps from knot to knot, so that the effect is a random walk; and their sum, for a trend.
            place = np.interp(numbers, self.knots, np.arange(len(self.knots)))
            ramps = (place[:, None] - np.arange(len(self.knots) - 1)).clip(0, 1)
            return np.c_[ramps, place / 2]
        codes, distinct = pd.factorize(np.array([label(value) for value in values], object))
        if self.kind == "category":
            rows = np.equal.outer(distinct, np.array(self.levels, object)).astype(np.float64)
            return np.where(rows.any(-1, keepdims=True), rows, np.nan)[codes]
        vectors = embed([_PROBE, *distinct], str(self.encoder))
        if not np.allclose(vectors[0, :_PROBED], self.probe, atol=1e-3):
            raise ValueError(
                f"the text encoder {self.encoder!r} is not the one that the model was trained with"
            )
        return np.where((distinct == "")[:, None], np.nan, vectors[1:])[codes]

    def effects(self, values: pd.Series) -> np.ndarray:
        parts = (values.iloc[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
        return np.nan_to_num(np.concatenate([self.basis(part) @ self.weights for part in parts]) - self.mean)


def _words(text: str) -> float:
    """A script that has no spaces takes about two characters a word."""
    return len(text.split()) + sum(unicodedata.east_asian_width(letter) == "W" for letter in text) / 2


@dataclass(frozen=True)
class ArmFeatures:
    columns: list[Feature]

    @classmethod
    def of(cls, table: Table, names: Sequence[str], encoder: str) -> Self:
        return cls([Feature.of(table, name, encoder) for name in names])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def describe(self) -> str:
        return "; ".join(
            f"{column.name}: {column.kind}" + f", by {column.encoder}" * bool(column.encoder)
            for column in self.columns
        )

    def read(self, table: Table) -> pd.DataFrame:
        return pd.DataFrame({column.name: column.read(table) for column in self.columns})

    def effects(self, frame: pd.DataFrame) -> np.ndarray:
        """[rows] what each arm's features add to its mean, or for successes to its log odds."""
        if missing := [name for name in self.names if name not in frame.columns]:
            raise ValueError(
                f"the model was trained with the feature {missing[0]!r}: give the candidates that column"
            )
        return np.sum([column.effects(frame[column.name]) for column in self.columns], 0)

    def fitted(self, weights: Sequence[np.ndarray], means: Sequence[float]) -> Self:
        parts = zip(self.columns, weights, means, strict=True)
        return type(self)(
            [replace(column, weights=w.tolist(), mean=float(mean)) for column, w, mean in parts]
        )

    def to_json(self) -> list[dict[str, Any]]:
        return TypeAdapter(list[Feature]).dump_python(self.columns, exclude_defaults=True)

    @classmethod
    def from_json(cls, content: Any) -> Self:
        return cls(TypeAdapter(list[Feature]).validate_python(content))
