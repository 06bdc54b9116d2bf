"""From sufficient statistics to token features, and from network outputs to a conjugate distribution."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from metabelief.core.outcomes.families import ABSENT, Conjugate, Dirichlet, NormalInverseGamma

_LOG_LEAST, _LOG_MOST = -14.0, 17.0  # concentrations stay between about 1e-6 and 2e7, where losses are finite
COUNT_FEATURES = 8


def count_features(count: Tensor) -> Tensor:
    count, scales = (
        count[..., None],
        torch.logspace(-0.3, 5, COUNT_FEATURES - 1, device=count.device, dtype=torch.float32),
    )
    return torch.cat([count / (count + scales), count.log1p() / 8], -1)


class ConjugateHead(nn.Module, ABC):
    features: int  # numbers that a token gets
    outputs: int  # numbers that the network gives for each input and component
    widths: int  # how many of them, the last, set the distribution's width
    # If given, `calibrate` gets so many pulls of one input a task, in place of a few of each.
    calibration_pulls = 0

    @property
    def centred(self) -> Tensor:
        """[outputs] flags on the outputs that place the distribution, as opposed to setting its width."""
        return torch.arange(self.outputs, device=next(self.buffers()).device) < self.outputs - self.widths

    def calibrate(self, seen: Tensor) -> None:
        """Take units from a sample of the prior."""

    @abstractmethod
    def encode(self, seen: Tensor) -> Tensor:
        """[tasks, inputs, features]"""

    @abstractmethod
    def pooled(self, seen: Tensor, share: Tensor) -> Tensor:
        """The smoothed mean outcome over the axis of inputs, each input's pulls counting for its `share`."""

    @abstractmethod
    def aim(self, average: Tensor) -> Tensor:
        """[..., outputs] outputs whose distribution is centred on `average`."""

    @abstractmethod
    def distribution(self, raw: Tensor, seen: Tensor) -> Conjugate:
        """For outputs [tasks, inputs, components, outputs]; a fixed diffuse component comes after them."""


class DirichletHead(ConjugateHead):
    """A Dirichlet: logits, a log-concentration, and a lift for outcomes already seen, which sparse priors need."""

    widths = 2
    possible: Tensor  # [inputs or 1, outcomes]

    def __init__(self, possible: Tensor) -> None:
        super().__init__()
        self.register_buffer("possible", possible, persistent=False)
        self.features, self.outputs = 3 * possible.shape[-1], possible.shape[-1] + 2

    def encode(self, seen: Tensor) -> Tensor:
        count = seen.sum(-1, keepdim=True)
        smoothed = (seen + 0.5) / (count + 0.5 * seen.shape[-1]) * seen.shape[-1]
        return torch.cat([2 * seen / (count + 1), smoothed.clamp(min=1e-5).log() / 2, seen.clamp(max=1)], -1)

    def pooled(self, seen: Tensor, share: Tensor) -> Tensor:
        total = (seen * share[..., None]).sum(-2) + 1 / seen.shape[-1]
        return total / total.sum(-1, keepdim=True)

    def aim(self, average: Tensor) -> Tensor:
        logits = average.log()
        return nn.functional.pad(logits - logits.mean(-1, keepdim=True), (0, self.widths))

    def distribution(self, raw: Tensor, seen: Tensor) -> Conjugate:
        possible = self.possible[:, None]
        logits = raw[..., :-2] + raw[..., -1:] * (seen[:, :, None] > 0)
        logits = logits.masked_fill(~possible, -1e4)
        total = (2 * raw[..., -2:-1] + 1.5).clamp(_LOG_LEAST, _LOG_MOST)
        logs = (logits - logits.logsumexp(-1, keepdim=True) + total).clamp(min=_LOG_LEAST)
        params = nn.functional.pad(logs.exp().double(), (0, 0, 0, 1), value=0.5)
        return Conjugate(Dirichlet(), params.masked_fill(~possible, ABSENT))


class NormalInverseGammaHead(ConjugateHead):
    """A Normal-inverse-gamma, in units of the prior's spread: mean, log sd of the mean, log shape, log noise."""

    features, outputs, widths = 4 + COUNT_FEATURES, 4, 3
    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))

    def calibrate(self, seen: Tensor) -> None:
        count, _, mean, squares = seen[seen[..., 0] > 0].unbind(-1)
        self.centre = mean.mean()
        spread = (mean.var() + (squares / count).mean()).sqrt()
        self.spread = torch.where(spread > 0, spread, 1.0)

    def encode(self, seen: Tensor) -> Tensor:
        count, rows, _, squares = seen.unbind(-1)
        mean = self._score(seen).asinh()
        noise = (squares / self.spread**2 / (rows - 1).clamp(min=1) + 1e-6).log() / 4 * (rows > 1)
        numbers = torch.stack([mean, mean * count / (count + 1), noise, noise * rows / (rows + 4)], -1)
        return torch.cat([numbers, count_features(rows.clamp(max=1e3))], -1)

    def _score(self, seen: Tensor) -> Tensor:
        return ((seen[..., 2] - self.centre) / self.spread * (seen[..., 0] > 0)).clamp(-1e3, 1e3)

    def pooled(self, seen: Tensor, share: Tensor) -> Tensor:
        weight = seen[..., 0] * share
        return ((weight * self._score(seen)).sum(-1) / (weight.sum(-1) + 1))[..., None]

    def aim(self, average: Tensor) -> Tensor:
        return nn.functional.pad(average, (0, self.widths))

    def distribution(self, raw: Tensor, seen: Tensor) -> Conjugate:
        raw = raw.double()
        sd, shape, noise = (
            (raw[..., 1:] * raw.new_tensor([1, 3, 1]) + raw.new_tensor([-0.3, 2, -0.3]))
            .clamp(_LOG_LEAST, _LOG_MOST)
            .exp()
            .unbind(-1)
        )
        shape = 1.05 + shape  # above 1, so that the predictive has a variance
        learned = torch.stack([raw[..., 0], (noise / sd) ** 2, shape, shape * noise**2], -1)
        diffuse = raw.new_tensor([0, 1e-3, 1.05, 0.1]).expand(*raw.shape[:2], 1, 4)
        mean, strength, shape, rate = torch.cat([learned, diffuse], 2).unbind(-1)
        params = torch.stack([self.centre + self.spread * mean, strength, shape, rate * self.spread**2], -1)
        return Conjugate(NormalInverseGamma(), params)
