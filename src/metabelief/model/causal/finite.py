"""The causal transformer on a bandit or an MDP: rows are embedded as ids, and every input is read out at once.

So each prefix can be scored on fresh outcomes of all inputs, which makes it a stronger baseline.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from metabelief.beliefs.base import Belief, batch_size
from metabelief.core.history import History
from metabelief.core.outcomes.conjugate_heads import COUNT_FEATURES, NormalInverseGammaHead, count_features
from metabelief.core.outcomes.families import CERTAIN
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.histories.pooled import PrefixBatches
from metabelief.histories.sampler import Sampler
from metabelief.model.layers import Block, KeysValues
from metabelief.model.network import Network, tabular
from metabelief.model.sequence.finite import FiniteSequenceBelief
from metabelief.priors.base import Prior


@dataclass(frozen=True)
class Steps:
    """Single pulls as the network reads them, each [tasks, steps]."""

    row: Tensor
    transition: Tensor
    reward: Tensor  # an index into the reward values, or a real reward
    shown: Tensor  # False for padding

    @classmethod
    def of(cls, space: Tabular, history: History) -> Self:
        transition, reward = space.split(history)
        reward = reward if space.real else (reward[..., None] - space.values).abs().argmin(-1)
        return cls(history.state * space.actions + history.action, transition, reward, history.count > 0)


@dataclass(frozen=True)
class Cache:
    """Keys and values of the steps so far, to which more can be appended, and the last step's output."""

    layers: tuple[KeysValues, ...]
    shown: Tensor  # [tasks, tokens]
    output: Tensor  # [tasks, width]

    def select(self, index: Tensor) -> Self:
        layers = tuple((key[index], value[index]) for key, value in self.layers)
        return type(self)(layers, self.shown[index], self.output[index])


class FiniteCausalTransformer(Network):
    def __init__(
        self, space: Tabular, *, width: int, depth: int, heads: int, context: int, arms: int, imagined: int
    ) -> None:
        super().__init__()
        self.space = space = space.resized(actions=max(arms, space.actions)) if space.exchangeable else space
        self.context, self.imagined = context, imagined
        self.batches = PrefixBatches(context, space.actions)
        self.rewards = 2 if space.real else len(space.values)
        self.units = NormalInverseGammaHead()
        self.start = nn.Parameter(torch.randn(width))
        self.embed_transition = nn.Embedding(space.inputs * space.branching, width)
        self.embed_reward = nn.Embedding(space.inputs * self.rewards, width)
        self.embed_outcome = nn.Embedding(space.branching * self.rewards, width)
        self.embed_position = nn.Linear(COUNT_FEATURES, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.read = nn.Linear(width, space.inputs * (space.branching + self.rewards))
        nn.init.zeros_(self.read.weight)

    def read_outs(self) -> list[Tensor]:
        return [self.read.weight]

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        if self.space.real:
            sampler = Sampler(prior, 256, rng)
            self.units.calibrate(sampler.block(np.full((sampler.size, sampler.space.inputs), 8)).rewards)

    def _embed(self, steps: Steps) -> Tensor:
        tokens = self.embed_transition(steps.row * self.space.branching + steps.transition)
        if not self.space.real:
            reward = self.embed_reward(steps.row * self.rewards + steps.reward)
            return tokens + reward + self.embed_outcome(steps.transition * self.rewards + steps.reward)
        score = ((steps.reward - self.units.centre) / self.units.spread).float()[..., None]
        powers = (
            self.embed_reward(steps.row * 2 + power) + self.embed_outcome.weight[power] for power in (0, 1)
        )
        return tokens + next(powers) * score + next(powers) * score.square().log1p()

    def begin(self, tasks: int) -> Cache:
        """The cache of an empty history: only the start token."""
        tokens, layers = self.start.expand(tasks, 1, -1), []
        for block in self.blocks:
            tokens, layer = block(tokens)
            layers.append(layer)
        return Cache(tuple(layers), torch.ones(tasks, 1, dtype=torch.bool, device=self.device), tokens[:, 0])

    def forward(self, cache: Cache, steps: Steps) -> tuple[Tensor, Cache]:
        """Outputs at every prefix from the cache's on, [tasks, 1 + steps, width], and the longer cache."""
        shown, new = torch.cat([cache.shown, steps.shown], 1), steps.row.shape[1]
        tokens = self._embed(steps) + self.embed_position(count_features(shown.cumsum(1)[:, -new:].float()))
        earlier = torch.ones(new, shown.shape[1], dtype=torch.bool, device=shown.device).tril(
            shown.shape[1] - new
        )
        mask, layers = earlier if shown.all() else earlier & shown[:, None, None], []
        for block, past in zip(self.blocks, cache.layers, strict=True):
            tokens, layer = block(tokens, mask, past)
            layers.append(layer)
        outputs = torch.cat([cache.output[:, None], tokens], 1)
        last = (steps.shown * torch.arange(1, new + 1, device=shown.device)).amax(1)
        return outputs, Cache(tuple(layers), shown, outputs[torch.arange(len(last)), last])

    def distributions(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Every input's log-chances of transitions and of rewards, [..., inputs, x]; if real, a normal as Student t."""
        raw = rearrange(self.read(self.norm(outputs)).float(), "... (i x) -> ... i x", i=self.space.inputs)
        transitions, rewards = raw.split([self.space.branching, self.rewards], -1)
        transitions = transitions.masked_fill(
            self.space.successor.flatten(0, 1).to(raw.device) < 0, -1e4
        ).log_softmax(-1)
        if not self.space.real:
            return transitions, rewards.log_softmax(-1)
        mean = self.units.centre + self.units.spread * rewards[..., 0]
        scale = self.units.spread * rewards[..., 1].exp()
        return transitions, torch.stack([torch.full_like(mean, CERTAIN), mean, scale], -1)

    def loss(self, batch: tuple[History, Statistics]) -> Tensor:
        steps, target = Steps.of(self.space, batch[0]), batch[1]
        outputs, _ = self(self.begin(len(steps.row)), steps)
        transitions, rewards = (
            distribution[:, :, : target.transitions.shape[1]] for distribution in self.distributions(outputs)
        )
        total = (transitions * target.transitions[:, None].float()).sum()
        if self.space.real:
            count, _, average, squares = target.rewards[:, None].unbind(-1)
            _, mean, scale = rewards.unbind(-1)
            misfit = (squares + count * (average - mean) ** 2) / (2 * scale**2)
            total = total - (misfit + count * (scale * math.sqrt(2 * math.pi)).log()).sum()
        else:
            total = total + (rewards * target.rewards[:, None].float()).sum()
        return -total / (outputs.shape[1] * target.count.sum())

    @torch.no_grad()
    def belief(self, space: Space, tasks: int | None) -> Belief:
        space = tabular(space, "causal")
        if space.inputs > self.space.inputs:
            raise ValueError(
                f"this causal model serves up to {self.space.actions} arms, not {space.actions}: "
                "train with more network.arms, or use the default network, which serves any number"
            )
        memory = _Cached(self, self.begin(batch_size(tasks)))
        return FiniteSequenceBelief.start(space, tasks, memory, self.context, self.imagined)


@dataclass(frozen=True)
class _Cached:
    network: FiniteCausalTransformer
    cache: Cache

    def read(self, space: Tabular, rows: History) -> Self:
        steps = Steps(*(part.to(self.network.device) for part in vars(Steps.of(space, rows)).values()))
        return replace(self, cache=self.network(self.cache, steps)[1])

    def select(self, index: Tensor) -> Self:
        return replace(self, cache=self.cache.select(index))

    def tables(self, space: Tabular) -> tuple[Tensor, Tensor]:
        transitions, rewards = (part.cpu().double() for part in self.network.distributions(self.cache.output))
        return transitions.softmax(-1), rewards if space.real else rewards.softmax(-1)
