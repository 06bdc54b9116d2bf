"""Users' lists, arrays and tensors, checked and turned into tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGEST = 1e100  # so that squares, and their sums, stay finite


def numbers(name: str, value: Any) -> Tensor:
    """A finite float64 copy of `value`."""
    if isinstance(value, Tensor):
        value = value.detach().to("cpu", torch.float64).numpy()
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers in rows of equal length: {error}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains {'NaN' if np.isnan(array).any() else 'an infinite value'}")
    if array.size and np.abs(array).max() > _LARGEST:
        raise ValueError(f"{name} contains a number past {_LARGEST:g}: use other units")
    return torch.from_numpy(array)


def indices(name: str, value: Tensor, size: int) -> Tensor:
    """`value` as int64, each a whole number in 0..size-1."""
    array = value.numpy()
    wrong = (array < 0) | (array >= size) | (array != np.floor(array))
    if wrong.any():
        raise ValueError(
            f"{name} {array[wrong][0]:g} is out of range: it must be a whole number from 0 to {size - 1}"
        )
    return value.long()


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value)


def align(columns: dict[str, Tensor], tasks: int | None, *, shared: bool = False) -> dict[str, Tensor]:
    """Give columns of shape [*batch, rows] one shape, [tasks or 1, rows]. Only scalars broadcast.

    `shared` lets a batch take one list of rows for all its tasks. That suits queries; for observations it
    would be mistaken for one row a task.
    """
    shapes = {name: tuple(column.shape) for name, column in columns.items() if column.ndim}
    if len(set(shapes.values())) > 1:
        sizes = ", ".join(f"{name} has {'×'.join(map(str, shape))}" for name, shape in shapes.items())
        raise ValueError(f"lengths differ: {sizes}")
    name, shape = next(iter(shapes.items()), ("", ()))
    batch = () if tasks is None else (tasks,)
    if shape and shape[:-1] != batch and not (shared and len(shape) == 1):
        wanted = "[observations]" if tasks is None else f"[{tasks} tasks, observations]"
        raise ValueError(f"{name} has shape {list(shape)}, but this belief takes {wanted}")
    rows = shape[-1] if shape else 1
    return {name: column.expand(tasks or 1, rows) for name, column in columns.items()}
