"""The checks that every reader of a log makes of the columns that it is given."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from metabelief.tables.table import Table, read_table


def names(columns: str | Sequence[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or ())


def one_role_each(columns: list[str]) -> None:
    if len(set(columns)) < len(columns):
        raise ValueError(f"the column {max(columns, key=columns.count)!r} is given two roles")


def checked_direction(direction: str | None) -> str:
    if direction not in (None, "maximize", "minimize"):
        raise ValueError(f"direction must be maximize or minimize; got {direction!r}")
    return direction or "maximize"


def read_columns(source: str | Path | pd.DataFrame, columns: list[str]) -> Table:
    table = read_table(source, list(dict.fromkeys(columns)))
    if not len(table):
        raise ValueError(f"{table.name} has a header but no rows")
    return table


def unused(table: Table) -> str:
    return f" Not used: {', '.join(table.unused)}." * bool(table.unused)
