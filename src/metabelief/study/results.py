"""Results as users give them: for trials, ids, params or the rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metabelief.core.arrays import numbers
from metabelief.study.frames import as_frame
from metabelief.study.options import Options
from metabelief.study.trials import DONE, FAILED, PENDING, Trial
from metabelief.tables.table import Table, label, read_table

_WORDS = {"": np.nan, "pending": np.nan, "failed": np.nan}
_SUCCESSES = "is not a whole number from 0 to the count, as this model's outcomes are successes"


@dataclass(frozen=True)
class Results:
    """Checked columns. Each result names either a trial, in `ids`, or its `inputs`."""

    ids: np.ndarray | None
    inputs: pd.DataFrame | None
    state: np.ndarray
    value: np.ndarray
    count: np.ndarray | None  # None where the trial's own count, or else 1, is meant
    given: tuple[Trial, ...] = ()  # the trials that were named as objects
    listed: np.ndarray | None = None  # each row's id, if the rows came from `Study.trials`


def read_results(options: Options, trials: Any, value: Any, count: Any, failed: Any, pending: Any) -> Results:
    """The arguments of `Study.tell`."""
    names = list(options.encoding.columns)
    if isinstance(trials, pd.DataFrame | Path) or (isinstance(trials, str) and isinstance(value, str)):
        if isinstance(value, str) or (value is None and not np.any(failed) and not np.any(pending)):
            return _from_columns(options, trials, value, count)
        trials = options.encoding.read(read_table(trials, names))
    trials = list(trials) if isinstance(trials, Iterator) else trials
    ids = _ids(trials)
    inputs = None if ids is not None else as_frame(dict(trials) if _is_row(trials, names) else trials, names)
    size = len(inputs if ids is None else ids)  # type: ignore[arg-type]
    state = np.where(
        _column("failed", failed, size), FAILED, np.where(_column("pending", pending, size), PENDING, DONE)
    )
    done, values = state == DONE, np.full(size, np.nan)
    if done.any():
        if value is None:
            raise ValueError("give the result as `value`, or say failed=True or pending=True")
        given = np.array(value.tolist() if hasattr(value, "tolist") else value, object).reshape(-1)
        if len(given) != size:
            raise ValueError(f"there are {size} trial(s) but {len(given)} value(s)")
        if pd.isna(given[done]).any():
            raise ValueError("value is NaN or missing: if the trial failed, say failed=True")
        if any(isinstance(cell, str) and cell.strip().lower() in _WORDS for cell in given[done]):
            raise ValueError("value must be a number: for a trial with none, say failed=True or pending=True")
        values[done] = numbers("value", given[done]).numpy()
    counts = None if count is None else _column("count", count, size)
    if counts is not None and ((counts < 0) | (counts % 1 > 0) | (counts > 2**53)).any():
        raise ValueError(f"count must be a whole number, 0 or more; got {count!r}")
    named = tuple(
        item for item in (trials if isinstance(trials, list | tuple) else [trials]) if isinstance(item, Trial)
    )
    return Results(ids, inputs, state, values, None if counts is None else counts.astype(np.int64), named)


def _from_columns(options: Options, source: Any, value: str | None, count: Any) -> Results:
    """A table that holds its results: in the columns named, in the model's own, or as `Study.trials` has them."""
    names, layout = list(options.encoding.columns), options.surrogate.layout
    if not isinstance(count, str | None):
        raise ValueError("where `value` names a column, `count` must name one too")
    if value is None and isinstance(source, pd.DataFrame) and source.index.name == "id":
        value, count, state = (name + "_" * (name in options.frame) for name in ("value", "count", "state"))
        if {value, count, state} <= set(source.columns):
            results = table_results(options, read_table(source, [*names, value, count]), value, count)
            failed = (source[state] == "failed").to_numpy() & (results.state != DONE)
            return replace(
                results, state=np.where(failed, FAILED, results.state), listed=source.index.to_numpy()
            )
        value = count = None
    value, count = (
        value or (layout.reward if layout else "value"),
        count or (layout.count if layout else None),
    )
    table = read_table(source, [*names, value, *filter(None, [count])], ["count"])
    if value == "value" and "count" in table and "count" not in names:
        count = count or "count"
    return table_results(options, table, value, count)


def table_results(options: Options, table: Table, reward: str, count: str | None) -> Results:
    """The rows of a history. A blank result is pending, and `failed` is failed."""
    value, words = table.numbers(reward, words=_WORDS), _says(table, reward, "failed")
    state = np.where(words, FAILED, np.where(np.isnan(value), PENDING, DONE))
    counts = np.ones(len(table))
    if count:
        counts = table.counts(count, words={"": np.nan})
        table.refuse(np.isnan(counts) & (state == DONE), count, "is no count, yet the row has a result")
        table.refuse(counts > 2**53, count, "is too large")
        counts = np.where(np.isnan(counts), state == FAILED, counts)
        table.refuse((counts == 0) & (np.abs(value) > 0), reward, f"cannot come from 0 {count}")
    if options.surrogate.successes:
        cells = table.labels(reward, blank=True)
        rates = np.array(["%" in cell for cell in cells.categories], bool)[cells.codes]
        table.refuse(rates, reward, "is a rate, but a result is the number of successes")
        advice = (
            f"is more than the row's {count}"
            if count
            else "is more than 1, and no column of counts was named"
        )
        table.refuse((value < 0) | (value % 1 > 0), reward, _SUCCESSES)
        table.refuse(value > counts, reward, advice)
    inputs = options.encoding.read(table)
    for name, unknown in options.undeclared(inputs).items():
        table.refuse(unknown, name, "is not among the candidates: correct it, or add it to them")
    return Results(None, inputs, state, np.where(state == DONE, value, np.nan), counts.astype(np.int64))


def check_outcomes(options: Options, value: np.ndarray, count: np.ndarray) -> None:
    wrong = (count == 0) & (np.abs(value) > 0)
    if wrong.any():
        raise ValueError(
            f"value {value[wrong][0]:g} cannot come from a count of 0: a value is the sum over its pulls"
        )
    wrong = (value < 0) | (value > count) | (value % 1 > 0)
    if options.surrogate.successes and wrong.any():
        raise ValueError(f"value {value[wrong][0]:g}, with count {count[wrong][0]}, {_SUCCESSES}")


def _says(table: Table, column: str, word: str) -> np.ndarray:
    cells = table.labels(column, blank=True)
    return np.array([label(cell).lower() == word for cell in cells.categories], bool)[cells.codes]


def _is_row(given: Any, names: list[str]) -> bool:
    return isinstance(given, pd.Series) and all(name in given.index for name in names)


def _ids(given: Any) -> np.ndarray | None:
    """The ids of trials or of whole numbers; None for anything else. An index holds labels, never ids."""
    if isinstance(given, pd.DataFrame | pd.Index | pd.Series | dict | str):
        return None
    items = [
        item.id if isinstance(item, Trial) else item for item in (given if np.iterable(given) else [given])
    ]
    whole = all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in items)
    return np.array(items, np.int64) if whole else None


def _column(name: str, given: Any, size: int) -> np.ndarray:
    column = numbers(name, given).numpy()
    if column.ndim and column.shape != (size,):
        raise ValueError(f"there are {size} trial(s) but {name} has shape {list(column.shape)}")
    return np.broadcast_to(column, size)
