"""The rows that a study knows of: its candidates, and any other point that was tried."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.spatial import KDTree
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.core.limits import check_limit
from metabelief.logs.encoding import Encoding, Levels
from metabelief.study.inputs.frames import as_frame, check_size, plain, with_integers
from metabelief.study.inputs.space import SearchSpace
from metabelief.study.surrogates import choice
from metabelief.study.surrogates.base import Surrogate
from metabelief.study.trials import Trials
from metabelief.tables.table import read_table

LISTED_UP_TO = 5_000  # a space with no more points than this is searched as a table
_SAME = 1e-7  # of an input's range; a spreadsheet saves fewer digits than it was given


@dataclass(frozen=True, eq=False)
class Options:
    surrogate: Surrogate
    space: SearchSpace | None
    frame: pd.DataFrame
    offered: np.ndarray  # [rows] flags: which are candidates
    automatic: bool = False  # whether the study picks its own model
    amounts: bool = False  # whether results were written as money, and so are no successes
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of one outcome

    @classmethod
    def of_space(cls, surrogate: Surrogate, space: SearchSpace) -> Self:
        layout = surrogate.layout
        if layout and layout.context:
            raise ValueError(
                f"a model with contexts takes candidates, and not a space: list values of {layout.chosen}"
            )
        if layout and layout.action and set(layout.action) != set(space.inputs):
            raise ValueError(
                f"the model was trained on the inputs {layout.action}, but the space has {list(space.inputs)}"
            )
        if space.size <= LISTED_UP_TO:
            frame = space.every_point()
        elif not surrogate.interpolates:
            raise ValueError(f"{surrogate.model} is a model of separate arms: give candidates, not a space")
        else:
            frame = space.decode(np.zeros((1, len(space.inputs))))
        options = cls(surrogate, space, frame, np.ones(len(frame), bool)).checked()
        return replace(options, frame=frame[:0], offered=np.zeros(0, bool)) if options.endless else options

    @classmethod
    def of_candidates(cls, surrogate: Surrogate | None, candidates: Any, direction: str | None) -> Self:
        """With no `surrogate`, they take the one that suits the candidates."""
        if surrogate:
            frame = candidate_frame(surrogate, candidates)
        elif candidates is None:
            raise ValueError("give the candidates to choose from, or a space")
        else:
            frame = candidate_frame(None, candidates)
        offered = np.ones(len(frame), bool)
        first = surrogate or choice.shipped(
            choice.fitting_model(frame, offered, Trials.pending([]), False), direction
        )
        return cls(first, None, frame, offered, automatic=surrogate is None).checked()

    def fitting(self, done: Trials) -> Self:
        """These options with the model that suits the results, if the study picks its own."""
        if not self.automatic:
            return self
        name = choice.fitting_model(self.frame, self.offered, done, self.amounts)
        if name == self.surrogate.model.source:
            return self
        return replace(self, surrogate=choice.shipped(name, self.surrogate.direction))

    def checked(self) -> Self:
        """Itself, once the model has accepted its rows."""
        check_limit(self.surrogate.row_limit, len(self.frame))
        if not len(self.start[1]):
            raise ValueError("there are no candidates")
        if not self.surrogate.interpolates:
            repeated = np.flatnonzero(self.twin != np.arange(len(self.frame)))
            if len(repeated):
                raise ValueError(f"the arm {self.params(repeated[:1])[0]} is among the candidates twice")
        return self

    @property
    def endless(self) -> bool:
        """Whether suggestions come from the space itself, and not from a list of its points."""
        return self.space is not None and self.space.size > LISTED_UP_TO

    @cached_property
    def encoding(self) -> Encoding:
        if self.space:
            return self.space.encoding
        return Encoding.fit(self.frame) if self.automatic else self.surrogate.encoding(self.frame)

    @cached_property
    def start(self) -> tuple[Belief, np.ndarray]:
        """The belief before any result, and each row's action."""
        points = (
            self._points if self.space else self.surrogate.spread(self.frame, self.encoding, self._points)
        )
        return self.surrogate.start(self.frame, self.encoding, points)

    @cached_property
    def inside(self) -> np.ndarray:
        """[rows] flags on those that lie in the space, if there is one."""
        return self.space.contains(self._points) if self.space else np.ones(len(self.frame), bool)

    @cached_property
    def _points(self) -> np.ndarray:
        return self.encoding.encode(self.frame)

    @cached_property
    def twin(self) -> np.ndarray:
        """[rows] the first row with the same inputs."""
        return _first_alike(self._points)

    @cached_property
    def _index(self) -> tuple[np.ndarray, KDTree]:
        firsts = np.unique(self.twin)
        return firsts, KDTree(self._points[firsts], balanced_tree=False)

    def params(self, rows: np.ndarray) -> list[dict[str, Any]]:
        table = self.frame.take(rows).to_numpy(object).tolist()
        return [dict(zip(self.frame.columns, values, strict=True)) for values in table]

    def labels(self) -> pd.Index:
        """The candidates' inputs, as an index."""
        inputs = self.frame.loc[
            self.offered, [name for name in self.encoding.columns if name not in self.surrogate.context]
        ]
        return pd.MultiIndex.from_frame(inputs) if inputs.shape[1] > 1 else pd.Index(inputs.iloc[:, 0])

    def find(self, points: np.ndarray) -> np.ndarray:
        """The first row with each of these encoded inputs, or −1."""
        firsts, tree = self._index
        nearest = tree.query(points, p=np.inf, distance_upper_bound=_SAME)[1]
        return np.append(firsts, -1)[nearest]

    def undeclared(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each input that has levels, flags on the rows whose level is not one of them."""
        flags = {}
        for name, kind in self.encoding.columns.items():
            if isinstance(kind, Levels):
                flags[name] = kind.declaring(frame[name]).encode(name, frame[name]) >= len(kind.names)
        return flags

    def including(self, frame: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """These options with the rows of `frame` among them, and the first row that matches each."""
        points = self.encoding.encode(frame)
        first, alike = np.unique(_first_alike(points), return_inverse=True)
        rows = self.find(points[first])[alike]
        new = np.flatnonzero(rows < 0)
        if not len(new):
            return self, rows
        firsts, place = np.unique(_first_alike(points[new]), return_inverse=True)
        rows[new] = len(self.frame) + place
        grown = self.extended(frame if len(firsts) == len(frame) else frame.iloc[new[firsts]], offered=False)
        if self.space:  # its encoding is fixed, so the rows that were there need not be encoded again
            vars(grown)["_points"] = np.concatenate([self._points, points[new[firsts]]])
        return grown.checked(), rows

    def extended(self, frame: pd.DataFrame, *, offered: bool) -> Self:
        if not self.space:
            frame = plain(frame.reindex(columns=self.frame.columns))
            numeric = [name for name, kind in self.encoding.columns.items() if not isinstance(kind, Levels)]
            frame[numeric] = with_integers(frame[numeric].apply(pd.to_numeric))
        joined = pd.concat([self.frame, frame], ignore_index=True)
        return replace(self, frame=joined, offered=np.append(self.offered, np.full(len(frame), offered)))

    def offering(self, candidates: Any) -> Self:
        """These options with more candidates."""
        if self.space:
            raise ValueError("a study over a space has no candidates to add to: assign a wider study.space")
        frame = candidate_frame(self.surrogate, candidates, list(self.encoding.columns))
        self.encoding.declaring(frame).encode(frame)
        grown = self.extended(frame, offered=True)
        twins = grown.twin[len(self.frame) :]
        tried = np.isin(twins, np.flatnonzero(~self.offered))  # these have a row already
        offered = grown.offered.copy()
        offered[twins[tried]] = True
        keep = np.append(np.ones(len(self.frame), bool), ~tried)
        return replace(self, frame=grown.frame[keep].reset_index(drop=True), offered=offered[keep]).checked()


def _first_alike(points: np.ndarray) -> np.ndarray:
    if len(points) < 2:
        return np.arange(len(points))
    cells = hash_array((points + 0.0).ravel()).reshape(points.shape)  # adding zero turns −0 into 0
    group = pd.factorize(cells @ (hash_array(np.arange(1, points.shape[1] + 1)) | 1))[0]  # by a 64-bit hash
    return np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))[group]


def candidate_frame(surrogate: Surrogate | None, given: Any, inputs: list[str] | None = None) -> pd.DataFrame:
    """Candidates from a file, a frame, an array or a list."""
    layout = surrogate.layout if surrogate else None
    if surrogate and given is None:
        return plain(with_integers(surrogate.known_candidates()))
    if layout and (inputs is None or layout.context):
        inputs = list(layout.chosen or [str(layout.arm)])
    if isinstance(given, Path) or (isinstance(given, str) and Path(given).suffix and Path(given).is_file()):
        table = read_table(given, inputs or [], others=True)
        given = table.frame()
        if layout and (layout.encoding or layout.features):
            given = given.assign(**layout.read(table, layout.chosen))
        given = with_integers(given)
    elif isinstance(given, str) and inputs is None:
        raise ValueError(f"no such file: {given}")
    given = given.detach().cpu().numpy() if isinstance(given, Tensor) else given
    if inputs is None:
        first = given[0] if isinstance(given, list | tuple | np.ndarray) and len(given) else None
        width = len(first) if isinstance(first, list | tuple | np.ndarray) else 0
        inputs = [f"x{column}" for column in range(width)] or [str(getattr(given, "name", None) or "arm")]
    check_size(given)
    frame = as_frame(given, inputs)
    if frame.empty:
        raise ValueError("there are no candidates")
    if not frame.columns.is_unique:
        raise ValueError(
            f"the candidates have two columns named {frame.columns[frame.columns.duplicated()][0]!r}"
        )
    return plain(frame.assign(**layout.context) if layout and layout.context else frame)
