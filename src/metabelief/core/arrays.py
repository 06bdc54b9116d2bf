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


def check_chances(name: str, chances: Tensor) -> None:
    if not ((chances >= 0).all() and ((chances.sum(-1) - 1).abs() < 1e-5).all()):
        raise ValueError(f"{name} must be chances: none negative or NaN, and each row summing to 1")


def flags(name: str, value: Any, default: bool, shapes: list[tuple[int, ...]]) -> np.ndarray:
    """`value`, of any of `shapes`, as booleans of the first."""
    if value is None:
        return np.full(shapes[0], default)
    table = numbers(name, value).numpy()
    if table.shape not in shapes or not np.isin(table, (0, 1)).all():
        raise ValueError(
            f"{name} must be true or false flags of shape {list(shapes[0])}; got shape {list(table.shape)}"
            + ("" if table.shape not in shapes else " with other values")
        )
    return np.array(np.broadcast_to(table > 0, shapes[0]), order="C")


def vectors(name: str, value: Any, width: int) -> Tensor:
    """`value` with its features on the last axis. With one feature, a flat list is a list of points."""
    given = numbers(name, value)
    if given.shape == (0,) or (width == 1 and given.ndim <= 1 and given.shape != (1,)):
        return given.reshape(*given.shape, width)
    if given.ndim == 0 or given.shape[-1] != width:
        raise ValueError(
            f"{name} has shape {list(given.shape)}, but its last axis must hold {width} features"
        )
    return given


def align(
    columns: dict[str, Tensor], parts: dict[str, tuple[int, ...]], tasks: int | None, *, shared: bool = False
) -> dict[str, Tensor]:
    """Give columns of shape [*batch, rows, *part] one shape, [tasks or 1, rows, *part]. Only single values broadcast.

    `shared` lets a batch take one list of rows for all its tasks. That suits queries; for observations it
    would be mistaken for one row a task.
    """
    leading = {
        name: column.shape[: column.ndim - len(parts.get(name, ()))] for name, column in columns.items()
    }
    shapes = {name: tuple(shape) for name, shape in leading.items() if shape}
    if len(set(shapes.values())) > 1:
        sizes = ", ".join(f"{name} has {'×'.join(map(str, shape))}" for name, shape in shapes.items())
        raise ValueError(f"lengths differ: {sizes}")
    name, shape = next(iter(shapes.items()), ("", ()))
    batch = () if tasks is None else (tasks,)
    if shape and shape[:-1] != batch and not (shared and len(shape) == 1):
        wanted = "[observations]" if tasks is None else f"[{tasks} tasks, observations]"
        raise ValueError(f"{name} has shape {list(shape)}, but this belief takes {wanted}")
    rows = shape[-1] if shape else 1
    return {name: column.expand(tasks or 1, rows, *parts.get(name, ())) for name, column in columns.items()}
