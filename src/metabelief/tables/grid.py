"""A table's cells before any is interpreted, and the search for its header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from metabelief.tables.cells import fold

HEAD = 100  # rows that are searched for the header


@dataclass(frozen=True)
class Grid:
    name: str
    header: list[str]
    cells: pd.DataFrame  # columns by position; the index is the row number that a spreadsheet shows
    separator: str = ""
    # A workbook knows more of a cell than it shows. For some columns, by position, flags on its rows:
    stored: dict[int, pd.Series] = field(default_factory=dict)  # a number, and so with a decimal point
    uncalculated: dict[int, pd.Series] = field(default_factory=dict)  # a formula with no value


def find_header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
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
    # A row of group names, as above merged cells, has gaps or repeats where the names below it have neither.
    distinct = [
        len({cell.strip() for cell in row} - {""}) for row in (row[1:] for row in rows[top : top + 2])
    ]
    if (
        len(distinct) > 1
        and distinct[0] < distinct[1]
        and not any(re.match(r"\s*[-+.]?\d", cell) for cell in rows[top + 1])
    ):
        top += 1
    return (0, usual[0][1] if usual[0][0] > 1 else 0), top
