"""The transformer block that every network is made of."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

KeysValues = tuple[Tensor, Tensor]  # each [tasks, heads, tokens, head width]


class Block(nn.Module):
    """Pre-norm attention and feed-forward layers."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"network.width ({width}) must be a multiple of network.heads ({heads})")
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(
        self, tokens: Tensor, mask: Tensor | None = None, past: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """`mask` broadcasts to [tasks, heads, tokens, past + tokens]: True to attend, or a bias to add."""
        projected = self.project(self.norm(tokens))
        query, key, value = rearrange(projected, "b t (three h d) -> three b h t d", three=3, h=self.heads)
        if past is not None:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        tokens = tokens + self.merge(rearrange(mixed, "b h t d -> b t (h d)"))
        return tokens + self.feed(tokens), (key, value)
