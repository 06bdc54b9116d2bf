"""An xlsx workbook, with each cell as the spreadsheet shows it."""

import itertools
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EMPTY_CELL

from metabelief.tables.cells import CURRENCY, EXACT, TEXT
from metabelief.tables.grid import HEAD, Grid, find_header


def read_workbook(path: Path, wanted: Sequence[str]) -> Grid:
    with path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        heads = [[list(map(_text, row)) for row in itertools.islice(_rows(sheet), HEAD)] for sheet in sheets]
        fits = [find_header(head, wanted) for head in heads]
        best = max(range(len(sheets)), key=lambda index: fits[index][0])
        (names, _), top = fits[best]
        rivals = [sheet.title for sheet, (fit, _) in zip(sheets, fits, strict=True) if fit[0] == names > 0]
        if len(rivals) > 1:
            raise ValueError(f"{path}: the sheets {rivals} all have these columns; put the rows on one sheet")
        columns = list(itertools.zip_longest(*_rows(sheets[best]), fillvalue=EMPTY_CELL))
        if not columns:
            raise ValueError(f"{path} is empty")
        uncalculated = _uncalculated(file, best, columns)
    numbers = pd.RangeIndex(top + 2, len(columns[0]) + 1)
    grid = Grid(
        str(path),
        [_text(column[top]) for column in columns],
        pd.DataFrame(
            {position: _typed(column[top + 1 :]) for position, column in enumerate(columns)}
        ).set_axis(numbers),
        ";",  # numbers that were typed in as text may follow any locale, as in a file with semicolons
    )
    for position, column in enumerate(columns):
        grid.stored[position] = pd.Series([_is_number(cell) for cell in column[top + 1 :]], numbers, bool)
        grid.uncalculated[position] = pd.Series(uncalculated[position, top + 1 :], numbers)
    return grid


def _rows(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some writers state them wrongly, which would hide rows
    return sheet.rows


def _uncalculated(file: Any, sheet: int, columns: list[tuple[Any, ...]]) -> np.ndarray:
    """[columns, rows] flags on formulas that a script saved: with no value, or with a 0 to be replaced on opening."""
    with zipfile.ZipFile(file) as archive:
        stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        formulas = any(
            re.search(rb"<(\w+:)?f[ >/]", archive.read(name))
            for name in archive.namelist()
            if "worksheets/" in name
        )
    flags = np.zeros((len(columns), len(columns[0])), bool)
    rows = _rows(openpyxl.load_workbook(file, read_only=True).worksheets[sheet]) if formulas else ()
    for row, cells in enumerate(rows):
        for position in (position for position, cell in enumerate(cells) if cell.data_type == "f"):
            saved = columns[position][row]
            flags[position, row] = saved.data_type == "n" and (
                saved.value is None or (stale and saved.value == 0)
            )
    return flags


def _is_number(cell: Any) -> bool:
    return type(cell.value) in (int, float)


@lru_cache(1000)
def _meaning(number_format: str | None) -> str:
    """What a number format adds to the number: "%", a currency sign, a code's zeros such as "000", or nothing."""
    first = (number_format or "").split(";")[0]
    if "%" in re.sub(r'"[^"]*"|\\.|_.', "", first):  # a quoted % is only drawn, and scales nothing
        return "%"
    sign = re.search(CURRENCY, re.sub(r"\[\$|_.", "", first))  # "[$" only opens a locale's tag
    return sign[0] if sign else first if re.fullmatch("00+", first) else ""


def _text(cell: Any) -> str:
    if not _is_number(cell):
        return "" if cell.value is None else str(cell.value)
    meaning = _meaning(cell.number_format)
    if meaning == "%":
        return f"{cell.value * 100:.15g}%"
    return str(cell.value).zfill(len(meaning)) if meaning.startswith("0") else f"{meaning}{cell.value}"


def _typed(cells: Sequence[Any]) -> pd.Series:
    filled = (cell for cell in cells if cell.value is not None)
    if all(
        _is_number(cell) and abs(cell.value) < EXACT and not _meaning(cell.number_format) for cell in filled
    ):
        return pd.Series([cell.value for cell in cells], dtype=np.float64)
    return pd.Series(map(_text, cells), dtype=TEXT)
