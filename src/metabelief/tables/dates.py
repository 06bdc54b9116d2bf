"""Dates and times as people and spreadsheets write them."""

import re
import warnings

import numpy as np
import pandas as pd

from metabelief.tables.cells import matching

_NUMERIC = re.compile(r"^(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b,?")  # day and month, in some order
_COUNTED = r"^(\D*)(\d+)$"  # such as "week 12"


def date_readings(text: pd.Series) -> list[np.ndarray]:
    """Days since 1970 under each convention that the column may follow; NaN where a cell does not fit it."""
    parts = text.str.extract(_COUNTED)
    if parts[0].nunique(dropna=False) == 1 and parts[1].notna().all():
        return [parts[1].to_numpy(np.float64)]
    if not _NUMERIC.match(text.iloc[0]):
        iso = _days(text, "ISO8601")
        # A month's name or a leading year leaves no doubt, provided that there is a year.
        certain = matching(text, r"\d{4}\D.*|.*[a-z]{3}.*") & matching(text, r".*(\d{4}|\d\D+\d).*")
        return [_days(text.where(certain), "mixed") if np.isnan(iso).any() else iso]
    orders = [(3, 1)] if _NUMERIC.match(text.iloc[0])[2] == "." else [(1, 3), (3, 1)]  # type: ignore[index]
    return [_days(pd.Series([_iso(cell, *order) for cell in text]), "mixed") for order in orders]


def _iso(cell: str, month: int, day: int) -> str | None:
    """`month` and `day` are groups of `_NUMERIC`. A year of two digits is from 1969 to 2068, as in POSIX."""
    found = _NUMERIC.match(cell)
    if not found or int(found[month]) > 12:
        return None
    year = found[4] if len(found[4]) == 4 else ("19" if found[4] >= "69" else "20") + found[4]
    return f"{year}-{found[month]:0>2}-{found[day]:0>2}{cell[found.end() :]}"


def _days(text: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    return ((moments - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)).to_numpy(np.float64)
