"""A kind of reward with sufficient statistics and a conjugate prior, as the pooled network and finite search need."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from metabelief.core.history import History
from metabelief.core.outcomes.base import Outcome
from metabelief.core.outcomes.conjugate_heads import ConjugateHead
from metabelief.core.outcomes.families import Conjugate


class ConjugateOutcome(Outcome):
    """Three arrays, each with its numbers on the last axis, describe one input's reward.

    `seen` holds its sufficient statistics, `known` the parameters of a known distribution, as in one world, and
    `forecast` those of its family's predictive distribution.
    """

    finite: ClassVar[bool]  # whether search can list its values, in place of drawing them

    @property
    def scale_free(self) -> bool:
        """Whether it takes its unit from the rewards seen."""
        return False

    @property
    def negatable(self) -> bool:
        """Whether a belief can be told the rewards' negatives, so as to minimise them."""
        return True

    @property
    @abstractmethod
    def statistics(self) -> int:
        """The width of `seen`."""

    @property
    @abstractmethod
    def parameters(self) -> int:
        """The width of `known`."""

    @property
    @abstractmethod
    def meaning(self) -> str:
        """Of `known`, for a message."""

    @property
    def support(self) -> tuple[float, ...]:
        """Its values where they are finite, and otherwise a single zero."""
        return (0.0,)

    @abstractmethod
    def pool(self, cell: Tensor, total: Tensor, rows: History, cells: int) -> Tensor:
        """[cells, statistics] from `rows`, given each one's `cell` and the `total` of its unknown rewards."""

    @abstractmethod
    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        """The statistics of both."""

    def with_moments(self, seen: Tensor, moments: Tensor) -> Tensor:
        """The statistics nearest to `seen` that have these pulls, rows, mean and centred squares, [..., 4]."""
        raise ValueError(f"{self} takes neither an sd nor periods")

    @abstractmethod
    def total(self, seen: Tensor, values: Tensor) -> Tensor:
        """The sum of the rewards. Finite ones are worth their entries in `values`."""

    @abstractmethod
    def check(self, known: Tensor) -> None:
        """Refuse parameters that give no distribution."""

    @abstractmethod
    def mean(self, known: Tensor, values: Tensor) -> Tensor:
        """The expected reward, with `values` as in `total`."""

    @abstractmethod
    def log_prob(self, known: Tensor, reward: Tensor) -> Tensor:
        """The log-likelihood of single rewards."""

    @abstractmethod
    def sample(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One reward each."""

    @abstractmethod
    def sample_statistics(self, known: np.ndarray, count: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The statistics of `count` rewards each, at a cost that does not grow with the count."""

    @abstractmethod
    def point_mass(self, known: Tensor) -> Conjugate:
        """The belief that is certain of `known`."""

    @abstractmethod
    def predictive(
        self, weight: Tensor, transitions: Tensor, forecast: Tensor, payoff: Tensor
    ) -> Distribution:
        """The next reward with its transition's `payoff`, [..., successors], over a mixture's components.

        `weight` is [..., components], `transitions` [..., components, successors], `forecast` [..., components, x].
        """

    @abstractmethod
    def average(self, weight: Tensor, forecast: Tensor) -> Tensor:
        """The known distribution nearest to that mixture."""

    @abstractmethod
    def imagine(self, forecast: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One reward from each predictive."""

    @abstractmethod
    def conjugate_head(self) -> ConjugateHead:
        """The pooled network's head."""


def joint_chances(weight: Tensor, transitions: Tensor, rewards: Tensor) -> Tensor:
    """[..., successors, reward values] from a mixture in each of whose components the two are independent."""
    if transitions.shape[-1] > rewards.shape[-1]:
        return torch.einsum("...cm,...cp->...mp", transitions, weight[..., None] * rewards)
    return torch.einsum("...cm,...cp->...mp", weight[..., None] * transitions, rewards)
