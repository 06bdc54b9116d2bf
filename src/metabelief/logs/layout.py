"""What a model remembers of the log that it was trained on, and the belief that it gives for new candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch

from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.shifted import ShiftedBelief
from metabelief.logs.encoding import Encoding
from metabelief.logs.features.effects import ArmFeatures
from metabelief.tables.table import Table

if TYPE_CHECKING:
    from metabelief.beliefs.base import Belief
    from metabelief.model.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """A log's columns. Beliefs always maximise: `gain` and `value` turn rewards round where need be."""

    task: str | list[str]
    reward: str
    action: list[str]  # empty where arms are local to a task
    arm: str | None
    count: str | None
    time: str | None
    direction: str
    binary: bool  # a reward is a number of successes
    encoding: Encoding | None
    candidates: pd.DataFrame | None  # the actions seen in training
    features: ArmFeatures | None = None  # of local arms
    context: dict[str, Any] | None = None  # those of `action` that cannot be chosen, each with a logged value

    @classmethod
    def of(cls, model: "Model") -> Self | None:
        """None for a model that was not trained on a log."""
        data = model.card.get("data")
        if not data:
            return None
        try:
            stored = {field.name: data[field.name] for field in fields(cls) if field.default is not None}
            stored["context"] = data.get("context")
            if data.get("features"):
                stored["features"] = ArmFeatures.from_json(data["features"])
            if stored["action"]:
                stored["encoding"] = Encoding.from_json(stored["encoding"])
                stored["candidates"] = pd.DataFrame(stored["candidates"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the model's record of its log is damaged: {error!r}") from None
        return cls(**stored)

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "encoding": self.encoding and self.encoding.to_json(),
            "features": self.features and self.features.to_json(),
            "candidates": None if self.candidates is None else self.candidates.to_dict("list"),
        }

    def read(self, table: Table, only: Sequence[str] = ()) -> pd.DataFrame:
        """The columns of `table` that say which action a row is, and the arm's features; or `only` some of them."""
        if self.encoding:
            return Encoding({name: self.encoding.columns[name] for name in only or self.action}).read(table)
        labels = pd.DataFrame({self.arm: table.labels(str(self.arm))})
        return labels.assign(**self.features.read(table)) if self.features else labels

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

    def start(
        self,
        model: "Model",
        candidates: pd.DataFrame | None = None,
        tasks: int | None = None,
        descriptions: pd.DataFrame | None = None,
    ) -> tuple["Belief", np.ndarray, pd.DataFrame]:
        """The belief before any result, each candidate's action (an arm or a point), and the candidates.

        `descriptions` has the features of each task's arms in turn, where they are not the candidates' own.
        """
        candidates = self.candidates if candidates is None else candidates
        if candidates is None:
            raise ValueError(f"this model's arms are local to a task: list them, in a column {self.arm!r}")
        if self.encoding is None or self.candidates is None:
            belief = model.belief(tasks=tasks, actions=len(candidates))
            if self.features:
                if not isinstance(belief, PooledBelief):
                    raise ValueError("data.features needs the default network, network=tabular")
                effects = self.features.effects(candidates if descriptions is None else descriptions)
                belief = ShiftedBelief(belief, torch.from_numpy(effects).reshape(-1, len(candidates)))
            return belief, np.arange(len(candidates)), candidates
        encoding = self.encoding.declaring(candidates)
        points = encoding.encode(candidates)
        if model.space.kind == "features":
            sizes: dict[str, Any] = {"levels": tuple(encoding.levels)}
            return model.belief(tasks=tasks, **sizes), points, candidates
        # Named arms keep their places; new ones take the spare places after them, whose prior is wide.
        places = {tuple(point): place for place, point in enumerate(encoding.encode(self.candidates))}
        arms = np.array([places.setdefault(tuple(point), len(places)) for point in points])
        known, room = len(self.candidates), model.space.to_json()["actions"]
        if len(places) > room:
            raise ValueError(
                f"{len(places) - known} candidates were never seen in training, and this model has room for "
                f"{room - known}: train with data.arm, which serves any number of new arms"
            )
        return model.belief(tasks=tasks), arms, candidates
