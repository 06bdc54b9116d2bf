"""The default network for bandits and MDPs: one token an input, and a mixture of conjugate distributions out.

The transformer proposes components and their prior weights; Bayes' rule, in closed form, then adds each input's
own counts and reweights the components by their marginal likelihood.
"""

import math

import numpy as np
import torch
from einops import rearrange
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from metabelief.beliefs.base import Belief
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import InferredBelief
from metabelief.core.outcomes.conjugate_heads import (
    COUNT_FEATURES,
    ConjugateHead,
    DirichletHead,
    count_features,
)
from metabelief.core.outcomes.families import SURE
from metabelief.core.spaces.space import Space
from metabelief.core.statistics import Statistics
from metabelief.histories.pooled import PooledBatches
from metabelief.histories.sampler import Sampler
from metabelief.model.layers import Block
from metabelief.model.network import Network, tabular
from metabelief.priors.base import Prior

_LOG_DIFFUSE = math.log(1e-6)  # the fixed weight that lets data win over a wrong prior
_OUTPUT_BUDGET = 32_000  # outputs a task, from which the default number of components follows
_LOCAL = 0.1  # an input's own read-out is mostly noise where inputs are alike, so it learns slowly
_CHUNK = 1_000_000  # outputs in one forward pass at inference, which keeps it in the cache


class PooledTransformer(Network):
    """See the module. `arms` is the most that training shows where the prior treats arms alike.

    `marginal` is the weight in the loss of each input's next outcome, beside that of the whole block.
    """

    lr = 1.5e-3
    most_pulls: Tensor

    def __init__(
        self,
        space: Space,
        *,
        width: PositiveInt = 64,
        depth: NonNegativeInt = 2,
        heads: PositiveInt = 4,
        components: PositiveInt | None = None,
        arms: PositiveInt = 64,
        marginal: NonNegativeFloat = 4.0,
    ) -> None:
        super().__init__()
        self.space = space = tabular(space, "tabular")
        self.arms, self.marginal = max(arms, space.actions), marginal
        self.batches = PooledBatches(self.arms)
        parts: dict[str, ConjugateHead] = {}
        if space.branching > 1:
            parts["transitions"] = DirichletHead(space.successor.flatten(0, 1) >= 0)
        if space.unknown_reward.statistics > 1:
            parts["rewards"] = space.unknown_reward.conjugate_head()
        if not parts:
            raise ValueError("nothing is unknown here: every input has one possible outcome")
        self.parts, self._modules["part"] = parts, nn.ModuleDict(parts)
        self.outputs = outputs = sum(part.outputs for part in parts.values())
        identities = 1 if space.exchangeable else space.inputs
        most = 32 if space.exchangeable else 64
        self.components = components = components or min(
            most, max(4, _OUTPUT_BUDGET // (identities * outputs))
        )

        self.embed = nn.Linear(COUNT_FEATURES + sum(part.features for part in parts.values()), width)
        self.identity = nn.Parameter(0.3 * torch.randn(identities, width))
        self.sink = nn.Linear(2 * COUNT_FEATURES, width)
        nn.init.normal_(self.sink.bias)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.read_input = nn.Linear(width, components * outputs + 1, bias=False)
        self.read_task = nn.Linear(width, components * (outputs + 2))
        for weights in (*self.read_input.parameters(), *self.read_task.parameters()):
            nn.init.zeros_(weights)
        self.log_weight = nn.Parameter(torch.zeros(components))
        self.shared = nn.Parameter(torch.zeros(components, outputs))
        # Half the components have a free table over inputs. The rest are spared its noise where inputs are alike.
        self.specific = 0 if space.exchangeable else components // 2
        self.own = nn.Parameter(torch.zeros(identities, self.specific, outputs))
        # How readily each component closes in on the pooled mean: at first, and as more inputs are measured.
        rates = torch.rand(components) * 2.5 * (torch.arange(components) >= self.specific)
        self.closing = nn.Parameter(torch.stack([torch.full_like(rates, -4), rates + 0.5 * (rates > 0)]))
        self.register_buffer("most_pulls", torch.tensor(math.inf))

    def tables(self) -> list[nn.Parameter]:
        return [self.log_weight, self.shared, self.own, self.closing]

    def read_outs(self) -> list[Tensor]:
        return [self.read_input.weight, self.read_task.weight]

    def forward(self, statistics: Statistics) -> Mixture:
        """The posterior given `statistics`."""
        count = statistics.count
        seen = {name: getattr(statistics, name) for name in self.parts}
        features = [count_features(count.minimum(self.most_pulls))]
        features += [part.encode(seen[name]) for name, part in self.parts.items()]
        tokens = self.embed(torch.cat(features, -1).float()) + self.identity
        # The sink keeps attention from averaging the amount of evidence away, and it reads out the task.
        amounts = torch.stack(
            [count.sum(-1).minimum(self.most_pulls), (count > 0).sum(-1).clamp(max=self.arms)], -1
        )
        tokens = torch.cat([self.sink(count_features(amounts).flatten(1).float())[:, None], tokens], 1)
        # Untried inputs are not attended to, so adding an arm changes nothing about the others.
        tried = nn.functional.pad(count > 0, (1, 0), value=True)
        for block in self.blocks:
            tokens, _ = block(tokens, tried[:, None, None])
        with torch.autocast(tokens.device.type, enabled=False):
            pieces, logits = self._read(self.norm(tokens.float()), seen, count)
            distributions = {
                name: self.parts[name].distribution(piece, seen[name])
                for name, piece in zip(seen, pieces, strict=True)
            }
            log_weight = nn.functional.pad(logits.double().log_softmax(-1), (0, 1), value=_LOG_DIFFUSE)
            nothing = Statistics(
                torch.zeros_like(statistics.transitions),
                torch.zeros_like(statistics.rewards),
                statistics.kind,
            )
            sure = SURE.to(count.device)
            return Mixture(
                log_weight,
                distributions.get("transitions", sure),
                distributions.get("rewards", sure),
                nothing,
            ).update(statistics)

    def _read(self, tokens: Tensor, seen: dict[str, Tensor], count: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each part's outputs [tasks, inputs, components, outputs], and the components' logits."""
        task = rearrange(self.read_task(tokens[:, 0]), "b (c x) -> b c x", c=self.components)
        local = self.read_input(tokens[:, 1:])
        own = nn.functional.pad(self.own, (0, 0, 0, self.components - self.specific))
        adjustment = rearrange(local[..., :-1], "b i (c x) -> b i c x", c=self.components)
        raw = (self.shared + task[..., 2:])[:, None] + own + _LOCAL * adjustment
        # As evidence grows, components can close in on a weighted mean of all outcomes. Layers alone place them
        # too coarsely. An input's weight in that mean levels off at a learned number of pulls.
        share = 1 / (1 + count.float() * (-4 - local[..., -1]).clamp(max=10).exp())
        measured = (count.float() / (count.float() + 300)).sum(-1).clamp(max=self.arms).log1p()[:, None]
        pull = (2 * task[..., 1] + self.closing[0] + self.closing[1] * measured).sigmoid()[:, None, :, None]
        pieces = raw.split([part.outputs for part in self.parts.values()], -1)
        shrunk = []
        for (name, part), piece in zip(self.parts.items(), pieces, strict=True):
            centre = part.aim(part.pooled(seen[name], share)).float()[:, None, None]
            shrunk.append(piece.lerp(centre, pull * part.centred))
        return shrunk, self.log_weight + task[..., 0]

    @torch.no_grad()
    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        """Start the components on simulated tasks that lie far apart, so that no mode of the prior is missed."""
        sampler = Sampler(prior, 512, rng)
        self.most_pulls.fill_(sampler.most_pulls)
        statistics = sampler.block(np.full((sampler.size, self.space.inputs), min(sampler.most_pulls, 1000)))
        for name, part in self.parts.items():
            sample = statistics
            if part.calibration_pulls:
                chosen = rng.choice(np.flatnonzero(sampler.playable), (sampler.size, 1))
                sample = sampler.block(part.calibration_pulls * (chosen == np.arange(self.space.inputs)))
            part.calibrate(getattr(sample, name))
        averages = {
            name: part.pooled(getattr(statistics, name)[:, :, None], torch.ones(1))
            for name, part in self.parts.items()
        }

        def spread_out(averages: dict[str, Tensor], number: int) -> Tensor:
            chosen = _far_apart(torch.cat(list(averages.values()), -1).flatten(1), number)
            return torch.cat([part.aim(averages[name][chosen]) for name, part in self.parts.items()], -1)

        specific = self.specific
        playable = torch.from_numpy(sampler.playable)
        overall = {name: average[:, playable].mean(1) for name, average in averages.items()}
        self.shared[specific:] = spread_out(overall, self.components - specific)
        self.shared.add_(torch.from_numpy(rng.normal(0, 0.1, self.shared.shape)))
        if specific:
            self.own[:] = spread_out(averages, specific).transpose(0, 1).clamp(-5, 5)

    def loss(self, batch: tuple[Statistics, Statistics]) -> Tensor:
        context, target = batch
        posterior = self(context)
        pulls = target.count
        surprise = -posterior.log_joint(target).logsumexp(-1)
        objective = surprise.mean()
        # Where no finite mixture fits a long block, its likelihood alone would bend the one-step predictive.
        for name in self.parts:
            if name == "transitions" or target.kind.finite:
                distribution, seen = getattr(posterior, name), getattr(context, name)
                chances = distribution.family.mixed(posterior.log_weight.exp(), distribution.params, seen)
                shares = getattr(target, name) / pulls.clamp(min=1)[..., None]
                objective = objective - self.marginal * (shares * chances.log()).sum() / len(pulls)
        objective = objective / pulls.shape[1] ** 0.5
        per_pull = (surprise / pulls.sum(-1).clamp(min=1)).mean()
        return objective + (per_pull - objective).detach()  # the objective's gradient, with a readable value

    def belief(self, space: Space, tasks: int | None) -> Belief:
        return InferredBelief.start(tabular(space, "tabular"), tasks, self._infer)

    @torch.no_grad()
    def _infer(self, statistics: Statistics) -> Mixture:
        tasks, inputs = statistics.count.shape
        step = max(1, _CHUNK // (inputs * (self.components * self.outputs + inputs)))
        return Mixture.join(
            [self(statistics[at : at + step].to(self.device)).to("cpu") for at in range(0, tasks, step)]
        )


def _far_apart(points: Tensor, number: int) -> list[int]:
    """Farthest-first traversal of [points, coordinates]."""
    chosen, nearest = [0], torch.full((len(points),), math.inf)
    while len(chosen) < number:
        nearest = nearest.minimum((points - points[chosen[-1]]).square().sum(-1))
        chosen.append(int(nearest.argmax()))
    return chosen
