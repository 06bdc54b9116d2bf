"""The one table writer."""

import filecmp
from pathlib import Path

import pandas as pd

from metabelief.core.runtime.files import replacing

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def write_table(frame: pd.DataFrame, path: Path, *, overwrite: bool = True) -> None:
    """Write CSV or Parquet, by `path`'s suffix, without the index."""
    check_suffix(path)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(scratch, index=False)
        else:
            scratch.write_text(to_csv(frame), encoding="utf-8", newline="")
        if not overwrite and path.exists() and not filecmp.cmp(scratch, path, shallow=False):
            raise ValueError(
                f"{path} exists, with other content: choose another `out`, or pass overwrite=true"
            )


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ValueError(f"{path.name} must end in .csv or .parquet")


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which keeps it text.

    Anything beyond ASCII brings a byte-order mark, without which Excel would show "°C" as "Â°C".
    """
    safe = frame.apply(_as_text) if len(frame) else frame
    names = list(_as_text(pd.Series(frame.columns, dtype=object)))
    text = safe.to_csv(index=False, header=names, lineterminator="\n")
    return text if text.isascii() else f"\ufeff{text}"


def _as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column):
        return column
    labels = pd.Series(
        [label for label in column.dropna().unique() if isinstance(label, str)], dtype="string"
    )
    risky = labels[labels.str.match(_FORMULA) & ~labels.str.fullmatch(_NUMBER)]
    if risky.empty:
        return column
    column = column.astype(object)
    return column.mask(column.isin(risky), "'" + column.astype(str))
