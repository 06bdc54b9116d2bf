"""Units for a network's inputs and outputs, taken from a sample."""

import torch
from torch import Tensor, nn

_COVERED, _SCORE = 0.9, 1.645  # this share of a normal lies within this many sds
_LINEAR = 3.0  # scores are squashed beyond about this


def centre_and_spread(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and an sd that outliers do not move. For a mostly constant column, its range."""
    centre = values.median(0).values
    distance = (values - centre).abs()
    spread = distance.kthvalue(max(round(_COVERED * len(values)), 1), 0).values / _SCORE
    spread = spread.where(spread > 0, distance.amax(0))
    return centre, spread.where(spread > 0, 1)


class Standardiser(nn.Module):
    """Scores that are about a standard normal. Flags stay as they are."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(width, dtype=torch.float64))

    def fit(self, values: Tensor) -> None:
        if values.numel():
            centre, spread = centre_and_spread(values.double())
            flags = ((values == 0) | (values == 1)).all(0)
            self.centre.copy_(centre.where(~flags, 0))
            self.spread.copy_(spread.where(~flags, 1))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.spread).clamp(-1e15, 1e15).float()


def squashed(scores: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, so that a state that diverges stays readable."""
    return _LINEAR * (scores / _LINEAR).asinh()


def stretched(scores: Tensor) -> Tensor:
    """The inverse of `squashed`."""
    return _LINEAR * (scores / _LINEAR).clamp(-15, 15).sinh()
