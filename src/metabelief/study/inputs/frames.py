"""Rows as users give them, made into plain DataFrames."""

import math
from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype, is_numeric_dtype

from metabelief.core.limits import check_limit
from metabelief.study.inputs.space import is_number
from metabelief.tables.table import label

_CELLS = ("string", "categorical", "integer", "floating")  # long lists of these need no look at each row


def as_frame(rows: Any, inputs: list[str]) -> pd.DataFrame:
    """Rows given as a frame, dicts, tuples or, where there is one input, its values."""
    if isinstance(rows, pd.DataFrame):
        return rows.rename(columns=str)
    if isinstance(rows, np.ndarray) and rows.shape[1:] == (len(inputs),):
        return pd.DataFrame(rows, columns=inputs).infer_objects()
    if (
        len(inputs) == 1
        and isinstance(rows, list | np.ndarray | pd.Series | pd.Index)
        and infer_dtype(rows, skipna=False) in _CELLS
        and np.ndim(rows[:1]) == 1
    ):
        return pd.DataFrame({inputs[0]: np.asarray(rows, object)}).infer_objects()
    if isinstance(rows, dict):
        return pd.DataFrame(rows if all(np.ndim(values) for values in rows.values()) else [rows])
    rows = [rows] if isinstance(rows, str) or not np.iterable(rows) else list(rows)
    if all(isinstance(row, dict) for row in rows):
        return pd.DataFrame(rows, columns=None if rows else inputs)
    for row in rows:
        if (1 if isinstance(row, str) or not np.iterable(row) else len(list(row))) != len(inputs):
            raise ValueError(f"a row needs a value for each of {inputs}; got {row!r}")
    table = np.array(rows, object).reshape(len(rows), -1)
    return pd.DataFrame(table, columns=inputs).infer_objects()


def check_size(rows: Any) -> None:
    """Refuse a table that is too long or too wide, before it is copied."""
    shape = getattr(rows, "shape", None) or [len(rows) if isinstance(rows, Sized) else 0]
    check_limit("candidates", shape[0])
    check_limit("inputs", math.prod(shape[1:]))


def with_integers(frame: pd.DataFrame) -> pd.DataFrame:
    """Columns of whole numbers as integers, which a file does not tell from other numbers."""
    floats = frame.select_dtypes(float)
    return frame.astype(
        dict.fromkeys(floats.columns[((floats % 1 == 0) & (floats.abs() < 2**53)).all()], np.int64)
    )


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy that JSON holds exactly: every column has int64s, float64s, or text and other plain values."""
    columns = {}
    for name, values in frame.reset_index(drop=True).infer_objects().items():
        if is_numeric_dtype(values) and values.dtype.kind != "b":
            if is_float_dtype(values) and values.to_numpy().itemsize < 8:
                values = values.astype(str).astype(np.float64)  # as it prints: 0.1, not 0.10000000149
            columns[name] = values.astype(
                np.float64 if is_float_dtype(values) or values.hasnans else np.int64
            )
        else:
            codes, distinct = pd.factorize(values)
            cells = [v if isinstance(v, str | bool) or is_number(v) else label(v) for v in distinct.tolist()]
            columns[name] = pd.Series(np.array([*cells, None], object)[codes], dtype=object)
    return pd.DataFrame(columns)
