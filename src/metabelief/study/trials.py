"""The record of what was tried and what came of it."""

from collections import defaultdict, deque
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

STATES = ("pending", "done", "failed")
PENDING, DONE, FAILED = range(3)


@dataclass(frozen=True)
class Trial:
    """Something to try. `row` is its position among the candidates, where there are any."""

    id: int
    params: dict[str, Any]
    row: int | None = None
    count: int = 1


@dataclass(frozen=True, eq=False)
class Trials:
    """Columns with one entry a trial, whose id is its position."""

    row: np.ndarray  # of the study's options
    state: np.ndarray
    value: np.ndarray  # summed over `count` pulls; NaN unless done
    count: np.ndarray
    sd: np.ndarray  # of the pulls that `value` sums; NaN unless it was told
    period: np.ndarray  # trials of one period share a level; NaN for those before any period

    @classmethod
    def pending(cls, row: Any, count: Any = 1, period: Any = np.nan) -> Self:
        row, blank = np.asarray(row, np.int64), np.full(len(row), np.nan)
        state = np.full(len(row), PENDING)
        return cls(row, state, blank, np.full(len(row), count), blank, np.full(len(row), period, float))

    def __len__(self) -> int:
        return len(self.row)

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, column.name) for column in fields(self)]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in self._columns()))

    def __add__(self, later: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self._columns(), later._columns(), strict=True)))

    def having(self, state: int) -> Self:
        return self[(self.state == state) & (self.count > 0)]

    def pulls(self, rows: int) -> np.ndarray:
        """[rows] how often each was pulled."""
        return np.bincount(self.row, self.count, rows).astype(np.int64)

    @property
    def latest_period(self) -> float:
        return float(np.fmax.reduce(self.period, initial=0))

    def amended(self, ids: np.ndarray, told: Self) -> Self:
        """A copy in which `told` takes the place of the trials at `ids`, whose periods stay unless it has others."""
        told = replace(told, period=np.where(np.isnan(told.period), self.period[ids], told.period))
        columns = [column.copy() for column in self._columns()]
        for column, new in zip(columns, told._columns(), strict=True):
            column[ids] = new
        return type(self)(*columns)

    def settled(self, told: Self, twin: np.ndarray) -> Self:
        """A copy with results that name their inputs and no trial.

        A result goes to the oldest pending trial with those inputs, and uses up as many pending pulls as it
        has. Otherwise it is a new trial, on a row not yet tried where identical rows leave a choice.
        """
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for trial in np.flatnonzero((self.state == PENDING) & (self.count > 0)).tolist():
            waiting[twin[self.row[trial]]].append(trial)
        unused: dict[int, deque[int]] = defaultdict(deque)
        repeated = np.isin(twin, told.row) & (np.bincount(twin)[twin] > 1)
        for row in np.setdiff1d(np.flatnonzero(repeated), self.row):
            unused[twin[row]].append(row)
        left, ids, rows = self.count.copy(), np.full(len(told), -1), told.row.copy()
        for index in np.flatnonzero(np.isin(told.row, [*waiting, *unused]) & (told.count > 0)):
            queue, owed = waiting[told.row[index]], told.count[index]
            if told.state[index] == PENDING and owed > 1:
                continue  # more traffic on its way, and not a trial told again with its result still blank
            if queue:
                rows[index] = self.row[queue[0]]
            elif unused[told.row[index]]:
                rows[index] = unused[told.row[index]].popleft()
            while queue and owed:
                used = min(owed, left[queue[0]])
                owed, left[queue[0]] = owed - used, left[queue[0]] - used
                if not left[queue[0]]:
                    finished = queue.popleft()
                    ids[index] = finished if ids[index] < 0 else ids[index]
        told, before = replace(told, row=rows), replace(self, count=left)
        return before.amended(ids[ids >= 0], told[ids >= 0]) + told[(ids < 0) & (told.count > 0)]
