"""The transformer that sets the dials of the least-squares heads from the context.

Each dial of each head is a token, and inputs that the prior treats alike have no identity, so one model serves
any number of them. A layer reads how the heads' evidence responds to each dial, and answers with a normal prior
for it and a nudge that spreads the heads over the posterior; one Newton step then moves the dials.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from metabelief.model.kernel import DIALS
from metabelief.model.layers import Block
from metabelief.model.ridge import Heads

FACTS = 6  # numbers that describe an input and the context's size
# A reach, then the kernel's terms, the noise and the bend.
_START = torch.tensor([-1.2, -0.3, -2.5, -1.5, -0.7, -1.5, -2.0, -1.5, -2.0, -2.5, -1.0])
_LOWEST = torch.tensor([-5.5, *[-9.0] * (DIALS - 2), -9.2, -5.0])
_HIGHEST = torch.tensor([5.0, *[5.0] * (DIALS - 2), 2.0, 9.0])
_LONGEST_STEP = 2.0


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers, and a last one that starts at zero."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)


class Tuner(nn.Module):
    def __init__(self, heads: int, layers: int, width: int, summary: int, named_inputs: int) -> None:
        super().__init__()
        self.roles = nn.Parameter(0.5 * torch.randn(heads, 1 + DIALS, width))
        self.names = nn.Parameter(torch.zeros(max(named_inputs, 1), width))
        spread = torch.randn(heads, 1 + DIALS) / 2
        spread[:, 0] = torch.linspace(-0.8, 0.8, heads) if heads > 1 else 0
        self.start = nn.Parameter(_START + spread)
        self.describe = nn.Linear(FACTS, width)
        self.open = perceptron(width, width, 1)
        self.read = nn.ModuleList(nn.Linear(7, width) for _ in range(layers))
        self.blocks = nn.ModuleList(Block(width, 2) for _ in range(layers))
        self.answer = nn.ModuleList(nn.Linear(width, 4) for _ in range(layers))
        for parameter in self.answer.parameters():
            nn.init.zeros_(parameter)
        self.final = nn.Linear(1, width)
        self.close = perceptron(width, width, 1 + summary)
        self.register_buffer("limits", torch.stack([_LOWEST, _HIGHEST]).double(), persistent=False)

    def forward(self, facts: Tensor, solve: Callable[[Tensor], Heads]) -> tuple[Tensor, Tensor, Tensor]:
        """From `facts` [tasks, inputs + DIALS, FACTS]: the dials, each head's log prior, and its summary."""
        inputs = facts.shape[1] - DIALS
        role = (torch.arange(facts.shape[1], device=facts.device) - inputs + 1).clamp(min=0)
        lowest, highest = self.get_buffer("limits")[:, role]
        names = nn.functional.pad(self.names.expand(inputs, -1), (0, 0, 0, DIALS))
        tokens = self.roles[:, role] + names + self.describe(facts)[:, None]
        start = self.start[:, role] + (role == 0) * math.log(inputs) / 2 + self.open(tokens)[..., 0]
        dials = start = start.double().clamp(lowest, highest)
        for read, block, answer in zip(self.read, self.blocks, self.answer, strict=True):
            with torch.no_grad():
                heads = solve(dials.detach())
                gradient, information = (part.nan_to_num(0, 0, 0) for part in heads.sensitivity())
                news = _news(heads, gradient, information)
            tokens = tokens + read(torch.cat([torch.stack([dials / 3, dials - start], -1), news], -1).float())
            tokens = block(tokens.flatten(0, 1))[0].view_as(tokens)
            shift, firmness, nudge, damping = (
                answer(nn.functional.layer_norm(tokens, tokens.shape[-1:])).double().unbind(-1)
            )
            firmness, own = firmness.clamp(-4, 6).exp(), information.diagonal(0, -2, -1)
            # The heads are not differentiated here; the curvature says how their gradient would have moved.
            pull = gradient - (information @ (dials - dials.detach())[..., None])[..., 0]
            pull = pull + firmness * (start + shift - dials) + (own + firmness).sqrt() * nudge
            curvature = information + torch.diag_embed(firmness + own * (damping - 3).clamp(-12, 3).exp())
            step = torch.linalg.solve_ex(curvature, pull)[0]
            dials = (dials + _LONGEST_STEP * torch.tanh(step / _LONGEST_STEP)).clamp(lowest, highest)
        closing = self.close(
            nn.functional.layer_norm(tokens, tokens.shape[-1:]) + self.final(dials[..., None].float() / 2)
        )
        return (
            dials,
            closing[..., 0].sum(-1).double() / 4,
            closing[:, :, :-DIALS, 1:].mean(2) + closing[:, :, -DIALS:, 1:].mean(2),
        )


def _news(heads: Heads, gradient: Tensor, information: Tensor) -> Tensor:
    """[tasks, heads, dials, 5] what a round of regressions says, on scales that do not grow with the context."""
    own, evidence = information.diagonal(0, -2, -1), heads.evidence.nan_to_num(-1e9, -1e9, -1e9)
    rows = (heads.rows.count > 0).sum(-1, keepdim=True) * heads.outputs[:, None] + 1
    behind = (evidence - evidence.amax(-1, keepdim=True))[..., None]
    parts = [gradient / (own + 1), gradient / (own + 0.1).sqrt(), own, behind, (evidence / rows)[..., None]]
    return torch.stack(torch.broadcast_tensors(*parts), -1).clamp(-300, 300).asinh() / 2
