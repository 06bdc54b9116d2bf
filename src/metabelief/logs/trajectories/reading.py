"""A table's rows as each past task's history, in order."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from metabelief.core.history import History
from metabelief.core.spaces.space import Space
from metabelief.logs.columns import checked_direction, read_columns, unused
from metabelief.logs.encoding import Encoding
from metabelief.logs.layout import ActionsInContext, Layout
from metabelief.logs.trajectories.roles import Roles
from metabelief.logs.trajectories.spaces import describe_part, frame_of, part_of, scales_of, space_of
from metabelief.tables.table import Table

_STEP = (0.5, 1.5)  # of the usual step: how far apart two rows may be, and still follow one another
_SAMPLED, _CANDIDATES = 200_000, 256  # rows that a study's default candidates come from; the most of those
_REGULAR = 1 / 3  # the least share of neighbouring rows that must be one step apart


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The rows of all tasks on one axis: tasks in turn, each in order of time."""

    roles: Roles
    direction: str
    space: Space
    names: np.ndarray  # [tasks]
    times: np.ndarray | None  # [tasks] when each began
    edges: np.ndarray  # [tasks + 1] where each task's rows start
    rows: History  # [rows]; rewards are to be maximised
    first: np.ndarray  # [rows] flags on those that do not go on from the row before
    description: str

    def __len__(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    @cached_property
    def layout(self) -> Layout:
        """Its candidates are the distinct actions, or an even sample of them, each beside one logged context."""
        roles, rows, space = self.roles, self.rows[:: len(self.first) // _SAMPLED + 1], self.space
        candidates = frame_of(space.action, rows.action).drop_duplicates().sort_values(list(roles.action))
        candidates = candidates.iloc[np.unique(np.linspace(0, len(candidates) - 1, _CANDIDATES).astype(int))]
        context: Any = frame_of(space.state, rows.state[:1]).to_dict("records")[0] if roles.context else {}
        columns = scales_of(space.action) | (scales_of(space.state) if roles.context else {})
        return ActionsInContext(
            task=list(roles.task) if len(roles.task) > 1 else roles.task[0],
            reward=roles.reward or "",
            action=list(columns),
            time=roles.time,
            direction=self.direction,
            encoding=Encoding(columns),
            candidates=candidates.assign(**context).reset_index(drop=True),
            context=context or None,
        )

    def take(self, tasks: np.ndarray) -> Self:
        sizes = self.sizes[tasks]
        edges = np.r_[0, sizes.cumsum()]
        rows = np.repeat(self.edges[tasks] - edges[:-1], sizes) + np.arange(edges[-1])
        times = None if self.times is None else self.times[tasks]
        kept = {"rows": self.rows[torch.from_numpy(rows)], "first": self.first[rows]}
        return replace(self, names=self.names[tasks], times=times, edges=edges, **kept)

    def at(self, tasks: np.ndarray, places: np.ndarray) -> History:
        """[tasks, places] those rows of each task. Past a task's end they are padding."""
        live = torch.from_numpy(places < self.sizes[tasks, None])
        rows = self.rows[torch.from_numpy(self.edges[tasks, None] + places * live.numpy())]
        return replace(rows, count=rows.count * live, reward=rows.reward * live)


def read_trajectories(
    source: str | Path | pd.DataFrame, roles: Roles, direction: str | None = None
) -> Trajectories:
    """See `prior_from_logs`. No transition is made up across a gap in time, an ending or two tasks."""
    roles.check()
    direction, table = checked_direction(direction), read_columns(source, roles.columns)
    tasks = table.groups(roles.task)
    times = table.times(roles.time) if roles.time else None
    run = _runs(table, roles, tasks.codes, times)
    order = np.lexsort((run,) if times is None else (times, run))
    table, task, run = table.take(order), tasks.codes[order], run[order]
    times = None if times is None else times[order]
    ended = _endings(table, roles.terminated)

    used, notes = np.arange(len(table)), ""
    if roles.state and not roles.next_state:
        assert times is not None
        linked, notes = _links(table, str(roles.time), run, times, ended)
        used = np.flatnonzero(linked | ended)  # an ending leads nowhere, so it needs no successor
        state_part, (seen,) = part_of(table, "state", roles.state)
        state, next_state = seen[used], seen[used + linked[used]]
    elif roles.state:
        state_part, (state, next_state) = part_of(table, "state", roles.state, roles.next_state)
    else:
        state_part, (state,) = part_of(table, "context", roles.context)
        next_state = torch.zeros(len(table), dtype=torch.long)
    acted = table.take(used)  # the row that only shows where a task ended up may lack an action and a reward
    action_part, (action,) = part_of(acted, "action", roles.action)
    values = acted.numbers(roles.reward) if roles.reward else np.zeros(len(used))
    reward = torch.tensor(0.0 - values if direction == "minimize" else values)
    rows = History(
        state, action, reward, next_state, torch.ones_like(reward), torch.from_numpy(ended[used]).double()
    )

    present, starts = np.unique(task[used], return_index=True)
    if len(present) == len(used):
        raise ValueError(
            f"every {', '.join(roles.task)!r} has a single row, so no task can be learned: is it the task?"
        )
    space = space_of(
        state_part,
        action_part,
        reward if roles.reward else None,
        contextual=not roles.state,
        ends=bool(ended.any()),
    )
    first = np.diff(run[used], prepend=-1) > 0
    if roles.next_state:
        first[1:] |= (state[1:] != next_state[:-1]).reshape(len(used) - 1, -1).any(1).numpy()
    first[1:] |= ended[used][:-1]
    if lone := len(tasks.categories) - len(present):
        notes += f" {lone:,} task(s) have no two rows one step apart, and are left out."
    aim = f"{roles.reward} is the reward; {'lower' if direction == 'minimize' else 'higher'} is better."
    description = (
        f"{len(present):,} tasks, {len(used):,} {'transitions' if roles.state else 'rows'}. "
        f"{'State' if roles.state else 'Context'}: {describe_part(state_part)}. Action: {describe_part(action_part)}. "
        f"{aim if roles.reward else 'There is no reward: give planners one as Problem(rewards=…).'}{notes}"
    ) + unused(table)
    return Trajectories(
        roles,
        direction,
        space,
        tasks.categories.to_numpy()[present],
        None if times is None else times[used[starts]],
        np.r_[starts, len(used)],
        rows,
        first,
        description,
    )


def _runs(table: Table, roles: Roles, task: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """[rows] a number for each episode of each task, rising with the task, and within it with time."""
    if not roles.episode:
        return task.astype(np.int64)
    episode = table.values(roles.episode)
    keys = pd.DataFrame({"task": task, "episode": getattr(episode, "codes", episode)})
    began = 0 if times is None else pd.Series(times).groupby([keys.task, keys.episode]).transform("min")
    return keys.assign(began=began).groupby(["task", "began", "episode"]).ngroup().to_numpy()


def _endings(table: Table, column: str | None) -> np.ndarray:
    if not column:
        return np.zeros(len(table), bool)
    flags = table.numbers(column, words={"": 0.0})
    table.refuse((flags != 0) & (flags != 1), column, "is not 0 or 1, nor true or false")
    return flags == 1


def _links(
    table: Table, time: str, run: np.ndarray, times: np.ndarray, ended: np.ndarray
) -> tuple[np.ndarray, str]:
    """[rows] flags on those whose successor is the next row, and a note on the gaps."""
    together, apart = np.diff(run) == 0, np.diff(times)
    table.refuse(
        np.r_[False, together & (apart == 0)],
        time,
        "is the time of another row of its task, so their order is unknown. Delete a repeated row; or if time "
        "starts again with each episode, give data.episode",
    )
    together &= ~ended[:-1]
    if not together.any():
        raise ValueError("no task has two rows, so there is no transition: is data.task the task?")
    step = np.quantile(
        apart[together], 0.25, method="lower"
    )  # gaps only lengthen the wait, so the median may be one
    linked = together & (apart > _STEP[0] * step) & (apart < _STEP[1] * step)
    if linked.sum() < _REGULAR * together.sum():
        raise ValueError(
            f"{table.name}, column {time!r}: the rows are not evenly spaced, so a gap cannot be told from a step. "
            "Give data.next_state, or a column that counts the steps as data.time"
        )
    gaps = together.sum() - linked.sum()
    note = f" {time} has {gaps:,} gap(s), where rows are not {step:g} apart; no transition crosses one."
    return np.r_[linked, False], note * bool(gaps)
