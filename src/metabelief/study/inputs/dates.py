"""A history's periods: the column that holds them, its cells as numbers, and the cell that comes next."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from metabelief.tables.table import Table, read_table

_NAMES = re.compile(r"date|day|week|month|period|timestamp|datetime", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b")
_GROUPED = 0.25  # a history in which more rows than this follow one of the same arm is not in time order


def period_column(table: Table, taken: Collection[str | None]) -> str | None:
    """A column with a name such as `date` or `day`, or else one with a date in every row."""
    spare = [name for name in table.columns if name not in taken]
    for name in spare:
        if _NAMES.fullmatch(name):
            return name
    for name in spare:
        cells = table.labels(name, blank=True).categories
        if len(cells) and "" not in cells and _DATE.match(cells[0]) and _DATE.match(cells[-1]):
            return name
    return None


def read_periods(cells: pd.Categorical, after: float = 0.0) -> np.ndarray:
    """Numbers as they are and dates as days; a blank is NaN. Other labels count on from `after`, as they appear."""
    named = cells.categories != ""
    periods = np.full(len(named), np.nan)
    if named.any():
        try:
            periods[named] = read_table(pd.DataFrame({"period": cells.categories[named]})).times("period")
        except ValueError:
            periods[named] = after + 1 + np.arange(named.sum())
    return periods[cells.codes]


def batches(arm: np.ndarray) -> np.ndarray:
    """Periods for sums that were appended batch by batch: the next starts where an arm comes again."""
    if not len(arm) or (arm[1:] == arm[:-1]).sum() > _GROUPED * len(arm):
        return np.zeros(len(arm))
    periods, last, period = np.zeros(len(arm)), dict[int, int](), 0
    for row, name in enumerate(arm.tolist()):
        period += last.get(name) == period
        periods[row] = last[name] = period
    return periods


def next_cell(cells: pd.Categorical) -> str:
    """The period after the latest, written as the others are; blank where that cannot be told."""
    periods = read_periods(cells)
    if np.isnan(periods).all():
        return "1"
    latest, steps = str(cells[int(np.nanargmax(periods))]), np.diff(np.unique(periods[~np.isnan(periods)]))
    step = float(np.median(steps)) if len(steps) else 1.0
    if _DATE.match(latest):
        following = pd.Timestamp(0) + pd.Timedelta(days=np.nanmax(periods) + step).round("s")
        with warnings.catch_warnings(action="ignore"):
            forms = [guess_datetime_format(latest, dayfirst=first) for first in (False, True)]
        for form in filter(None, forms):
            if abs((pd.to_datetime(latest, format=form).tz_localize(None) - following).days + step) <= 1:
                return following.tz_localize("UTC").strftime(form)
    if numbered := re.fullmatch(r"(\D*)(\d+)", latest):
        return f"{numbered[1]}{int(numbered[2]) + (1 if numbered[1] else max(round(step), 1))}"
    return ""
