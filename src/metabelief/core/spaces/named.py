"""Parts that came from a table's columns, and so also read a DataFrame, a dict or the names of categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from metabelief.core.catalog import check_name
from metabelief.core.spaces.parts import Ids, Vector


@dataclass(frozen=True)
class NamedIds(Ids):
    """One column. Id i is also called `labels[i]`, where the column held names."""

    logged: ClassVar[bool] = True
    columns: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    next_columns: tuple[str, ...] = ()  # what the table calls a state's successor

    def read(self, name: str, value: Any) -> Tensor:
        (cells,) = _by_name(name, value, self.columns, self.next_columns) or (value,)
        return super().read(name, _coded(self.columns[0], cells, self.labels))


@dataclass(frozen=True)
class NamedVector(Vector):
    """A coordinate for each column. One with `labels` holds the position of a name among them."""

    logged: ClassVar[bool] = True
    columns: tuple[str, ...] = ()
    labels: tuple[tuple[str, ...], ...] = ()
    next_columns: tuple[str, ...] = ()

    def read(self, name: str, value: Any) -> Tensor:
        cells = _by_name(name, value, self.columns, self.next_columns)
        if cells is None and any(self.labels) and not _is_numeric(value):
            rows = np.array(value, dtype=object)
            if rows.shape[-1:] == self.shape:
                cells = list(np.moveaxis(rows, -1, 0))
            elif self.shape == (1,):
                cells = [rows]
        if cells is None:
            return super().read(name, value)
        coded = [_coded(*each) for each in zip(self.columns, cells, self.labels, strict=True)]
        return super().read(name, np.stack(np.broadcast_arrays(*coded), -1))


def _by_name(
    name: str, value: Any, columns: tuple[str, ...], next_columns: tuple[str, ...]
) -> list[Any] | None:
    """The cells of each column of a DataFrame, of one of its rows or of a dict; None for anything else."""
    one_row = hasattr(value, "iloc") and value.ndim == 1 and value.index.inferred_type == "string"
    if not (isinstance(value, Mapping) or hasattr(value, "columns") or one_row):
        return None
    # A whole row of the log holds both the state and its successor.
    wanted = (
        next_columns if name == "next_state" and any(column in value for column in next_columns) else columns
    )
    for column in wanted:
        if column not in value:
            raise ValueError(f"{name} lacks the column {column!r}; it takes {list(wanted)}")
    return [value[column] for column in wanted]


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor) or np.asarray(value).dtype.kind in "iuf"


def _coded(column: str, cells: Any, labels: tuple[str, ...]) -> Any:
    """Names as their positions. Numbers stay: they are positions already, as planners give them."""
    if not labels or _is_numeric(cells):
        return cells
    position = {label: index for index, label in enumerate(labels)}

    def code(cell: Any) -> Any:
        if isinstance(cell, str | bool | np.bool_):
            check_name(column, str(cell).strip(), position)
            return position[str(cell).strip()]
        return cell

    return np.vectorize(code, otypes=[object])(np.array(cells, dtype=object))
