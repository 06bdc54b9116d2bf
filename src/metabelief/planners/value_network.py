"""Offline value approximation: fit a value over hyper-states once, then act on one step of lookahead.

The network gives only what learning adds to the posterior mean's own value. Its targets are backups through
the belief's predictive, carried along imagined runs as in Watkins's Q(λ), so no true task is ever needed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from metabelief.core.seeds import choose
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.control import offline
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.networks import ActorCritic
from metabelief.planners.control.search import search
from metabelief.planners.decision import Options
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.hyper_states import Branches, Layer, Links, branch, children, link
from metabelief.planners.finite.solve import solve
from metabelief.planners.finite.urns import UrnReader, average, mean_world, moments

_ENTRIES = 30_000_000  # features that one round's runs may hold
_FEWEST_RUNS = 8
_EPSILON = 0.1  # the chance of a random action in an imagined run
_TRACE = 0.9  # λ
_SWEEPS, _UPDATES, _BATCH, _RATE = 5, 60, 512, 5e-3


class Encoded(NamedTuple):
    """Hyper-states as the network sees them. A value is baseline + scale · the network's output."""

    features: Tensor  # [nodes, features]
    baseline: np.ndarray  # [nodes] the value if nothing more were learned
    scale: np.ndarray  # [nodes] a rough size of what learning could add


class Step(NamedTuple):
    """One step of the imagined runs."""

    links: Links
    after: Encoded  # of every branch
    taken: np.ndarray  # [runs] the branch that each run followed


class Perceptron:
    """A perceptron whose weights come from a generator, so that torch's own stream is left alone."""

    def __init__(self, features: int, width: int, rng: np.random.Generator) -> None:
        shapes = [(features, width), (width, width), (width, 1)]
        weights = [
            rng.normal(0, (fan_out > 1) / math.sqrt(fan_in), (fan_in, fan_out)) for fan_in, fan_out in shapes
        ]
        self.weights = [torch.tensor(weight, dtype=torch.float32, requires_grad=True) for weight in weights]
        self.biases = [torch.zeros(fan_out, requires_grad=True) for _, fan_out in shapes]

    def __call__(self, hidden: Tensor) -> Tensor:
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = torch.nn.functional.silu(torch.addmm(bias, hidden, weight))
        return torch.addmm(self.biases[-1], hidden, self.weights[-1])[:, 0]

    @torch.no_grad()
    def value(self, nodes: Encoded) -> np.ndarray:
        return nodes.baseline + nodes.scale * self(nodes.features).numpy().clip(0)


@dataclass(frozen=True, kw_only=True)
class ValueNetwork(ValuePlanner):
    """Each of `rounds` imagines `runs` runs under the present network, and fits it to their backups.

    With simulators, a value and a policy are instead fitted to `imagined` steps.
    """

    rounds: PositiveInt = 8
    runs: PositiveInt = 512
    width: PositiveInt = 64
    imagined: PositiveInt = offline.IMAGINED

    def control(self, decision: ControlDecision) -> Options:
        return search(decision, decision.offline(self), depth=1)

    def work_out_control(self, decision: ControlDecision) -> ActorCritic:
        decision.need_rewards(self)
        return offline.fitted(decision, self.imagined)

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, total=True, single_pulls=True)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        _, links, after = _expand(Layer.of(decision.belief, decision.state), decision, decision.step)
        return links.action_values(decision.offline(self).value(after), decision.rules.discount)

    def work_out(self, decision: FiniteDecision) -> Perceptron:
        roots = Layer.of(decision.belief, decision.state)
        steps = decision.rules.horizon - decision.step
        rng = decision.rng
        space = decision.belief.space
        features = _encode(roots[np.zeros(1, int)], decision, decision.step).features.shape[1]
        outcomes = space.actions * space.branching * (7 if space.real else len(space.values))
        runs = min(self.runs, _ENTRIES // (steps * outcomes * features))
        if runs < min(self.runs, _FEWEST_RUNS):
            self.refuse(
                f"cannot hold {steps:,} steps of {outcomes:,} outcomes each",
                "tree_search or a shorter horizon",
            )
        network = Perceptron(features, self.width, rng)
        optimiser = torch.optim.Adam(network.weights + network.biases, _RATE)
        for done in range(self.rounds * _SWEEPS if steps > 1 else 0):
            if done % _SWEEPS == 0:
                starts = roots[rng.integers(len(roots), size=runs)]
                first = _encode(starts, decision, decision.step)
                imagined = _imagine(starts, decision, network)
            optimiser.param_groups[0]["lr"] = _RATE * (1 - done / (self.rounds * _SWEEPS))
            nodes, target = _targets(first, imagined, network, decision.rules.discount)
            _fit(network, optimiser, nodes, target, rng)
        return network


def _expand(layer: Layer, decision: FiniteDecision, step: int) -> tuple[Branches, Links, Encoded]:
    branches = branch(layer, decision.rules, step)
    every = np.arange(len(branches.parent))
    return (
        branches,
        link(layer, branches, decision.rules, every),
        _encode(children(layer, branches, every), decision, step + 1),
    )


def _imagine(layer: Layer, decision: FiniteDecision, network: Perceptron) -> list[Step]:
    steps = []
    for step in range(decision.step, decision.rules.horizon):
        branches, links, after = _expand(layer, decision, step)
        values = links.action_values(network.value(after), decision.rules.discount)
        explore = decision.rng.random(len(layer)) < _EPSILON
        action = np.where(explore, choose(np.isfinite(values), decision.rng), values.argmax(-1))
        # The branch that is first to ring, each at a rate equal to its chance, is a fair draw.
        rings = decision.rng.standard_exponential(len(branches.parent)) / branches.chance
        order = np.lexsort((rings, branches.action != action[branches.parent], branches.parent))
        taken = order[np.searchsorted(branches.parent[order], np.arange(len(layer)))]
        steps.append(Step(links, after, taken))
        layer = children(layer, branches, taken)
    return steps


def _targets(
    first: Encoded, steps: list[Step], network: Perceptron, discount: float
) -> tuple[Encoded, np.ndarray]:
    """The hyper-states that the runs passed through, and a better value for each."""
    nodes = [first] + [Encoded(*(part[step.taken] for part in step.after)) for step in steps[:-1]]  # type: ignore[arg-type]
    targets, error = [], np.zeros(len(first.baseline))
    for node, step in zip(reversed(nodes), reversed(steps), strict=True):
        values = step.links.action_values(network.value(step.after), discount)
        best = values.max(-1)
        targets.append(
            best + _TRACE * discount * (values.ravel()[step.links.slot[step.taken]] == best) * error
        )
        error = targets[-1] - network.value(node)
    return _join(nodes), np.concatenate(targets[::-1])


def _fit(
    network: Perceptron,
    optimiser: torch.optim.Optimizer,
    nodes: Encoded,
    target: np.ndarray,
    rng: np.random.Generator,
) -> None:
    useful = np.flatnonzero(nodes.scale > 0)
    if not len(useful):
        return
    scale = nodes.scale[useful]
    share = torch.from_numpy((target - nodes.baseline)[useful] / scale).float()
    weight, features = torch.from_numpy(scale / scale.mean()).float(), nodes.features[useful]
    with torch.enable_grad():
        for rows in torch.from_numpy(rng.integers(len(useful), size=(_UPDATES, _BATCH))):
            optimiser.zero_grad()
            (weight[rows] * (network(features[rows]) - share[rows]) ** 2).mean().backward()
            optimiser.step()


def _encode(layer: Layer, decision: FiniteDecision, step: int) -> Encoded:
    return _join([_encode_piece(piece, decision, step) for _, piece in layer.pieces()])


def _join(parts: list[Encoded]) -> Encoded:
    features, baseline, scale = zip(*parts, strict=True)
    return Encoded(torch.cat(features), np.concatenate(baseline), np.concatenate(scale))


def _encode_piece(layer: Layer, decision: FiniteDecision, step: int) -> Encoded:
    """For each input: how far it trails its state's best, how unsure that is, and how fast it can be learned."""
    rules, space, left = decision.rules, decision.belief.space, decision.problem.weight(step)
    urns = UrnReader().read(layer.belief.mixture)
    solution = solve(
        mean_world(urns, rules), rules, min(step, rules.horizon - 1), end=rules.horizon, tolerance=1e-7
    )
    parts, q = moments(urns, rules, solution.ahead), solution.q[:, 0]
    epistemic = average(urns, parts.epistemic + (parts.mean - average(urns, parts.mean)[..., None]) ** 2)
    epistemic *= (rules.allowed & ~rules.terminal[:, None]).ravel()
    behind = np.where(rules.allowed, q.max(-1, keepdims=True) - q, 0).reshape(epistemic.shape)
    unit = np.sqrt(epistemic.mean(-1, keepdims=True))
    sd, gap, noise = (
        part / (unit + 1e-300)
        for part in (np.sqrt(epistemic), behind, np.sqrt(average(urns, parts.aleatoric)))
    )
    rate = sd**2 / (sd**2 + noise.clip(max=1e100) ** 2 + 1e-300)
    columns = np.stack([sd - 1, 2 / (1 + gap) - 1, np.tanh(gap / 2), np.log1p(rate * left) - 1, 3 * rate], -1)
    if space.exchangeable and rules.allowed.all() and rules.unknown_share:
        columns = np.take_along_axis(columns, np.lexsort((-sd, gap))[..., None], 1)
    level = np.zeros((len(layer), 1))
    if decision.bandit and np.ptp(rules.values) > 0:  # near the rewards' bounds, the posterior is skewed
        level += (
            (
                average(urns, parts.mean).max(-1, keepdims=True)
                - rules.discount * solution.ahead
                - rules.values.mean()
            )
            * 4
            / np.ptp(rules.values)
        )
    clock = [
        math.log1p(left) / 2 - 1,
        2 / max(left, 1),
        step % rules.episode / rules.episode * bool(decision.problem.episode),
    ]
    here = layer.state[:, None] == np.arange(space.states)
    features = np.hstack([columns.reshape(len(layer), -1), level, np.tile(clock, (len(layer), 1)), here])
    scale = max(left - 1, 0) * unit[:, 0] * (sd**2 / (1 + gap)).mean(-1)
    return Encoded(torch.from_numpy(features).float(), solution.at(layer.state).max(-1) * (left > 0), scale)
