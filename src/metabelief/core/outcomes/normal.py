"""A real reward. Closed forms take it to be normal about its mean; a network's head fits any shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions

from metabelief.core.outcomes.base import Head, Outcome
from metabelief.core.outcomes.real import RealHead

LOG_SCALES = (-7.0, 4.0)  # the range of a predicted sd, in units of the outcome's sd under the prior


@dataclass(frozen=True)
class Normal(Outcome):
    @property
    def outputs(self) -> int:
        return 2

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> distributions.Distribution:
        mean, log_sd = raw.unbind(-1)
        return distributions.Normal(
            centre + scale * mean, scale * log_sd.clamp(*LOG_SCALES).exp(), validate_args=False
        )

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        noise = torch.as_tensor(rng.standard_normal(distribution.mean.shape))
        return distribution.mean + distribution.stddev * noise

    def head(self) -> Head:
        return RealHead(self)
