"""A point robot that must look for what it needs to know."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.special import ndtr

from metabelief.beliefs.base import Belief
from metabelief.beliefs.particles.belief import ParticleBelief
from metabelief.core.history import Step
from metabelief.core.spaces.space import Space
from metabelief.exact.quadrature import midpoints
from metabelief.priors.simulators.base import RULED_OUT, Simulator, box, normal_log_density

_STRIDE = 0.1  # how far an action of 1 moves
_ANGLES = 1024  # in the quadrature
# The least noise that the likelihood allows a distance: about the spacing of those angles.
_RESOLUTION = 0.002


@dataclass(frozen=True, kw_only=True)
class Semicircle(Simulator):
    """The sparse point robot of VariBAD (Zintgraf et al., 2020). The goal is on the unit circle, at U(0, π).

    A move that ends at a distance d ≤ `radius` from the goal pays 1 − d, and any other pays 0. `noise` is added to d.
    """

    radius: PositiveFloat = 0.2
    noise: NonNegativeFloat = 0.0

    space = Space(state=box(np.inf, np.inf), action=box(1, 1), terminated=False)
    rules = {"horizon": 300, "episode": 100}  # noqa: RUF012
    informative = {"reward": ()}  # noqa: RUF012

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(0, np.pi, (n, 1))

    def reset(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((len(tasks), 2))

    def sample_states(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        margin = self.radius + _STRIDE
        return rng.uniform([-1 - margin, -margin], 1 + margin, (len(tasks), 2))

    def outcome(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> Step:
        reached = state + _STRIDE * action
        distance = _to_goal(tasks, reached) + self.noise * noise[..., 0]
        return Step(np.where(distance <= self.radius, 1 - distance, 0.0), reached, False)

    def log_marginal(
        self, part: str, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        """The chance of a reward of 0, and the density of any other."""
        distance, sd = _to_goal(tasks, state + _STRIDE * action), max(self.noise, _RESOLUTION)
        missed = np.log(ndtr((distance - self.radius) / sd) + np.exp(RULED_OUT))
        return np.where(
            value == 0, missed, np.maximum(normal_log_density(1 - value - distance, sd), RULED_OUT)
        )

    def _exact(self, tasks: int | None) -> Belief:
        return ParticleBelief.over(self.simulators(np.pi * midpoints(_ANGLES)[:, None]), tasks)


def _to_goal(tasks: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.sqrt(
        (point[..., 0] - np.cos(tasks[..., 0])) ** 2 + (point[..., 1] - np.sin(tasks[..., 0])) ** 2
    )


_DOOR, _SIGN = (0.7, 0.6), (0.0, -0.6)  # the other door is this one's mirror image
_REACH = 0.2 + 1e-6  # so that whole strides which end on the rim count, despite rounding


@dataclass(frozen=True, kw_only=True)
class Signpost(Simulator):
    """Two doors end the task, one paying 1 and the other −1. A task is the side, ±1, of the right one.

    The state is (x, y, hint), where the hint is that side at a signpost that lies the other way, and 0 elsewhere.
    """

    step_cost: NonNegativeFloat = 0.01

    space = Space(state=box(1, 1, 1), action=box(1, 1))
    rules = {"horizon": 30}  # noqa: RUF012
    informative = {"next_state": (2,), "reward": ()}  # noqa: RUF012
    noise_dimensions = 0

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice([-1.0, 1.0], (n, 1))

    def reset(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((len(tasks), 3))

    def sample_states(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.pad(rng.uniform(-1, 1, (len(tasks), 2)), ((0, 0), (0, 1)))

    def outcome(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> Step:
        x, y = np.moveaxis((state[..., :2] + _STRIDE * action).clip(-1, 1), -1, 0)
        at_door, at_sign = ((abs(x) - a) ** 2 + (y - b) ** 2 <= _REACH**2 for a, b in (_DOOR, _SIGN))
        side = tasks[..., 0]
        reached = np.stack(np.broadcast_arrays(x, y, np.where(at_sign, side, 0.0)), -1)
        return Step(at_door * np.sign(x) * side - self.step_cost, reached, at_door)

    def log_marginal(
        self, part: str, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        reward, reached, _ = self.outcome(tasks, state, action, np.zeros(0))
        error = value - reward if part == "reward" else value[..., 2] - reached[..., 2]
        return np.where(abs(error) < 0.5, 0.0, RULED_OUT)  # the possible values are 1 apart

    def _exact(self, tasks: int | None) -> Belief:
        return ParticleBelief.over(self.simulators(np.array([[-1.0], [1.0]])), tasks)
