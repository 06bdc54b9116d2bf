"""Finding the header and the cells in a CSV, TSV, Parquet or xlsx file, or a DataFrame."""

import csv
import itertools
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from metabelief.core.limits import LIMITS, check_limit

TEXT = pd.StringDtype("pyarrow")
_WORKBOOKS = (".xlsx", ".xlsm")
_HEAD = 100  # rows that are searched for the header


@dataclass(frozen=True)
class Grid:
    """A table's cells, before any is interpreted."""

    name: str
    header: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that a spreadsheet shows
    separator: str = ""


def fold(name: str) -> str:
    """A column name without the differences of case, spacing and composition that people don't see."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def read_grid(source: str | Path | pd.DataFrame, wanted: Sequence[str]) -> Grid:
    """The cells below the row that holds the most of the `wanted` column names."""
    if isinstance(source, pd.DataFrame):
        return _frame("the table", source)
    if not isinstance(source, str | Path):
        raise ValueError(f"a table is a file's path or a DataFrame; got {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".jsonl", ".gz", ".zip"):
        raise ValueError(f"{path}: {suffix} files are not read; save it as CSV, TSV, Parquet or xlsx")
    reader = _parquet if suffix in (".parquet", ".pq") else _workbook if suffix in _WORKBOOKS else _text
    try:
        return reader(path, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it again as 'CSV UTF-8'") from None
    except (OSError, KeyError, SyntaxError, csv.Error, pa.ArrowException, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _frame(name: str, frame: pd.DataFrame) -> Grid:
    check_limit("log rows", len(frame))
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Grid(name, [str(column) for column in frame.columns], cells)


def _parquet(path: Path, wanted: Sequence[str]) -> Grid:
    from pyarrow import parquet

    check_limit("log rows", parquet.read_metadata(path).num_rows)
    return _frame(str(path), pd.read_parquet(path))


def _header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, as (names found, usual cells a row), and its position."""
    names = {fold(name) for name in wanted}
    found = [len(names & {fold(cell) for cell in row}) for row in rows]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in reversed(filled) if count).most_common(1)
    if not usual:
        return (0, 0), 0
    if max(found):
        return (max(found), usual[0][1] if usual[0][0] > 1 else 0), found.index(max(found))
    # A header may leave an index column unnamed; a title fills one cell.
    least = max(usual[0][0] - 1, min(usual[0][0], 2))
    top = next(i for i, n in enumerate(filled) if n >= least)
    if top and filled[top - 1] and re.fullmatch(r"[-\d\s]+", "".join(rows[top])):
        return (0, 0), top - 1  # no header, but the halves of a lone column's "20,5"
    return (0, usual[0][1] if usual[0][0] > 1 else 0), top


def _workbook(path: Path, wanted: Sequence[str]) -> Grid:
    import openpyxl

    def rows(sheet: Any) -> Any:
        sheet.reset_dimensions()  # some writers state them wrongly, which would hide rows
        return sheet.values

    with path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        heads = [[list(map(_shown, row)) for row in itertools.islice(rows(sheet), _HEAD)] for sheet in sheets]
        fits = [_header(head, wanted) for head in heads]
        best = max(range(len(sheets)), key=lambda index: fits[index][0])
        (names, _), top = fits[best]
        rivals = [sheet.title for sheet, (fit, _) in zip(sheets, fits, strict=True) if fit[0] == names > 0]
        if len(rivals) > 1:
            raise ValueError(f"{path}: the sheets {rivals} all have these columns; put the rows on one sheet")
        columns = list(itertools.zip_longest(*rows(sheets[best])))
    if not columns:
        raise ValueError(f"{path} is empty")
    cells = pd.DataFrame({position: _typed(column[top + 1 :]) for position, column in enumerate(columns)})
    cells.index += top + 2
    # Numbers that were typed in as text may follow any locale, as in a file with semicolons.
    return Grid(str(path), [_shown(column[top]) for column in columns], cells, ";")


def _shown(cell: Any) -> str:
    """A workbook's cell as text. The number 1.234 becomes "1.2340", which no locale reads as thousands."""
    text = "" if cell is None else str(cell)
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text


def _typed(cells: Sequence[Any]) -> pd.Series:
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        return pd.Series(cells, dtype=np.float64)
    return pd.Series(map(_shown, cells), dtype=TEXT)


def _text(path: Path, wanted: Sequence[str]) -> Grid:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, _HEAD))
    if not "".join(lines).strip():
        raise ValueError(f"{path} is empty")
    heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;,|"}
    fits = {mark: _header(rows, wanted) for mark, rows in heads.items()}
    separator = max(fits, key=lambda mark: fits[mark][0])
    top = fits[separator][1]
    if max(map(len, heads[separator])) == 1 and path.suffix.lower() == ".csv":
        separator = ","
    header = heads[separator][top]
    if len(header) == 1:  # commas within a lone column belong to its values
        separator = "\x1f"
    width = max(len(header), Counter(map(len, heads.get(separator, [header]))).most_common(1)[0][0])
    cells = _records(path, separator, width, top + 1)
    return Grid(str(path), header + [""] * (width - len(header)), cells, separator)


def _records(path: Path, separator: str, width: int, skip: int) -> pd.DataFrame:
    """Every record after the first `skip`, as text."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    batches, total = [], 0
    for batch in reader:
        batches.append(batch)
        total += batch.num_rows
        if total > LIMITS["log rows"]:
            check_limit("log rows", total)
    table = pa.Table.from_batches(batches, reader.schema).to_pandas(types_mapper=lambda _: TEXT)
    numbers = np.delete(np.arange(1, total + len(ragged) + 1), np.fromiter(ragged, int) - 1)
    cells = table.set_axis(range(width), axis=1).set_axis(numbers)
    mended = {}
    for number, text in ragged.items():
        row = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        if number > skip and "".join(row[width:]).strip():
            raise ValueError(
                f"{path}, row {number}: it has {len(row)} cells, but the header has {width}. "
                f"A value that contains {separator!r} needs quotes around it"
            )
        mended[number] = (row + [""] * width)[:width]
    if mended:
        cells = pd.concat([cells, pd.DataFrame.from_dict(mended, orient="index", dtype=TEXT)]).sort_index()
    return cells.iloc[skip:]
