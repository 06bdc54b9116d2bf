"""CSV and other delimited text."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from metabelief.core.limits import LIMITS, check_limit
from metabelief.tables.cells import TEXT
from metabelief.tables.grid import HEAD, Grid, find_header

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")  # those that Excel saves
_NO_SEPARATOR = "\x1f"  # for a lone column, whose commas belong to its values


def read_delimited(path: Path, wanted: Sequence[str]) -> Grid:
    content = _utf8(path)
    lines = list(itertools.islice(_lines(content), HEAD))
    if not "".join(lines).strip():
        raise ValueError(f"{path} is empty")
    heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;,|"}
    fits = {mark: find_header(rows, wanted) for mark, rows in heads.items()}
    separator = max(fits, key=lambda mark: fits[mark][0])
    top = fits[separator][1]
    if max(map(len, heads[separator])) == 1 and path.suffix.lower() == ".csv":
        separator = ","
    header = heads[separator][top]
    if len(header) == 1:
        separator = _NO_SEPARATOR
    width = max(len(header), Counter(map(len, heads.get(separator, [header]))).most_common(1)[0][0])
    if b'"' in content and _spans_lines(content):
        _check_quotes(path, content, separator, width)
    cells = _records(path, content, separator, width, top + 1)
    return Grid(str(path), header + [""] * (width - len(header)), cells, separator)


def _utf8(path: Path) -> bytes:
    content = path.read_bytes()
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    if encoding is None:
        raise ValueError(f"{path} is not text: save it as CSV, TSV, Parquet or xlsx")
    return content.decode(encoding).encode()


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _spans_lines(content: bytes) -> bool:
    """Whether any line has an odd number of quotes."""
    codes = np.frombuffer(content, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    ends = np.flatnonzero(codes == ord("\n" if b"\n" in content else "\r"))
    return bool(len(quotes) % 2 or (quotes.searchsorted(ends) % 2).any())


def _check_quotes(path: Path, content: bytes, separator: str, width: int) -> None:
    """Refuse a quote that is never closed, or only by another row's: a parser reads all between as one cell."""
    reader = csv.reader(itertools.chain(_lines(content), [""]), delimiter=separator, strict=True)
    usual: list[bool] = []  # which cells of the last one-line row start with a digit

    def is_row(line: str) -> bool:
        return any(usual) and [cell.strip()[:1].isdigit() for cell in line.split(separator)] == usual

    for number in itertools.count(1):
        start = reader.line_num
        try:
            row = next(reader)
            unclosed = False
            if reader.line_num > start + 1:
                unclosed = any(map(is_row, separator.join(row).splitlines()[1:]))
            elif len(row) == width:
                usual = [cell.strip()[:1].isdigit() for cell in row]
        except StopIteration:
            return
        except csv.Error:
            unclosed = reader.line_num > start + 1
        if unclosed:
            raise ValueError(
                f"{path}, row {number}: a quote opens a cell and is not closed. Close it or delete it; "
                'a quote within a quoted cell is written ""'
            )


def _records(path: Path, content: bytes, separator: str, width: int, skip: int) -> pd.DataFrame:
    """Every record after the first `skip`, as text."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    reader = pyarrow.csv.open_csv(
        pa.BufferReader(content),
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
