"""The parts of a space, from the values in a log's columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.core.limits import check_limit
from metabelief.core.named import NamedIds, NamedVector
from metabelief.core.space import Rewards
from metabelief.tables.table import Table

# One column of whole numbers below this, in which at least half of the values from 0 up occur, holds ids.
_IDS = {"state": 200, "action": 50, "context": 0}
_REWARD_VALUES, _REPEATS = (
    10,
    20,
)  # rewards are a list of values if there are so few, seen so often on average


def part_of(
    table: Table, role: str, columns: Sequence[str], next_columns: Sequence[str] = ()
) -> tuple[NamedIds | NamedVector, list[Tensor]]:
    """The part that `columns` form, with their values and any of `next_columns`, each [rows, *shape]."""
    check_limit("inputs", len(columns))
    groups = list(zip(columns, next_columns, strict=True)) if next_columns else [(name,) for name in columns]
    coded, labels = zip(*(_coded(table, names) for names in groups), strict=True)
    values = np.stack(coded, -1)  # [1 or 2, rows, columns]
    if role == "action" and not np.ptp(values, axis=(0, 1)).any():
        raise ValueError(
            f"every row has the same {', '.join(columns)!r}, so there is nothing to choose between"
        )
    named = {"columns": tuple(columns), "next_columns": tuple(next_columns)}
    if (
        len(columns) == 1
        and role != "context"
        and (labels[0] or _are_ids(values, _IDS[role]))
        and values.any()
    ):
        size = int(values.max()) + 1
        check_limit("states" if role == "state" else "arms", size)
        return NamedIds(size, labels=labels[0], **named), list(torch.from_numpy(values[..., 0]).long())
    # A next state is predicted as numbers, so a state's names are given to the network as their positions.
    levels = tuple(0 if role == "state" else len(names) for names in labels)
    check_limit("inputs", sum(levels), f"{columns[int(np.argmax(levels))]!r} has too many different names.")
    low, high = (tuple(end.tolist()) for end in (values.min((0, 1)), values.max((0, 1))))
    if (
        role != "action"
    ):  # planners keep to the logged actions, but the world need not keep to the logged states
        low = high = (None,) * len(columns)
    return NamedVector(low, high, levels, labels=labels, **named), list(torch.from_numpy(values))


def _coded(table: Table, names: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """[columns, rows] numbers, or positions among the sorted names, which come with them."""
    columns = [table.values(name) for name in names]
    numeric = [not isinstance(column, pd.Categorical) for column in columns]
    if all(numeric):
        return np.stack(columns), ()
    texts = [table.labels(name) for name in names]
    labels = pd.Index(sorted({name for text in texts for name in text.categories}))
    return np.stack([labels.get_indexer(text.categories)[text.codes] for text in texts]).astype(float), tuple(
        labels
    )


def _are_ids(values: np.ndarray, most: int) -> bool:
    if values.min() < 0 or values.max() >= most or (values % 1).any():
        return False
    return bool((np.bincount(values.ravel().astype(int)) > 0).mean() >= 0.5)


def reward_of(rewards: Tensor) -> Rewards:
    values = rewards.unique()
    few = len(values) <= 2 and set(values.abs().tolist()) <= {0, 1}
    return values.tolist() if few or len(values) <= min(_REWARD_VALUES, len(rewards) / _REPEATS) else "real"


def describe_part(part: NamedIds | NamedVector) -> str:
    if isinstance(part, NamedIds):
        return f"{part.columns[0]} ({f'{part.size:,} names' if part.labels else f'ids 0 to {part.size - 1}'})"
    kinds = zip(part.columns, part.labels, strict=True)
    return ", ".join(f"{name} ({len(labels):,} names)" if labels else name for name, labels in kinds)
