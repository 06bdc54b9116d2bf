"""A restless bandit: every arm changes at every step, pulled or not."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import expit

from metabelief.beliefs.base import Belief
from metabelief.core.problem import Problem
from metabelief.core.worlds import Worlds
from metabelief.exact.grid_filter import DriftingArmsBelief
from metabelief.priors.bandits import BinaryBandit
from metabelief.priors.worlds import PriorWorlds


@dataclass(frozen=True, kw_only=True)
class DriftingBandit(BinaryBandit):
    """A task is each arm's logit. It is N(0, 1), and follows z′ = ρz + N(0, 1 − ρ²), with ρ `persistence`."""

    actions: PositiveInt = 3
    persistence: Annotated[float, Field(ge=0, le=0.9999)] = 0.98

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((n, self.actions))

    def drift(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.persistence * tasks, np.sqrt(1 - self.persistence**2))

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return super().worlds(expit(tasks))

    def problem(self, **rules: Any) -> Problem:
        return Problem(**{"horizon": 200, **rules})

    def _exact(self, tasks: int | None) -> Belief:
        return DriftingArmsBelief.start(self.space, tasks, self.persistence, partial(PriorWorlds.of, self))
