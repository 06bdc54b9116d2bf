"""The parts of a space, from the values in a log's columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.core.limits import check_limit
from metabelief.core.outcomes.skewed import Skewed
from metabelief.core.spaces.named import NamedIds, NamedVector
from metabelief.core.spaces.space import Rewards, Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.logs.encoding import Levels, Number
from metabelief.tables.table import Table

# One column of whole numbers below this, in which at least half of the values from 0 up occur, holds ids.
_IDS = {"state": 200, "action": 50, "context": 0}
# Rewards are a list of values if there are so few, seen so often on average.
_REWARD_VALUES, _REPEATS = 10, 20
_SKEW = 0.15  # nats a row that a log scale must gain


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
    # Planners keep to the logged actions. A state's bounds only stop an imagined path from running away.
    margin = np.ptp(values, axis=(0, 1)) * (role != "action")
    low, high = tuple((values.min((0, 1)) - margin).tolist()), tuple((values.max((0, 1)) + margin).tolist())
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


def space_of(
    state: NamedIds | NamedVector,
    action: NamedIds | NamedVector,
    rewards: Tensor | None,
    *,
    contextual: bool,
    ends: bool,
) -> Space:
    """A finite MDP gets tables, which the finite planners read."""
    tables = isinstance(state, NamedIds) and isinstance(action, NamedIds) and not ends
    reward = None if rewards is None else _reward(rewards, tables=tables)
    if tables:
        return Tabular(states=state.width, actions=action.width, rewards=reward, named=(state, action))  # type: ignore[arg-type]
    return Space(
        **{"context" if contextual else "state": state}, action=action, reward=reward, terminated=ends
    )


def _reward(rewards: Tensor, *, tables: bool) -> Rewards:
    """A list of values, a skewed number or a plain one. The `tables` of a finite MDP hold no skew."""
    values = rewards.unique()
    if set(values.abs().tolist()) <= {0, 1} or len(values) <= min(_REWARD_VALUES, len(rewards) / _REPEATS):
        return values.tolist()
    sizes = rewards[rewards != 0].abs()
    if tables or values[0] < 0 < values[-1] or not sizes.var() > 0:
        return "real"
    unit = float(np.quantile(sizes, 0.02))
    warped = (sizes / unit).asinh()
    # How much likelier the rewards are under a normal on the warped scale, than under one on their own.
    gain = (sizes.std() / warped.std()).log() - (unit * warped.cosh()).log().mean()
    return Skewed(unit) if gain > _SKEW else "real"


def frame_of(part: Any, values: Tensor) -> pd.DataFrame:
    """[rows, *shape] values of a named part, as the log has them."""
    labels = part.labels if part.shape else [part.labels]
    columns = zip(part.columns, labels, values.reshape(len(values), -1).T.numpy(), strict=True)
    return pd.DataFrame(
        {
            name: np.array(names, object)[cells.astype(int)] if names else cells
            for name, names, cells in columns
        }
    )


def scales_of(part: Any) -> dict[str, Number | Levels]:
    """How a study tells one value of each column from another."""
    ranges = (
        zip(part.labels, part.low, part.high, strict=True)
        if part.shape
        else [(part.labels, 0, part.size - 1)]
    )
    kinds = (Levels(names) if names else Number(low, high) for names, low, high in ranges)
    return dict(zip(part.columns, kinds, strict=True))


def describe_part(part: NamedIds | NamedVector) -> str:
    if isinstance(part, NamedIds):
        return f"{part.columns[0]} ({f'{part.size:,} names' if part.labels else f'ids 0 to {part.size - 1}'})"
    kinds = zip(part.columns, part.labels, strict=True)
    return ", ".join(f"{name} ({len(labels):,} names)" if labels else name for name, labels in kinds)
