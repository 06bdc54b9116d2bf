"""The exact posterior where one Beta-distributed chance decides between two moves at every input."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import InferredBelief
from metabelief.core.outcomes.families import SURE, Conjugate, Known
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds

_NODES = 16  # the mixture then gives any 31 further steps their exact joint chance


class SharedRateBelief(InferredBelief):
    """The chance of move 1 is Beta(1, 1). The mixture sits on the posterior's own Gauss–Jacobi nodes."""

    @classmethod
    def uniform(cls, space: Tabular, tasks: int | None) -> Self:
        return cls.start(space, tasks, _infer)

    @property
    def key(self) -> np.ndarray:
        return self._public(self.statistics.transitions.sum(1).numpy())

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        beta, alpha = 1 + self.statistics.transitions.sum(1).numpy().T[..., None]
        rate = torch.from_numpy(rng.beta(alpha, beta, (self.size, worlds)))
        transitions = self.space.unflatten(_transitions(rate)[:, :, None].repeat(1, 1, self.space.inputs, 1))
        return Worlds(self.space, transitions, torch.ones_like(transitions[..., :1]))


def beta_rule(alpha: Tensor, beta: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """[..., nodes] Gauss points and weights for Beta(alpha, beta), by Golub and Welsch's method."""
    a, b, k = alpha[..., None], beta[..., None], torch.arange(1, nodes, dtype=torch.float64)
    n = torch.arange(nodes, dtype=torch.float64)
    # The Beta's continued fraction: sums and products of positive terms keep their accuracy at any count.
    odd = (a + n) * (a + b + n - 1) / ((a + b + 2 * n - 1) * (a + b + 2 * n))
    even = k * (b + k - 1) / ((a + b + 2 * k - 2) * (a + b + 2 * k - 1))
    diagonal = odd + torch.nn.functional.pad(even, (1, 0))
    points, vectors = torch.linalg.eigh(diagonal.diag_embed() + (odd[..., :-1] * even).sqrt().diag_embed(-1))
    return points, vectors[..., 0, :] ** 2


def _transitions(rate: Tensor) -> Tensor:
    return torch.stack([1 - rate, rate], -1)


def _infer(statistics: Statistics) -> Mixture:
    counts, slot = np.unique(statistics.transitions.sum(1).numpy(), axis=0, return_inverse=True)
    beta, alpha = 1 + torch.from_numpy(counts).T
    rate, weight = (part[slot.ravel()] for part in beta_rule(alpha, beta, _NODES))
    transitions = _transitions(rate)[:, None].expand(-1, statistics.transitions.shape[1], -1, -1)
    return Mixture(weight.log().log_softmax(-1), Conjugate(Known(), transitions), SURE, statistics)
