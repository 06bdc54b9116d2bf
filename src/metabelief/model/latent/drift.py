"""How a code changes from one step to the next, where tasks drift."""

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.core.outcomes.vector import RealVector
from metabelief.model.decoder import GatedNetwork


class Drift(nn.Module):
    """p(next code | code), with the head of any vector: so a coordinate may wander, jump now and then, or stay."""

    fixed: Tensor  # [size] flags on the coordinates that never change

    def __init__(self, size: int) -> None:
        super().__init__()
        self.head = RealVector((None,) * size, (None,) * size).head()
        self.network = GatedNetwork(0, size, self.head.outputs, width=32, depth=1)
        self.register_buffer("fixed", torch.zeros(size, dtype=torch.bool))

    def fit(self, code: Tensor, later: Tensor) -> None:
        self.head.fit(later.double(), code.double())
        self.fixed.copy_((code == later).all(0))

    def log_prob(self, code: Tensor, later: Tensor) -> Tensor:
        return self._next(code).log_prob(later.double())

    def draw(self, code: Tensor, rng: np.random.Generator) -> Tensor:
        return code.where(self.fixed, self.head.draw(self._next(code), rng).float())

    def _next(self, code: Tensor) -> torch.distributions.Distribution:
        return self.head(self.network(code[..., :0], code), code.double())


class Autoregression(nn.Module):
    """The drift of a code that was fitted to a log: each coordinate is AR(1), with a standard normal marginal."""

    persistence: Tensor  # [size] the correlation of one step with the next

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("persistence", torch.ones(size))

    @property
    def fixed(self) -> Tensor:
        return self.persistence == 1

    def draw(self, code: Tensor, rng: np.random.Generator) -> Tensor:
        moving, later = ~self.fixed, code * self.persistence
        noise = torch.from_numpy(rng.standard_normal((*code.shape[:-1], int(moving.sum())), np.float32))
        later[..., moving] += (1 - self.persistence[moving] ** 2).sqrt() * noise.to(code.device)
        return later
