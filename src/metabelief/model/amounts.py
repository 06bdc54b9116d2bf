"""The network for arms with amounts in any unit: a transformer that corrects the Bayesian bootstrap (Rubin, 1981).

Built in: an arm's mean has a skewed Student t, about its average and no narrower than its own rewards show. Learned,
within bounds that close as rewards come in: how much noise an arm borrows from the others, how much wider and more
skewed it is for a tail not yet seen, and how far it leans towards arms of the same shape. The bounds are what keeps
intervals honest on shapes that training never showed.
"""

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.special import stdtrit
from torch import Tensor, nn

from metabelief.beliefs.base import Belief
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import InferredBelief
from metabelief.core.outcomes.amount import Amount
from metabelief.core.outcomes.dirichlet_process import (
    CUBES,
    EXTRA_DEGREES,
    MOST_SKEW,
    PULLS,
    ROWS,
    SIGNS,
    SQUARES,
    DirichletProcess,
)
from metabelief.core.outcomes.families import SURE, Conjugate
from metabelief.core.spaces.space import Space
from metabelief.core.statistics import Statistics
from metabelief.histories.amounts import MeanBatches
from metabelief.model.layers import Block
from metabelief.model.network import Network, tabular

_FEATURES, _OUTPUTS = 16, 6
_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])  # the quantiles that training scores
# of the standard error; it pays for the lean, and for the t's extra degrees of freedom
_LEAST_WIDENING = 1.07
_MOST_WIDENING = 0.7  # beyond that, in logs, over the root of the rows
_MOST_BORROWED = 2.0  # rows' worth of the other arms' noise
_MOST_LEAN = 0.25  # standard errors
_FAR = 5.0  # standard errors between an arm and the rest, past which it hardly leans
_SIGNED_ROWS = 10  # with so many rows, a sign that none of them has is taken to be impossible
_PLAIN_SKEW = 0.21  # in the units of MOST_SKEW


def _total(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)


def _widened(posterior: Tensor, seen: Tensor) -> Tensor:
    """The network's answer, made safe for two arms that are alike, which its prior seldom holds.

    With few rows, the t gets the 95% point of one with just the degrees of freedom that show the noise. And a great
    skew lengthens one side without shortening the other, or two rare outcomes against none would settle a contest.
    """
    own, rows = (seen[..., ROWS] - 1).clamp(min=0), posterior[..., ROWS]
    degrees = (own + (_total(own) - own).clamp(max=1)).clamp(min=1.2)
    factor = (1 - 0.87 / (rows + EXTRA_DEGREES)) / (
        1 - 0.87 / degrees
    )  # that point is 1.645 / (1 − 0.87 / df)
    skew = DirichletProcess().skew(posterior).abs()
    kept = skew.clamp(max=_PLAIN_SKEW)
    factor = (
        factor.where((own > 0) & (seen[..., SQUARES] > 0), 1) * (1 + skew + skew**2) / (1 + kept + kept**2)
    )
    wider = posterior.clone()
    wider[..., SQUARES] *= factor**2
    wider[..., CUBES] *= factor**3 * (kept / skew).nan_to_num(1)
    return wider


class AmountTransformer(Network):
    """See the module. `arms` is the most that training shows; the model serves any number."""

    batch_size = 128
    lr = 5e-3

    def __init__(
        self,
        space: Space,
        *,
        width: PositiveInt = 32,
        depth: PositiveInt = 2,
        heads: PositiveInt = 2,
        arms: PositiveInt = 16,
    ) -> None:
        super().__init__()
        space = tabular(space, "amounts")
        if space.reward != Amount() or not space.exchangeable:
            raise ValueError("network=amounts is for amount_bandit; other real rewards need network=tabular")
        self.batches = MeanBatches(arms)
        self.embed = nn.Sequential(nn.Linear(_FEATURES, width), nn.GELU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.read = nn.Linear(width, _OUTPUTS)
        for weights in self.read.parameters():
            nn.init.zeros_(weights)

    def forward(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Each arm's posterior as a Dirichlet process, and a plain standard error in which to measure losses."""
        pulls, rows, mean, squares, cubes, below, zeros, above = seen.unbind(-1)
        tried, degrees = pulls > 0, (rows - 1).clamp(min=0)
        arms = _total(tried).clamp(min=1)
        overall = _total(rows.sqrt() * mean) / _total(rows.sqrt()).clamp(min=1)
        between = _total(tried * (mean - overall) ** 2) / (arms - 1).clamp(min=1)
        mean = mean.where(tried, overall)
        pulls = pulls.clamp(min=1)
        sign = torch.where(overall < 0, -1.0, 1.0)

        # Where no arm's rows differ, nothing shows the noise: it may be all that parts the arms, or their size.
        varied = (squares > 1e-24 * pulls * mean**2) & (degrees > 0)
        unseen = between * _total(pulls * tried) / _total(rows).clamp(min=1) + overall**2
        pooled = (_total(squares) / _total(degrees).clamp(min=1e-9)).where(_total(varied) > 0, unseen)
        pooled = pooled.where(pooled > 0, 1)
        own = (squares / degrees.clamp(min=1e-9)).where(varied, pooled + between * ~tried)
        skew = varied * cubes / rows.clamp(min=1) / own / own.sqrt()
        doubt = (1 + varied * degrees / (1 + skew**2)) ** -0.5  # a few large amounts count as few rows
        apart = (overall - mean) / (own / pulls + _total(tried * own / pulls) / arms**2).sqrt()
        ratio = (own.log() - _total(tried * own.log()) / arms) * tried
        signed = _total(below + zeros + above)

        features = (
            *(doubt, (1 + degrees) ** -0.5, degrees.log1p() / 4, tried, varied, _total(varied) > 0),
            *((pulls / rows.clamp(min=1)).log().clamp(0, 3.5) / 2, (1 + _total(degrees)) ** -0.5, 1 / arms),
            *(
                (sign * skew).asinh(),
                sign * skew / (1 + rows).sqrt(),
                ratio.asinh(),
                (sign * apart).asinh().clamp(-4, 4),
            ),
            (sign * mean / own.sqrt()).asinh().clamp(-4, 4) / 2,
            *(zeros / (below + zeros + above).clamp(min=1), below.where(sign > 0, above) > 0),
        )
        outputs = self._outputs(torch.stack(torch.broadcast_tensors(*features), -1).float(), rows)
        borrowed, trust, widening, lean, shift = (2 * outputs[..., :-1]).sigmoid().unbind(-1)
        tail = sign * outputs[..., -1].tanh()

        # An arm that has shown one value only may yet give one the size of the others' amounts.
        paying = (_total(below + above) / signed.clamp(min=1)).where(tried & (_total(below + above) > 0), 1)
        expected = (own * (pooled / own) ** (trust / 2)).where(varied, own / paying)
        borrowed = _MOST_BORROWED * borrowed.clamp(min=0.01)
        error = ((squares * varied + borrowed * expected) / (degrees + borrowed) / pulls).sqrt()
        error = error * _LEAST_WIDENING * (_MOST_WIDENING * widening / (1 + degrees).sqrt()).exp()
        lean = lean * _MOST_LEAN * (-(ratio**2)).exp() * apart.tanh() / (1 + (apart / _FAR) ** 2)
        centre = mean + error * (shift * doubt**2 * skew.tanh() / 2 + lean)
        skew = (skew / (3 * rows.clamp(min=1).sqrt()) + doubt * tail / 3).clamp(-MOST_SKEW, MOST_SKEW)

        signs = seen[..., SIGNS] + (seen[..., SIGNS].sum(-2, keepdim=True) / signed[..., None].clamp(min=1))
        unsure = (signed < _SIGNED_ROWS) | (_total(below + above) == 0)
        signs = signs + unsure[..., None] * seen.new_tensor([0.5, 0, 0.5])
        one_sided = signs[..., 0] * signs[..., 2] == 0
        least = (sign * mean / 2).where(mean != 0, error / 2)
        centre = (sign * (sign * centre).maximum(least)).where(one_sided, centre)
        noise, rows = error**2 * (pulls + 1), degrees + 1
        moments = [pulls, rows, centre, noise * rows, skew * 3 * (rows + 1).sqrt() * rows * noise**1.5]
        plain = (((squares + pooled) / (degrees + 1) + between * ~tried) / pulls).sqrt()
        return torch.cat([torch.stack(moments, -1), signs], -1), plain

    def _outputs(self, features: Tensor, rows: Tensor) -> Tensor:
        """Untried arms are not attended to, so adding one changes nothing about the others."""
        tokens = self.embed(features)
        attended = (rows > 0) | (_total(rows) == 0)
        for block in self.blocks:
            tokens, _ = block(tokens, attended[:, None, None])
        return self.read(tokens).double()

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """The pinball loss of the quantiles, which a rare wild task cannot dominate as it would a likelihood."""
        seen, truth = batch
        posterior, unit = self(seen)
        degrees = posterior[..., ROWS, None].cpu().numpy(force=True) + EXTRA_DEGREES
        t, levels = (truth.new_tensor(part) for part in (stdtrit(degrees, _LEVELS), _LEVELS))
        miss = (truth[..., None] - DirichletProcess().mean_at(posterior[..., None, :], t)) / unit[..., None]
        return (
            torch.maximum(miss * levels, miss * (levels - 1)).mean(-1) * (_total(seen[..., PULLS]) > 0)
        ).mean()

    def belief(self, space: Space, tasks: int | None) -> Belief:
        return InferredBelief.start(tabular(space, "amounts"), tasks, self._infer)

    @torch.no_grad()
    def _infer(self, statistics: Statistics) -> Mixture:
        seen = statistics.rewards
        posterior = _widened(self(seen.to(self.device))[0].cpu(), seen)
        nothing = Statistics(0 * statistics.transitions, 0 * statistics.rewards, statistics.kind)
        rewards = Conjugate(DirichletProcess(), posterior[:, :, None])
        return Mixture(posterior.new_zeros(len(posterior), 1), SURE, rewards, nothing)
