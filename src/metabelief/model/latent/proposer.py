"""A transformer over a history that proposes codes: neural posterior estimation (Papamakarios and Murray 2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.model.latent.normals import Normals
from metabelief.model.layers import Block

WINDOW = 64  # the most rows that it reads at once


class Proposer(nn.Module):
    """One token a row and one for the answer. Only where tasks drift does a token know its row's age."""

    def __init__(
        self,
        row_width: int,
        code_size: int,
        *,
        width: int,
        depth: int,
        heads: int,
        components: int,
        ordered: bool,
    ) -> None:
        super().__init__()
        self.code_size, self.components = code_size, components
        self.embed = nn.Sequential(nn.Linear(row_width + 1, width), nn.GELU(), nn.Linear(width, width))
        self.question = nn.Linear(1, width)  # reads the number of rows, which attention averages away
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self._below = torch.tril_indices(code_size, code_size, -1)
        self._columns = [1, code_size, code_size, self._below.shape[1]]
        self.write = nn.Linear(width, components * sum(self._columns))
        self._ordered = ordered
        with torch.no_grad():
            self.write.weight /= 10
            self.write.bias.zero_()
            self.write.bias.view(components, -1)[:, 1 : 1 + code_size].normal_(0, 0.5)

    def forward(self, features: Tensor, seen: Tensor) -> Normals:
        """From rows, [tasks, rows, row_width], of which those that are not `seen` are padding."""
        age = seen.flip(1).cumsum(1).flip(1).clamp(min=1).float().log() * self._ordered
        rows = self.embed(torch.cat([features, age[..., None]], -1))
        question = self.question(seen.sum(1).float().log1p()[:, None, None] / 2)
        tokens = torch.cat([question, rows], 1)
        mask = None if seen.all() else F.pad(seen, (1, 0), value=True)[:, None, None]
        for block in self.blocks:
            tokens, _ = block(tokens, mask)
        raw = self.write(self.norm(tokens[:, 0])).float().unflatten(-1, (self.components, -1))
        logits, mean, log_precision, slopes = raw.split(self._columns, -1)
        lower = raw.new_zeros(*mean.shape, self.code_size)
        lower[..., self._below[0], self._below[1]] = slopes
        root = (
            lower + torch.eye(self.code_size, device=raw.device, dtype=torch.float32)
        ) * log_precision.clamp(-4, 7).exp()[..., None]
        return Normals(logits[..., 0].log_softmax(-1), mean, root)
