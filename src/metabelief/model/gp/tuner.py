"""The transformer that sets the dials of the least-squares heads from the context.

Each dial of each head is a token, and inputs that the prior treats alike have no identity, so one model serves
any number of them. A layer reads how the heads' evidence responds to each dial, and answers with a normal prior
for it and a nudge that spreads the heads over the posterior; one Newton step then moves the dials.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from metabelief.model.gp.kernel import DIALS
from metabelief.model.gp.ridge import Heads
from metabelief.model.layers import Block

FACTS = 6  # numbers that describe an input and the context's size
# A reach, then the kernel's terms, the noise and the bend.
_START = torch.tensor([-1.2, -0.3, -2.5, -1.5, -0.7, -1.5, -2.0, -1.5, -2.0, -2.5, -1.0])
_LOWEST = torch.tensor([-5.5, *[-9.0] * (DIALS - 2), -9.2, -5.0])
_HIGHEST = torch.tensor([5.0, *[5.0] * (DIALS - 2), 2.0, 9.0])
_OFF = -9.0
_LONGEST_STEP, _DAMPING = 2.0, 0.03


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers, and a last one that starts at zero."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)


class Tuner(nn.Module):
    def __init__(
        self, heads: int, layers: int, width: int, summary: int, named_inputs: int, plain: bool
    ) -> None:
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
        self.answer = nn.ModuleList(nn.Linear(width, 5) for _ in range(layers))
        for parameter in self.answer.parameters():
            nn.init.zeros_(parameter)
        spreads = torch.randn(layers, heads, 1 + DIALS)
        self.nudges = nn.Parameter(0.4 * (spreads - spreads.mean(1, keepdim=True)))
        self.final = nn.Linear(1, width)
        self.close = perceptron(width, width, 1 + summary)
        limits = torch.stack([_LOWEST, _HIGHEST]).double()
        if plain:
            limits[:, 2:-2] = _OFF
        self.register_buffer("limits", limits, persistent=False)

    def forward(
        self, facts: Tensor, solve: Callable[[Tensor], Heads], shortcut: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From `facts` [tasks, inputs + DIALS, FACTS]: the dials, each head's log prior, and its summary."""
        inputs = facts.shape[1] - DIALS
        role = (torch.arange(facts.shape[1], device=facts.device) - inputs + 1).clamp(min=0)
        lowest, highest = self.get_buffer("limits")[:, role]
        names = nn.functional.pad(self.names.expand(inputs, -1), (0, 0, 0, DIALS))
        tokens = self.roles[:, role] + names + self.describe(facts)[:, None]
        start = self.start[:, role] + (role == 0) * math.log(inputs) / 2 + self.open(tokens)[..., 0]
        dials = start = start.double().clamp(lowest, highest)
        for read, block, answer, nudges in zip(self.read, self.blocks, self.answer, self.nudges, strict=True):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not shortcut):
                news = News.of(solve(dials))
            tokens = tokens + read(
                torch.cat([torch.stack([dials / 3, dials - start], -1), news.facts()], -1).float()
            )
            tokens = block(tokens.flatten(0, 1))[0].view_as(tokens)
            shift, firmness, stride, follow, nudge = answer(_normed(tokens)).double().unbind(-1)
            moved = news.transition(
                dials,
                start + shift,
                firmness.clamp(-4, 6).exp(),
                stride.tanh().exp(),
                follow,
                nudge + nudges[:, role],
            )
            dials = moved.clamp(lowest, highest)
        closing = self.close(_normed(tokens) + self.final(dials[..., None].float() / 2))
        return (
            dials,
            closing[..., 0].sum(-1).double() / 4,
            closing[:, :, :-DIALS, 1:].mean(2) + closing[:, :, -DIALS:, 1:].mean(2),
        )


def _normed(tokens: Tensor) -> Tensor:
    return nn.functional.layer_norm(tokens, tokens.shape[-1:])


@dataclass(frozen=True)
class News:
    """What one round of regressions says."""

    gradient: Tensor  # [tasks, heads, dials] of the evidence
    information: Tensor  # [tasks, heads, dials, dials] its curvature
    behind: Tensor  # [tasks, heads, 1] nats behind the best head
    misfit: Tensor  # [tasks, heads, 1] the log of the residuals' size over what the head expects

    @classmethod
    def of(cls, heads: Heads) -> Self:
        gradient, information = (part.nan_to_num(0, 0, 0) for part in heads.sensitivity())
        evidence = heads.evidence.nan_to_num(-1e9, -1e9, -1e9)[..., None]
        expected = (heads.rows.count > 0).sum(-1, keepdim=True) * heads.outputs[:, None]
        misfit = (
            ((heads.white.square().sum((2, 3)) + 1) / (expected + 1)).log().nan_to_num(0, 0, 0)[..., None]
        )
        # With this factor one step is exact for a common scale, however wrong that is.
        reach = ((misfit + 1e-9) / -torch.expm1(-misfit - 1e-9)).clamp(0.3, 2.5)
        return cls(
            gradient, information / reach[..., None], evidence.amax(1, keepdim=True) - evidence, misfit
        )

    def facts(self) -> Tensor:
        """[tasks, heads, dials, 5] on scales that do not grow with the context."""
        own = self.information.diagonal(0, -2, -1)
        parts = [
            self.gradient / (own + 1),
            self.gradient / (own + 0.1).sqrt(),
            own,
            self.behind,
            2 * self.misfit,
        ]
        return torch.stack(torch.broadcast_tensors(*parts), -1).clamp(-300, 300).asinh() / 2

    def transition(
        self, dials: Tensor, centre: Tensor, firmness: Tensor, stride: Tensor, follow: Tensor, nudge: Tensor
    ) -> Tensor:
        """A Newton step under the prior N(centre, 1 / firmness). Laggards then join the leaders, and all spread."""
        pull = self.gradient
        if not pull.requires_grad:  # the shortcut: the curvature says how the gradient would have moved
            pull = pull - (self.information @ (dials - dials.detach())[..., None])[..., 0]
        own = self.information.diagonal(0, -2, -1)
        curvature = self.information + torch.diag_embed(firmness + _DAMPING * own)
        step = stride * torch.linalg.solve_ex(curvature, pull + firmness * (centre - dials))[0]
        dials = dials + _LONGEST_STEP * torch.tanh(step / _LONGEST_STEP)
        share, weight = torch.sigmoid(follow + self.behind.asinh() - 3), torch.softmax(-self.behind, 1)
        dials, log_precision = (
            torch.lerp(part, (weight * part).sum(1, keepdim=True), share)
            for part in (dials, (own + firmness).log())
        )
        return dials + nudge * torch.exp(-log_precision / 2)
