"""How far to trust the decoder's likelihood: a power posterior (Bissiri et al. 2016), fitted on fresh paths.

A decoder's errors repeat along a path, so n rows can say less than n independent ones would. Each factor of the
likelihood is raised to the power a / (1 + ρn). Both numbers are fitted by conditional noise-contrastive estimation
(Ceylan and Gutmann 2018): the posterior must tell each path's own code from codes near it, with the right odds.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metabelief.core.history import History
from metabelief.model.decoder import Decoder
from metabelief.model.latent.codes import Codes
from metabelief.model.latent.normals import Normals

_RIVALS = 12  # other codes for each path
_DISTANCES = (-2.3, 0.3)  # the range of log₁₀ of their distance from its own
# A part of the outcome is not read at all if alone it gives under this share of what all give, and beside the
# others it saves under this many nats of the contrastive loss.
_WEAK, _USEFUL = 0.1, 5e-4
_SHRINKAGE = 2e-4  # towards Bayes' rule itself


class Temper(nn.Module):
    power: Tensor  # [factors] a
    correlation: Tensor  # [factors] ρ

    def __init__(self, factors: int) -> None:
        super().__init__()
        self.register_buffer("power", torch.ones(factors))
        self.register_buffer("correlation", torch.zeros(factors))

    def forward(self, rows: Tensor) -> Tensor:
        """[..., factors] the powers after this many rows."""
        return self.power / (1 + self.correlation * rows[..., None])

    def fit(
        self,
        codes: Codes,
        decoder: Decoder,
        prior: Normals,
        rows: History,
        code: Tensor,
        rng: np.random.Generator,
    ) -> None:
        """`code`, [tasks, rows, size], holds the true code of each of `rows`."""
        tasks, steps, size = code.shape
        distance = 10 ** rng.uniform(*_DISTANCES, (tasks, _RIVALS, 1))
        shift = F.pad(
            torch.from_numpy(distance * rng.standard_normal((tasks, _RIVALS, size))).float(), (0, 0, 1, 0)
        )
        lengths = torch.logspace(0, np.log10(steps), 9).round().long().unique()
        sums = []
        for task in range(tasks):
            terms = decoder.log_factors(codes(code[task] + shift[task, :, None]), rows[task])
            sums.append((terms[:1] - terms[1:]).cumsum(1)[:, lengths - 1])
        evidence, odds = torch.stack(sums), prior.log_prob(code[:, :1] + shift)
        odds = (odds[:, :1] - odds[:, 1:])[..., None]

        def loss(power: Tensor, correlation: Tensor) -> Tensor:
            return F.softplus(
                -odds - (evidence * power / (1 + correlation * lengths[:, None])).sum(-1)
            ).mean()

        logs = torch.stack([torch.zeros_like(self.power), torch.full_like(self.power, -6)]).requires_grad_()
        optimiser = torch.optim.Adam([logs], 0.15)
        with torch.enable_grad():
            for _ in range(150):
                optimiser.zero_grad()
                penalty = _SHRINKAGE * (logs[0].abs() + F.softplus(logs[1] + np.log(steps))).sum()
                (loss(*logs.exp()) + penalty).backward()
                optimiser.step()
                logs.data[0].clamp_(max=0)
        power, correlation = logs.detach().exp()
        blind, best = loss(0 * power, correlation), loss(power, correlation)
        for place in reversed(decoder.places.values()):
            alone = torch.zeros_like(power)
            alone[place] = power[place]
            weak = blind - loss(alone, correlation) < _WEAK * (blind - best)
            if weak and loss(power - alone, correlation) < best + _USEFUL:
                power = power - alone
        self.power.copy_(power)
        self.correlation.copy_(correlation)
