"""From a CSV, TSV, Parquet or xlsx file, or a DataFrame, to a grid of cells."""

import csv
import zipfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from metabelief.core.limits import check_limit
from metabelief.tables.delimited import read_delimited
from metabelief.tables.grid import Grid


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
    try:
        if suffix in (".xlsx", ".xlsm"):
            from metabelief.tables.workbook import read_workbook  # openpyxl is slow to import

            return read_workbook(path, wanted)
        return _parquet(path) if suffix in (".parquet", ".pq") else read_delimited(path, wanted)
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text: save it as 'CSV UTF-8'"
        ) from None
    except (OSError, KeyError, SyntaxError, csv.Error, pa.ArrowException, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _frame(name: str, frame: pd.DataFrame) -> Grid:
    check_limit("log rows", len(frame))
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Grid(name, [str(column) for column in frame.columns], cells)


def _parquet(path: Path) -> Grid:
    from pyarrow import parquet

    check_limit("log rows", parquet.read_metadata(path).num_rows)
    # With nullable types, a null does not turn a column of ids into floats.
    return _frame(str(path), pd.read_parquet(path, dtype_backend="numpy_nullable"))
