"""A simulator to copy: a boat that must reach the harbour across an unknown current, with an unknown engine.

metabelief train   prior=data_gen/boat.py:Boat minutes=3 out=runs/boat
metabelief compare prior=data_gen/boat.py:Boat model=runs/boat out=runs/boat-compare
metabelief plan    prior=data_gen/boat.py:Boat model=runs/boat tasks=20 out=runs/boat-plan
"""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

import metabelief as mb


@dataclass(frozen=True)
class Boat(mb.Prior):
    waves: float = 0.02  # fields are settings, as in prior.waves=0.1

    # The state is the boat's position, with the harbour at the origin. The action is the thrust.
    space = mb.Space(state=Box(-3, 3, (2,)), action=Box(-1, 1, (2,)), reward="real")

    def sample_tasks(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"current": rng.uniform(-0.1, 0.1, (n, 2)), "power": rng.uniform(0.15, 0.4, (n, 1))}

    def reset(self, tasks: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return rng.uniform([-2.5, -1], [-2, 1], tasks["current"].shape)

    def sample_states(self, tasks: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Optional: training also starts here, as random play would seldom get near the harbour."""
        return rng.uniform(-3, 3, tasks["current"].shape)

    def step(
        self, tasks: dict[str, np.ndarray], state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moved = tasks["power"] * action + tasks["current"] + rng.normal(0, self.waves, state.shape)
        position = (state + moved).clip(-3, 3)
        distance = np.linalg.norm(position, axis=1)
        return -distance, position, distance < 0.3  # reward, next state, whether the episode ends

    def problem(self, **rules: object) -> mb.Problem:
        return mb.Problem(**{"horizon": 40, **rules})
