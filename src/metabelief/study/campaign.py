"""A study that is kept in a spreadsheet: its history comes in as a table, and the next batch goes out as one."""

import hashlib
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metabelief.core.files import replacing
from metabelief.core.tabular import Tabular
from metabelief.logs.encoding import Levels, Number
from metabelief.logs.layout import Layout
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.study.frames import with_integers
from metabelief.study.results import table_results
from metabelief.study.study import Exhausted, Study
from metabelief.study.trials import DONE, FAILED, PENDING
from metabelief.tables.table import Table, read_table

_RISING_ROWS = 4


class Campaign:
    """`data` names the columns, as for training; a model trained on logs supplies those that it leaves out."""

    def __init__(
        self,
        model: str,
        history: Path | None,
        candidates: Path | None,
        data: Mapping[str, Any],
        **settings: Any,
    ) -> None:
        loaded = load(model)
        self._layout = Layout.of(loaded)
        columns = self._columns(data)
        self.reward, self.count, self.task = (columns.get(key) for key in ("reward", "count", "task"))
        self.inputs: list[str] = columns.get("action") or ([columns["arm"]] if columns.get("arm") else [])
        self._labelled = not columns.get("action") and bool(self.inputs)
        guessed = not self.inputs
        offered = None if candidates is None else self._candidates(candidates)
        if not self.inputs:
            raise ValueError(
                "give candidates=FILE, a table of the settings to choose from; or, to choose among the arms "
                "of the history, name their column as data.arm=COLUMN"
            )
        required = [*self.inputs, *filter(None, [self.reward, self.count])]
        self._header = dict(zip(required, required, strict=True))
        self._table = None
        if history is not None:
            self._table = self._history(history, required, guessed)
            self._header = self._table.header
            self._check_one_task(self._table)
        if offered is None and (self._layout is None or self._layout.candidates is None):
            offered = self._arms_of_history(loaded)
        direction = columns.get("direction", "maximize")
        self.study = Study(model=loaded, candidates=offered, direction=direction, **settings)
        if self._table is not None and len(self._table):
            self.study.tell(
                table_results(self.study.state.options, self._table, str(self.reward), self.count)
            )

    def _columns(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if "path" in data:
            raise ValueError("data.path is a log to train on; give the results so far as history=")
        if "arm" in data and "action" in data:
            raise ValueError("give data.arm or data.action, not both")
        layout, columns = self._layout, dict(data)
        if layout:
            if data.get("action", layout.action) != layout.action or ("arm" in data and layout.action):
                trained = f"data.action={','.join(layout.action)}" if layout.action else "data.arm"
                raise ValueError(f"the model was trained with {trained}, and takes the same here")
            columns = {key: value for key, value in vars(layout).items() if value is not None} | columns
        if "reward" not in columns:
            raise ValueError("name the column of results, as data.reward=COLUMN")
        names = [
            *columns.get("action", []),
            *(columns[key] for key in ("arm", "reward", "count") if key in columns),
        ]
        if len(set(names)) < len(names):
            raise ValueError(f"one column cannot have two roles; the data.* columns are {names}")
        return columns

    def _candidates(self, path: Path) -> pd.DataFrame:
        ours = list(filter(None, [self.reward, self.count, self.task]))
        table = read_table(path, self.inputs, ours)
        self.inputs = self.inputs or [name for name in table.columns if name not in ours]
        if not len(table):
            raise ValueError(f"{path} lists no candidates")
        return self._actions(table)

    def _history(self, path: Path, required: list[str], guessed: bool) -> Table:
        try:
            return read_table(path, required, [self.task] if self.task else [], others=True)
        except ValueError as error:
            if guessed and "has no column" in str(error):
                advice = "Every column of the candidates is an input, unless data.action=A,B,C names them"
                raise ValueError(f"{error}. {advice}") from None
            raise

    def _actions(self, table: Table) -> pd.DataFrame:
        """The distinct actions in a table."""
        if self._layout and self._layout.encoding:
            frame = self._layout.encoding.read(table)
        elif self._labelled:
            frame = pd.DataFrame({name: table.labels(name) for name in self.inputs})
        else:
            frame = table.frame(self.inputs)
        return with_integers(frame.drop_duplicates())

    def _arms_of_history(self, model: Model) -> pd.DataFrame:
        if (
            self._table is None
            or not len(self._table)
            or not (self._labelled or isinstance(model.space, Tabular))
        ):
            raise ValueError(
                f"give candidates=FILE, a table of the actions to choose from, with columns {self.inputs}"
            )
        for name in self.inputs:
            self._table.refuse_lookalikes(name, "If they do differ, list the arms in candidates=FILE")
        return self._actions(self._table)

    def _check_one_task(self, table: Table) -> None:
        if self.task and self.task in table:
            tasks = table.labels(self.task, blank=True)
            named = [name for name in tasks.categories if name]
            other = np.isin(tasks, named[1:])
            table.refuse(other, self.task, "is a second task: a history holds the results of one")

    def describe(self) -> str:
        """What was read, and what is aimed at."""
        study, options = self.study, self.study.state.options
        done, pending, failed = (study.state.pulls(state).sum() for state in (DONE, PENDING, FAILED))
        aim = "find the best" if study.objective == "best" else "do well on the way"
        left = "" if study.budget is None else f"; {max(study.budget - study.spent, 0):,} left of the budget"
        inputs = ", ".join(
            _extent(name, options.frame[name], options.offered, kind)
            for name, kind in options.encoding.columns.items()
        )
        unused = [
            name for name in self._header if name not in (*self.inputs, self.reward, self.count, self.task)
        ]
        return (
            f"{options.offered.sum():,} candidates: {inputs}."
            + f" Not used: {', '.join(unused)}." * bool(unused)
            + "\n"
            f"So far, {self.count or 'trials'}: {done:,} with results, {pending:,} pending, {failed:,} failed{left}.\n"
            f"Aim: {study.direction} {self.reward}; objective={study.objective} ({aim}). Intervals are 90%."
            + f"\nEvery arm's {self.count} rise row by row. Rows add up: if these are running totals, give "
            "each row's own instead." * self._rising()
        )

    def _rising(self) -> bool:
        """Whether the history looks like running totals. A test that is ramped up looks the same."""
        done = self.study.state.trials.having(DONE)
        arms = pd.DataFrame({"count": done.count, "value": done.value}).groupby(done.row)
        steps = arms.diff()[arms["count"].transform("size") >= _RISING_ROWS].dropna()
        return bool(len(steps) and (steps["count"] > 0).all() and (steps["value"] >= 0).all())

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self.study.summary()

    def summary(self) -> pd.DataFrame:
        """The study's summary, best first."""
        ordered = self._summary.sort_values(self._summary.columns[-1], kind="stable")
        return ordered.rename(columns={name: self._header[name] for name in self.inputs})

    def verdict(self) -> tuple[str, float | None]:
        """The best so far in words, and the expected loss of stopping now and settling on it."""
        trials = self.study.state.trials
        if not len(trials.having(DONE)):
            return "No results yet.", None
        best = self.study.best()
        named = ", ".join(f"{name}={best.params[name]!r}" for name in self.inputs)
        low, high, _, loss = self._summary.iloc[best.row].iloc[-4:]
        unit = f", for each of the {self.count}" if self.count else ""
        if self.count and (left := (self.study.budget or 0) - self.study.spent) > 0:
            unit += f", or {loss * left:,.1f} over the {left:,} that are left"
        return (
            f"Best so far: {named}, with mean {best.mean:.4g} ({low:.4g} to {high:.4g}).\n"
            f"Expected loss of stopping now and settling on it: {loss:.3g} {self.reward}{unit}."
        ), float(loss)

    def next(self, batch: int | None, minimum_share: float) -> tuple[pd.DataFrame, str]:
        """The next batch, with blank results, and a line to introduce it."""
        try:
            rows, note = (
                self._split(batch, minimum_share) if self.count else self._trials(batch or 1, minimum_share)
            )
        except Exhausted as error:
            rows, note = pd.DataFrame(), f"Nothing more to suggest: {error}."
        if (
            self.task
            and self._table is not None
            and self.task in self._table
            and len(self._table)
            and len(rows)
        ):
            rows[self.task] = max(self._table.labels(self.task, blank=True).categories)
        return rows.reindex(columns=list(self._header)).rename(columns=self._header), note

    def _split(self, batch: int | None, minimum_share: float) -> tuple[pd.DataFrame, str]:
        study = self.study
        if batch is None:
            raise ValueError(f"give batch=N: the number of {self.count} to split between the arms next")
        if study.planner is not None:
            raise ValueError("a planner chooses single trials; traffic is split without one")
        pulls = batch if study.budget is None else min(batch, max(study.budget - study.spent, 1))
        split = study.allocate(pulls, minimum_share=minimum_share).rename(self.count)
        return split.reset_index(), f"Next, split {pulls:,} {self.count}:"

    def _trials(self, batch: int, minimum_share: float) -> tuple[pd.DataFrame, str]:
        if minimum_share:
            raise ValueError("minimum_share is for splitting traffic, which needs data.count")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the note says so instead
            trials = self.study.ask(batch)
        note = "Next, try:" if len(trials) == batch else f"Only {len(trials)} more can be suggested:"
        return pd.DataFrame([trial.params for trial in trials]), note

    def readable(self, batch: pd.DataFrame) -> pd.DataFrame:
        """`batch` without the columns that are left blank."""
        return batch.dropna(axis=1, how="all")

    @contextmanager
    def keeping(self, path: Path) -> Iterator[Path | None]:
        """While an earlier next.csv is replaced: a copy of it, if results may have been typed in."""
        typed = path.is_file()
        with suppress(ValueError):  # a file that this campaign cannot read is kept too
            typed = any(read_table(path, [str(self.reward)]).labels(str(self.reward), blank=True).categories)
        if not typed:
            yield None
            return
        content = path.read_bytes()
        copy = path.with_stem(f"next-{hashlib.sha256(content).hexdigest()[:8]}")
        with replacing(copy) as scratch:
            shutil.copy2(path, scratch)
        try:
            yield copy
        except BaseException:
            if path.read_bytes() == content:
                copy.unlink()
            raise


def _extent(name: str, values: pd.Series, offered: np.ndarray, kind: Number | Levels) -> str:
    if isinstance(kind, Levels):
        return f"{name} ({values[offered].nunique():,} names)"
    low, high = values[offered].min(), values[offered].max()
    beyond = "".join(
        f"; the history has {end:g}" for end in (values.min(), values.max()) if not low <= end <= high
    )
    return f"{name} ({low:g} to {high:g}{', log scale' * kind.log}{beyond})"
