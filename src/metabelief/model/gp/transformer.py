"""The transformer that infers the Gaussian processes' hyperparameters from a history.

Each hyperparameter of each process is a token. Inputs that the prior treats alike have no identity, so one model
serves any number of them. A layer reads the gradient of the marginal likelihood, predicts a normal prior over the
hyperparameters, and takes one Newton step; it then spreads the processes over the posterior.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.model.gp.kernel import SHARED, UNIFORM_VARIANCE, Kernel
from metabelief.model.gp.processes import Observations, differentiate
from metabelief.model.layers import Block

# Logarithms: of a lengthscale, then of the sd of each term of the kernel and of the noise, and of the warp's bend.
_START = torch.tensor([-1.2, -0.3, -2.5, -1.5, -0.7, -1.5, -2.0, -1.5, -2.0, -2.5, -1.0], dtype=torch.float32)
_OFF = -9.0  # the log sd of a term that is not used
_LOWEST = torch.tensor([-5.5, *[_OFF] * (SHARED - 2), -9.2, -5.0], dtype=torch.float32)
_HIGHEST = torch.tensor([5.0, *[5.0] * (SHARED - 2), 2.0, 9.0], dtype=torch.float32)
_LOG_PRECISION = (-4, 6)  # the range of a predicted prior's
_LONGEST_STEP = 2.0  # of one log hyperparameter in one layer
_DAMPING = 0.03  # Levenberg–Marquardt's, as a share of the information's diagonal
_RESAMPLING_OFFSET = 3  # untrained, a process some 10 nats behind the best moves half way to the leaders
# Elsewhere in this package, a bare factor only brings a network's input to about unit size.


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers, and a last one that starts at zero."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)


class HyperparameterTransformer(nn.Module):
    def __init__(
        self, processes: int, layers: int, width: int, summary: int, named_inputs: int, plain: bool
    ) -> None:
        super().__init__()
        self.roles = nn.Parameter(0.5 * torch.randn(processes, 1 + SHARED, width))
        self.names = nn.Parameter(torch.zeros(max(named_inputs, 1), width))
        spread = torch.randn(processes, 1 + SHARED) / 2
        spread[:, 0] = torch.linspace(-0.8, 0.8, processes) if processes > 1 else 0
        self.start = nn.Parameter(_START + spread)
        self.embed_design = nn.Linear(6, width)
        self.initial = perceptron(width, width, 1)
        self.embed_derivatives = nn.ModuleList(nn.Linear(7, width) for _ in range(layers))
        self.blocks = nn.ModuleList(Block(width, 2) for _ in range(layers))
        self.steps = nn.ModuleList(nn.Linear(width, 5) for _ in range(layers))
        for parameter in self.steps.parameters():
            nn.init.zeros_(parameter)
        offsets = torch.randn(layers, processes, 1 + SHARED)
        self.offsets = nn.Parameter(0.4 * (offsets - offsets.mean(1, keepdim=True)))
        self.embed_final = nn.Linear(1, width)
        self.output = perceptron(width, width, 1 + summary)
        limits = torch.stack([_LOWEST, _HIGHEST]).double()
        if plain:
            limits[:, 2:-2] = _OFF
        self.register_buffer("limits", limits, persistent=False)

    def forward(self, seen: Observations, design: Tensor, shortcut: bool) -> tuple[Kernel, Tensor, Tensor]:
        """The kernel; each process's log prior weight; and a summary of it for the read-out."""
        if torch.is_grad_enabled():
            return self._infer(seen, design, shortcut)
        with (
            torch.inference_mode()
        ):  # a sixth quicker on small tensors; autograd refuses all but copies of its results
            kernel, log_prior, summary = self._infer(replace(seen), design, shortcut)
        return Kernel(seen.columns, kernel.hyperparameters.clone()), log_prior.clone(), summary.clone()

    def _infer(self, seen: Observations, design: Tensor, shortcut: bool) -> tuple[Kernel, Tensor, Tensor]:
        inputs = design.shape[1] - SHARED
        role = (torch.arange(design.shape[1], device=design.device) - inputs + 1).clamp(min=0)
        lowest, highest = self.get_buffer("limits")[:, role]
        names = F.pad(self.names.expand(inputs, -1), (0, 0, 0, SHARED))
        tokens = self.roles[:, role] + names + self.embed_design(design)[:, None]
        # Distances grow with the root of the number of inputs, and so must lengthscales.
        start = self.start[:, role] + (role == 0) * math.log(inputs) / 2 + self.initial(tokens)[..., 0]
        current = start = start.double().clamp(lowest, highest)
        layers = zip(self.embed_derivatives, self.blocks, self.steps, self.offsets[..., role], strict=True)
        for embed, block, step, offsets in layers:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not shortcut):
                local = Derivatives.of(Kernel(seen.columns, current), seen)
            position = torch.stack([current / 3, current - start], -1)
            tokens = tokens + embed(torch.cat([position, local.features()], -1).float())
            tokens = block(tokens.flatten(0, 1))[0].view_as(tokens)
            shift, log_precision, stride, follow, offset = step(_normed(tokens)).double().unbind(-1)
            precision = log_precision.clamp(*_LOG_PRECISION).exp()
            current = local.newton_step(current, start + shift, precision, stride.tanh().exp())
            current = local.spread(current, precision, follow, offset + offsets).clamp(lowest, highest)
        output = self.output(_normed(tokens) + self.embed_final(current[..., None].float() / 2))
        summary = output[:, :, :-SHARED, 1:].mean(2) + output[:, :, -SHARED:, 1:].mean(2)
        return Kernel(seen.columns, current), output[..., 0].sum(-1).double() / 4, summary


def describe_design(seen: Observations, rows: tuple[int, int], classes: int) -> Tensor:
    """[tasks, inputs + SHARED, 6] each input's spread and levels, and the history's size, kept within `rows`."""
    observed, owner = seen.observed.double(), seen.columns.owner
    size, levels = observed.sum(-1), owner.sum(0)
    share = observed / size.clamp(min=1)[..., None]
    variance = (share @ (seen.points - share @ seen.points).square())[:, 0] @ owner
    spread = (variance / UNIFORM_VARIANCE + 0.01).log() / 3
    own = F.pad(torch.stack(torch.broadcast_tensors(spread, levels.log() / 2), -1), (0, 0, 0, SHARED))
    counts = size.new_tensor([len(levels), max(classes, 1)]).log().expand(len(size), -1) / 2
    common = torch.cat([size.clamp(*rows).log1p() / 2 - 1, spread.mean(-1, keepdim=True), counts], -1)
    return torch.cat([own, common[:, None].expand(-1, own.shape[1], -1)], -1).float()


def _normed(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:])


@dataclass(frozen=True)
class Derivatives:
    """The log marginal likelihood of each process, to second order in its hyperparameters."""

    gradient: Tensor  # [tasks, processes, hyperparameters]
    information: Tensor  # [tasks, processes, hyperparameters, hyperparameters] Fisher's
    behind: Tensor  # [tasks, processes, 1] nats behind the best process
    misfit: Tensor  # [tasks, processes, 1] the log of the squared residuals over their expected size

    @classmethod
    def of(cls, kernel: Kernel, seen: Observations) -> Self:
        fit, gradient, information = differentiate(kernel, seen)
        expected = seen.observed.sum(-1) * seen.outputs[:, None]
        evidence, misfit = fit.evidence[..., None], ((fit.squares + 1) / (expected + 1)).log()[..., None]
        # With this factor one step is exact for a common scale, however wrong that is.
        gain = ((misfit + 1e-9) / -torch.expm1(-misfit - 1e-9)).clamp(0.3, 2.5)
        return cls(gradient, information / gain[..., None], evidence.amax(1, keepdim=True) - evidence, misfit)

    def features(self) -> Tensor:
        """[tasks, processes, hyperparameters, 5] on scales that do not grow with the history."""
        own = self.information.diagonal(0, -2, -1)
        parts = (
            self.gradient / (own + 1),
            self.gradient / (own + 0.1).sqrt(),
            own,
            self.behind,
            2 * self.misfit,
        )
        return torch.stack(torch.broadcast_tensors(*parts), -1).clamp(-300, 300).asinh() / 2

    def newton_step(self, current: Tensor, mean: Tensor, precision: Tensor, stride: Tensor) -> Tensor:
        """Towards the posterior's mode under the prior N(mean, 1 / precision)."""
        gradient = self.gradient
        if current.requires_grad and not gradient.requires_grad:  # the shortcut: linearise the gradient
            gradient = gradient - (self.information @ (current - current.detach())[..., None])[..., 0]
        curvature = self.information + torch.diag_embed(
            precision + _DAMPING * self.information.diagonal(0, -2, -1)
        )
        step = stride * torch.linalg.solve_ex(curvature, gradient + precision * (mean - current))[0]
        return current + _LONGEST_STEP * torch.tanh(step / _LONGEST_STEP)

    def spread(self, current: Tensor, precision: Tensor, follow: Tensor, offset: Tensor) -> Tensor:
        """Soft resampling: unlikely processes move to the likely ones, and then all by `offset` posterior sds."""
        share = torch.sigmoid(follow + self.behind.asinh() - _RESAMPLING_OFFSET)
        both = torch.stack([current, (self.information.diagonal(0, -2, -1) + precision).log()])
        current, log_precision = both.lerp(
            (torch.softmax(-self.behind, 1) * both).sum(2, keepdim=True), share
        )
        return current + offset * torch.exp(-log_precision / 2)
