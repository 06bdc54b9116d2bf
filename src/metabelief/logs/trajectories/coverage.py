"""Where a log stops supporting its model, for planners to keep away from (as in MOReL: Kidambi et al. 2020).

An input with no logged row nearby is covered only if a second decoder, fitted to the same codes from other starting
weights, agrees with the first. Two networks can be wrong alike, so that counts only within a short reach of the log:
in a finite MDP, between numbered states in which the action was tried.
"""

from dataclasses import replace
from functools import singledispatch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Categorical, Distribution

from metabelief.core.history import History
from metabelief.core.outcomes.base import Head
from metabelief.core.spaces.parts import Part
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.logs.trajectories.fit import descend, optimisers_of
from metabelief.logs.trajectories.reading import Trajectories
from metabelief.model.decoder import Decoder

_SAMPLE = 4096  # logged rows, and twice as many other inputs, that are labelled
_WORLDS = 4  # codes that the decoders are compared in, at each input
_FAR = 0.99  # an input is far if it lies further from the log than this share of the log's own rows do
_USUAL, _SURE = 0.9, 0.1  # decoders agree if as close as on this share of the log, or within this many sds
_REACH = (0.01, 1.0)  # how many sds further than that an input may lie, where the decoders differ and agree
_STEPS, _BATCH = 400, 256


@singledispatch
def with_coverage(
    space: Space,
    log: Trajectories,
    decoders: tuple[Decoder, Decoder],
    codes: Tensor,
    rng: np.random.Generator,
) -> Space:
    """Train the first decoder's classifier, which planners can afford at every imagined step."""
    decoder = decoders[0]
    rows, others = _sample(log, rng), _sample(log, rng)
    state = torch.cat([rows.state, _strayed(space.state, rows.state, rng), others.state])
    action = torch.cat(
        [
            rows.action,
            _strayed(space.action, others.action, rng),
            torch.as_tensor(space.action.sample((_SAMPLE,), rng)),
        ]
    )
    # Distances are to rows other than those labelled, or every logged row would be its own neighbour.
    half = torch.from_numpy(rng.permutation(len(log.first))[: 2 * _SAMPLE])
    with torch.no_grad():
        logged = decoder.scores(log.rows.state[half], log.rows.action[half])
        points = decoder.scores(state, action)
        nearest = torch.cat(
            [torch.cdist(part, logged).topk(2, largest=False).values[:, 1] for part in points.split(1024)]
        )
    beyond = nearest - nearest[:_SAMPLE].quantile(_FAR)
    labels = (beyond > torch.where(_disputed(decoders, codes, rows, state, action, rng), *_REACH)).float()
    labels[:_SAMPLE] = 0
    assert decoder.coverage is not None
    optimisers = optimisers_of(decoder.coverage)
    for step, batch in enumerate(torch.from_numpy(rng.integers(len(labels), size=(_STEPS, _BATCH)))):
        decoder.zero_grad()
        odds = decoder.uncovered(state[batch], action[batch])
        assert odds is not None
        F.binary_cross_entropy_with_logits(odds, labels[batch]).backward()
        descend(optimisers, decoder.coverage, step / _STEPS)
    return space


@with_coverage.register
def _(
    space: Tabular,
    log: Trajectories,
    decoders: tuple[Decoder, Decoder],
    codes: Tensor,
    rng: np.random.Generator,
) -> Space:
    """A finite MDP keeps a flag for each state and action."""
    seen = torch.zeros(space.states, space.actions, dtype=torch.bool)
    seen[log.rows.state, log.rows.action] = True
    between = (seen.cumsum(0) > 0) & (seen.flip(0).cumsum(0).flip(0) > 0) & ~seen
    if between.any() and not space.state.labels:  # type: ignore[attr-defined]
        state, action = between.nonzero().T
        seen[between] = ~_disputed(decoders, codes, _sample(log, rng), state, action, rng)
    return replace(space, covered=seen.numpy())


def _sample(log: Trajectories, rng: np.random.Generator) -> History:
    return log.rows[torch.from_numpy(rng.integers(len(log.first), size=_SAMPLE))]


def _strayed(part: Part, values: Tensor, rng: np.random.Generator) -> Tensor:
    """Logged values, moved at all scales up to a few sds. Ids and categories are drawn afresh."""
    anywhere = torch.as_tensor(part.sample((len(values),), rng))
    if not part.shape:
        return anywhere
    noise = rng.standard_normal(values.shape) * 10 ** rng.uniform(-1, 0.5, (len(values), 1))
    moved = (values + values.std(0) * torch.from_numpy(noise)).clamp(*map(torch.from_numpy, part.bounds))  # type: ignore[attr-defined]
    return moved.where(torch.tensor(part.levels) == 0, anywhere)  # type: ignore[attr-defined]


@torch.no_grad()
def _disputed(
    decoders: tuple[Decoder, Decoder],
    codes: Tensor,
    logged: History,
    state: Tensor,
    action: Tensor,
    rng: np.random.Generator,
) -> Tensor:
    """[inputs] flags on those at which the decoders' means differ, for some coordinate of the outcome."""

    def compared(state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        code = codes[torch.from_numpy(rng.integers(len(codes), size=(_WORLDS, len(state))))]
        first, second = (_means(decoder, code, state, action) for decoder in decoders)
        gaps, spreads = [], []
        for (mean, chances), (other, _) in zip(first, second, strict=True):
            gap = (mean - other).abs().mean(0)
            gaps.append(gap.sum(-1, keepdim=True) / 2 if chances else gap)  # of chances, the total variation
            spreads.append(gap.new_ones(1) if chances else mean.flatten(0, 1).std(0, correction=0))
        return torch.cat(gaps, -1), torch.cat(spreads)

    usual, spread = compared(logged.state, logged.action)
    return (compared(state, action)[0] > usual.quantile(_USUAL, 0).maximum(_SURE * spread)).any(-1)


def _means(decoder: Decoder, code: Tensor, state: Tensor, action: Tensor) -> list[tuple[Tensor, bool]]:
    """Each part's mean, [worlds, inputs, coordinates], and whether it holds chances. Of a vector, its change."""
    found = []

    def visit(name: str, head: Head, outcome: Distribution) -> Tensor:
        if isinstance(outcome, Categorical):
            found.append((outcome.probs.double(), True))
            return outcome.mode
        found.append((outcome.mean - state if head.kind.shape else outcome.mean[..., None].double(), False))
        return outcome.mean

    decoder.chain(code, state, action, visit)
    return found
