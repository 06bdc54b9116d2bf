"""A pool's columns, scaled so that heavy tails and stray cells do not squeeze the other rows into one point."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from metabelief.logs.encoding import Encoding, Number

_HEAVY = 8  # a range of so many interquartile ranges, which even two million normal values stay within


@dataclass(frozen=True, eq=False)
class NormalScores(Number):
    """The distinct `values`, in order, at evenly spaced quantiles of a normal. Others are interpolated."""

    values: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def encode(self, name: str, values: Any) -> np.ndarray:
        scores = ndtri((np.arange(len(self.values)) + 0.5) / len(self.values))
        return np.interp(Number(0, 1).encode(name, values), self.values, 0.5 + scores / np.ptp(scores))


def with_light_tails(encoding: Encoding, frame: pd.DataFrame) -> Encoding:
    """`encoding`, with normal scores for each numeric column whose range is far wider than its bulk."""
    columns = dict(encoding.columns)
    for name, kind in encoding.columns.items():
        if isinstance(kind, Number):
            values = Number(0, 1).encode(name, frame[name])
            scaled = np.log(values) if kind.log else values
            # Ties can shrink either measure of the bulk to nothing, or leave it only the stray value to go by.
            bulks = (
                np.ptp(np.quantile(np.unique(scaled), [0.25, 0.75])),
                np.ptp(np.quantile(scaled, [0.05, 0.95])),
            )
            if np.ptp(scaled) > _HEAVY * min((bulk for bulk in bulks if bulk), default=np.inf):
                columns[name] = NormalScores(kind.low, kind.high, values=np.unique(values))
    return Encoding(columns)
