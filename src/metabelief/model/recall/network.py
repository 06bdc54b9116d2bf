"""The network for logs whose actions mean the same in every task. It has no transformer.

A perceptron scores how far each remembered task resembles this one. Each of a few Gaussian processes takes its prior
from the tasks that it so attends to, and is conditioned exactly; a second perceptron turns their posteriors at an
action into a mixture of normals. No layer sees which action or task it is looking at, so a few dozen tasks suffice
to train it; with fewer, the layers stay as they start. In training, a task is never in the memory that predicts it.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from metabelief.beliefs.base import batch_size
from metabelief.beliefs.marginals import Marginals
from metabelief.core.numerics.similarity import same
from metabelief.core.spaces.features import Features
from metabelief.core.spaces.space import Space
from metabelief.histories.recall import RecallBatch, RecallBatches, past_tasks
from metabelief.model.network import Network
from metabelief.model.recall.analogues import with_analogues
from metabelief.model.recall.belief import Encoded, RecallBelief
from metabelief.model.recall.memory import Memory, Recalled
from metabelief.model.recall.regression import Hyperparameters, Regression
from metabelief.model.recall.resemblance import PAIR_FEATURES, USUAL_ROWS, Profile, pair_features
from metabelief.priors.base import Prior
from metabelief.priors.past import PastTasks

_PROCESS_FEATURES, _TASK_FEATURES = 11, 10
_TAIL = 2.0  # the weight of the score for results above the best so far, which decisions turn on
_NOISE_LOSS = 0.1  # the weight of the error in the log of the noise's sd
# Half the precisions of normal priors about the starting values.
_HYPERPARAMETER_PRIOR, _READ_OUT_PRIOR = 2.0, 1.0
_FURTHEST_LEAN = 6  # sds that a component may move towards any one anchor
# The share of draws that hide from the memory a sixth of one input's levels, or of the actions.
_HIDING = 0.25


class RecallNetwork(Network):
    """`heads` is the number of Gaussian processes, and `components` that of normals in a prediction."""

    batch_size = 24
    lr = 4e-3

    def __init__(
        self, space: Space, *, width: PositiveInt = 64, heads: PositiveInt = 3, components: PositiveInt = 4
    ) -> None:
        super().__init__()
        space = space.require(Features, "network=recall")
        self.memory, self.hyperparameters = Memory(space.levels), Hyperparameters(heads, space.inputs)
        self.batches = RecallBatches(self._recalled)
        self.recallable: Tensor | None = None  # [past] if only some tasks are to be remembered
        self.attend = nn.Sequential(nn.Linear(PAIR_FEATURES, 24), nn.SiLU(), nn.Linear(24, heads, bias=False))
        self.embed = nn.Linear(heads * _PROCESS_FEATURES + _TASK_FEATURES, width)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.read = nn.Linear(width, components * (heads + 5))
        nn.init.zeros_(self.read.weight)
        self.read.bias = nn.Parameter(_starting_read_out(components, heads + 5).flatten())

    def tables(self) -> list[nn.Parameter]:
        return list(self.hyperparameters.parameters())

    def read_outs(self) -> list[Tensor]:
        return [self.read.weight]

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        prior = past_tasks(prior)
        self.memory.store(prior)
        shares = prior.noise_sd / (prior.values.std(-1, correction=0).mean(-1) + 1e-9)
        self.hyperparameters.expect_noise(float(shares[prior.drawn].median()) ** 2)

    def recalling(self, tasks: np.ndarray) -> Self:
        """The same network, remembering only the flagged `tasks`."""
        other = copy.copy(self)
        other.recallable = torch.from_numpy(tasks[: self.memory.shapes.shape[1]])
        return other

    def encode(self, seen: Recalled, moments: Tensor, usable: Tensor) -> Encoded:
        observed, usual = moments[..., 0] > 0, self.memory.units[2]
        own, past = Profile(moments[..., 2:3], observed, 1e-4 * usual), Profile(seen.shapes, observed, 1e-3)
        logits = self.memory.trust * self.attend(pair_features(own, past, self.memory)).mT
        attention = logits.masked_fill(~usable[:, None], -1e4).to(seen.shapes.dtype).softmax(-1)
        sd = (own.variance + usual**2 / own.n.clamp(min=1)).sqrt().flatten()
        fit = Regression(self.hyperparameters, self.memory, attention, seen, moments, sd)
        return Encoded(fit, own, past, usable)

    def decode(self, encoded: Encoded, asked: Recalled) -> Marginals:
        marginals, _, free = self._decode(encoded, asked)
        return with_analogues(marginals, encoded, asked, self.memory, free)

    def _decode(self, encoded: Encoded, asked: Recalled) -> tuple[Marginals, Tensor, Tensor]:
        """The prediction, the layers' raw part in it, and how far each action's own results leave it open.

        Until the last lines, tensors are [tasks, processes or 1, queries or 1].

        The bare factors in the features only bring each to about unit size.
        """
        fit, own = encoded.fit, encoded.own
        prior = fit.prior_at(asked)
        cross, white = fit.whitened(prior)
        means, variances = fit.predict(prior, white)
        sds, unit = fit.size * variances.sqrt(), _geometric_mean(fit.size)
        mean, sd, n = means.mean(1, keepdim=True), _geometric_mean(sds), own.n
        best = torch.where(n > 0, own.best, mean.detach())

        # The result of the most similar action tried: neighbours often tie.
        apart = fit.covariance_diagonal(fit.seen)[..., None] + fit.covariance_diagonal(prior)[:, :, None]
        weight = fit.observed.mT / ((apart - 2 * cross).mean(1).clamp(min=0) + 1e-3) ** 3
        nearness = weight.sum(1, keepdim=True)
        neighbour = torch.where(n > 0, own.values.mT @ weight / (nearness + 1e-30), mean)
        # The more an action's own results say, the less the layers may move its prediction.
        tried = same(fit.seen.recalled.points, asked.points)[:, None] & fit.observed[..., None]
        free = (1 - (variances * (tried / fit.errors[..., None]).sum(-2)).mean(1, keepdim=True)).clamp(0, 1)

        # What trying each action next would have gained in the attended tasks.
        gain = asked.shapes - encoded.past.best
        lead = asked.shapes - encoded.past.values.take_along_dim(own.leader, 1) * (n > 0)
        outlooks = gain.clamp(min=0), torch.sigmoid(30 * gain), (5 * lead).asinh()
        votes = [fit.attention @ outlook.mT for outlook in outlooks]
        by_process = [
            ((means - best) / unit * 3).asinh(),
            ((means - best) / sds).asinh(),
            (means - mean) / sd,
            (sds / unit).log().clamp(min=-5),
            prior.mean,
            (prior.variance + 1e-3).log() / 2,
            (fit.size / unit).log(),
            fit.misfit.log(),
            (votes[0] + 1e-3).log() / 2 + 2,
            3 * votes[1],
            votes[2],
        ]
        by_task = [
            n.clamp(max=USUAL_ROWS).log1p() - 2,
            n == 0,
            (unit / self.memory.units[2]).log().clamp(-4, 4),
            best.clamp(-4, 4),
            mean.clamp(-4, 4),
            ((best - own.mean) / unit * 3).asinh() * (n > 0),
            ((neighbour - mean) / sd).asinh(),
            (nearness + 1e-3).log() / 6,
            2 * asked.novelty[:, None],
            1 - free,
        ]
        features = torch.cat(
            [part.float().expand(-1, -1, mean.shape[-1]) for part in (*by_process, *by_task)], 1
        )
        hidden = self.embed(features.mT.clamp(-8, 8))
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        # For each component: its logit, shift and log sd, and how far it leans to each of the `anchors`.
        raw = self.read(hidden).unflatten(-1, (-1, means.shape[1] + 5)).double()
        raw = _starting_read_out(*raw.shape[-2:]).to(raw).lerp(raw, self.memory.trust)
        anchors = (torch.cat([means, best.expand_as(mean), neighbour], 1) - mean).mT[:, :, None]
        mean, sd, free = mean.mT, sd.mT, free.mT
        limit = _FURTHEST_LEAN * sd[..., None]
        shift = sd * raw[..., 1] + (raw[..., 3:] * limit * torch.tanh(anchors / limit)).sum(-1)
        noise = _geometric_mean(fit.size * fit.noise.sqrt())
        spread = sd * (free * raw[..., 2].clamp(-3.5, 3)).exp()
        weights = raw[..., 0].log_softmax(-1)
        return Marginals(weights, mean + free * shift, spread, noise.expand_as(spread)), raw, free

    def _recalled(self, prior: PastTasks, rng: np.random.Generator) -> Recalled:
        """[points] what the memory holds of the prior's points, now and then with some hidden."""
        memory = copy.deepcopy(self.memory).cpu()
        if memory.shapes.T.shape != prior.expected.shape or float(memory.units[0]) != prior.centre:
            raise ValueError("init: that model remembers the tasks of another log; train without it")
        table = memory.recall(prior.points, _known(memory, rng))
        return replace(table, shapes=table.shapes.float())

    def loss(self, batch: RecallBatch) -> Tensor:
        with torch.autocast(batch.truth.device.type, enabled=False):
            encoded = self.encode(batch.table[batch.tried], batch.moments, batch.usable)
            marginals, adjustment, _ = self._decode(encoded, batch.table[batch.asked])
            value, truth = marginals.value(), batch.truth
            best = encoded.own.best * (encoded.own.n > 0)
            density = value.log_prob(truth)
            below = value.log_weight + torch.special.log_ndtr((best - value.loc) / value.scale)
            censored = torch.where(truth > best[..., 0], density, below.logsumexp(-1))  # a proper score too
            noise_error = ((batch.noise + 1e-9) / marginals.noise[:, 0, 0]).log()
            fit = -(density + _TAIL * censored).mean() + _NOISE_LOSS * (noise_error**2 + 1).sqrt().mean()
            return fit + self._penalty(adjustment) / self.memory.shapes.shape[1]

    def _penalty(self, adjustment: Tensor) -> Tensor:
        """Minus the log prior of what is learned, which the loss counts once against all the past tasks.

        However many tasks are drawn from a few past ones, they say no more than those few do. So the processes
        stay near their starting values, and the prediction near theirs, until many past tasks say otherwise.
        """
        moved = (
            (adjustment - _starting_read_out(*adjustment.shape[-2:]).to(adjustment)).square().sum((-2, -1))
        )
        return (
            _HYPERPARAMETER_PRIOR * self.hyperparameters.distance_from_start()
            + _READ_OUT_PRIOR * moved.mean()
        )

    def belief(self, space: Space, tasks: int | None) -> RecallBelief:
        space = space.require(Features, "network=recall")
        if [bool(level) for level in space.levels] != [bool(level) for level in self.memory.levels]:
            raise ValueError(f"this model was trained on inputs with levels {list(self.memory.levels)}")
        return RecallBelief(self, space, tasks, space.empty_history(batch_size(tasks)))


def _known(memory: Memory, rng: np.random.Generator) -> Tensor | None:
    """Now and then, hide a level or a few actions from the memory."""
    if rng.random() > _HIDING:
        return None
    column = int(rng.integers(len(memory.levels)))
    codes = memory.anchors[:, column].long() if memory.levels[column] else torch.arange(len(memory.anchors))
    number = int(codes.max()) + 1
    known = ~torch.isin(codes, torch.from_numpy(rng.choice(number, 1 + number // 6, replace=False)))
    return known if known.any() else None


def _starting_read_out(components: int, outputs: int) -> Tensor:
    """A mixture about the processes' own prediction, whose wider components lie lower."""
    start = torch.zeros(components, outputs)
    start[:, 1], start[:, 2] = torch.linspace(0.3, -0.3, components), torch.linspace(-0.7, 0.5, components)
    return start


def _geometric_mean(by_process: Tensor) -> Tensor:
    return by_process.log().mean(1, keepdim=True).exp()
