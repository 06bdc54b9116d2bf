"""A real reward that is normal about its mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions

from metabelief.core.outcomes.base import Outcome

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
