"""Each past task's code, as a variational posterior: some coordinates stay fixed, and the last few drift.

A drifting coordinate is an AR(1) process with a standard normal marginal. Its path is written in the cosine basis, in
which that prior and the posterior are both nearly diagonal (Whittle 1951), so independent normals fit them.
"""

import math

import torch
from torch import Tensor, nn

FIXED, DRIFTING = 6, 2
_COSINES = 24  # of each path that are fitted; the faster rest is drawn from the prior
_MEMORY = (3.0, 4.5)  # the starting range of log((1 + ρ) / (1 − ρ)): ρ from 0.9 to 0.98


class TaskCodes(nn.Module):
    """`sizes` is the number of rows of each task."""

    def __init__(self, sizes: Tensor) -> None:
        super().__init__()
        self.sizes = sizes
        self.mean = nn.Parameter(0.1 * torch.randn(len(sizes), FIXED + _COSINES * DRIFTING))
        self.mean.data[:, FIXED + DRIFTING :] = 0
        self.log_sd = nn.Parameter(torch.full_like(self.mean, -1))
        self.log_memory = nn.Parameter(torch.linspace(*_MEMORY, DRIFTING))

    @torch.no_grad()
    def start_from(self, moments: Tensor) -> None:
        """Set the fixed coordinates to the principal components of [tasks, moments], the first with an sd of 1."""
        scores, strength, _ = torch.linalg.svd(moments - moments.mean(0), full_matrices=False)
        leading = (scores * strength / strength[0].clamp(min=1e-30))[:, :FIXED] * len(moments) ** 0.5
        self.mean[:, : leading.shape[1]] += leading.float()

    @property
    def persistence(self) -> Tensor:
        """[code] ρ, the correlation of each coordinate with itself one row later."""
        return torch.cat([torch.ones(FIXED), (self.log_memory.detach() / 2).tanh()])

    def draw(self, tasks: Tensor, places: Tensor) -> Tensor:
        """[tasks, places, code] an independent draw of the code at each of those rows."""
        mean, variance = self.mean[tasks], (2 * self.log_sd[tasks]).exp()
        fixed = (part[:, None, :FIXED].expand(-1, places.shape[1], -1) for part in (mean, variance))
        mean, variance = (
            torch.cat(parts, -1)
            for parts in zip(fixed, self._paths(mean, variance, tasks, places), strict=True)
        )
        return mean + variance.sqrt() * torch.randn_like(mean)

    def _paths(self, mean: Tensor, variance: Tensor, tasks: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the drifting coordinates, from those of their whitened coefficients."""
        order, size = torch.arange(_COSINES), self.sizes[tasks, None]
        # The share of an AR(1) process's variance below each frequency.
        half_angle = math.pi / 2 * ((order + 0.5) / size).clamp(max=0.999)
        below = 2 / math.pi * (self.log_memory.exp() * half_angle.tan()[..., None]).atan()
        share = below.diff(dim=1, prepend=0 * below[:, :1]).clamp(min=1e-9)
        basis = (math.pi * order * ((places + 0.5) / size)[..., None]).cos() * torch.where(
            order > 0, 2**0.5, 1
        )
        mean, variance = (part[:, FIXED:].view(share.shape) for part in (mean, variance))
        return basis @ (share.sqrt() * mean), basis.square() @ (share * variance) + 1 - below[:, -1:]

    def divergence(self, tasks: Tensor | slice = slice(None)) -> Tensor:
        """[tasks, coefficients] KL from the standard normal prior."""
        mean, log_sd = self.mean[tasks], self.log_sd[tasks]
        return (mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd
