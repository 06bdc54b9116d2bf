"""Choosing for today's context. Candidates are stored beside one logged context, which today's replaces."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from metabelief.core.problem import Problem
from metabelief.study import estimates
from metabelief.study.inputs.frames import as_frame, plain, with_integers
from metabelief.study.options import Options
from metabelief.study.state import State
from metabelief.study.suggestions import Request
from metabelief.study.surrogates.contextual import ContextualSurrogate, DrawnMeans
from metabelief.study.trials import Trials
from metabelief.tables.table import read_table


def today(state: State, context: Any) -> State | None:
    """The candidates in this context, with the study's belief and no trials. None for a model without contexts."""
    options, layout = state.options, state.options.surrogate.layout
    if not layout or not layout.context:
        if context is not None:
            raise ValueError("this model takes no context: train one with data.context")
        return None
    names = list(layout.context)
    if context is None:
        raise ValueError(f"give today's context, as context=, with a value for each of {names}")
    if isinstance(context, Path) or (isinstance(context, str) and Path(context).is_file()):
        rows = layout.read(read_table(context, names), names)
    elif isinstance(context, pd.Series | dict):
        rows = as_frame(dict(context), names)
    else:
        rows = as_frame(
            context
            if isinstance(context, pd.DataFrame) or np.ndim(context) > 1
            else [np.ravel(np.array(context, object))],
            names,
        )
    if missing := [name for name in names if name not in rows]:
        raise ValueError(f"the context lacks {missing[0]!r}; it needs {names}")
    if len(rows) != 1:
        raise ValueError(f"the context has {len(rows)} rows, and must have one: that of the next decision")
    values = {str(name): column.iloc[0] for name, column in with_integers(plain(rows[names])).items()}
    frame = plain(options.frame[options.offered].assign(**values))
    view = State(replace(options, frame=frame, offered=np.ones(len(frame), bool)), Trials.pending([]))
    vars(view)["fit"] = state.fit
    return view


def summary(view: State, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """The statistics of today's candidates. Past trials had other contexts, so they are not counted by row."""
    means = cast(DrawnMeans, view.fit.means(view.actions, rng))
    vars(view)["broken"] = ~means.eligible  # so that they cannot be the best
    statistics = estimates.summary(view, level, rng).loc[:, "mean":]
    statistics.insert(0, "covered", means.covered)
    return statistics


@dataclass(frozen=True)
class ContextualRequest(Request):
    """By default Thompson sampling, among the candidates that the log supports in this context, if there are any."""

    today: State

    def trials(self, n: int, count: int) -> tuple[Options, np.ndarray]:
        if count > 1:
            raise ValueError("a model with contexts takes one result a trial: leave `count` out")
        places, worlds = self._supported()
        if self.planner is None:
            chosen = worlds[self.rng.integers(len(worlds), size=n)].argmax(1)
        else:
            chosen = np.array([self._planned(places) for _ in range(n)])
        return self.state.options.including(self.today.options.frame.iloc[places[chosen]])

    def split(self, n: int, minimum_share: float = 0.0, count: int = 1) -> np.ndarray:
        """In proportion to each candidate's chance of being the best."""
        floor, size = int(np.ceil(minimum_share * n - 1e-9)), self.open.sum()
        if not 0 <= minimum_share * size <= 1 + 1e-9:
            raise ValueError(
                f"minimum_share must be from 0 to 1/{size}, for {size} candidates; got {minimum_share}"
            )
        (places, worlds), split = self._supported(), self.open * min(floor, n // size)
        chances = np.bincount(worlds.argmax(1), minlength=len(places)) / len(worlds)
        split[np.flatnonzero(self.state.options.offered)[places]] += self.rng.multinomial(
            n - split.sum(), chances
        )
        return split

    @property
    def _surrogate(self) -> ContextualSurrogate:
        return cast(ContextualSurrogate, self.state.options.surrogate)

    def _supported(self) -> tuple[np.ndarray, np.ndarray]:
        """Places among the candidates, and [worlds, places] draws of their mean gains."""
        places = np.flatnonzero(self.open[self.state.options.offered])
        means = self._surrogate.means(self.state.fit.belief, self.today.actions[places], self.rng)
        return places[means.eligible], means.worlds[:, means.eligible]

    def _planned(self, places: np.ndarray) -> int:
        """Which of these is nearest to the action that the study's planner takes."""
        assert self.planner
        context, actions = self._surrogate.inputs(self.today.actions[places])
        agent = self.planner.start(Problem(horizon=self._problem(1).horizon), seed=self.rng)
        wanted = np.ravel(agent.act(self.state.fit.belief, state=context[0], step=len(self.state.trials)))
        points = actions.reshape(len(places), -1).numpy()
        return int((np.abs(points - wanted) / np.ptp(points, axis=0).clip(1e-100)).sum(1).argmin())
