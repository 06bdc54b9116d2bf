"""What a model remembers of the log that it was trained on, and the belief that it gives for new candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.base import Belief
from metabelief.beliefs.shifted import ShiftedBelief
from metabelief.logs.encoding import Encoding
from metabelief.logs.features.effects import ArmFeatures
from metabelief.tables.cells import label
from metabelief.tables.table import Table

if TYPE_CHECKING:
    from metabelief.model.model import Model

Start = tuple[Belief, np.ndarray]  # the belief before any result, and each candidate's action


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout(ABC):
    """A log's columns. Beliefs always maximise: `gain` and `value` turn rewards round where need be."""

    task: str | list[str]
    reward: str
    time: str | None
    direction: str
    count: str | None = None
    binary: bool = False  # a reward is a number of successes
    action: list[str] = field(default_factory=list)  # empty where arms are local to a task
    encoding: Encoding | None = None
    candidates: pd.DataFrame | None = None  # the actions seen in training
    arm: str | None = None
    features: ArmFeatures | None = None  # of local arms
    context: dict[str, Any] | None = None  # those of `action` that cannot be chosen, each with a logged value

    @staticmethod
    def of(model: "Model") -> "Layout | None":
        """None for a model that was not trained on a log."""
        data = model.card.get("data")
        if not data:
            return None
        try:
            data = {"features": None, "context": None} | data  # which older cards lack
            stored = {field.name: data[field.name] for field in fields(Layout)}
            stored["features"] = ArmFeatures.from_json(data["features"]) if data["features"] else None
            if data["action"]:
                stored["encoding"] = Encoding.from_json(data["encoding"])
                stored["candidates"] = pd.DataFrame(data["candidates"])
            return (LocalArms if data["arm"] else _SHARED[model.space.kind])(**stored)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the model's record of its log is damaged: {error!r}") from None

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "encoding": self.encoding and self.encoding.to_json(),
            "features": self.features and self.features.to_json(),
            "candidates": None if self.candidates is None else self.candidates.to_dict("list"),
        }

    @property
    def chosen(self) -> list[str]:
        """The columns of `action` that are not a context."""
        return [name for name in self.action if name not in (self.context or ())]

    def gain(self, reward: Any, count: Any = 1) -> Any:
        """A reward, summed over `count` pulls, as something to maximise."""
        return reward if self.direction == "maximize" else self.binary * count - reward

    def value(self, mean: Any) -> Any:
        """A belief's mean reward in the log's own terms."""
        return self.gain(mean)

    @abstractmethod
    def read(self, table: Table, only: Sequence[str] = ()) -> pd.DataFrame:
        """The columns of `table` that say which action a row is, and the arm's features; or `only` some of them."""

    @abstractmethod
    def describe(self, cells: int) -> str:
        """The actions of a log with so many pairs of task and action, in words."""

    @abstractmethod
    def start(
        self,
        model: "Model",
        candidates: pd.DataFrame,
        tasks: int | None = None,
        descriptions: pd.DataFrame | None = None,
    ) -> Start:
        """`descriptions` has the features of each task's arms in turn, where they are not the candidates' own."""


class LocalArms(Layout):
    """An arm's label means nothing outside its task, so an action is a position among the candidates."""

    def read(self, table: Table, only: Sequence[str] = ()) -> pd.DataFrame:
        labels = pd.DataFrame({self.arm: table.labels(str(self.arm))})
        return labels.assign(**self.features.read(table)) if self.features else labels

    def describe(self, cells: int) -> str:
        return f"{cells:,} arms" + (f" ({self.features.describe()})" if self.features else "")

    def start(
        self, model: "Model", candidates: pd.DataFrame, tasks: int | None = None, descriptions: Any = None
    ) -> Start:
        belief = model.belief(tasks=tasks, actions=len(candidates))
        if self.features:
            effects = self.features.effects(candidates if descriptions is None else descriptions)
            belief = ShiftedBelief.of(belief, torch.from_numpy(effects).reshape(-1, len(candidates)))
        return belief, np.arange(len(candidates))


class SharedActions(Layout):
    """Actions mean the same in every task. The model takes each as a point, on its encoding's scales."""

    encoding: Encoding
    candidates: pd.DataFrame

    def read(self, table: Table, only: Sequence[str] = ()) -> pd.DataFrame:
        return Encoding({name: self.encoding.columns[name] for name in only or self.action}).read(table)

    def describe(self, cells: int) -> str:
        kinds = zip(self.action, self.encoding.levels, strict=True)
        columns = (f"{name}: {f'{levels:,} levels' if levels else 'a number'}" for name, levels in kinds)
        return f"{len(self.candidates):,} actions ({', '.join(columns)})"

    def start(
        self, model: "Model", candidates: pd.DataFrame, tasks: int | None = None, descriptions: Any = None
    ) -> Start:
        encoding = self.encoding.declaring(candidates)
        sizes: dict[str, Any] = {"levels": tuple(encoding.levels)}
        return model.belief(tasks=tasks, **sizes), encoding.encode(candidates)


class NamedArms(SharedActions):
    """The model takes each as an arm. Known ones keep their places; new ones take spare places, whose prior is wide."""

    def start(
        self, model: "Model", candidates: pd.DataFrame, tasks: int | None = None, descriptions: Any = None
    ) -> Start:
        encoding = self.encoding.declaring(candidates)
        places = {tuple(point): place for place, point in enumerate(encoding.encode(self.candidates))}
        arms = [places.setdefault(tuple(point), len(places)) for point in encoding.encode(candidates)]
        known, room = len(self.candidates), model.space.to_json()["actions"]
        if len(places) > room:
            raise ValueError(
                f"{len(places) - known} candidates were never seen in training, and this model has room for "
                f"{room - known}: train with data.arm, which serves any number of new arms"
            )
        return model.belief(tasks=tasks), np.array(arms)


class ActionsInContext(SharedActions):
    """The model takes the log's own units. A point is a context and then an action."""

    def start(
        self, model: "Model", candidates: pd.DataFrame, tasks: int | None = None, descriptions: Any = None
    ) -> Start:
        self.encoding.encode(candidates)  # refuses a name that the log never had
        kinds = zip(self.action, self.encoding.levels, strict=True)
        rows = candidates.assign(**{name: candidates[name].map(label) for name, levels in kinds if levels})
        context, action = model.space.state.read("context", rows), model.space.action.read("action", rows)
        return model.belief(tasks=tasks), torch.cat([context, action.reshape(len(rows), -1)], 1).numpy()


_SHARED = {"features": SharedActions, "tabular": NamedArms, "parts": ActionsInContext}  # by the model's space
