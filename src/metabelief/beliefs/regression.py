"""A belief about any system with vector states, by Bayesian regression on random features (Rahimi and Recht, 2007).

Nothing in it is meta-learned. It assumes that the change of state and the reward are smooth functions of the state
and action, with normal noise, and that the chance of an ending is a smooth function of the state reached. How much
each lengthscale matters to each output, and the noise, are those that maximise the evidence (MacKay, 1992).
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Independent, Normal

from metabelief.beliefs.base import Belief, Prediction, batch_size
from metabelief.beliefs.simulators import Simulators
from metabelief.core.arrays import whole
from metabelief.core.history import History, Step
from metabelief.core.runtime.once import once
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.parts import Part, Vector
from metabelief.core.spaces.space import Space

_LENGTHSCALES, _WAVES = (4.0, 1.6, 0.7), 64  # in units of the inputs; features at each
_INTERACTING = 3  # inputs on which a feature depends, on average
_EVIDENCE_STEPS, _NEWTON_STEPS = 6, 12
_LEAST_NOISE = 1e-4  # variance, as a share of an output's own
# in an ending's logit: constant, linear, cosine and square terms
_ENDING_SDS = 5.0, 0.5, 0.5 / _WAVES**0.5, 3.0
_MEMBERS = 16  # of the ensemble that planners get
_CODE = 4  # coordinates that tell worlds apart
_PREDICTING = 256  # worlds whose moments give a prediction
_LOOSE = 400  # bounds that are this many sds of the data apart say nothing of its scale
_DOUBT = 0.1  # the share of an output's variance that each lengthscale is first taken to explain


class Basis(NamedTuple):
    """Features of scaled inputs: a constant, the inputs, and cosines at each lengthscale."""

    frequency: Tensor  # [inputs, waves]
    phase: Tensor  # [waves]

    @classmethod
    def drawn(cls, inputs: int, lengthscales: tuple[float, ...]) -> Self:
        rng, lengths = np.random.default_rng(0), np.repeat(lengthscales, _WAVES)
        used = rng.random((inputs, len(lengths))) < _INTERACTING / inputs
        made = rng.normal(size=used.shape) * used / lengths, rng.uniform(0, 2 * np.pi, len(lengths))
        return cls(*(torch.from_numpy(part).float() for part in made))

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(x[..., :1]), x, (x @ self.frequency).add_(self.phase).cos_()], -1)


class Parameters(NamedTuple):
    """Each has the batch's leading axes. The outputs are the change of state, then the reward."""

    centre: Tensor  # [..., 1, inputs]
    unit: Tensor  # [..., 1, inputs]
    weight: Tensor  # [..., features, outputs]
    noise: Tensor  # [..., 1, outputs] sd
    ending: Tensor  # [..., features, 1]
    code: Tensor  # [..., _CODE] the first of the standard normal draws that made this world


@dataclass(frozen=True)
class RegressionWorlds(Simulators):
    space: Space
    bases: tuple[Basis, Basis]  # for the outputs, and for endings
    parameters: Parameters
    endings: bool  # whether any has been seen

    @property
    def code(self) -> Tensor:
        return self.parameters.code

    def __getitem__(self, index: Any) -> Self:
        return replace(self, parameters=Parameters(*(part[index] for part in self.parameters)))

    def mean(self, state: Tensor, action: Tensor) -> Step:
        return self._outcome(state, self._outputs(state, action))

    def draw(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> Step:
        outputs = self._outputs(state, action)
        noise = torch.from_numpy(rng.standard_normal(outputs.shape, np.float32))
        reward, reached, chance = self._outcome(state, outputs + self.parameters.noise * noise)
        return Step(reward, reached, (torch.from_numpy(rng.random(chance.shape)) < chance).float())

    def log_prob(self, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        outputs, noise = self._outputs(state, action), self.parameters.noise
        moved = Normal(outputs[..., :-1], noise[..., :-1]).log_prob(outcome.next_state - state).sum(-1)
        ended = Bernoulli(self._ending(outcome.next_state)).log_prob(outcome.terminated.float())
        return moved + Normal(outputs[..., -1], noise[..., -1]).log_prob(outcome.reward) + ended

    def reset(self, rng: np.random.Generator) -> Tensor:
        raise ValueError("this belief does not know how episodes start; plan with thompson or greedy")

    def _outputs(self, state: Tensor, action: Tensor) -> Tensor:
        encoded = self.space.action.encode(action)
        leading = np.broadcast_shapes(state.shape[:-1], encoded.shape[:-1])
        x = torch.cat([state.float().expand(*leading, -1), encoded.expand(*leading, -1)], -1)
        return self.bases[0]((x - self.parameters.centre) / self.parameters.unit) @ self.parameters.weight

    def _outcome(self, state: Tensor, outputs: Tensor) -> Step:
        reached = (state.float() + outputs[..., :-1]).clamp(*self._bounds)
        return Step(outputs[..., -1], reached, self._ending(reached))

    def _ending(self, reached: Tensor) -> Tensor:
        if not self.endings:
            return torch.zeros_like(reached[..., 0])
        size, own = reached.shape[-1], self.parameters
        features = _ending_features(
            self.bases[1], (reached.float() - own.centre[..., :size]) / own.unit[..., :size]
        )
        return (features @ own.ending)[..., 0].sigmoid()

    @once
    def _bounds(self) -> Tensor:
        return torch.from_numpy(np.stack(self.space.state.bounds)).float()  # type: ignore[attr-defined]


class Fit(NamedTuple):
    """One task's normal posterior. A root is the symmetric square root of a covariance."""

    mean: Parameters
    weight_root: Tensor  # [outputs, features, features]
    ending_root: Tensor  # [features, features]

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        """[count] worlds."""
        shapes = (count, *self.weight_root.shape[:2]), (count, len(self.ending_root))
        first, second = (torch.from_numpy(rng.standard_normal(shape, np.float32)) for shape in shapes)
        return Parameters(*(part.expand(count, *part.shape) for part in self.mean))._replace(
            weight=self.mean.weight + torch.einsum("ofg,nog->nfo", self.weight_root, first),
            ending=self.mean.ending + (second @ self.ending_root)[..., None],
            code=first[:, 0, :_CODE],
        )


@dataclass(frozen=True, repr=False, eq=False)
class RegressionBelief(Belief):
    """It is fitted to all its rows when first asked, in time that grows with them. So update it in batches."""

    space: Space
    tasks: int | None
    history: History

    @classmethod
    def start(cls, space: Space, tasks: int | None = None) -> Self:
        return cls(space, tasks, space.empty_history(batch_size(tasks)))

    def absorb(self, history: History) -> Self:
        return replace(self, history=self.history.extend(history))

    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Simulators:
        return self._public(self._draw(whole("worlds", worlds), generator(seed)))

    def weighted_worlds(self, worlds: int, rng: np.random.Generator) -> tuple[Simulators, Tensor]:
        """The same members after every update, so that a planner can keep to one (Lu and Van Roy, 2017)."""
        count = min(worlds, _MEMBERS)
        return self._ensemble[:, :count], torch.full(
            (self.size, count), -math.log(count), dtype=torch.float32
        )

    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        outcome = self._draw(state.shape[1], rng).draw(state[:, :, None], action[:, :, None], rng)
        reward, reached, ended = (part[:, :, 0].double() for part in outcome)
        state, action = (part.expand(self.size, *part.shape[1:]) for part in (state, action))
        return History(state, action, reward, reached, torch.ones_like(reward), ended)

    @property
    def key(self) -> np.ndarray:
        columns = [column.reshape(self.size, -1).double() for column in vars(self.history).values()]
        return self._public(torch.cat(columns, 1).numpy())

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        worlds = self._draw(_PREDICTING, np.random.default_rng(0))
        reward, reached, chance = worlds.mean(state[:, None], action[:, None])
        outputs = torch.cat([reached, reward[..., None]], -1).double()
        sd = (outputs.var(1) + worlds.parameters.noise[:, 0].square()).sqrt()
        mean, sd = self._public(outputs.mean(1)), self._public(sd)
        next_state = Independent(Normal(mean[..., :-1], sd[..., :-1]), 1)
        return Prediction(
            Normal(mean[..., -1], sd[..., -1]), next_state, Bernoulli(self._public(chance.mean(1)))
        )

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        return replace(self, tasks=tasks, history=self.history[index])

    @once
    def _bases(self) -> tuple[Basis, Basis]:
        state, action = self.space.state.width, self.space.action.width
        return Basis.drawn(state + action, _LENGTHSCALES), Basis.drawn(state, _LENGTHSCALES[1:2])

    @once
    def _fits(self) -> list[Fit]:
        tasks = (self.history[task] for task in range(self.size))
        return [_fit(self.space, self._bases, rows[rows.count > 0]) for rows in tasks]

    @once
    def _ensemble(self) -> RegressionWorlds:
        return self._draw(_MEMBERS, np.random.default_rng(0))

    def _draw(self, count: int, rng: np.random.Generator) -> RegressionWorlds:
        drawn = Parameters(*map(torch.stack, zip(*(fit.draw(count, rng) for fit in self._fits), strict=True)))
        return RegressionWorlds(self.space, self._bases, drawn, bool(self.history.terminated.any()))


def _fit(space: Space, bases: tuple[Basis, Basis], rows: History) -> Fit:
    inputs = [(space.state, rows.state), (space.action, rows.action)]
    centre, unit = (torch.cat(part) for part in zip(*(_scaling(*given) for given in inputs), strict=True))
    x = (torch.cat([part.encode(values) for part, values in inputs], -1) - centre) / unit
    y = torch.cat([rows.next_state - rows.state, rows.reward[:, None]], -1)
    level, size = y.sum(0) / max(len(y), 1), y.square().sum(0) / max(len(y), 1)
    # An output that has never varied is taken to vary by a hundredth of its level.
    sd = ((y - level).square().sum(0) / max(len(y), 1) + 1e-4 * size).sqrt().where(size > 0, 1)
    blocks = torch.tensor([1 + x.shape[1], *[_WAVES] * len(_LENGTHSCALES)])
    weight, covariance, noise = _regress(bases[0](x).double(), (y - level) / sd, blocks)
    weight = weight * sd
    weight[0] += level
    reached = (rows.next_state.float() - centre[: space.state.width]) / unit[: space.state.width]
    ending, ending_covariance = _classify(_ending_features(bases[1], reached).double(), rows.terminated)
    mean = (
        centre[None],
        unit[None],
        weight,
        (noise.sqrt() * sd)[None],
        ending[:, None],
        torch.zeros(_CODE, dtype=torch.float32),
    )
    roots = _root(covariance) * sd[:, None, None], _root(ending_covariance)
    return Fit(Parameters(*(part.float() for part in mean)), roots[0].float(), roots[1].float())


def _scaling(part: Part, values: Tensor) -> tuple[Tensor, Tensor]:
    """(centre, unit) of each feature: from its bounds, or from the values where those are far tighter."""
    encoded = part.encode(values)
    if not isinstance(part, Vector):
        return torch.zeros(part.width).float(), torch.ones(part.width).float()
    low, high = (torch.from_numpy(end).float() for end in part.bounds)
    mean = encoded.sum(0) / max(len(encoded), 1)
    sd = ((encoded - mean).square().sum(0) / max(len(encoded), 1)).sqrt()
    bounded = (high - low < _LOOSE * sd.where(sd > 0, 1)) & (high > low)
    return ((low + high) / 2).where(bounded, mean), ((high - low) / 4).where(
        bounded, (2 * sd).where(sd > 0, 1)
    )


def _regress(features: Tensor, y: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Weights [features, outputs], their covariances and the noise variances. A block shares a prior variance."""
    gram, cross = features.T @ features, (features.T @ y).T
    member = torch.eye(len(blocks)).double().repeat_interleave(blocks, 0)  # [features, blocks]
    variance, noise = (1 / blocks).double().expand(len(cross), -1), torch.full((len(cross),), 0.01).double()
    for _ in range(_EVIDENCE_STEPS):
        prior = variance @ member.T
        precision = gram / noise[:, None, None] + torch.diag_embed(1 / prior)
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(precision))
        weight = (covariance @ cross[..., None])[..., 0] / noise[:, None]
        determined = 1 - covariance.diagonal(dim1=1, dim2=2) / prior
        # Each estimate starts from one made-up observation, so that no block is switched off for want of data.
        variance = (weight.square() @ member + _DOUBT / blocks) / (determined @ member + 1)
        errors = (y - features @ weight.T).square().sum(0)
        noise = ((errors + 0.01) / (len(y) - determined.sum(1) + 1)).clamp(min=_LEAST_NOISE)
    return weight.T, covariance, noise


def _ending_features(basis: Basis, x: Tensor) -> Tensor:
    """The squares let an ending lie on both sides of a coordinate."""
    return torch.cat([basis(x), x.square()], -1)


def _classify(features: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression's weights and their covariance, by Laplace's approximation."""
    size = (features.shape[1] - 1 - _WAVES) // 2
    sd = np.repeat(_ENDING_SDS, (1, size, _WAVES, size))
    weight, prior = features.new_zeros(len(sd)), torch.from_numpy(np.diag(sd**-2))
    for _ in range(_NEWTON_STEPS):
        chance = (features @ weight).sigmoid()
        covariance = torch.linalg.inv((features.T * (chance * (1 - chance))) @ features + prior)
        weight = weight + covariance @ (features.T @ (ended - chance) - prior @ weight)
    return weight, covariance


def _root(covariance: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mT
