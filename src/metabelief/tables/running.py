"""Running totals, which dashboards export, told apart from each period's own counts."""

import numpy as np
import pandas as pd

from metabelief.tables.table import Table

_MOST = 0.8  # the share of the series that must rise
_GROWTH = 1.5  # of a short series' count from first to last; running totals over three periods have about 3
_LONG = 5  # rows of a series that need only rise
_MANY = 20  # series of two rows that are as telling as a longer one
_UNEVEN = 0.35  # how far a period may be from the average in a table that has its latest rows first


def own_rows(
    table: Table,
    series: np.ndarray,
    columns: dict[str, np.ndarray],
    times: np.ndarray | None,
    cumulative: bool | None,
) -> list[np.ndarray]:
    """Each row's own values of `columns`: the reward, and then the count if there is one.

    `series` numbers each row's task and action. Rows with no reward (NaN) are left as they are. Unless
    `cumulative` says which they are, rows that plainly look like running totals are refused.
    """
    values = np.stack(list(columns.values()), -1)
    counted = len(columns) > 1
    if not cumulative and (cumulative is not None or not counted or (values[:, 1] <= 1).all()):
        return list(columns.values())
    rows = np.flatnonzero(~np.isnan(values[:, 0]))
    by = values[:, 1] if cumulative and counted else times
    rows = rows[np.lexsort([series[rows]] if by is None else [by[rows], series[rows]])]
    later = series[rows[1:]] == series[rows[:-1]]
    before, after = rows[:-1][later], rows[1:][later]
    reward, name = next(iter(columns)), list(columns)[-1]
    if not cumulative:
        if _running(series[after], values[before], values[after], ordered=times is not None):
            why = (
                f"looks like a running total, as each arm's {name} and {reward} only ever rise. If so, give "
                "data.cumulative=true; if each row has its own period's counts, data.cumulative=false"
            )
            table.refuse(np.arange(len(table)) == after.min(), name, why)
        return list(columns.values())
    own = values.copy()
    own[after] -= values[before]
    if times is not None:
        falls = np.isin(np.arange(len(table)), before[times[after] < times[before]])
        table.refuse(falls, name, "is less than on an earlier date, so it is no running total")
    if (values[:, 0] % 1 == 0)[rows].all() and (values[rows, 0] >= 0).all():
        table.refuse(own[:, 0] < 0, reward, "is less than in an earlier row, so it is no running total")
    return list(own.T)


def _running(series: np.ndarray, before: np.ndarray, after: np.ndarray, ordered: bool) -> bool:
    """Whether the steps from `before` to `after`, [steps, (reward, count)], are those of running totals."""
    change = after - before
    steps = pd.DataFrame(
        {
            "up": (change >= 0).all(1) & ((change[:, 1] > 0) | (change[:, 0] == 0)),
            "down": (change <= 0).all(1),
            "low": np.minimum(before[:, 1], after[:, 1]),
            "high": np.maximum(before[:, 1], after[:, 1]),
            "size": np.abs(change[:, 1]),
        }
    ).groupby(series)
    rows, low, high = steps.size() + 1, steps["low"].min().clip(lower=1), steps["high"].max()
    rising = steps["up"].all() & ((high >= _GROWTH * low) | (rows >= _LONG) & (steps["size"].median() > 0))
    # Traffic that dies away also only falls, but not by the same amount each period.
    even = (steps["size"].max() <= (1 + _UNEVEN) * low) & (steps["size"].min() >= (1 - _UNEVEN) * low)
    falling = steps["down"].all() & even & (not ordered)
    judged = rows >= (2 if len(rows) >= _MANY else 3)
    return bool(judged.sum() > 1 and max(rising[judged].mean(), falling[judged].mean()) >= _MOST)
