"""The textbook sequence model: a causal transformer with one token a step and a loss at every prefix.

Nothing about exchangeability or Bayes' rule is built in, which makes it the baseline for the default networks.
"""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from metabelief.core.outcomes.conjugate_heads import COUNT_FEATURES, count_features
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.model.causal.finite import FiniteCausalTransformer
from metabelief.model.layers import Block
from metabelief.model.network import Network


class CausalTransformer(Network):
    def __init__(
        self, space: Space, *, width: int, depth: int, heads: int, context: int, imagined: int
    ) -> None:
        super().__init__(space, summary=width, context=context, imagined=imagined)
        self.start = nn.Parameter(torch.randn(width))
        self.embed = nn.Sequential(nn.Linear(self.row_width, width), nn.GELU(), nn.Linear(width, width))
        self.embed_position = nn.Linear(COUNT_FEATURES, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))

    def forward(self, rows: Tensor) -> Tensor:
        place = torch.arange(rows.shape[1] + 1, device=rows.device)
        tokens = torch.cat([self.start.expand(len(rows), 1, -1), self.embed(rows)], 1)
        tokens = tokens + self.embed_position(count_features(place.float()))
        for block in self.blocks:
            tokens, _ = block(tokens, place[:, None] >= place)
        return tokens


def causal(
    space: Space,
    *,
    width: PositiveInt = 64,
    depth: PositiveInt = 3,
    heads: PositiveInt = 4,
    context: PositiveInt = 256,
    arms: PositiveInt = 10,
    imagined: NonNegativeInt = 8,
) -> Network:
    """`context` is the longest history that it reads, and `arms` the most that it serves where they are alike.

    A world is drawn by imagining `imagined` more steps; on finite inputs, that many of each.
    """
    sizes = {"width": width, "depth": depth, "heads": heads, "context": context, "imagined": imagined}
    if isinstance(space, Tabular):
        return FiniteCausalTransformer(space, arms=arms, **sizes)
    return CausalTransformer(space, **sizes)
