"""Active learning: which rows of a pool to label next."""

import warnings
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.arrays import numbers, whole
from metabelief.core.limits import LIMITS, check_limit
from metabelief.core.problem import Problem
from metabelief.core.runtime.locks import synchronized
from metabelief.core.seeds import generator
from metabelief.core.spaces.features import Features
from metabelief.logs.encoding import Encoding, Number
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.planners import base as planners
from metabelief.planners.points import choose
from metabelief.study.inputs.frames import check_size
from metabelief.study.inputs.tails import with_light_tails
from metabelief.study.study import Exhausted, lasting_seed

_OPEN, _PENDING, _FAILED = -1, -2, -3  # a row's mark; from 0 up, it is the row's class


class ActiveLearner:
    """Chooses rows of `pool` to label, and predicts from the labels so far.

    Args:
        pool: an array with a row for each item, or a DataFrame, whose text columns are categories. A row's id
            is its position in an array or its index in a DataFrame, and never changes.
        classes: every label, those not yet seen included.
        planner: a name or a Planner, such as "entropy", "bald" or "epig", in place of the default.
    """

    def __init__(
        self,
        pool: Any,
        *,
        classes: Iterable[Any],
        model: str | Path | Model = "classifiers",
        planner: str | planners.Planner | None = None,
        seed: int | None = 0,
    ) -> None:
        self.seed = lasting_seed(seed)
        self.planner = None if planner is None else planners.planner(planner)
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            raise ValueError(
                f"classes must list the labels, as in range(10) or ['cat', 'dog']; got {classes!r}"
            )
        check_limit("classes", len(classes) if isinstance(classes, Sized) else 0)
        self.classes = pd.Index(list(classes))
        if len(self.classes) < 2 or not self.classes.is_unique or self.classes.hasnans:
            raise ValueError(
                f"classes must be two or more different labels; got {self.classes[:20].tolist()}"
            )
        frame = _frame("pool", pool)
        self.ids = frame.index
        if frame.empty or not self.ids.is_unique:
            raise ValueError(
                "the pool is empty" if frame.empty else "the pool's index repeats an id: reset_index it"
            )
        loaded = load(model)
        if not loaded.space.require(Features, "an ActiveLearner").classes:
            raise ValueError(f"{loaded} is not a model of class labels, as 'classifiers' is")
        loaded.space.resized(inputs=frame.shape[1], classes=len(self.classes))  # refuses before the slow part
        kinds = Encoding.fit(frame).columns.items()
        linear = Encoding({name: _linear(kind) if isinstance(kind, Number) else kind for name, kind in kinds})
        self._encoding = with_light_tails(linear, frame)
        self._points = self._encoding.encode(frame)
        start = loaded.belief(inputs=frame.shape[1], levels=self._encoding.levels, classes=len(self.classes))
        self._marks = np.full(len(frame), _OPEN)
        self.belief = self._start = cast(FeatureBelief, start)

    @synchronized
    def ask(self, n: int = 1) -> np.ndarray:
        """The ids of `n` rows to label. They are pending, and not asked again, until they are told."""
        check_limit("batch", whole("n", n))
        rows = np.flatnonzero(self._marks == _OPEN)
        if not len(rows):
            raise Exhausted("the pool is exhausted: every row is labelled, is pending or has failed")
        if len(rows) < n:
            warnings.warn(f"only {len(rows)} of the {n} rows asked for are left in the pool", stacklevel=2)
        step = len(self._marks) - len(rows)
        chosen = choose(
            self.planner,
            self.belief,
            self._points[rows],
            min(n, len(rows)),
            problem=Problem(horizon=LIMITS["candidates"], objective="learn"),
            step=step,
            pending=self._points[self._marks == _PENDING],
            failed=self._points[self._marks == _FAILED],
            seed=generator(self.seed, "ask", step),
        )
        self._marks[rows[chosen]] = _PENDING
        return self.ids[rows[chosen]].to_numpy()

    @synchronized
    def tell(self, ids: Any, labels: Any = None, *, failed: bool = False) -> None:
        """Record the labels of rows, asked for or not. A new label replaces the row's old one.

        `failed` says that the rows could not be labelled, and they are not asked again.
        """
        rows, marks = _positions("id", ids, self.ids, "in the pool"), self._marks.copy()
        if (labels is None) != bool(failed):
            raise ValueError("give either the labels or failed=True")
        known = f"among the classes, {self.classes[:20].tolist()}"
        if np.asarray(labels).dtype == bool and self.classes.dtype.kind in "iuf":
            labels = np.asarray(labels, int)
        told = np.full(len(rows), _FAILED) if failed else _positions("label", labels, self.classes, known)
        if len(told) != len(rows):
            raise ValueError(f"there are {len(rows)} id(s) but {len(told)} label(s)")
        marks[rows] = told
        if (marks[rows] != told).any():
            raise ValueError(
                f"the id {self.ids[rows[marks[rows] != told]].tolist()[0]!r} has two different labels"
            )
        labelled = marks >= 0
        self.belief = self._start.update(action=self._points[labelled], reward=marks[labelled])
        self._marks = marks

    def labels(self) -> pd.Series:
        """The labels so far, by id."""
        labelled = self._marks >= 0
        return pd.Series(self.classes[self._marks[labelled]], self.ids[labelled], name="label")

    def predict_proba(self, rows: Any = None) -> np.ndarray:
        """[rows, classes] chances, in the order of `classes`. By default, for the pool."""
        points = self._points
        if rows is not None:
            frame, names = _frame("rows", rows), list(self._encoding.columns)
            if not isinstance(rows, pd.DataFrame):
                if frame.shape[1] != len(names):
                    raise ValueError(f"a row has {frame.shape[1]} features, but the pool's have {len(names)}")
                frame.columns = pd.Index(names)
            points = self._encoding.encode(frame)
        inputs = self.belief.space.read_inputs(None, state=None, action=points)
        return self.belief.labels(*inputs).probs[0].numpy()

    def predict(self, rows: Any = None) -> np.ndarray:
        """The likeliest class of each row."""
        return self.classes[self.predict_proba(rows).argmax(-1)].to_numpy()


def _linear(scale: Number) -> Number:
    """The column's range, with a constant column in the middle of its own."""
    if scale.low < scale.high:
        return Number(scale.low, scale.high)
    margin = max(abs(scale.low), 1.0) * 1e3  # so that other values, met later, barely count
    return Number(scale.low - margin, scale.low + margin)


def _frame(name: str, rows: Any) -> pd.DataFrame:
    """Rows as a frame. Images and the like are flattened."""
    check_size(rows)
    if not isinstance(rows, pd.DataFrame):
        array = numbers(name, rows).numpy()
        if array.ndim < 2:
            raise ValueError(f"{name} must have shape [rows, features]; got {list(array.shape)}")
        rows = pd.DataFrame(array.reshape(len(array), np.prod(array.shape[1:])))
    if not rows.columns.is_unique:
        raise ValueError(f"{name} has two columns named {rows.columns[rows.columns.duplicated()][0]!r}")
    return rows.rename(columns=str).infer_objects()


def _positions(name: str, given: Any, known: pd.Index, where: str) -> np.ndarray:
    given = given.tolist() if hasattr(given, "tolist") else given
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    positions = known.get_indexer(pd.Index(values))
    if (positions < 0).any():
        raise ValueError(f"the {name} {values[positions.argmin()]!r} is not {where}")
    return positions
