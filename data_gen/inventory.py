"""Inventory control with unknown, censored demand: a prior of your own, which no conjugate form fits.

Each period a shop orders stock, which arrives at once, and then sells what it can. It sees its sales, never
the demand that it missed. Demand is negative binomial, with a mean and a dispersion that differ by shop.

    metabelief train prior=data_gen/inventory.py:Inventory minutes=5 out=inventory
    metabelief plan prior=data_gen/inventory.py:Inventory model=inventory out=plan
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.stats import nbinom

import metabelief as mb


@dataclass(frozen=True, kw_only=True)
class Inventory(mb.TabularPrior):
    """The state is the stock, the action is the order, and the move is the number sold."""

    capacity: PositiveInt = 8
    price: float = 4.0
    cost: float = 2.0  # of each unit ordered
    fee: float = 1.0  # of placing an order
    holding: float = 0.5  # of each unit left at the end of a period
    mean: tuple[PositiveFloat, PositiveFloat] = (0.5, 8.0)  # log-uniform, as is the dispersion
    dispersion: tuple[PositiveFloat, PositiveFloat] = (1.0, 30.0)

    @cached_property
    def space(self) -> mb.Tabular:
        stock, order, sold = np.indices([self.capacity + 1] * 3)
        shelf = np.minimum(stock + order, self.capacity)
        left = shelf - sold
        return mb.Tabular(
            states=self.capacity + 1,
            actions=self.capacity + 1,
            successors=np.maximum(left, -1),  # -1 marks a sale that cannot happen
            payoffs=self.price * sold - self.cost * order - self.fee * (order > 0) - self.holding * left,
        )

    def sample_tasks(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: np.exp(rng.uniform(*np.log(getattr(self, name)), n)) for name in ("mean", "dispersion")}

    def worlds(self, tasks: dict[str, np.ndarray]) -> mb.Worlds:
        mean, size = (tasks[name][:, None, None, None] for name in ("mean", "dispersion"))
        sold, chance, left = np.arange(self.capacity + 1), size / (size + mean), self.space.successor.numpy()
        exactly, at_least = nbinom.pmf(sold, size, chance), nbinom.sf(sold - 1, size, chance)
        return mb.Worlds.of(self.space, moves=(left > 0) * exactly + (left == 0) * at_least)

    def problem(self, **rules: Any) -> mb.Problem:
        stock, order = np.indices([self.capacity + 1] * 2)
        return mb.Problem(**{"horizon": 50, "allowed": stock + order <= self.capacity} | rules)
