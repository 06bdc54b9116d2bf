"""Arms that pay amounts of many shapes, such as revenue, counts, ratings and losses."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from metabelief.core.outcomes.amount import Amount
from metabelief.core.spaces.features import log_uniform
from metabelief.core.spaces.tabular import Tabular
from metabelief.priors.base import Prior, Tasks


@dataclass(frozen=True, kw_only=True)
class AmountBandit(Prior):
    """An amount is gamma or lognormal. A task may add rare jumps, an offset, rounding and exact zeros.

    Its arms differ in size, by 2% up to many times, and in most tasks also in shape.
    """

    actions: PositiveInt = 5

    network = "amounts"

    @property
    def space(self) -> Tabular:
        return Tabular(actions=self.actions, rewards=Amount(), exchangeable=True)

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        def shared(low: float, high: float) -> np.ndarray:
            return log_uniform(low, high, n, rng)[:, None]

        def sometimes(chance: float) -> np.ndarray:
            return np.broadcast_to(rng.random((n, 1)) < chance, (n, self.actions))

        def varied(sd: np.ndarray) -> np.ndarray:
            return rng.lognormal(0, sd, (n, self.actions))

        size = shared(0.02, 2)
        shape = size * rng.random((n, 1)) * sometimes(0.6)
        return {
            "size": varied(size),
            "spread": (shared(0.05, 1.5) * varied(shape / 2)).clip(max=1.6),
            "gamma": sometimes(0.4),
            "jump_chance": sometimes(0.2) * (shared(0.01, 0.2) * varied(shape)).clip(max=0.5),
            "jump": shared(1, 10) * varied(shape) * np.where(sometimes(0.3), -1, 1),
            "offset": sometimes(0.3) * rng.normal(0, 3, (n, 1)),
            "grid": sometimes(0.25) * shared(0.2, 2),
            "paying": np.where(sometimes(0.4), (shared(0.02, 1) * varied(shape)).clip(max=1), 1),
        }

    def mean_rewards(self, tasks: Tasks) -> np.ndarray:
        """[tasks, actions] what `network=amounts` learns to infer."""
        return tasks["paying"] * (
            tasks["size"] * (1 + tasks["jump_chance"] * tasks["jump"]) + tasks["offset"]
        )

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        n = len(action)
        arm = {name: part[np.arange(n), action] for name, part in tasks.items()}
        spread, grid = arm["spread"], arm["grid"]
        amount = np.where(
            arm["gamma"], rng.gamma(spread**-2, spread**2), rng.lognormal(-(spread**2) / 2, spread)
        )
        amount = arm["size"] * (amount + arm["jump"] * (rng.random(n) < arm["jump_chance"])) + arm["offset"]
        rounded = np.floor(amount / grid.clip(1e-9) + rng.random(n)) * grid  # at random, which keeps the mean
        return np.where(grid > 0, rounded, amount) * (rng.random(n) < arm["paying"]), state
