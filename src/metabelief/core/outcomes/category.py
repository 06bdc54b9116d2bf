"""Outcomes with finitely many values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from metabelief.core.arrays import check_chances, indices, numbers
from metabelief.core.history import History
from metabelief.core.outcomes.base import Head, Outcome
from metabelief.core.outcomes.conjugate import ConjugateOutcome, joint_chances
from metabelief.core.outcomes.conjugate_heads import ConjugateHead, DirichletHead
from metabelief.core.outcomes.distributions import Binary, Finite
from metabelief.core.outcomes.families import Conjugate, Known
from metabelief.core.seeds import choose, multinomial

AMBIGUOUS_SUM = "a sum over {count:g} pulls is ambiguous here: give one row a pull"
ROUNDING = 1e-6  # rewards that went through float32 or a text file still match their declared values


@dataclass(frozen=True)
class Category(ConjugateOutcome):
    """A reward that takes one of `values`."""

    values: tuple[float, ...]

    finite = True

    @property
    def outputs(self) -> int:
        return len(self.values)

    def read(self, name: str, value: Any) -> Tensor:
        given = numbers(name, value)
        nearest = given.new_tensor(self.values)[self._nearest(given)]
        wrong = (given - nearest).abs() > ROUNDING * max(map(abs, self.values))
        if wrong.any():
            raise ValueError(f"{name} {given[wrong][0]:g} is not one of {list(self.values)}")
        return nearest

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Finite(raw.new_tensor(self.values, dtype=torch.float64), raw.double().softmax(-1))

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(np.asarray(np.take(self.values, choose(distribution.probs.numpy(), rng))))

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return F.one_hot(self._nearest(values), self.outputs).float()

    def head(self) -> Head:
        return ChanceHead(self)

    @property
    def statistics(self) -> int:
        return len(self.values)

    @property
    def parameters(self) -> int:
        return len(self.values)

    @property
    def meaning(self) -> str:
        return f"the chance of each of the rewards {list(self.values)}"

    @property
    def support(self) -> tuple[float, ...]:
        return self.values

    def counts(self, total: Tensor, count: Tensor) -> Tensor:
        """[..., values] how often each value came up, to the nearest, in rows that sum `count` rewards."""
        if len(self.values) == 2:
            low, high = self.values
            second = ((total - low * count) / (high - low)).round().clamp(min=0).minimum(count)
            return torch.stack([count - second, second], -1)
        return F.one_hot(self._nearest(total / count.clamp(min=1)), len(self.values)) * count[..., None]

    def pool(self, cell: Tensor, total: Tensor, rows: History, cells: int) -> Tensor:
        counts, values = self.counts(total, rows.count), total.new_tensor(self.values)
        slack = ROUNDING * (rows.reward.abs() + values.abs().max())
        if len(values) > 2:
            rows.refuse(rows.count > 1, AMBIGUOUS_SUM)
        elif len(values) == 2:  # in a large sum, rounding must not pass for a whole reward
            slack = slack.clamp(max=0.1 * abs(self.values[1] - self.values[0]))
        allowed = "known in advance" if self.values == (0,) else f"one of {list(self.values)}"
        rows.refuse(
            (counts @ values - total).abs() > slack,
            "the prior cannot produce reward {reward:g} from {count:g} pull(s) of action {action}: "
            f"each pull's reward is {allowed}",
        )
        return counts.new_zeros(cells, len(values)).index_add_(0, cell.flatten(), counts.flatten(0, -2))

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def with_moments(self, seen: Tensor, moments: Tensor) -> Tensor:
        """Each value's share moves in proportion to its distance from the mean."""
        shares, values = seen / seen.sum(-1, keepdim=True).clamp(min=1), seen.new_tensor(self.values)
        mean = (shares @ values)[..., None]
        variance = (shares * (values - mean) ** 2).sum(-1, keepdim=True).clamp(min=1e-100)
        tilt = (moments[..., 2:3] - mean) * (values - mean) / variance
        return moments[..., :1] * (shares * (1 + tilt)).clamp(0, 1)

    def total(self, seen: Tensor, values: Tensor) -> Tensor:
        return seen @ values

    def check(self, known: Tensor) -> None:
        check_chances("pays", known)

    def mean(self, known: Tensor, values: Tensor) -> Tensor:
        return known @ values

    def log_prob(self, known: Tensor, reward: Tensor) -> Tensor:
        return known.gather(-1, self._nearest(reward)[..., None])[..., 0].log()

    def sample(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.take(self.values, choose(known, rng))

    def sample_statistics(self, known: np.ndarray, count: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return multinomial(count, known, rng)

    def point_mass(self, known: Tensor) -> Conjugate:
        return Conjugate(Known(), known)

    def predictive(
        self, weight: Tensor, transitions: Tensor, forecast: Tensor, payoff: Tensor
    ) -> Distribution:
        probs = joint_chances(weight, transitions, forecast).flatten(-2)
        if self.values == (0, 1) and payoff.shape[-1] == 1 and not payoff.any():
            return Binary(probs[..., 1].clamp(0, 1), validate_args=False)
        return Finite((payoff[..., None] + payoff.new_tensor(self.values)).flatten(-2), probs)

    def average(self, weight: Tensor, forecast: Tensor) -> Tensor:
        return torch.einsum("...c,...cp->...p", weight, forecast)

    def imagine(self, forecast: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.sample(forecast, rng)

    def conjugate_head(self) -> ConjugateHead:
        return DirichletHead(torch.ones(1, len(self.values)) > 0)

    def _nearest(self, given: Tensor) -> Tensor:
        return (given[..., None] - given.new_tensor(self.values, dtype=torch.float64)).abs().argmin(-1)


@dataclass(frozen=True)
class Label(Outcome):
    """An id from 0 to `size` − 1, with no order: a class, or a finite next state."""

    size: int

    @property
    def outputs(self) -> int:
        return self.size

    def read(self, name: str, value: Any) -> Tensor:
        return indices("label" if name == "reward" else name, numbers(name, value), self.size)

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Categorical(logits=raw, validate_args=False)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return torch.as_tensor(choose(distribution.probs.numpy(), rng))

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return F.one_hot(values.long(), self.size).float()

    def head(self) -> Head:
        return LabelHead(self)


@dataclass(frozen=True)
class Flag(Outcome):
    """True or false, as 1 or 0: whether an episode ended."""

    @property
    def outputs(self) -> int:
        return 1

    def read(self, name: str, value: Any) -> Tensor:
        return indices(name, numbers(name, value), 2).double()

    def distribution(self, raw: Tensor, centre: Tensor, scale: Tensor) -> Distribution:
        return Bernoulli(logits=raw[..., 0].double(), validate_args=False)

    def draw(self, distribution: Any, rng: np.random.Generator) -> Tensor:
        return (torch.as_tensor(rng.random(distribution.batch_shape)) < distribution.probs).double()

    def encode(self, values: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return values[..., None].float()

    def head(self) -> Head:
        return ChanceHead(self)


class ChanceHead(Head):
    """Its outputs are logits."""

    def logits(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        return raw

    def forward(self, raw: Tensor, origin: Tensor | None = None) -> Distribution:
        return self._of(self.logits(raw, origin))

    def widened(self, raw: Tensor, origin: Tensor | None, factor: Tensor) -> Distribution:
        return self._of(self.logits(raw, origin) / factor.sqrt())

    def mixed(self, distribution: Any, log_weight: Tensor) -> Distribution:
        weight = log_weight.double().exp()
        if not distribution.probs.ndim > len(distribution.batch_shape):
            return self._of((distribution.probs * weight).sum(-1, keepdim=True).logit(1e-15))
        return self._of((distribution.probs * weight[..., None]).sum(-2).clamp(min=1e-300).log())

    def _of(self, logits: Tensor) -> Distribution:
        return self.kind.distribution(logits, self.centre, self.scale)


class LabelHead(ChanceHead):
    """A next state also has a logit for each offset from its origin, which states that behave alike share."""

    def __init__(self, kind: Outcome) -> None:
        super().__init__(kind)
        self.outputs = 2 * kind.outputs

    def logits(self, raw: Tensor, origin: Tensor | None) -> Tensor:
        by_id, by_offset = raw.contiguous().chunk(2, -1)
        if origin is None:
            return by_id
        offset = (torch.arange(by_id.shape[-1], device=raw.device) - origin[..., None]) % by_id.shape[-1]
        return by_id + by_offset.gather(-1, offset.expand_as(by_id))
