"""The decoder: p(next state, reward, ending | state, action, code), by the chain rule. It is plain regression."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

from metabelief.beliefs.base import Prediction
from metabelief.core.history import History, Step
from metabelief.core.outcomes.base import Head
from metabelief.core.outcomes.distributions import Finite
from metabelief.core.outcomes.units import Standardiser, squashed
from metabelief.core.spaces.parts import Part
from metabelief.core.spaces.space import Space

_SURPRISE = 20.0  # nats below the usual, past which a log-probability falls only as a logarithm
_FLOOR_SHARES = 0.5 ** (torch.arange(8) / 2)
_SHARPER = 0.01  # nats a row that each step down those shares must gain
_TREND_TERMS = 1024  # the most products of a code's and an input's coordinates in the trend
_CYCLES = (-0.3, 1.3)  # the range of log₁₀ of the frequencies, in radians for each sd of an input
_WAVE = 0.3  # the amplitude of a Fourier feature, so that the smooth part is learned first

Visit = Callable[[str, Head, Distribution], Tensor]  # gives the value of one part of the outcome


class GatedNetwork(nn.Module):
    """Residual SwiGLU blocks (Shazeer 2020), whose products suit the products of parameters and states."""

    def __init__(self, inputs: int, code: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.read_inputs = nn.Linear(max(inputs, 1), width)
        self.read_code = nn.Linear(code, width, bias=False)
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.merges = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.write = nn.Linear(width, outputs)
        with torch.no_grad():
            self.read_code.weight /= 3
            self.write.weight.zero_()
            self.write.bias.zero_()

    def forward(self, inputs: Tensor, code: Tensor) -> Tensor:
        """Leading axes broadcast. In memory the result has them innermost, where heads work fastest."""
        hidden = self.read_code(code) + (
            self.read_inputs(inputs) if inputs.shape[-1] else self.read_inputs.bias
        )
        leading, hidden = hidden.shape[:-1], hidden.reshape(-1, hidden.shape[-1])
        for gate, merge in zip(self.gates, self.merges, strict=True):
            switch, value = gate(hidden).chunk(2, -1)
            hidden = hidden + merge(F.silu(switch) * value)
        return torch.addmm(self.write.bias[:, None], self.write.weight, hidden.T).T.view(
            *leading, len(self.write.bias)
        )


class Decoder(nn.Module):
    """One small network for each part of the outcome, which also reads the parts before it.

    Codes are [..., code_size]. They, the inputs and the outcomes broadcast over their leading axes.
    For real data, `frequencies` gives each input that many Fourier features (Tancik et al. 2020), and `coverage`
    adds a classifier of the inputs that lie beyond the data.
    """

    trend: Tensor  # [inputs + 1, (code + 1) × coordinates] a next state's change, bilinear in input and code
    usual: Tensor  # [factors] log-probabilities before training, which carry the outcomes' units
    ends: Tensor  # whether any episode was seen to end
    rewards: Tensor  # with `coverage`, the lowest and the highest in the data
    active: Tensor  # and [code] flags on the coordinates in which its tasks differ

    def __init__(
        self,
        space: Space,
        code_size: int,
        *,
        width: int = 64,
        depth: int = 2,
        frequencies: int = 0,
        coverage: bool = False,
    ) -> None:
        super().__init__()
        self.space, self.code_size = space, code_size
        self.heads: Any = nn.ModuleDict({name: kind.head() for name, kind in space.outcomes.items()})
        self.states, self.changes = Standardiser(_width(space.state)), Standardiser(_width(space.state))
        self.actions = Standardiser(_width(space.action))
        # Listed successors are not states, and have no origin.
        self._moves = "next_state" if space.next_state == space.state.outcome() else None
        self.networks, self.places = nn.ModuleDict(), {}
        reads = self.row_width = self._inputs = _width(space.state) + _width(space.action)
        factors, waves = 0, 2 * frequencies * reads
        self.frequency = (
            nn.Parameter(torch.randn(reads, frequencies) * torch.logspace(*_CYCLES, frequencies))
            if waves
            else None
        )
        self.coverage = GatedNetwork(reads, 1, 1, width=32, depth=1) if coverage else None
        if coverage:
            self.register_buffer("rewards", torch.tensor([-torch.inf, torch.inf], dtype=torch.float64))
            self.register_buffer("active", torch.ones(code_size, dtype=torch.bool))
        for name in self.heads:
            head: Head = self.heads[name]  # type: ignore[assignment]
            self.networks[name] = GatedNetwork(waves + reads, code_size, head.outputs, width, depth)
            self.places[name], factors = slice(factors, factors + head.factors), factors + head.factors
            self.row_width += 2 * _width(space.state) if name == self._moves else head.width
            reads = self._inputs if space.independent_outcomes else self.row_width
        coordinates = space.next_state.shape[0] if space.next_state and space.next_state.shape else 0
        self.register_buffer("trend", torch.zeros(self._inputs + 1, (code_size + 1) * coordinates))
        self.register_buffer("usual", torch.zeros(factors))
        self.register_buffer("ends", torch.tensor(False))

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> dict[str, Any]:
        """The keywords that a decoder with these weights was built with."""
        merges = [name for name in weights if name.startswith("networks.") and ".merges." in name]
        return {
            "width": len(weights[merges[0]]),
            "depth": len({name.split(".")[3] for name in merges}),
            "frequencies": weights["frequency"].shape[1] if "frequency" in weights else 0,
            "coverage": "coverage.write.bias" in weights,
        }

    @torch.no_grad()
    def fit(self, rows: History, code: Tensor | None = None) -> None:
        """Take units and atoms from flat `rows`, [samples]. Their codes, if known, let the trend depend on the code."""
        space = self.space
        self.states.fit(_encoded(space.state, rows.state))
        self.actions.fit(_encoded(space.action, rows.action))
        if self._moves:
            self.changes.fit(_encoded(space.state, rows.next_state) - _encoded(space.state, rows.state))
        for name, head in self.heads.items():
            head.fit(getattr(rows, name), self._origin(name, rows.state))
        self.ends.fill_(bool(rows.terminated.any()))
        blank = torch.zeros(len(rows.count), self.code_size)
        if self.trend.numel():
            self._fit_trend(
                rows,
                blank if code is None or self.trend.numel() > _TREND_TERMS * rows.state.shape[-1] else code,
            )
        self.usual.fill_(-1e4)
        self.usual.copy_(self.log_factors(blank if code is None else code, rows).median(0).values)

    def _fit_trend(self, rows: History, code: Tensor) -> None:
        """Least squares, kept for the coordinates that it mostly explains. The network then learns the rest."""
        inputs = F.pad(self.scores(rows.state, rows.action), (0, 1), value=1).double()
        terms = (inputs[:, :, None] * F.pad(code, (0, 1), value=1)[:, None]).flatten(1)
        # A state that diverges counts only as much as one 3 sds out.
        weight = 1 / inputs.norm(dim=-1, keepdim=True).clamp(min=3)
        gram, change = (terms * weight**2).T @ terms, rows.next_state - rows.state
        slopes = torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ ((terms * weight**2).T @ change)
        kept = self.heads["next_state"].adopt(rows.next_state, rows.state + terms @ slopes)
        self.trend.copy_((slopes * kept).reshape(self.trend.shape))

    @torch.no_grad()
    def calibrate(self, code: Tensor, rows: History) -> None:
        """Lower each floor on the noise as far as suits fresh `rows`, where the networks' errors are below it."""

        def fit_with(shares: Tensor) -> Tensor:
            for name, head in self.heads.items():
                head.sharpen(shares[self.places[name]])
            return self.log_factors(code, rows).flatten(0, -2).mean(0)

        fits = torch.stack([fit_with(share.expand(len(self.usual))) for share in _FLOOR_SHARES])
        fit_with(_FLOOR_SHARES[(fits - _SHARPER * torch.arange(len(fits))[:, None]).argmax(0)])

    @property
    def trim(self) -> Tensor:
        """[factors] the share of each floor that `calibrate` kept."""
        return torch.cat(
            [self.usual.new_ones(head.factors) * head.kept_floor for head in self.heads.values()]
        )

    def chain(
        self,
        code: Tensor,
        state: Tensor,
        action: Tensor,
        visit: Visit,
        widening: Tensor | None = None,
        known: dict[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Each part's value, which `visit` gives from its distribution. Parts that are `known` are not predicted."""
        scores = self.scores(state, action)
        read, values = [squashed(scores)], {}
        if self.frequency is not None:
            phase = (read[0][..., None] * self.frequency).flatten(-2)
            read = [torch.cat([_WAVE * phase.sin(), _WAVE * phase.cos(), *read], -1)]
        for name, head in self.heads.items():
            if name == "terminated" and not self.ends:
                break
            if known and name in known:
                values[name] = known[name]
                continue
            if not self.space.independent_outcomes:
                read[1:] += [
                    self._encode(part, values[part], state) for part in list(values)[len(read) - 1 :]
                ]
            raw, origin = self.networks[name](_side_by_side(read), code), self._origin(name, state)
            if origin is not None and self.trend.any():
                slopes = torch.addmm(self.trend[-1], scores.reshape(-1, self._inputs), self.trend[:-1])
                slopes = slopes.view(*scores.shape[:-1], self.code_size + 1, -1)
                origin = origin + (slopes[..., :-1, :] * code[..., None]).sum(-2) + slopes[..., -1, :]
            wide = None if widening is None else widening[..., self.places[name]]
            values[name] = visit(
                name, head, head(raw, origin) if wide is None else head.widened(raw, origin, wide)
            )
        return values

    def log_factors(
        self, code: Tensor, rows: History, widening: Tensor | None = None, skip: Collection[str] = ()
    ) -> Tensor:
        """[..., factors] terms of the log-likelihood, softened far out so that one row cannot decide all."""
        terms: dict[str, Tensor] = {}

        def score(name: str, head: Head, distribution: Distribution) -> Tensor:
            terms[name] = head.log_factors(distribution, getattr(rows, name))
            return getattr(rows, name)

        self.chain(
            code, rows.state, rows.action, score, widening, {name: getattr(rows, name) for name in skip}
        )
        if "terminated" in self.heads and not self.ends:
            terms["terminated"] = -_SURPRISE * rows.terminated[..., None].float()
        leading = torch.broadcast_shapes(code.shape[:-1], rows.count.shape)
        nothing = code.new_zeros(())
        parts = [terms.get(name, nothing).expand(*leading, head.factors) for name, head in self.heads.items()]
        joined, limit = torch.cat(parts, -1), self.usual - _SURPRISE
        return joined.maximum(limit) - _SURPRISE * ((limit - joined).clamp(0, 1e30) / _SURPRISE).log1p()

    def log_prob(self, code: Tensor, rows: History) -> Tensor:
        return self.log_factors(code, rows).sum(-1)

    def draw(
        self,
        code: Tensor,
        state: Tensor,
        action: Tensor,
        rng: np.random.Generator,
        widening: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> Step:
        """`noise`, [..., factors], fixes the standard normal numbers of a next state wherever it is not NaN."""

        def visit(name: str, head: Head, outcome: Distribution) -> Tensor:
            if noise is None or name != self._moves:
                return head.draw(outcome, rng)
            return head.draw_given(outcome, rng, noise[..., self.places[name]])

        return self._step(self.chain(code, state, action, visit, widening), state)

    def mean(self, code: Tensor, state: Tensor, action: Tensor) -> Step:
        """Each part's mean given the means before it; of an id, the likeliest."""

        def centre(name: str, head: Head, outcome: Any) -> Tensor:
            return outcome.mode if isinstance(outcome, Categorical) else outcome.mean

        return self._step(self.chain(code, state, action, centre), state)

    def uncovered(self, state: Tensor, action: Tensor) -> Tensor | None:
        """[...] the log-odds that each input lies beyond the data; None for a decoder of a simulator."""
        if self.coverage is None:
            return None
        return self.coverage(squashed(self.scores(state, action)), self.usual.new_zeros(1))[..., 0]

    def predict(
        self,
        code: Tensor,
        log_weight: Tensor,
        state: Tensor,
        action: Tensor,
        rng: np.random.Generator,
        widening: Tensor | None = None,
    ) -> Prediction:
        """Each part's marginal, over the last leading axis. Each code there draws the parts before it afresh."""
        parts: dict[str, Distribution] = {}

        def visit(name: str, head: Head, distribution: Distribution) -> Tensor:
            parts[name] = head.mixed(distribution, log_weight)
            return head.draw(distribution, rng)

        self.chain(code, state, action, visit, widening)
        zero = torch.zeros(next(iter(parts.values())).batch_shape, dtype=torch.float64)
        if self.space.terminated:
            parts.setdefault(
                "terminated", self.space.terminated.distribution(zero[..., None] - 20, zero, zero)
            )
        return Prediction(**{"reward": Finite(zero[..., None], zero[..., None] + 1)} | parts)

    def features(self, rows: History) -> Tensor:
        """[..., row_width] whole rows, for a transformer."""
        outcomes = [self._encode(name, getattr(rows, name), rows.state) for name in self.heads]
        return torch.cat([squashed(self.scores(rows.state, rows.action)), *outcomes], -1)

    def scores(self, state: Tensor, action: Tensor) -> Tensor:
        """[..., features] inputs, standardised."""
        space = self.space
        return _side_by_side(
            [self.states(_encoded(space.state, state)), self.actions(_encoded(space.action, action))]
        )

    def _encode(self, name: str, value: Tensor, state: Tensor) -> Tensor:
        if name != self._moves:
            return self.heads[name].encode(value)
        later, now = _encoded(self.space.state, value), _encoded(self.space.state, state)
        return squashed(_side_by_side([self.states(later), self.changes(later - now)]))

    def _origin(self, name: str, state: Tensor) -> Tensor | None:
        return state if name == self._moves else None

    def _step(self, values: dict[str, Tensor], state: Tensor) -> Step:
        name, first = next(iter(values.items()))
        leading = first.shape[: first.ndim - len(self.heads[name].kind.shape)]
        zero, part = torch.zeros(leading, dtype=torch.float64), self.space.state
        next_state = values["next_state"] if self.space.next_state else state.expand(*leading, *part.shape)
        if part.shape and self.space.next_state:
            next_state = next_state.clamp(*map(torch.from_numpy, part.bounds))  # type: ignore[attr-defined]
        reward = values.get("reward", zero).double()
        if self.coverage is not None:  # a path that strays from the data must not earn what no row did
            reward = reward.clamp(*self.rewards)
        return Step(reward, next_state, values.get("terminated", zero))


def _width(part: Part) -> int:
    return part.width + (part.width > 2 and not part.shape)


def _encoded(part: Part, values: Tensor) -> Tensor:
    """[..., width] An id is also read as a number, as neighbours often behave alike. Numbers keep every digit."""
    if part.shape == (part.width,):
        return values
    flags = part.encode(values)
    return torch.cat([flags, values[..., None].float()], -1) if _width(part) > part.width else flags


def _side_by_side(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if any(part.shape[:-1] != parts[0].shape[:-1] for part in parts):
        leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        parts = [part.expand(*leading, part.shape[-1]) for part in parts]
    return torch.cat(parts, -1)
