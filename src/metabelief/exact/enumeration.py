"""The exact posterior over finitely many tasks."""

from dataclasses import replace
from typing import Self

import numpy as np
from torch import Tensor

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.filter import weights_key
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.worlds import Worlds


class EnumeratedBelief(ConjugateBelief):
    """A weight for each candidate world. Histories that lead to the same weights merge."""

    @classmethod
    def over(cls, worlds: Worlds, tasks: int | None, log_weight: Tensor | None = None) -> Self:
        """The belief before any observation. The [candidates] `worlds` weigh the same by default."""
        one = Mixture.of_worlds(worlds[None], None if log_weight is None else log_weight[None])
        size = batch_size(tasks)
        many = replace(
            one, log_weight=one.log_weight.expand(size, -1), statistics=worlds.space.empty_statistics(size)
        )
        return cls(worlds.space, tasks, many)

    @property
    def key(self) -> np.ndarray:
        return self._public(weights_key(self.mixture.log_weight))
