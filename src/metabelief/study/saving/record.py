"""A study on disk: one JSON file. It is data, and opening it imports and runs nothing that it names."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from metabelief.core import catalog
from metabelief.core.runtime.files import read_versioned, write_text
from metabelief.model.model import Model
from metabelief.planners.base import Planner, planner
from metabelief.study.inputs.frames import plain
from metabelief.study.inputs.space import SearchSpace, read_bounds
from metabelief.study.options import Options
from metabelief.study.results import check_outcomes
from metabelief.study.state import State
from metabelief.study.surrogates import choice
from metabelief.study.surrogates.base import Surrogate
from metabelief.study.trials import STATES, Trials

FORMAT = 2
Cell = int | float | str | bool | None
Whole = Annotated[int, Field(ge=0, le=2**53)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class ModelRecord(_Part):
    source: str | None  # a shipped name or an absolute folder; None for a model that was never saved
    relative: str | None  # the folder as seen from the file, for when the two move together
    fingerprint: str

    @classmethod
    def of(cls, surrogate: Surrogate, path: Path) -> Self:
        source, relative = surrogate.model.source, None
        if source and Path(source).anchor == path.anchor:
            relative = os.path.relpath(source, path.parent)
        return cls(source=source, relative=relative, fingerprint=surrogate.model.fingerprint)

    def open(self, path: Path, direction: str) -> Surrogate:
        if self.source in catalog.shipped_models():
            surrogate = choice.surrogate(self.source, direction)
            if surrogate.model.fingerprint != self.fingerprint:
                warnings.warn(
                    f"the shipped model {self.source!r} has changed since {path} was saved", stacklevel=4
                )
            return surrogate
        folders = [path.parent / folder for folder in (self.relative, self.source) if folder]
        for folder in filter(Path.is_dir, folders):
            surrogate = choice.surrogate(folder, direction)
            if surrogate.model.fingerprint == self.fingerprint:
                return surrogate
        why = f"is no longer in {self.source}" if self.source else "was never saved"
        raise ValueError(f"its model {why}; pass the one to go on with as model=")


class PlannerRecord(_Part):
    name: str
    settings: dict[str, Any] | None  # None for a user's own planner, which a file may not bring to life

    @classmethod
    def of(cls, made: Planner) -> Self:
        origin = catalog.origin(made)
        if origin["name"] in catalog.names("planner"):
            return cls(**origin)
        return cls(name=type(made).__name__, settings=None)

    def open(self) -> Planner:
        if self.settings is None or self.name not in catalog.names("planner"):
            raise ValueError(f"its planner, {self.name!r}, is not built in; pass it as planner=")
        if ".py:" in json.dumps(self.settings):
            raise ValueError("its planner's settings name a Python file; pass the planner as planner=")
        return planner(self.name, **self.settings)


class TrialsRecord(_Part):
    row: list[Whole]
    state: list[Literal["pending", "done", "failed"]]
    value: list[float | None]
    count: list[Whole]
    sd: list[NonNegativeFloat | None]
    period: list[float | None]


class Record(_Part):
    format: int = FORMAT
    model: ModelRecord
    automatic: bool
    amounts: bool
    planner: PlannerRecord | None
    direction: Literal["maximize", "minimize"]
    objective: Literal["best", "total"]
    budget: PositiveInt | None
    repeat: bool
    seed: NonNegativeInt
    period: float | None
    space: dict[str, Any] | None
    bounds: list[float | None] | None = None
    rows: dict[str, list[Cell]]
    offered: list[bool]
    trials: TrialsRecord

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        trials = self.trials
        if {len(column) for column in self.rows.values()} != {len(self.offered)}:
            raise ValueError("the columns of its rows differ in length")
        if len({len(column) for _, column in trials}) > 1 or max(trials.row, default=-1) >= len(self.offered):
            raise ValueError("its trials do not fit its rows")
        if any(
            (state == "done") == (value is None)
            for state, value in zip(trials.state, trials.value, strict=True)
        ):
            raise ValueError("a trial must have a value if, and only if, it is done")
        return self

    @classmethod
    def of(cls, state: State, path: Path, planner: Planner | None, **settings: Any) -> Self:
        options, trials = state.options, state.trials
        return cls(
            model=ModelRecord.of(options.surrogate, path),
            automatic=options.automatic,
            amounts=options.amounts,
            planner=PlannerRecord.of(planner) if planner else None,
            direction=options.surrogate.direction,  # type: ignore[arg-type]
            space=options.space.to_json() if options.space else None,
            bounds=[end if np.isfinite(end) else None for end in options.bounds],
            rows={str(name): _cells(values) for name, values in options.frame.items()},
            offered=options.offered.tolist(),
            trials=TrialsRecord(
                row=trials.row.tolist(),
                state=np.array(STATES)[trials.state].tolist(),
                value=_cells(pd.Series(trials.value)),
                count=trials.count.tolist(),
                sd=_cells(pd.Series(trials.sd)),
                period=_cells(pd.Series(trials.period)),
            ),
            **settings,
        )

    def state(self, path: Path, model: str | Path | Model | None) -> State:
        surrogate = (
            self.model.open(path, self.direction)
            if model is None
            else choice.surrogate(model, self.direction)
        )
        frame = pd.DataFrame(self.rows, dtype=object)
        space = None if self.space is None else SearchSpace.from_json(self.space).remembering(frame)
        options = Options(
            surrogate,
            space,
            space.check(frame) if space else plain(frame),
            np.array(self.offered, bool),
            self.automatic and model is None,
            self.amounts,
            read_bounds(self.bounds),
        )
        saved = self.trials
        trials = Trials(
            np.array(saved.row, np.int64),
            np.array([STATES.index(state) for state in saved.state], np.int64),
            np.array(saved.value, np.float64),
            np.array(saved.count, np.int64),
            np.array(saved.sd, np.float64),
            np.array(saved.period, np.float64),
        )
        check_outcomes(options, trials.value, trials.count)
        return State(options.checked() if len(frame) or not options.endless else options, trials).checked()

    def continues(self, other: "Record") -> bool:
        """Whether the two can be copies of one study."""
        return (self.direction, set(self.rows)) == (other.direction, set(other.rows))


def _cells(values: pd.Series) -> list[Any]:
    return values.astype(object).where(values.notna(), None).tolist()


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It had no periods and no sds, and its study keeps the model that it names."""
    trials = content.get("trials")
    if isinstance(trials, dict) and isinstance(trials.get("row"), list):
        trials |= dict.fromkeys(("sd", "period"), [None] * len(trials["row"]))
    return content | {"format": FORMAT, "automatic": False, "amounts": False, "period": None}


def read(path: Path) -> Record:
    content = read_versioned(path, "study file", FORMAT)
    try:
        return Record.model_validate(_from_format_1(content) if content["format"] == 1 else content)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(
            f"{path} is a damaged study file: {'.'.join(map(str, first['loc']))} {first['msg']}"
        ) from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other programs from saving to `path`."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; a study is saved as one file, such as {path / 'study.json'}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=30):
            yield
    except Timeout:
        raise ValueError(f"another process has been writing {path} for 30 seconds") from None


def write(record: Record, path: Path) -> None:
    lines = (
        f" {json.dumps(key)}: {json.dumps(part, ensure_ascii=False)}"
        for key, part in record.model_dump().items()
    )
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
