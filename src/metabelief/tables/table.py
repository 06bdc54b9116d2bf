"""The one table reader. Every cell is either read as what it says or refused by row and column."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import (
    infer_dtype,
    is_bool_dtype,
    is_datetime64_any_dtype,
    is_float_dtype,
    is_numeric_dtype,
)

from metabelief.tables.cells import (
    CURRENCY,
    EXACT,
    TEXT,
    as_text,
    clean_numbers,
    fold,
    is_number,
    label,
    matching,
    plain,
    readings,
)
from metabelief.tables.dates import date_readings
from metabelief.tables.grid import Grid
from metabelief.tables.rows import data_rows
from metabelief.tables.sources import read_grid

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NOT_A_VALUE = r"nan|[+-]?inf(inity)?|n/a|#.+"
_MANY_VALUES = 20  # a column with this many distinct numbers is no list of names
_MONEY = {"revenue", "profit", "income", "spend", "cost", "amount", "dollars", "euros", "usd", "eur", "gbp"}
_SAMPLE = 1000  # rows that show how a file spells its numbers


@dataclass(eq=False)
class Table:
    """Named columns of raw cells, each row with its number in the source."""

    _grid: Grid
    _positions: dict[str, int]  # of the named columns, in the grid
    _decimal: str | None = None  # the decimal mark, once a column of counts has shown it

    @property
    def name(self) -> str:
        return self._grid.name

    @property
    def header(self) -> dict[str, str]:
        """Each column as the source spells it, in the source's order."""
        ordered = sorted(self._positions.items(), key=lambda item: item[1])
        return {name: label(self._grid.header[position]) for name, position in ordered}

    @property
    def unused(self) -> list[str]:
        """The source's other named columns."""
        names = (name for position, name in _named(self._grid) if position not in self._positions.values())
        return list(names)

    def __len__(self) -> int:
        return len(self._grid.cells)

    def __contains__(self, column: object) -> bool:
        return column in self._positions

    @property
    def columns(self) -> list[str]:
        return list(self._positions)

    def take(self, rows: Any) -> Self:
        """These rows, by position or by flags. They keep their numbers."""
        return replace(self, _grid=replace(self._grid, cells=self._grid.cells.iloc[rows]))

    def _cells(self, column: str) -> pd.Series:
        why = "is a formula with no stored value: open the workbook in a spreadsheet, and save it"
        self.refuse(self._flags(self._grid.uncalculated, column), column, why)
        return self._grid.cells[self._positions[column]]

    def _flags(self, flags: dict[int, pd.Series], column: str) -> np.ndarray:
        found = flags.get(self._positions[column])
        return np.zeros(len(self), bool) if found is None else found[self._grid.cells.index].to_numpy()

    def refuse(self, wrong: Any, column: str, why: str) -> None:
        """Raise a ValueError about the first row where `wrong` holds, if there is one."""
        rows = np.flatnonzero(np.asarray(wrong))
        if len(rows):
            cells = self._grid.cells[self._positions[column]]
            cell = label(cells.iloc[rows[0]])
            more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            place = f"{self.name}, row {cells.index[rows[0]]}, column {column!r}"
            raise ValueError(f"{place}: {repr(cell[:60]) if cell else 'a blank'} {why}{more}")

    def labels(self, column: str, *, blank: bool = False) -> pd.Categorical:
        """Text as it was typed, with categories in order of first appearance."""
        codes, distinct = pd.factorize(self._cells(column), use_na_sentinel=False)
        merged, names = pd.factorize(np.array([label(value) for value in distinct.tolist()], dtype=object))
        if not blank:
            why = "is not allowed: every row needs a value, so fill merged cells down"
            self.refuse((names == "")[merged][codes], column, why)
        return pd.Categorical.from_codes(merged[codes], pd.Index(names, dtype=object))

    def groups(self, columns: str | Sequence[str]) -> pd.Categorical:
        """The labels of one column or of several, as "a, b", where they say which task a row belongs to."""
        columns = [columns] if isinstance(columns, str) else columns
        parts = [self.labels(column) for column in columns]
        for column, labels in zip(columns, parts, strict=True):
            cells = self._cells(column)
            if is_float_dtype(cells):
                rounded = np.abs(cells.to_numpy(np.float64)) >= EXACT
            else:
                rounded = matching(pd.Series(labels.categories, dtype=TEXT), r"\d\.\d+e\+\d\d")[labels.codes]
            self.refuse(rounded, column, "is an id that has lost its last digits: store the ids as text")
            self._refuse_lookalikes(column, labels)
        if len(parts) == 1:
            return parts[0]
        codes, distinct = pd.MultiIndex.from_arrays(parts).factorize()
        names = [", ".join(part.replace(",", ",,") for part in row) for row in distinct]
        return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))

    def numbers(self, column: str, *, words: Mapping[str, float] = {}, whole: bool = False) -> np.ndarray:
        """Finite numbers. `words` gives the value of other cells in lower case, such as "" for a blank."""
        cells = self._cells(column)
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

    def amounts(self, column: str, count: str | None = None) -> bool:
        """Whether a column is money: by a currency sign, or beside a `count`, by its name or its cents."""

        def cents(name: str) -> bool:
            text = as_text(self._cells(name).head(_SAMPLE))
            text = text[is_number(text)]
            return bool(matching(text, r".*\d[.,]\d\d").all() and not matching(text, r"0.*").all())

        cells = self._cells(column)
        if count is not None and _MONEY.intersection(re.split(r"[\W_]+", column.lower())):
            return True
        if cells.dtype != TEXT:
            return False
        return bool(cells.str.contains(CURRENCY).any()) or (
            count is not None and cents(column) and not cents(count)
        )

    def times(self, column: str) -> np.ndarray:
        """The column's numbers, or its dates and times as days since 1970."""
        if not is_datetime64_any_dtype(self._cells(column)) and is_number(self._cells(column)).all():
            return self.numbers(column)
        labels = self.labels(column)
        found = date_readings(pd.Series(labels.categories, dtype=TEXT))
        # Of day first and month first, where both give one order, the dates that lie closer together.
        best = min(found, key=lambda days: (np.isnan(days).sum(), np.ptp(np.nan_to_num(days))))
        self.refuse(np.isnan(best)[labels.codes], column, "is not a date in the form of the others")
        order = np.unique(best, return_inverse=True)[1]
        for other in found:
            if not np.isnan(other).any():
                differs = np.unique(other, return_inverse=True)[1] != order
                self.refuse(
                    differs[labels.codes], column, "may be day or month first: write it as 2024-01-31"
                )
        return best[labels.codes]

    def values(self, column: str) -> np.ndarray | pd.Categorical:
        """Numbers if every cell is one, and otherwise labels. A code such as "007", or a long id, is a label."""
        cells = self._cells(column)
        if is_bool_dtype(cells) or (cells.dtype.kind in "iu" and (cells.abs() > EXACT).any()):
            return self.labels(column)
        if is_numeric_dtype(cells):
            return self.numbers(column)
        numeric, text = is_number(cells), as_text(cells)
        if matching(text, r"0\d.*|\d{17,}").any():
            return self.labels(column)
        if numeric.all():
            return self.numbers(column)
        # A slip among numbers must not turn them all into names; "None" or "auto" may.
        if numeric.mean() > 0.7:
            odd = text[~numeric]
            once = odd.str.contains(r"\d").any() or len(text) >= 3 * text.nunique()
            many = text[numeric].nunique() > _MANY_VALUES and numeric.mean() > 0.95
            if many or matching(odd, _NOT_A_VALUE).any() or (once and odd.is_unique):
                return self.numbers(column)
        self.refuse_lookalikes(column)
        return self.labels(column)

    def refuse_lookalikes(self, column: str, advice: str = "", within: np.ndarray | None = None) -> None:
        """Refuse a label that is another spelling of one that it meets, such as "thf" among "THF".

        `within` gives each row's task, for labels that are local to one.
        """
        self._refuse_lookalikes(column, self.labels(column), advice, within)

    def _refuse_lookalikes(
        self, column: str, labels: pd.Categorical, advice: str = "", within: np.ndarray | None = None
    ) -> None:
        names, counts = labels.categories, np.bincount(labels.codes)
        kinds = pd.factorize(np.array([fold(name).strip(".,;: ") for name in names], object))[0]
        rows = np.flatnonzero((np.bincount(kinds)[kinds] > 1)[labels.codes])
        met = pd.DataFrame({"task": 0 if within is None else within[rows], "code": labels.codes[rows]})
        met = met.drop_duplicates().sort_values("code", key=lambda code: -counts[code], kind="stable")
        usual: dict[tuple[int, int], int] = {}
        for task, code in met.to_numpy().tolist():
            other = usual.setdefault((task, kinds[code]), code)
            pair = names[code], names[other]
            # Ids such as "aB3", symbols such as "Co", and two headlines in a test may well differ in case alone.
            worded = all(
                len(name) > 2 and name in (name.lower(), name.upper(), name.title(), name.capitalize())
                for name in pair
            )
            rare = 3 * counts[code] <= counts[other] or counts[code] == 1 < counts[other] + (within is None)
            if other != code and (rare or (worded and (within is None or pair[0].count(" ") < 2))):
                why = f"looks like {pair[1]!r}: spell them alike, or more differently. {advice}"
                self.refuse((labels.codes == code) & (within is None or within == task), column, why.strip())

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return pd.DataFrame({column: self.values(column) for column in columns or self.columns})

    def _parse(self, column: str, words: Mapping[str, float], whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's value, NaN where it has none, and whether it is one of `words`."""
        cells = as_text(self._cells(column))
        if self._grid.separator != ";" or not cells.str.contains(".", regex=False).any():
            values = clean_numbers(cells)
            if values is not None and (not whole or (values == values.round()).all()):
                return values, np.zeros(len(cells), bool)
        if (stored := self._flags(self._grid.stored, column)).any():  # no locale reads 1.2340 as thousands
            padded = (cells + "0").str.replace("%0", "0%", regex=False)
            cells = cells.mask(stored & cells.str.contains(r"\.\d{3}%?$", na=False), padded)
        codes, distinct = pd.factorize(cells)
        text = plain(pd.Series(distinct))
        named, found = text.str.lower().isin(list(words)).to_numpy(bool), readings(text)
        failures = {mark: (np.isnan(reading) & ~named).sum() for mark, reading in found.items()}
        mark = min(failures, key=failures.__getitem__)
        differs = np.abs(found["."] - found[","]) > 0
        if not any(failures.values()) and differs.any():
            mark = self._settle(found, whole) or ""
            why = "is ambiguous, as its mark may be decimal or for thousands: write 1234 or 1.2340"
            self.refuse(differs[codes] & (not mark), column, why)
        values, percent = found[mark], text.str.endswith("%").to_numpy(bool)
        if percent.any():
            doubtful = ~percent & (values > 0) & (values <= 1)
            self.refuse(doubtful[codes], column, "may be a fraction or a percentage, as other cells have a %")
        values[named] = [words[word] for word in text[named].str.lower()]
        return values[codes], named[codes]

    def _settle(self, found: dict[str, np.ndarray], whole: bool) -> str | None:
        """The decimal mark of a column such as "3,122", by what the rest of the file shows."""
        sound = [mark for mark, reading in found.items() if not (reading % 1 > 0).any()]
        if whole and len(sound) == 1:
            self._decimal = sound[0]
        if self._decimal:
            return self._decimal
        head = self._grid.cells.head(_SAMPLE)[list(self._positions.values())]
        text = pd.concat([plain(as_text(cells)) for _, cells in head.items() if not is_numeric_dtype(cells)])
        fits = {mark: np.isfinite(reading) for mark, reading in readings(text).items()}
        shown = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
        if len(shown) == 1:
            return shown[0]
        separator, has_commas = self._grid.separator, (found["."] > found[","]).any()
        return "." if not shown and separator != ";" and (separator != "\t" or not has_commas) else None


def read_table(
    source: str | Path | pd.DataFrame,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    others: bool = False,
) -> Table:
    """Read CSV, TSV, Parquet or xlsx, or take a DataFrame. Rows that are not data are left out.

    Columns come back under the names asked for, however the file spaces or capitalises them. `others` keeps
    the remaining named columns too, as does asking for none.
    """
    grid = read_grid(source, [*required, *optional])
    names = {}
    for name in [*required, *optional]:
        position = _find(grid, name, name in required)
        if position is not None:
            names[name] = position
    used = list(names.values())
    if others or not required:
        for position, name in _named(grid):
            if position not in names.values():
                names[name] = _find(grid, grid.header[position], True) or 0
    cells = pd.DataFrame({position: _tidy(column, grid) for position, column in grid.cells.items()})
    cells = data_rows(grid.name, grid.header, cells, used if required else list(names.values()))
    return Table(replace(grid, cells=cells), names)


def column_names(source: str | Path | pd.DataFrame, wanted: Sequence[str] = ()) -> list[str]:
    """The named columns of a table whose header is the row with the most of `wanted`."""
    return [name for _, name in _named(read_grid(source, wanted))]


def _named(grid: Grid) -> list[tuple[int, str]]:
    names = enumerate(map(label, grid.header))
    return [(position, name) for position, name in names if name and not name.startswith("Unnamed: ")]


def _tidy(cells: pd.Series, grid: Grid) -> pd.Series:
    if is_numeric_dtype(cells) or is_datetime64_any_dtype(cells):
        return cells
    if cells.dtype == object and infer_dtype(cells) in ("bytes", "mixed"):
        cells = cells.map(
            lambda cell: cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell
        )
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
