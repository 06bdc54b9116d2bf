"""The one table reader. Every cell is either read as what it says or refused by row and column."""

import difflib
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from metabelief.tables.sources import TEXT, Grid, fold, read_grid

_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} '’]\d{{3}})+)([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?( ?%)?"
_SPELLINGS = {".": _NUMBER.format(".", ","), ",": _NUMBER.format(",", ".")}  # by decimal mark
_CURRENCY = "[$€£¥₹]"
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_TOTALS = ("total", "totals", "grand total")
_NOT_A_VALUE = r"nan|[+-]?inf(inity)?|n/a|#.+"
_MANY_VALUES = 20  # a column with this many distinct numbers is no list of names


class Table:
    """Named columns of raw cells, each row with its number in the source."""

    def __init__(self, name: str, cells: pd.DataFrame, separator: str, header: dict[str, str]) -> None:
        self.header = header  # each column as the source spells it, in the source's order
        self.name, self._cells, self._separator = name, cells, separator
        self._decimal: str | None = None  # the decimal mark, once a column of counts has shown it

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, column: object) -> bool:
        return column in self._cells.columns

    @property
    def columns(self) -> list[str]:
        return list(self._cells.columns)

    def refuse(self, wrong: Any, column: str, why: str) -> None:
        """Raise a ValueError about the first row where `wrong` holds, if there is one."""
        rows = np.flatnonzero(np.asarray(wrong))
        if len(rows):
            cell = self._cells[column].iloc[rows[0]]
            shown = "a blank" if pd.isna(cell) or cell == "" else repr(str(cell)[:60])
            more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            place = f"{self.name}, row {self._cells.index[rows[0]]}, column {column!r}"
            raise ValueError(f"{place}: {shown} {why}{more}")

    def labels(self, column: str, *, blank: bool = False) -> pd.Categorical:
        """Text as it was typed, with categories in order of first appearance."""
        codes, distinct = pd.factorize(self._cells[column], use_na_sentinel=False)
        merged, names = pd.factorize(np.array([label(value) for value in distinct.tolist()], dtype=object))
        if not blank:
            why = "is not allowed: every row needs a value, so fill merged cells down"
            self.refuse((names == "")[merged][codes], column, why)
        return pd.Categorical.from_codes(merged[codes], pd.Index(names, dtype=object))

    def numbers(self, column: str, *, words: Mapping[str, float] = {}, whole: bool = False) -> np.ndarray:
        """Finite numbers. `words` gives the value of other cells in lower case, such as "" for a blank."""
        cells = self._cells[column]
        if is_numeric_dtype(cells):
            values = cells.to_numpy(np.float64, copy=True, na_value=np.nan)
            known = np.isnan(values) & ("" in words)
            values[known] = words.get("", np.nan)
        else:
            values, known = self._parse(column, {**_TRUTHS, **words}, whole)
        others = "".join(f", nor {repr(word) if word else 'blank'}" for word in words)
        self.refuse(~np.isfinite(values) & ~known, column, f"is not a number{others}")
        return values

    def counts(self, column: str, *, words: Mapping[str, float] = {}) -> np.ndarray:
        values = self.numbers(column, words=words, whole=True)
        self.refuse((values < 0) | (values > np.floor(values)), column, "is not a whole number, 0 or more")
        return values

    def times(self, column: str) -> np.ndarray:
        """Numbers that order the rows as the column's dates, times or numbers do."""
        if not is_datetime64_any_dtype(self._cells[column]) and self._numeric(column).all():
            return self.numbers(column)
        labels = self.labels(column)
        text = labels.categories.astype(str)
        with warnings.catch_warnings(action="ignore"):
            guesses = [guess_datetime_format(text[0], dayfirst=first) for first in (False, True)]
        forms = ["ISO8601", *(form for form in guesses if form and not form.startswith(("%Y-%d", "%Y/%d")))]
        readings = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in forms]
        best = max(readings, key=lambda reading: np.count_nonzero(reading.notna()))
        self.refuse(best.isna()[labels.codes], column, "is not a date in the form of the others")
        order = np.unique(best, return_inverse=True)[1]
        for other in readings:
            if other.notna().all():
                differs = np.unique(other, return_inverse=True)[1] != order
                self.refuse(
                    differs[labels.codes], column, "may be day or month first: write it as 2024-01-31"
                )
        return order[labels.codes].astype(np.float64)

    def values(self, column: str) -> np.ndarray | pd.Categorical:
        """Numbers if every cell is one, and otherwise labels. A code such as "007" is a label."""
        cells = self._cells[column]
        if cells.dtype == bool:
            return self.labels(column)
        if is_numeric_dtype(cells):
            return self.numbers(column)
        numeric = self._numeric(column)
        text = _text(cells)
        if text.str.match(r"0\d").any():
            return self.labels(column)
        if numeric.all():
            return self.numbers(column)
        # A slip among numbers must not turn them all into names; "None" or "auto" may.
        if numeric.mean() > 0.7:
            odd = text[~numeric]
            once = odd.str.contains(r"\d").any() or len(text) >= 3 * text.nunique()
            many = text[numeric].nunique() > _MANY_VALUES and numeric.mean() > 0.95
            if many or odd.str.fullmatch(_NOT_A_VALUE, case=False).any() or (once and odd.is_unique):
                return self.numbers(column)
        self.refuse_lookalikes(column)
        return self.labels(column)

    def refuse_lookalikes(self, column: str, advice: str = "") -> None:
        """Refuse a label that is a rare spelling of another, such as "thf" among "THF"."""
        labels, usual = self.labels(column), dict[str, tuple[str, int]]()
        for name, count in pd.Series(labels).value_counts().items():
            other, more = usual.setdefault(fold(str(name)).strip(".,;: "), (str(name), count))
            if other != name and (count == 1 or 3 * count <= more):
                why = f"looks like {other!r}: spell them alike, or more differently. {advice}"
                self.refuse(labels == name, column, why.strip())

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return pd.DataFrame({column: self.values(column) for column in columns or self.columns})

    def _numeric(self, column: str) -> np.ndarray:
        with suppress(pa.ArrowInvalid):
            return np.isfinite(pa.array(_text(self._cells[column])).cast(pa.float64()))
        codes, distinct = pd.factorize(_text(self._cells[column]))
        return np.any(list(_matches(_plain(pd.Series(distinct))).values()), 0)[codes]

    def _parse(self, column: str, words: Mapping[str, float], whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's value, NaN where it has none, and whether it is one of `words`."""
        cells = _text(self._cells[column])
        if self._separator != ";" or not cells.str.contains(".", regex=False).any():
            with suppress(pa.ArrowInvalid):  # clean columns, which large files have, need no more than this
                values = np.array(pa.array(cells).cast(pa.float64()))
                if not whole or (values == values.round()).all():
                    return values, np.zeros(len(cells), bool)
        codes, distinct = pd.factorize(cells)
        text = _plain(pd.Series(distinct))
        if text.str.extract(f"({_CURRENCY})")[0].nunique() == 1:
            text = text.str.replace(f"^([+-]?){_CURRENCY} ?| ?{_CURRENCY}$", r"\1", regex=True)
        named = text.str.lower().isin(list(words)).to_numpy(bool)
        readings = {mark: _read(text, mark, fits) for mark, fits in _matches(text).items()}
        failures = {mark: (np.isnan(reading) & ~named).sum() for mark, reading in readings.items()}
        mark = min(failures, key=failures.__getitem__)
        differs = np.abs(readings["."] - readings[","]) > 0
        if not any(failures.values()) and differs.any():
            mark = self._settle(readings, whole) or ""
            why = "is ambiguous, as its mark may be decimal or for thousands: write 1234 or 1.2340"
            self.refuse(differs[codes] & (not mark), column, why)
        values, percent = readings[mark], text.str.endswith("%").to_numpy(bool)
        if percent.any():
            doubtful = ~percent & (values > 0) & (values <= 1)
            self.refuse(doubtful[codes], column, "may be a fraction or a percentage, as other cells have a %")
        values[named] = [words[word] for word in text[named].str.lower()]
        return values[codes], named[codes]

    def _settle(self, readings: dict[str, np.ndarray], whole: bool) -> str | None:
        """The decimal mark of a column such as "3,122", by what the rest of the file shows."""
        sound = [mark for mark, reading in readings.items() if not (reading % 1 > 0).any()]
        if whole and len(sound) == 1:
            self._decimal = sound[0]
        if self._decimal:
            return self._decimal
        head = [_text(cells) for _, cells in self._cells.head(1000).items() if not is_numeric_dtype(cells)]
        fits = _matches(_plain(pd.concat(head)))
        shown = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
        if len(shown) == 1:
            return shown[0]
        has_commas = (readings["."] > readings[","]).any()
        return (
            "."
            if not shown and self._separator != ";" and (self._separator != "\t" or not has_commas)
            else None
        )


def label(value: Any) -> str:
    """A cell as the name that it stands for: 3.0 is "3", and the quote that guards "=x" in a sheet is dropped."""
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = " ".join(unicodedata.normalize("NFC", str(value)).replace("\0", " ").split())
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _text(cells: pd.Series) -> pd.Series:
    return cells if cells.dtype == TEXT else cells.astype(TEXT).fillna("").str.strip()


def _plain(text: pd.Series) -> pd.Series:
    """Full-width digits, no-break spaces and the minus sign as their plain forms."""
    return text.str.normalize("NFKC").str.replace("−", "-")


def _matches(text: pd.Series) -> dict[str, np.ndarray]:
    return {mark: text.str.fullmatch(form).to_numpy(bool) for mark, form in _SPELLINGS.items()}


def _read(text: pd.Series, mark: str, fits: np.ndarray) -> np.ndarray:
    digits = text[fits].str.replace(rf"[^\d{mark}eE+-]", "", regex=True).str.replace(mark, ".")
    values = np.full(len(text), np.nan)
    # A percentage keeps its face value, so that "45%" and "45" in one column, or in two files, agree.
    values[fits] = np.array(pa.array(digits).cast(pa.float64()))
    return values


def read_table(
    source: str | Path | pd.DataFrame,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    others: bool = False,
) -> Table:
    """Read CSV, TSV, Parquet or xlsx, or take a DataFrame. Only wholly empty rows are left out.

    Columns come back under the names asked for, however the file spaces or capitalises them. `others` keeps
    the remaining named columns too, as does asking for none.
    """
    grid = read_grid(source, [*required, *optional])
    cells = pd.DataFrame({position: _tidy(column, grid) for position, column in grid.cells.items()})
    empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        empty &= (column == "" if column.dtype == TEXT else column.isna()).to_numpy(bool)
    cells = cells[~empty] if empty.any() else cells
    names = {}
    for name in [*required, *optional]:
        position = _find(grid, name, name in required)
        if position is not None:
            names[name] = position
    if others or not required:
        for position, name in enumerate(map(label, grid.header)):
            if position not in names.values() and name and not name.startswith("Unnamed: "):
                names[name] = _find(grid, grid.header[position], True) or 0
    _refuse_totals(grid.name, cells)
    header = {name: label(grid.header[names[name]]) for name in sorted(names, key=names.__getitem__)}
    return Table(grid.name, cells[list(names.values())].set_axis(list(names), axis=1), grid.separator, header)


def _tidy(cells: pd.Series, grid: Grid) -> pd.Series:
    if is_numeric_dtype(cells) or is_datetime64_any_dtype(cells):
        return cells
    text = cells.astype(TEXT).fillna("").str.strip()
    if grid.separator and text.str.startswith('"').any():  # a space after the separator hid these quotes
        text = text.str.replace(r'^"([^"]*)"$', r"\1", regex=True)
    return text


def _find(grid: Grid, name: str, required: bool) -> int | None:
    header = [label(cell) for cell in grid.header]
    exact = [position for position, cell in enumerate(header) if cell == label(name)]
    found = exact or [position for position, cell in enumerate(header) if fold(cell) == fold(name)]
    if len(found) > 1:
        raise ValueError(f"{grid.name}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}")
    if not found and required:
        nearest = difflib.get_close_matches(name, header, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        shown = ", ".join(repr(cell[:40]) for cell in header[:30] if cell)
        raise ValueError(f"{grid.name} has no column {name!r}.{hint} Its columns: {shown}")
    return found[0] if found else None


def _refuse_totals(name: str, cells: pd.DataFrame) -> None:
    for _, column in cells.items() if len(cells) > 2 else ():
        last = column.iloc[-1]
        if isinstance(last, str) and fold(last).rstrip(":") in _TOTALS and (column == last).sum() == 1:
            raise ValueError(f"{name}, row {cells.index[-1]}: {last!r} marks a row of totals; delete it")
