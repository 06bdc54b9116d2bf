"""A study that is kept in a spreadsheet: its history comes in as a table, and the next batch goes out as one."""

import hashlib
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metabelief.core.limits import LIMITS
from metabelief.core.runtime.files import replacing
from metabelief.core.seeds import generator
from metabelief.logs.encoding import Levels, Number
from metabelief.logs.layout import Layout
from metabelief.model.folder import load
from metabelief.study.inputs import dates
from metabelief.study.inputs.frames import with_integers
from metabelief.study.results import Results, Told, table_results
from metabelief.study.study import Exhausted, Study
from metabelief.study.surrogates import choice
from metabelief.study.trials import DONE, FAILED, PENDING
from metabelief.tables.table import Table, read_table

_OUTCOMES = {"successes": choice.RATES, "real": choice.AMOUNTS}
_CHOSEN = {
    choice.RATES: "arms with successes",
    choice.AMOUNTS: "arms with amounts",
    choice.FUNCTIONS: "a function",
}


class Campaign:
    """`data` names the columns, as for training; a model trained on logs supplies those that it leaves out."""

    def __init__(
        self,
        model: str | None,
        history: Path | None,
        candidates: Path | None,
        data: Mapping[str, Any],
        context: Path | None = None,
        **settings: Any,
    ) -> None:
        model = model or _OUTCOMES.get(data.get("outcome", ""))
        loaded = load(model) if model else None
        self._layout = Layout.of(loaded) if loaded else None
        self._context, self._fixed = context, (self._layout and self._layout.context) or {}
        columns = self._columns(data)
        self.reward, self.count, task = (columns.get(key) for key in ("reward", "count", "task"))
        self.task: list[str] = [task] if isinstance(task, str) else task or []
        self.sd, self.period = data.get("sd"), data.get("time")
        self._cumulative = data.get("cumulative")
        self.inputs: list[str] = columns.get("action") or ([columns["arm"]] if columns.get("arm") else [])
        self._features = list(self._layout.features.names) if self._layout and self._layout.features else []
        self._labelled = not columns.get("action") and bool(self.inputs)
        guessed = not self.inputs
        offered = candidates if candidates is None or self._fixed else self._candidates(candidates)
        if not self.inputs:
            raise ValueError(
                "give candidates=FILE, a table of the settings to choose from; or, to choose among the arms "
                "of the history, name their column as data.arm=COLUMN"
            )
        required = [*self.inputs, *filter(None, [self.reward, self.count, self.sd, self.period])]
        self._header = dict(zip(required, required, strict=True))
        self._table = None
        if history is not None:
            self._table = self._history(history, required, guessed)
            self._header = self._table.header
            self._check_one_task(self._table)
            if self._fixed and columns.get("time") in self._table:
                self.period = columns["time"]
            self.period = self.period or dates.period_column(self._table, [*required, *self.task])
        elif self.count and not self.period:
            self.period = self._header["period"] = "period"
        direction = columns.get("direction", "maximize")
        if offered is None and (self._layout is None or self._layout.candidates is None):
            offered = self._arms_of_history(
                bool(loaded and not choice.surrogate(loaded, direction).interpolates)
            )
        self.study = Study(model=loaded, candidates=offered, direction=direction, **settings)
        if self._table is not None and len(self._table):
            self.study.tell(self._results(self._table))

    def _results(self, table: Table) -> Results:
        """Sums that name no period are taken to have been appended batch by batch, after those that do."""
        columns = Told(self.reward, self.count, self.sd, self.period, cumulative=self._cumulative)
        results = table_results(self.study.state.options, table, columns)
        assert results.inputs is not None
        assert results.count is not None
        blank, period = np.isnan(results.period), results.period.copy()
        if blank.any() and np.median(results.count) > 1:
            arm = results.inputs[blank].groupby(self.inputs, observed=True).ngroup().to_numpy()
            period[blank] = np.fmax.reduce(period, initial=0) + 1 + dates.batches(arm)
        return replace(results, period=period)

    def _columns(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if "path" in data:
            raise ValueError("data.path is a log to train on; give the results so far as history=")
        if "arm" in data and "action" in data:
            raise ValueError("give data.arm or data.action, not both")
        layout, columns = self._layout, dict(data)
        if layout:
            if data.get("action", layout.chosen) != layout.chosen or ("arm" in data and layout.action):
                trained = f"data.action={','.join(layout.chosen)}" if layout.action else "data.arm"
                raise ValueError(f"the model was trained with {trained}, and takes the same here")
            columns = {key: value for key, value in vars(layout).items() if value is not None} | columns
            columns["action"] = layout.action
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
        ours = list(filter(None, [self.reward, self.count, self.sd, self.period, *self.task]))
        table = read_table(path, [*self.inputs, *self._features], ours)
        self.inputs = self.inputs or [name for name in table.columns if name not in ours]
        if not len(table):
            raise ValueError(f"{path} lists no candidates")
        return self._actions(table)

    def _history(self, path: Path, required: list[str], guessed: bool) -> Table:
        try:
            return read_table(path, required, [*self.task, *self._features], others=True)
        except ValueError as error:
            if guessed and "has no column" in str(error):
                advice = "Every column of the candidates is an input, unless data.action=A,B,C names them"
                raise ValueError(f"{error}. {advice}") from None
            raise

    def _actions(self, table: Table) -> pd.DataFrame:
        """The distinct actions in a table."""
        if self._layout and (self._layout.encoding or self._layout.features):
            frame = self._layout.read(table)
        elif self._labelled:
            frame = pd.DataFrame({name: table.labels(name) for name in self.inputs})
        else:
            frame = table.frame(self.inputs)
        return with_integers(frame.drop_duplicates())

    def _arms_of_history(self, separate: bool) -> pd.DataFrame:
        if self._table is None or not len(self._table) or not (self._labelled or separate):
            raise ValueError(
                f"give candidates=FILE, a table of the actions to choose from, with columns {self.inputs}"
            )
        for name in self.inputs:
            self._table.refuse_lookalikes(name, "If they do differ, list the arms in candidates=FILE")
        return self._actions(self._table)

    def _check_one_task(self, table: Table) -> None:
        for column in filter(table.__contains__, self.task):
            tasks = table.labels(column, blank=True)
            other = np.isin(tasks, [name for name in tasks.categories if name][1:])
            table.refuse(other, column, "is a second task: a history holds the results of one")

    def describe(self) -> str:
        """What was read, and what is aimed at."""
        study, options = self.study, self.study.state.options
        done, pending, failed = (study.state.pulls(state).sum() for state in (DONE, PENDING, FAILED))
        aim = "find the best" if study.objective == "best" else "do well on the way"
        left = "" if study.budget is None else f"; {max(study.budget - study.spent, 0):,} left of the budget"
        inputs = ", ".join(
            _extent(name, options.frame[name], options.offered, kind)
            for name, kind in options.encoding.columns.items()
            if name not in self._fixed
        )
        used = [
            *self.inputs,
            *self._features,
            self.reward,
            self.count,
            self.sd,
            *self.task,
            (self._periods or self._fixed) and self.period,
        ]
        unused = [name for name in self._header if name not in used]
        why = f", as these results are of {_CHOSEN[str(study.model)]}" if options.automatic else ""
        within = (
            f" Arms are compared within {self._periods:,} periods, from {self.period or 'the order of rows'}."
        )
        return (
            f"{options.offered.sum():,} candidates: {inputs}."
            + f" Not used: {', '.join(unused)}." * bool(unused)
            + f"\nModel: {study.model}{why}."
            + within * (self._periods > 1)
            + "\n"
            f"So far, {self.count or 'trials'}: {done:,} with results, {pending:,} pending, {failed:,} failed{left}.\n"
            f"Aim: {study.direction} {self.reward}; objective={study.objective} ({aim}). Intervals are 90%."
        )

    @property
    def _periods(self) -> int:
        state = self.study.state
        return len(np.unique(state.trials.period)) if state.options.surrogate.compares_periods else 0

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self.study.summary(context=self._context)

    def summary(self) -> pd.DataFrame:
        """The study's summary, best first."""
        ordered = self._summary.sort_values(self._summary.columns[-1], kind="stable")
        marks = ordered.columns[-6]  # `unlikely`, which is shown only if some result is
        ordered = ordered if ordered[marks].any() or self._fixed else ordered.drop(columns=marks)
        return ordered.rename(columns={name: self._header[name] for name in self.inputs})

    def verdict(self) -> tuple[str, float | None]:
        """The best so far in words, and the expected loss of stopping now and settling on it."""
        trials = self.study.state.trials
        if self._fixed:
            row = self.summary().iloc[0]
            named = ", ".join(
                f"{name}={row[self._header[name]]}" for name in self.inputs if name not in self._fixed
            )
            mean, low, high, _, loss = row.iloc[-5:]
            return f"Best in this context: {named}, with mean {mean:.4g} ({low:.4g} to {high:.4g}).", float(
                loss
            )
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
        table = self._table if self._table is not None and len(self._table) else None
        for column in self.task:
            if table and column in table:
                rows[column] = max(table.labels(column, blank=True).categories)
        if self.period and self.study.state.options.surrogate.compares_periods:
            rows[self.period] = dates.next_cell(table.labels(self.period, blank=True)) if table else "1"
        return rows.reindex(columns=list(self._header)).rename(columns=self._header), note

    def _split(self, batch: int | None, minimum_share: float) -> tuple[pd.DataFrame, str]:
        study = self.study
        if batch is None:
            raise ValueError(f"give batch=N: the number of {self.count} to split between the arms next")
        if study.planner is not None:
            raise ValueError("a planner chooses single trials; traffic is split without one")
        pulls = batch if study.budget is None else min(batch, max(study.budget - study.spent, 1))
        split = study.allocate(pulls, minimum_share=minimum_share).rename(self.count or self.reward)
        return split.reset_index(), f"Next, split {pulls:,} {self.count or 'trials'}:"

    def _trials(self, batch: int, minimum_share: float) -> tuple[pd.DataFrame, str]:
        study, arms = self.study, not self.study.state.options.surrogate.interpolates
        if arms and study.repeat and study.planner is None and batch > 1:
            if batch > LIMITS["candidates"]:
                raise ValueError(f"batch={batch:,} is too many rows to write: give sums, and data.count")
            split, note = self._split(batch, minimum_share)
            rows = split.index.repeat(split.pop(split.columns[-1]))
            # In random order, so that whoever works down the list does not run one arm after another.
            return split.iloc[generator(study.seed, "order").permutation(rows)].reset_index(drop=True), note
        if minimum_share:
            raise ValueError("minimum_share is for splitting traffic between arms, with no planner")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the note says so instead
            trials = self.study.ask(batch, context=self._context)
        note = "Next, try:" if len(trials) == batch else f"Only {len(trials)} more can be suggested:"
        return pd.DataFrame([trial.params for trial in trials]), note

    def readable(self, batch: pd.DataFrame) -> pd.DataFrame:
        """`batch` without the columns that are left blank, and with rows that repeat counted."""
        batch = batch.dropna(axis=1, how="all")
        if not batch.duplicated().any():
            return batch
        return batch.value_counts(dropna=False).rename("rows").reset_index(allow_duplicates=True)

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
