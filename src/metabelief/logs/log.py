"""A table of past tasks, checked and pooled by task and action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from pandas.util import hash_array

from metabelief.core.numerics.moments import pool_moments
from metabelief.core.seeds import generator
from metabelief.logs.columns import checked_direction, names, one_role_each, read_columns, unused
from metabelief.logs.encoding import Encoding
from metabelief.logs.features.effects import ArmFeatures
from metabelief.logs.features.text import DEFAULT_ENCODER, resolve
from metabelief.logs.layout import Layout, LocalArms, SharedActions
from metabelief.tables.running import own_rows
from metabelief.tables.table import Table

_LARGEST = 1e100  # squares of rewards must stay finite


@dataclass(frozen=True, eq=False)
class Log:
    """One cell for each action that a task tried: tasks in turn, and their cells in order of first appearance."""

    layout: Layout  # its candidates are all the distinct actions
    names: np.ndarray  # [tasks]
    times: np.ndarray | None  # [tasks] when each began
    edges: np.ndarray  # [tasks + 1] where each task's cells start
    action: (
        np.ndarray
    )  # [cells] a row of the candidates; for local arms, of `descriptions`, or else the label's number
    moments: np.ndarray  # [cells, 4] of the gain: pulls, rows, mean, centred squares
    description: str
    descriptions: pd.DataFrame | None = None  # the distinct values of the arms' features
    unused: Sequence[str] = ()  # the table's other columns
    singles: np.ndarray | None = None  # the gains, cell by cell, where local arms have a real one a row

    def __len__(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def cells(self, task: int) -> slice:
        return slice(self.edges[task], self.edges[task + 1])

    def points(self) -> np.ndarray:
        """[actions, inputs] the distinct actions, encoded."""
        assert self.layout.encoding
        assert self.layout.candidates is not None
        return self.layout.encoding.encode(self.layout.candidates)

    def keys(self) -> np.ndarray:
        """[tasks] digests of name and results, by which a model knows the tasks that it has learned from."""
        results = np.add.reduceat(hash_array(self.moments[:, 2].astype(np.float32) + 0), self.edges[:-1])
        return np.char.mod("%x", (hash_array(self.names.astype(object)) + results) >> 16)

    def units(self) -> tuple[float, float]:
        """The mean and the sd of the rewards."""
        count, _, mean, squares = self.moments.T
        centre = float(mean.mean())
        return centre, float(np.sqrt(mean.var() + (squares / count).mean())) or abs(centre) or 1.0

    def usual_sd(self) -> float:
        """How far apart a task's actions usually lie, among tasks where they differ."""
        owner, mean = np.repeat(np.arange(len(self)), self.sizes), self.moments[:, 2]
        gaps = mean - (np.bincount(owner, mean) / self.sizes)[owner]
        sds = np.sqrt(np.bincount(owner, gaps**2) / self.sizes)
        spread = self.units()[1]
        return float(np.median(sds[sds > 1e-9 * spread])) if (sds > 1e-9 * spread).any() else spread

    def unseen_noise(self) -> float:
        """The pulls in a usual cell, where no cell has two rows to show the noise; else 0."""
        count, rows, _, _ = self.moments.T
        return 0.0 if self.layout.binary or (rows > 1).any() else float(np.median(count))

    def cells_of(self, tasks: np.ndarray) -> np.ndarray:
        sizes = self.sizes[tasks]
        return np.repeat(self.edges[tasks] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())

    def take(self, tasks: np.ndarray) -> Self:
        edges, cells = np.r_[0, self.sizes[tasks].cumsum()], self.cells_of(tasks)
        times = None if self.times is None else self.times[tasks]
        kept = {"action": self.action[cells], "moments": self.moments[cells], "singles": None}
        return replace(self, names=self.names[tasks], times=times, edges=edges, **kept)

    def padded(self, tasks: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """(action, moments) of each task's cells, [tasks, cells]. Padding has no pulls.

        A task with more than `most` gives a sample: its first cells may be one corner of a grid, or the best.
        """
        sizes = self.edges[tasks + 1] - self.edges[tasks]
        place = np.tile(np.arange(min(most, sizes.max())), (len(tasks), 1))
        live = place < sizes[:, None]
        for row in np.flatnonzero(sizes > most):
            place[row] = np.sort(generator(int(tasks[row]), "cells").choice(sizes[row], most, replace=False))
        cells = self.edges[tasks, None] + place * live
        return self.action[cells], self.moments[cells] * live[..., None]


def read_log(
    source: str | Path | pd.DataFrame,
    *,
    task: str | Sequence[str] | None,
    reward: str | None,
    action: str | Sequence[str] | None = None,
    arm: str | None = None,
    count: str | None = None,
    time: str | None = None,
    direction: str | None = None,
    outcome: str | None = None,
    cumulative: bool | None = None,
    features: str | Sequence[str] | ArmFeatures | None = None,
    encoder: str | Path | None = None,
    encoding: Encoding | None = None,
) -> Log:
    """See `prior_from_logs`. With a model's `encoding` or `features`, columns are read as it knows them."""
    actions = names(action)
    if not task or not reward:
        raise ValueError("name the log's columns: data.task (which task a row belongs to) and data.reward")
    if bool(actions) == bool(arm):
        raise ValueError(
            "give one of data.action (columns that mean the same in every task) and data.arm (a label that is "
            "local to one task)"
        )
    direction = checked_direction(direction)
    known = features if isinstance(features, ArmFeatures) else None
    described = features.names if isinstance(features, ArmFeatures) else names(features)
    if described and not arm:
        raise ValueError(
            "data.features describe the arms of data.arm. With data.action, name a column of numbers or "
            "categories there, among the others"
        )
    if encoder and not described:
        raise ValueError("data.encoder is for a column of text among data.features, and none is named")
    keys = names(task)
    roles = [name for name in (*keys, reward, *actions, arm, count) if name]
    roles += [name for name in described if name != arm]  # a headline may be its own label
    one_role_each(roles)
    table = read_columns(source, [*roles, *names(time)])

    tasks = table.groups(keys)
    pulls = table.counts(count) if count else np.ones(len(table))
    total, binary = _rewards(table, reward, count, pulls, outcome)
    candidates = None
    if arm:
        chosen: np.ndarray = table.labels(arm).codes
        table.refuse_lookalikes(arm, within=tasks.codes)
    else:
        frame = encoding.read(table) if encoding else table.frame(actions)
        chosen = frame.groupby(actions, sort=False, observed=True).ngroup().to_numpy()
        candidates = frame[~frame.duplicated()].reset_index(drop=True)
        encoding = encoding.declaring(candidates) if encoding else Encoding.fit(candidates)
    if described:
        known = known or ArmFeatures.of(table, described, resolve(encoder or DEFAULT_ENCODER))
    layout = (LocalArms if arm else SharedActions)(
        task=keys if len(keys) > 1 else keys[0],
        reward=reward,
        action=actions,
        arm=arm,
        count=count,
        time=time,
        direction=direction,
        binary=binary,
        encoding=encoding,
        candidates=candidates,
        features=known,
    )
    times = table.times(time) if time else None
    series = tasks.codes.astype(np.int64) * (int(chosen.max()) + 1) + chosen
    if count:
        total, pulls = own_rows(table, series, {reward: total, count: pulls}, times, cumulative)
        table.refuse(binary & (total > pulls), reward, f"has risen by more than {count!r} has")
    elif cumulative:
        raise ValueError("data.cumulative needs data.count, the running total of pulls")
    order = (
        np.flatnonzero(pulls)
        if times is None
        else np.flatnonzero(pulls)[times[pulls > 0].argsort(stable=True)]
    )
    if not len(order):
        raise ValueError(f"{table.name}: {count!r} is 0 in every row")
    gains, singles = layout.gain(total, pulls)[order], None
    owner, chosen, moments, first = _pool(tasks.codes[order], chosen[order], gains, pulls[order])
    if arm and not binary and (pulls[order] == 1).all():
        singles = gains[pd.Index(series[order[first]]).get_indexer(series[order]).argsort(stable=True)]
    if binary:
        size, _, rate, _ = moments.T
        moments = np.stack([size, size, rate, size * rate * (1 - rate)], -1)
    descriptions = None
    if known:
        descriptions, chosen = _descriptions(table, known, series, order[first])
    present, starts = np.unique(owner, return_index=True)
    return Log(
        layout,
        tasks.categories.to_numpy()[present],
        None if times is None else times[order[first[starts]]],
        np.r_[starts, len(owner)],
        chosen,
        moments,
        _describe(layout, len(present), len(owner), len(table), len(table) - len(order)) + unused(table),
        descriptions,
        table.unused,
        singles,
    )


def _descriptions(
    table: Table, features: ArmFeatures, series: np.ndarray, rows: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct values of the features at these `rows`, and which of them each row has."""
    frame = features.read(table)
    for name, values in frame.items():
        codes = pd.Series(pd.factorize(values)[0])
        why = "differs from this arm's first row: an arm keeps its features within a task"
        table.refuse(codes != codes.groupby(series).transform("first"), str(name), why)
    frame = frame.iloc[rows]
    which = frame.groupby(features.names, sort=False, observed=True, dropna=False).ngroup()
    return frame[~which.duplicated()].reset_index(drop=True), pd.factorize(which)[0]


def _rewards(
    table: Table, reward: str, count: str | None, pulls: np.ndarray, outcome: str | None
) -> tuple[np.ndarray, bool]:
    """The rewards, and whether they are successes."""
    if outcome not in (None, "successes", "real"):
        raise ValueError(f"outcome must be successes or real; got {outcome!r}")
    total = table.numbers(reward, whole=bool(count) and outcome != "real" and not table.amounts(reward))
    table.refuse(np.abs(total) > _LARGEST, reward, "is too large")
    whole = (total >= 0) & (total == np.floor(total))
    hint = "" if outcome else ". If rewards are amounts and not successes, give data.outcome=real"
    if outcome is None and table.amounts(reward, count):
        outcome = "real"
    elif outcome is None:
        # A few slips among successes are errors, not a sign of another kind of reward.
        fitting = (whole if count else total == 1)[total != 0]
        outcome = "successes" if fitting.sum() >= (0.5 if count else 0.98) * len(fitting) else "real"
        rates = count and total.min() >= 0 and total.max() <= 1 and np.median(pulls) >= 20
        if outcome == "real" and rates:
            table.refuse(
                ~whole, reward, f"looks like a rate, but a reward is the sum over {count!r} pulls{hint}"
            )
    if outcome == "successes":
        table.refuse(~whole, reward, f"is not a whole number of successes{hint}")
        table.refuse(
            total > pulls, reward, f"is more than the row's {count!r}{hint}" if count else f"is above 1{hint}"
        )
    table.refuse((pulls == 0) & (total != 0), reward, f"cannot come from no pulls: {count!r} is 0")
    return total, outcome == "successes"


def _pool(
    task: np.ndarray, action: np.ndarray, total: np.ndarray, pulls: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each cell's task, action, moments and first row."""
    width = int(action.max()) + 1
    cell, keys = pd.factorize(task.astype(np.int64) * width + action)
    moments = pool_moments(
        torch.from_numpy(cell), torch.from_numpy(total), torch.from_numpy(pulls), len(keys)
    ).numpy()
    first = np.flatnonzero(np.diff(np.maximum.accumulate(cell), prepend=-1))
    order = (keys // width).argsort(stable=True)
    return keys[order] // width, keys[order] % width, moments[order], first[order]


def _describe(layout: Layout, tasks: int, cells: int, rows: int, idle: int) -> str:
    if layout.binary:
        reward = f"successes out of {layout.count}" if layout.count else "0 or 1"
    else:
        reward = f"a real number, summed over {layout.count}" if layout.count else "a real number"
    return (
        f"{tasks:,} tasks, {layout.describe(cells)}, from {rows:,} rows"
        f"{f' ({idle:,} of them with no pulls)' if idle else ''}. "
        f"{layout.reward} is {reward}; {'higher' if layout.direction == 'maximize' else 'lower'} is better."
    )
