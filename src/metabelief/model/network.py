"""What training and a model folder need from a network."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.beliefs.base import Belief
from metabelief.core.space import Space
from metabelief.core.tabular import Tabular
from metabelief.histories.batches import Batches
from metabelief.priors.base import Prior


class Network(nn.Module, ABC):
    """Built as `Network(space, **settings)` from a file in configs/network/."""

    origin: dict[str, Any]  # the name and settings that it was built from
    batches: Batches  # what it learns from
    folders: tuple[
        Path, ...
    ] = ()  # where offline planning with its beliefs may lie; new work goes to the last
    batch_size = 64  # the default number of tasks in a batch
    lr = 3e-3  # the default peak learning rate

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        """Set starting values from simulated outcomes, once, before training from scratch."""

    def collect(self, prior: Prior, done: float, rng: np.random.Generator) -> None:
        """Gather data with the weights as they are, now that this share of training is done. Called at every step."""

    def calibrate(self, prior: Prior, rng: np.random.Generator) -> None:
        """Fit anything that needs fresh tasks and the final weights, once, after training."""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The mean negative log-likelihood of a batch's targets, given its contexts."""

    @abstractmethod
    def belief(self, space: Space, tasks: int | None) -> Belief:
        """The belief before any observation. `space` is the network's own, perhaps resized."""

    def tables(self) -> list[nn.Parameter]:
        """Free parameters that must move far, and so learn at a higher rate."""
        return []

    def read_outs(self) -> list[Tensor]:
        """Weights of output layers, which learn better by Adam than by Muon."""
        return []

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def tabular(space: Space, network: str) -> Tabular:
    """`space`, for a network that reads only finite inputs."""
    if not isinstance(space, Tabular):
        raise ValueError(
            f"network={network} is for bandits and MDPs; continuous inputs need network=features"
        )
    return space
