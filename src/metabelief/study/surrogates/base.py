"""A model as a study uses it: a table's rows become actions, and outcomes become gains to maximise."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.logs.encoding import Encoding
from metabelief.logs.layout import Layout
from metabelief.model.model import Model
from metabelief.study.allocation import ArmMoments
from metabelief.study.trials import Trials


class Means(Protocol):
    """The posterior of some actions' mean gains."""

    mean: np.ndarray  # [actions]
    contenders: int  # the most actions that `draws` takes at once

    def quantiles(self, chances: np.ndarray) -> np.ndarray:
        """[chances, actions]"""

    def draws(self, places: np.ndarray) -> np.ndarray:
        """[worlds, places] joint draws at these positions among the actions."""


class Fit:
    """What a model makes of a study's results. Methods take actions, and give something for each."""

    def __init__(self, surrogate: "Surrogate", belief: Belief) -> None:
        self.surrogate, self.belief = surrogate, belief

    @property
    def guide(self) -> Belief:
        """The belief that suggestions rest on."""
        return self.belief

    def means(self, actions: np.ndarray, rng: np.random.Generator) -> Means:
        return self.surrogate.means(self.belief, actions, rng)

    def moments(self, actions: np.ndarray) -> ArmMoments:
        return self.surrogate.moments(self.belief, actions)

    def focus(self, actions: np.ndarray, wanted: int) -> tuple[np.ndarray, float]:
        """The places among `actions` to choose so many from, and the share of the noise that is an action's own."""
        return np.arange(len(actions)), 0.0

    def unlikely(self, actions: np.ndarray) -> np.ndarray:
        """Flags: it has a result that the others make very unlikely."""
        return np.zeros(len(actions), bool)

    def diverged(self, actions: np.ndarray) -> np.ndarray:
        """Flags: its result was wildly bad, so suggestions keep away from it as from a failure."""
        return np.zeros(len(actions), bool)


class Surrogate(ABC):
    """All that a study asks of a model and its beliefs. The model may have been trained on a prior or on logs."""

    interpolates: ClassVar[bool] = True  # whether one action's results inform it of its neighbours
    compares_periods: ClassVar[bool] = False  # whether it allows for a level that moves with time
    row_limit: ClassVar[str] = "candidates"  # the limit that a study's rows count against
    successes = False  # whether an outcome is a number of successes
    scale_free = False  # whether it takes the outcome's unit from the results
    unit_free = False  # whether it takes any inputs, each scaled to its range

    def __init__(self, model: Model, direction: str | None) -> None:
        self.model, self.layout = model, Layout.of(model)
        if direction not in (None, "maximize", "minimize"):
            raise ValueError(f"direction must be 'maximize' or 'minimize'; got {direction!r}")
        if self.layout:
            if direction not in (None, self.layout.direction):
                raise ValueError(
                    f"the model was trained to {self.layout.direction}, so it cannot {direction}"
                )
            direction, self.successes = self.layout.direction, self.layout.binary
        if direction is None and self.interpolates:
            raise ValueError("direction is required: 'maximize' or 'minimize'")
        self.direction = direction or "maximize"
        self._sign = 1 if self.direction == "maximize" else -1

    @property
    def context(self) -> dict[str, Any]:
        """The inputs that cannot be chosen, each with the value that the candidates are stored beside."""
        return (self.layout and self.layout.context) or {}

    @property
    def repeats(self) -> bool:
        """Whether a candidate is by default worth trying again."""
        return not self.interpolates or bool(self.context)

    def known_candidates(self) -> pd.DataFrame:
        """The actions that the model itself knows of."""
        if self.layout and self.layout.candidates is not None:
            return self.layout.candidates
        raise ValueError("give the candidates to choose from" + ", or a space" * self.interpolates)

    def encoding(self, frame: pd.DataFrame) -> Encoding:
        """The columns of `frame` that tell one action from another, and how."""
        if self.layout and self.layout.encoding:
            return self.layout.encoding.declaring(frame)
        return self._encoding(frame)

    def start(self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray) -> tuple[Belief, np.ndarray]:
        """The belief before any result, and each row's action: an arm's id, or a point."""
        if self.layout:
            return self.layout.start(self.model, frame)
        return self._start(frame, encoding, points)

    def spread(self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray) -> np.ndarray:
        """The `points` of a table of candidates, as the model is best given them."""
        return points

    def fit(self, prior: Belief, actions: np.ndarray, done: Trials, table: bool) -> Fit:
        """It refuses what the model cannot take. `table` says that the actions are candidates, not a space's."""
        return Fit(self, self.posterior(prior, actions, done) if len(done) else prior)

    def posterior(self, prior: Belief, actions: np.ndarray, done: Trials) -> Belief:
        """The belief after trials with results, whose rows index `actions`."""
        return prior.update(
            action=actions[done.row], reward=self.gain(done.value, done.count), count=done.count
        )

    def gain(self, outcome: np.ndarray, count: np.ndarray) -> np.ndarray:
        return self.layout.gain(outcome, count) if self.layout else self._sign * outcome

    def value(self, gain: Any) -> np.ndarray:
        """A mean gain in the user's terms."""
        return self.layout.value(np.asarray(gain)) if self.layout else self._sign * np.asarray(gain)

    @abstractmethod
    def means(self, belief: Any, actions: np.ndarray, rng: np.random.Generator) -> Means:
        """What one of this model's beliefs says of these actions' mean gains."""

    @abstractmethod
    def moments(self, belief: Any, actions: np.ndarray) -> ArmMoments:
        """The same, as `allocate` takes it."""

    @abstractmethod
    def _encoding(self, frame: pd.DataFrame) -> Encoding:
        """`encoding`, where no log has fixed it."""

    @abstractmethod
    def _start(
        self, frame: pd.DataFrame, encoding: Encoding, points: np.ndarray
    ) -> tuple[Belief, np.ndarray]:
        """`start`, for a model of a prior."""
