"""Gymnasium's Pendulum-v1, with an unknown mass, length and wiring of its motor."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.special import log_ndtr

from metabelief.beliefs.base import Belief
from metabelief.beliefs.particles.belief import ParticleBelief
from metabelief.core.history import Step
from metabelief.core.spaces.space import Space
from metabelief.exact.quadrature import grid, midpoints
from metabelief.priors.simulators.base import Simulator, box, normal_log_density

_GRAVITY, _SECONDS, _TOP_SPEED, _TOP_TORQUE = 10.0, 0.05, 8.0, 2.0
_SPEED_COST, _TORQUE_COST = 0.1, 0.001
_MASSES, _LENGTHS = 80, 192  # in the quadrature, which resolves a few hundred steps at a noise of 0.03


@dataclass(frozen=True, kw_only=True)
class Pendulum(Simulator):
    """A task is (mass, length, wiring): uniform on their ranges, and −1 with the chance `backwards`, else 1.

    The state is (cos θ, sin θ, speed), with θ = 0 upright. `noise` is the sd that is added to the new speed.
    """

    mass: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.5)
    length: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.5)
    backwards: Annotated[float, Field(ge=0, le=1)] = 0.5
    noise: NonNegativeFloat = 0.0

    space = Space(state=box(1, 1, _TOP_SPEED), action=box(_TOP_TORQUE), terminated=False)
    rules = {"horizon": 200}  # noqa: RUF012
    informative = {"next_state": (2,)}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.mass[0] > self.mass[1] or self.length[0] > self.length[1]:
            raise ValueError("mass and length are ranges, low then high")

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        wiring = np.where(rng.random(n) < self.backwards, -1.0, 1.0)
        return np.stack([rng.uniform(*self.mass, n), rng.uniform(*self.length, n), wiring], -1)

    def reset(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _observed(rng.uniform(-np.pi, np.pi, len(tasks)), rng.uniform(-1, 1, len(tasks)))

    def sample_states(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.reset(tasks, rng) * [1, 1, _TOP_SPEED]

    def outcome(self, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, noise: np.ndarray) -> Step:
        angle = np.arctan2(state[..., 1], state[..., 0])
        cost = angle**2 + _SPEED_COST * state[..., 2] ** 2 + _TORQUE_COST * _torque(action) ** 2
        speed = (_new_speed(tasks, state, action) + self.noise * noise[..., 0]).clip(-_TOP_SPEED, _TOP_SPEED)
        return Step(-cost, _observed(angle + _SECONDS * speed, speed), False)

    def log_marginal(
        self, part: str, tasks: np.ndarray, state: np.ndarray, action: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        """The density of the new speed, which settles the new angle; at the top speed, its chance."""
        if not self.noise:
            raise ValueError(
                "a pendulum without noise has no likelihood: set noise=0.03, or use a learned belief"
            )
        speed = value[..., 2]
        error = _new_speed(tasks, state, action) - speed
        result = normal_log_density(error, self.noise)
        if (clipped := abs(speed) >= _TOP_SPEED).any():
            clipped, side = (np.broadcast_to(x, error.shape) for x in (clipped, np.sign(speed)))
            result[clipped] = log_ndtr(side[clipped] * error[clipped] / self.noise)
        return result

    def _exact(self, tasks: int | None) -> Belief | None:
        if not self.noise:
            return None
        # The dynamics depend on the reciprocals, so nodes are evenly spaced in those, and weighted by x².
        mass, length = (
            1 / np.interp(midpoints(nodes), (0, 1), 1 / np.array(bounds))
            for nodes, bounds in ((_MASSES, self.mass), (_LENGTHS, self.length))
        )
        nodes = grid(np.array([-1.0, 1.0]), length, mass)[:, ::-1]
        weight = (nodes[:, 0] * nodes[:, 1]) ** 2 * np.where(
            nodes[:, 2] < 0, self.backwards, 1 - self.backwards
        )
        return ParticleBelief.over(self.simulators(nodes[weight > 0]), tasks, weight[weight > 0])


def _torque(action: np.ndarray) -> np.ndarray:
    return action[..., 0].clip(-_TOP_TORQUE, _TOP_TORQUE)


def _new_speed(tasks: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Of a uniform rod, whose moment of inertia is ml²/3; before noise and clipping."""
    mass, length, wiring = np.moveaxis(tasks, -1, 0)
    fall, push = 1.5 * _GRAVITY * _SECONDS / length, 3 * _SECONDS * wiring / (mass * length**2)
    return state[..., 2] + fall * state[..., 1] + push * _torque(action)


def _observed(angle: np.ndarray, speed: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle), speed], -1)
