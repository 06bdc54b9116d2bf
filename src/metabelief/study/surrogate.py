"""A model as a study uses it: a table's rows become actions, and outcomes become gains to maximise."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.core.features import Features
from metabelief.core.tabular import Tabular
from metabelief.logs.encoding import Encoding, Levels, Number
from metabelief.logs.layout import Layout
from metabelief.model.folder import load
from metabelief.model.model import Model


class Surrogate:
    """Serves a model trained on logs, a model of a bandit prior, or one of a prior over functions."""

    def __init__(self, model: str | Path | Model, direction: str | None) -> None:
        if not isinstance(model, str | Path | Model):
            raise ValueError(f"model must be a shipped model's name, a folder or a Model; got {model!r}")
        self.model = load(model)
        self.layout = Layout.of(self.model)
        space = self.model.space
        if isinstance(space, Tabular) and (space.states > 1 or space.payoffs is not None):
            raise ValueError(f"{self.model} has states or known payoffs, as in an MDP; use it with a planner")
        if isinstance(space, Features) and (space.classes or space.contexts or space.actions):
            other = "an ActiveLearner" if space.classes else "a planner, with its belief"
            raise ValueError(f"{self.model} is not a model of a bandit or a function; use it with {other}")
        self.bandit = isinstance(space, Tabular)
        self.direction = self._direction(direction)
        self._sign = 1 if self.direction == "maximize" else -1

    def _direction(self, given: str | None) -> str:
        if given not in (None, "maximize", "minimize"):
            raise ValueError(f"direction must be 'maximize' or 'minimize'; got {given!r}")
        if self.layout:
            if given not in (None, self.layout.direction):
                raise ValueError(f"the model was trained to {self.layout.direction}, so it cannot {given}")
            return self.layout.direction
        if given is None and not self.bandit:
            raise ValueError("direction is required: 'maximize' or 'minimize'")
        return given or "maximize"

    @property
    def unit_free(self) -> bool:
        """Whether the model takes any inputs, each scaled to its range."""
        space = self.model.space
        return self.layout is None and isinstance(space, Features) and space.max_inputs is not None

    @property
    def successes(self) -> bool:
        """Whether an outcome is a number of successes."""
        if self.layout:
            return self.layout.binary
        space = self.model.space
        return isinstance(space, Tabular) and space.values.tolist() == [0, 1]

    def known_candidates(self) -> pd.DataFrame:
        """The actions that the model itself knows of."""
        if self.layout and self.layout.candidates is not None:
            return self.layout.candidates
        if not self.layout and isinstance(self.model.space, Tabular) and not self.model.space.exchangeable:
            return pd.DataFrame({"arm": range(self.model.space.actions)})
        raise ValueError("give the candidates to choose from" + ("" if self.bandit else ", or a space"))

    def encoding(self, frame: pd.DataFrame) -> Encoding:
        """The columns of `frame` that tell one action from another, and how."""
        if self.layout and self.layout.encoding:
            return self.layout.encoding.declaring(frame)
        if not self.bandit:
            return Encoding.fit(frame)
        names = [self.layout.arm] if self.layout and self.layout.arm in frame.columns else frame.columns
        return Encoding({str(name): Levels(()) for name in names}).declaring(frame)

    def start(self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray) -> tuple[Belief, np.ndarray]:
        """The belief before any result, and each row's action: an arm's id, or a point."""
        space = self.model.space
        if self.layout:
            return self.layout.start(self.model, frame[list(encoding.columns)])[:2]
        if isinstance(space, Tabular):
            space = space.resized(actions=len(frame))
            if not space.real:  # the prior still describes the outcomes; only what each is worth changes
                space = replace(space, rewards=(self._sign * space.values + 0.0).tolist())
            return self.model.network.belief(space, None), np.arange(len(frame))
        belief = self.model.belief(inputs=len(encoding.columns), levels=encoding.levels)
        if self.unit_free:
            return belief, points
        unscaled = {
            name: Number(0, 1) if isinstance(kind, Number) else kind
            for name, kind in encoding.columns.items()
        }
        return belief, Encoding(unscaled).encode(frame)

    def gain(self, outcome: np.ndarray, count: np.ndarray) -> np.ndarray:
        return self.layout.gain(outcome, count) if self.layout else self._sign * outcome

    def value(self, gain: Any) -> np.ndarray:
        """A mean gain in the user's terms."""
        return self.layout.value(np.asarray(gain)) if self.layout else self._sign * np.asarray(gain)

    @cached_property
    def fingerprint(self) -> str:
        return self.model.fingerprint
