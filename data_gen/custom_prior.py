"""A prior to copy: doses whose chance of working rises to an unknown peak and then falls.

metabelief train   prior=data_gen/custom_prior.py:DoseResponse minutes=1 out=runs/dose
metabelief compare prior=data_gen/custom_prior.py:DoseResponse model=runs/dose out=runs/dose-compare
metabelief plan    prior=data_gen/custom_prior.py:DoseResponse model=runs/dose out=runs/dose-plan
"""

from dataclasses import dataclass

import numpy as np

import metabelief as mb


@dataclass(frozen=True)
class DoseResponse(mb.Prior):
    doses: int = 7  # fields are settings, as in prior.doses=10

    @property
    def space(self) -> mb.Tabular:
        return mb.Tabular(actions=self.doses, rewards=(0, 1))

    def sample_tasks(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {
            "peak": rng.uniform(0, self.doses - 1, n),
            "height": rng.uniform(0.3, 0.9, n),
            "width": rng.uniform(1, 3, n),
        }

    def step(
        self, tasks: dict[str, np.ndarray], state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        chance = tasks["height"] * np.exp(-(((action - tasks["peak"]) / tasks["width"]) ** 2))
        return (rng.random(len(action)) < chance).astype(float), state
