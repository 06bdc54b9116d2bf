"""Results as users give them: for trials, ids, params or the rows of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from metabelief.core.arrays import numbers
from metabelief.study.inputs.dates import period_column, read_periods
from metabelief.study.inputs.frames import as_frame
from metabelief.study.options import Options
from metabelief.study.trials import DONE, FAILED, PENDING, Trial, Trials
from metabelief.tables.cells import label
from metabelief.tables.running import own_rows
from metabelief.tables.table import Table, read_table

_WORDS = {"": np.nan, "pending": np.nan, "failed": np.nan}
_MANY_BLANKS, _SCATTERED = 100, 10  # blank results, and results that one follows, before blanks are doubted
_SUCCESSES = "is not a whole number from 0 to the count, as this model's outcomes are successes"


@dataclass(frozen=True)
class Results:
    """Checked columns. Each result names either a trial, in `ids`, or its `inputs`."""

    ids: np.ndarray | None
    inputs: pd.DataFrame | None
    state: np.ndarray
    value: np.ndarray
    count: np.ndarray | None  # None where the trial's own count, or else 1, is meant
    sd: np.ndarray
    period: np.ndarray
    amounts: bool = False  # whether they were written as money
    given: tuple[Trial, ...] = ()  # the trials that were named as objects
    listed: np.ndarray | None = None  # each row's id, if the rows came from `Study.trials`

    def trials(self, rows: np.ndarray, count: np.ndarray) -> Trials:
        if (~np.isnan(self.sd) & (count == 1)).any():
            raise ValueError("an sd belongs to a sum of several pulls: give their `count` too")
        return Trials(rows, self.state, self.value, count, self.sd, self.period)


class Told(NamedTuple):
    """The arguments of `Study.tell`, after its first. For a table, the first four may name its columns."""

    value: Any
    count: Any = None
    sd: Any = None
    period: Any = None
    failed: Any = False
    pending: Any = False
    cumulative: bool | None = None


def read_results(options: Options, trials: Any, told: Told, latest: float) -> Results:
    """`latest` is the study's latest period, after which come those that are mere labels."""
    names, (value, count, sd, period, failed, pending, _) = list(options.encoding.columns), told
    if isinstance(trials, pd.DataFrame | Path) or (isinstance(trials, str) and isinstance(value, str)):
        if isinstance(value, str) or (value is None and not np.any(failed) and not np.any(pending)):
            return _from_columns(options, trials, told, latest)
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
        values[done] = _values(value, done)
    counts = None if count is None else _column("count", count, size)
    if counts is not None and ((counts < 0) | (counts % 1 > 0) | (counts > 2**53)).any():
        raise ValueError(f"count must be a whole number, 0 or more; got {count!r}")
    items = trials if isinstance(trials, list | tuple) and ids is not None else [trials]
    named = tuple(item for item in items if isinstance(item, Trial))
    sds = np.full(size, np.nan) if sd is None else np.where(done, _column("sd", sd, size), np.nan)
    if (sds < 0).any():
        raise ValueError(f"sd must be 0 or more; got {sd!r}")
    periods = _periods(period, size, latest)
    return Results(
        ids,
        inputs,
        state,
        values,
        None if counts is None else counts.astype(np.int64),
        sds,
        periods,
        given=named,
    )


def _values(value: Any, done: np.ndarray) -> np.ndarray:
    given = np.asarray(value.tolist() if isinstance(value, Tensor) else value).reshape(-1)
    if given.dtype.kind not in "biuf":
        given = np.array(value, object).reshape(-1)
    if len(given) != len(done):
        raise ValueError(f"there are {len(done)} trial(s) but {len(given)} value(s)")
    if pd.isna(given[done]).any():
        raise ValueError("value is NaN or missing: if the trial failed, say failed=True")
    if given.dtype == object and any(str(cell).strip().lower() in _WORDS for cell in given[done]):
        raise ValueError("value must be a number: for a trial with none, say failed=True or pending=True")
    return numbers("value", given[done]).numpy()


def _periods(period: Any, size: int, latest: float) -> np.ndarray:
    if period is None:
        return np.full(size, np.nan)
    codes, distinct = pd.factorize(pd.Series(period if np.ndim(period) else [period]), use_na_sentinel=False)
    if np.ndim(period) and len(codes) != size:
        raise ValueError(f"there are {size} trial(s) but {len(codes)} period(s)")
    cells = pd.Series([label(cell) for cell in distinct])
    return np.broadcast_to(read_periods(pd.Categorical(cells, cells.unique()), latest)[codes], size).copy()


def _from_columns(options: Options, source: Any, told: Told, latest: float) -> Results:
    """A table that holds its results: in the columns named, in the model's own, or as `Study.trials` has them."""
    names, layout = list(options.encoding.columns), options.surrogate.layout
    value, count, sd, period = told[:4]
    if not isinstance(count, str | None) or not isinstance(sd, str | None):
        raise ValueError("where `value` names a column, `count` and `sd` must name columns too")
    if value is None and isinstance(source, pd.DataFrame) and source.index.name == "id":
        ours = ("value", "count", "sd", "period", "state")
        value, count, sd, period, state = (name + "_" * (name in options.frame) for name in ours)
        if {value, count, state} <= set(source.columns):
            table = read_table(source, [*names, value, count], [sd, period])
            sd, period = (name if name in table else None for name in (sd, period))
            columns = Told(value, count, sd, period, cumulative=False)
            results = table_results(options, table, columns, latest)
            failed = (source[state] == "failed").to_numpy() & (results.state != DONE)
            return replace(
                results, state=np.where(failed, FAILED, results.state), listed=source.index.to_numpy()
            )
        value, count, sd, period = told[:4]
    value = value or (layout.reward if layout else "value")
    count = count or (layout.count if layout else None)
    named = period if isinstance(period, str) and period in getattr(source, "columns", [period]) else None
    table = read_table(source, [*names, value, *filter(None, [count, sd, named])], ["count"], others=True)
    if value == "value" and "count" in table and "count" not in names:
        count = count or "count"
    if period is None:
        timed = layout and layout.context and layout.time in table
        named = layout.time if layout and timed else period_column(table, [*names, value, count, sd])
    results = table_results(options, table, Told(value, count, sd, named, cumulative=told.cumulative), latest)
    return results if named else replace(results, period=_periods(period, len(table), latest))


def table_results(options: Options, table: Table, columns: Told, latest: float = 0.0) -> Results:
    """The rows of a history. A blank result is pending, and `failed` is failed."""
    reward, count, sd, period = columns[:4]
    value = table.numbers(reward, words=_WORDS)
    state = np.where(np.isnan(value), PENDING, DONE)
    if np.isnan(value).any():
        state[_cells_where(table, reward, lambda cell: cell.lower() == "failed")] = FAILED
        if not count and not options.surrogate.interpolates:
            _refuse_blanks_for_zeros(table, reward, value)
    inputs = options.encoding.read(table)
    for name, unknown in options.undeclared(inputs).items():
        table.refuse(unknown, name, "is not among the candidates: correct it, or add it to them")
    counts, sds, periods = np.ones(len(table)), *np.full((2, len(table)), np.nan)
    if period:
        periods = read_periods(table.labels(period, blank=True), latest)
    if count or columns.cumulative:
        arm = inputs.groupby(list(inputs), observed=True).ngroup().to_numpy()
        given = {reward: value} | ({count: _counts(table, count, state, arm)} if count else {})
        value, *own = own_rows(
            table, arm, given, None if np.isnan(periods).any() else periods, columns.cumulative
        )
        counts = own[0] if own else counts
        table.refuse((counts == 0) & (np.abs(value) > 0), reward, f"cannot come from 0 {count}")
    if (count and options.automatic) or _successes(options):
        rates = _cells_where(table, reward, lambda cell: "%" in cell)
        table.refuse(
            rates & (_successes(options) | (counts > 1)),
            reward,
            "is a rate, but a result is the sum over its pulls",
        )
    if _successes(options):
        advice = (
            f"is more than the row's {count}"
            if count
            else "is more than 1, and no column of counts was named"
        )
        table.refuse((value < 0) | (value % 1 > 0), reward, _SUCCESSES)
        table.refuse(value > counts, reward, advice)
    if sd:
        sds = np.where((state == DONE) & (counts > 1), table.numbers(sd, words={"": np.nan}), np.nan)
        table.refuse(sds < 0, sd, "is below 0")
    value = np.where(state == DONE, value, np.nan)
    return Results(
        None, inputs, state, value, counts.astype(np.int64), sds, periods, table.amounts(reward, count)
    )


def _refuse_blanks_for_zeros(table: Table, reward: str, value: np.ndarray) -> None:
    """Exports leave the cell empty for a visitor who bought nothing. Taken as pending, only buyers would count."""
    blank, done = _cells_where(table, reward, lambda cell: not cell), ~np.isnan(value)
    scattered = (done[:-1] & blank[1:]).sum() >= max(done.sum() / 2, _SCATTERED)
    if scattered and blank.sum() >= _MANY_BLANKS and not (value == 0).any():
        why = "may mean 0, as blanks lie all among the results and none of those is 0: write 0, or else `pending`"
        table.refuse(blank, reward, why)


def _counts(table: Table, count: str, state: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """A row with neither a count nor a result only lists an arm."""
    counts = table.counts(count, words={"": np.nan})
    blank = np.isnan(counts)
    table.refuse(blank & (state == DONE), count, "is no count, yet the row has a result")
    repeated = blank & (state == PENDING) & (np.bincount(arm)[arm] > 1)
    table.refuse(repeated, count, "is no count: give the pulls that are under way, or 0")
    table.refuse(counts > 2**53, count, "is too large")
    return np.where(blank, state == FAILED, counts)


def _successes(options: Options) -> bool:
    """Whether results must be successes. A study that picks its own model takes any."""
    return options.surrogate.successes and not options.automatic


def check_outcomes(options: Options, value: np.ndarray, count: np.ndarray) -> None:
    wrong = (count == 0) & (np.abs(value) > 0)
    if wrong.any():
        raise ValueError(
            f"value {value[wrong][0]:g} cannot come from a count of 0: a value is the sum over its pulls"
        )
    wrong = (value < 0) | (value > count) | (value % 1 > 0)
    if _successes(options) and wrong.any():
        raise ValueError(f"value {value[wrong][0]:g}, with count {count[wrong][0]}, {_SUCCESSES}")


def _cells_where(table: Table, column: str, holds: Callable[[str], bool]) -> np.ndarray:
    cells = table.labels(column, blank=True)
    return np.array([holds(cell) for cell in cells.categories], bool)[cells.codes]


def _is_row(given: Any, names: list[str]) -> bool:
    return isinstance(given, pd.Series) and all(name in given.index for name in names)


def _ids(given: Any) -> np.ndarray | None:
    """The ids of trials or of whole numbers; None for anything else. An index holds labels, never ids."""
    if isinstance(given, pd.DataFrame | pd.Index | pd.Series | dict | str):
        return None
    if isinstance(given, list | tuple | np.ndarray) and len(given) and isinstance(given[0], str):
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
