"""A task's parameters as a code, each coordinate of which is a standard normal under the prior.

The map is each parameter's normal score, as in a Gaussian copula. So codes have no bounds, and independent parameters
have an exact prior. A whole number owns an interval of scores. Many parameters are projected to fewer dimensions.
"""

import torch
from torch import Tensor, nn

from metabelief.core.outcomes.units import centre_and_spread

# Values of a parameter between which its scores are interpolated; a whole number may have as many.
_KNOTS = 48
_REACH = 3.3  # the outermost knots' score
_SKEWED = 5.0  # the kurtosis past which a decoder reads a parameter's score, and not its value


class Codes(nn.Module):
    """`encode` takes parameters to codes, and `forward` takes codes to what the decoder reads."""

    varies: (
        Tensor  # [parameters] the places of those that are not constant; the rest are [parameters, 2 × knots]
    )
    values: Tensor
    scores: Tensor  # where each value's interval begins and ends
    features: Tensor

    def __init__(self, parameters: int, most: int) -> None:
        super().__init__()
        self.size = min(parameters, most)
        self.register_buffer("varies", torch.arange(parameters))
        line = torch.linspace(-_REACH, _REACH, 2 * _KNOTS).repeat(parameters, 1)
        self.register_buffer("values", line.double())
        self.register_buffer("scores", line.clone())
        self.register_buffer("features", line.clone())
        self.projection = nn.Parameter(torch.randn(parameters, most)) if parameters > most else None

    @staticmethod
    def varying(parameters: Tensor) -> Tensor:
        """The columns of a sample that carry anything; the first, where none does."""
        columns = (parameters != parameters[0]).any(0).nonzero()[:, 0]
        return columns if len(columns) else torch.zeros(1, dtype=torch.long)

    def fit(self, parameters: Tensor) -> None:
        """From a sample of the prior, [tasks, parameters]."""
        self.varies.copy_(self.varying(parameters))
        for row, column in enumerate(parameters[:, self.varies].T):
            self.values[row], self.scores[row], self.features[row] = _knots(column.sort().values)

    def encode(self, parameters: Tensor, uniform: Tensor) -> Tensor:
        """[..., size] codes. `uniform`, which broadcasts to the parameters that vary, places each in its interval."""
        chosen = parameters[..., self.varies]
        low, high = (_interpolated(chosen, self.values, self.scores, right=side) for side in (False, True))
        ends = torch.special.ndtr(low), torch.special.ndtr(high)
        inside = torch.special.ndtri(ends[0] + uniform * (ends[1] - ends[0])).clamp(low, high)
        scores = inside.clamp(-2 * _REACH, 2 * _REACH).float()
        return scores if self.projection is None else scores @ torch.linalg.qr(self.projection).Q

    def forward(self, code: Tensor) -> Tensor:
        """[..., size] each parameter, standardised."""
        return code if self.projection is not None else _interpolated(code, self.scores, self.features)

    def cells(self, code: Tensor) -> tuple[Tensor, Tensor]:
        """Where a code stands for a whole number, about the mean and sd of its interval; elsewhere it and infinity."""
        if self.projection is not None:
            return code, torch.full_like(code, torch.inf)
        (low, high), (first, second) = _bracket(code, self.scores, self.scores, self.features)
        wide = (first == second) & (high - low > 0.1)
        low, high = torch.special.ndtr(low), torch.special.ndtr(high)
        early, middle, late = (torch.special.ndtri(low + share * (high - low)) for share in (0.15, 0.5, 0.85))
        return middle.where(wide, code), ((late - early) / 2).where(wide, torch.inf)


def _knots(ordered: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(values, scores, features) of one parameter. Each value is there twice, for the two ends of its interval."""
    size, values = len(ordered), ordered.unique()
    if len(values) > _KNOTS:
        places = torch.special.ndtr(torch.linspace(-_REACH, _REACH, _KNOTS * 2 // 3)) * size
        values = ordered[places.long().clamp(max=size - 1)].unique()
    below = torch.stack([torch.searchsorted(ordered, values, right=side) for side in (False, True)], -1)
    scores = torch.special.ndtri((below / size).double().clamp(1e-7, 1 - 1e-7))
    centre, spread = centre_and_spread(ordered)
    skewed = ((ordered - ordered.mean()) ** 4).mean() > _SKEWED * ordered.var() ** 2 and len(values) > 2
    middle = torch.special.ndtri(below.sum(-1).double() / (2 * size))
    features = middle if skewed else (values - centre) / spread
    if len(values) <= 2:
        features = (values - ordered.mean()).sign()
    # A value that occurs once has no interval; spare knots repeat the middle one.
    repeats = (below[:, 1] - below[:, 0] > 1).long() + 1
    scores = scores.where(repeats[:, None] > 1, middle[:, None])
    knots = torch.stack([values[:, None].expand(-1, 2), scores, features[:, None].expand(-1, 2)], -1)
    knots = knots[torch.arange(2) < repeats[:, None]]
    copies = torch.ones(len(knots), dtype=torch.long)
    copies[len(knots) // 2] += 2 * _KNOTS - len(knots)
    return knots.repeat_interleave(copies, 0).unbind(-1)  # type: ignore[return-value]


def _bracket(at: Tensor, knots: Tensor, *tables: Tensor, right: bool = False) -> list[tuple[Tensor, Tensor]]:
    """Each table's entries at the two knots about `at`, [..., parameters]; beyond the ends, at the last two."""
    columns = at.detach().reshape(-1, len(knots)).T.contiguous()
    upper = torch.searchsorted(knots, columns, right=right).clamp(1, knots.shape[1] - 1)
    return [
        (table.gather(1, upper - 1).T.reshape(at.shape), table.gather(1, upper).T.reshape(at.shape))
        for table in tables
    ]


def _interpolated(at: Tensor, knots: Tensor, table: Tensor, *, right: bool = False) -> Tensor:
    (low, high), (first, second) = _bracket(at, knots, knots, table, right=right)
    share = ((at - low) / (high - low).where(high > low, 1)).where(high > low, float(right))
    return first + share * (second - first)
