"""The graph of hyper-states, (state, belief), built a layer at a time with equal ones merged."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import roots_hermitenorm

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled
from metabelief.planners.finite.hashing import scramble

_REAL_OUTCOMES = 7  # Gauss–Hermite nodes that stand for a real reward
_ENTRIES = 4_000_000  # numbers worked on at once
_TREND_FROM = 20_000  # branches in a layer from which its growth is taken to go on


@dataclass(frozen=True)
class Layer:
    """The hyper-states of one step."""

    belief: TabularBelief  # a batch
    state: np.ndarray  # [nodes]

    @classmethod
    def of(cls, belief: TabularBelief, state: np.ndarray) -> "Layer":
        return cls(belief.fork(1) if belief.tasks is None else belief, np.array(state))

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, index: np.ndarray) -> "Layer":
        return Layer(self.belief[torch.from_numpy(index)], self.state[index])

    @property
    def width(self) -> int:
        """Roughly how many numbers one node takes."""
        space = self.belief.space
        return space.inputs * (space.branching + space.unknown_reward.statistics)

    def fingerprints(self) -> np.ndarray:
        """[nodes] 64 bits that are equal where hyper-states are."""
        key = np.asarray(self.belief.key, dtype=np.float64).reshape(len(self), -1) + 0.0
        return _fingerprints(np.ascontiguousarray(key).view(np.uint64), self.state.astype(np.uint64))

    def pieces(self) -> Iterator[tuple[int, "Layer"]]:
        """(first node, nodes), few enough to hold their mixtures at once."""
        for part in _slices(len(self), self.width):
            yield (
                part.start,
                self if len(self) == part.stop - part.start else self[np.arange(part.start, part.stop)],
            )


@dataclass(frozen=True)
class Branches:
    """Each (node, action, outcome) that can happen, [branches]."""

    parent: np.ndarray
    action: np.ndarray
    chance: np.ndarray
    reward: np.ndarray  # what the Problem pays
    seen: History  # [branches, 1] what the belief is told
    state: np.ndarray  # where the next step starts


@dataclass(frozen=True)
class Links:
    """All that a backup needs of one layer."""

    immediate: np.ndarray  # [nodes, actions] expected rewards; −inf where not allowed
    slot: np.ndarray  # [branches] parent · actions + action
    chance: np.ndarray
    child: np.ndarray

    def action_values(self, following: np.ndarray, discount: float) -> np.ndarray:
        """[nodes, actions], given the value of each node of the next layer."""
        later = np.bincount(self.slot, self.chance * following[self.child], self.immediate.size)
        return self.immediate + discount * later.reshape(self.immediate.shape)


def branch(layer: Layer, rules: Rules, step: int, wanted: np.ndarray | None = None) -> Branches:
    """The outcomes of the `wanted` actions, [nodes, actions]; by default, of all that are allowed."""
    space = layer.belief.space
    wanted = rules.allowed[layer.state] if wanted is None else wanted
    found = []
    for first, piece in layer.pieces():
        chance, unknown_reward = _outcomes(piece)
        ended = rules.terminal[piece.state]
        chance[ended] = 0
        chance[ended, :, 0, 0] = 1
        chance *= wanted[first : first + len(piece), :, None, None]
        node, action, transition, outcome = place = np.nonzero(chance)
        found.append((node + first, action, transition, unknown_reward[node, action, outcome], chance[place]))
    parent, action, transition, unknown_reward, chance = (
        np.concatenate(column) for column in zip(*found, strict=True)
    )
    state = layer.state[parent]
    row, live = state * space.actions + action, ~rules.terminal[state]
    reached = np.where(live, rules.successor[row, transition], state)
    columns = (
        state,
        action,
        (space.payoff.numpy()[state, action, transition] + unknown_reward) * live,
        reached,
        live * 1.0,
    )
    seen = History(*(torch.from_numpy(column)[:, None] for column in columns))
    reward = (rules.payoff[row, transition] + rules.unknown_share * unknown_reward) * live
    following = np.full_like(reached, rules.start) if rules.resets_after(step) else reached
    return Branches(parent, action, chance, reward, seen, following)


def _outcomes(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Chances, [nodes, actions, successors, reward values], and the values, [nodes, actions, reward values]."""
    space = layer.belief.space
    action = torch.arange(space.actions).expand(len(layer), -1)
    state = torch.from_numpy(layer.state)[:, None].expand_as(action)
    forecast = layer.belief.forecast(state, action)
    if space.real:
        mean, sd = space.unknown_reward.average(forecast.weight, forecast.rewards).split(1, -1)
        score, weight = roots_hermitenorm(_REAL_OUTCOMES)
        unknown_reward = mean.numpy() + sd.numpy() * score
        chance = forecast.transition_probs().numpy()[..., None] * weight / weight.sum()
    else:
        unknown_reward = np.broadcast_to(space.values.numpy(), (*action.shape, len(space.values)))
        chance = forecast.outcome_probs().numpy()
    return chance * (space.successor[state, action] >= 0).numpy()[..., None], unknown_reward


def children(layer: Layer, branches: Branches, index: np.ndarray) -> Layer:
    """Where the branches at `index` lead."""
    belief = layer.belief[torch.from_numpy(branches.parent[index])]
    return Layer(belief.absorb(branches.seen[torch.from_numpy(index)]), branches.state[index])


def child_fingerprints(layer: Layer, branches: Branches) -> np.ndarray:
    parts = _slices(len(branches.parent), layer.width)
    return np.concatenate(
        [children(layer, branches, np.arange(p.start, p.stop)).fingerprints() for p in parts]
    )


def link(layer: Layer, branches: Branches, rules: Rules, child: np.ndarray, *, earned: bool = True) -> Links:
    allowed = rules.allowed[layer.state]
    slot = branches.parent * allowed.shape[1] + branches.action
    immediate = np.bincount(slot, branches.chance * branches.reward * earned, allowed.size).reshape(
        allowed.shape
    )
    return Links(np.where(allowed, immediate, -np.inf), slot, branches.chance, child)


def expectimax(
    roots: Layer,
    rules: Rules,
    step: int,
    depth: int,
    leaf: Callable[[Layer], np.ndarray] | None,
    *,
    earned: bool,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of `depth` steps, its nodes' fingerprints and action values; sorted, but for the roots.

    `leaf` values the nodes after the last step, and None makes them worth nothing. Rewards count if `earned`.
    """
    layer, prints, links, budget = roots, [roots.fingerprints()], [], Budget(depth - (leaf is None))
    for now in range(step, step + depth):
        branches = branch(layer, rules, now)
        if leaf is None and now == step + depth - 1:
            links.append(link(layer, branches, rules, np.zeros_like(branches.parent), earned=earned))
            break
        budget.spend(layer, len(branches.parent))
        distinct, first, child = np.unique(
            child_fingerprints(layer, branches), return_index=True, return_inverse=True
        )
        links.append(link(layer, branches, rules, child, earned=earned))
        budget.hold(layer, len(first))
        layer = children(layer, branches, first)
        prints.append(distinct)
    value = np.zeros(1) if leaf is None else np.concatenate([leaf(piece) for _, piece in layer.pieces()])
    tables = []
    while links:
        tables.append(links.pop().action_values(value, rules.discount if earned else 1.0))
        value = tables[-1].max(-1)
    return list(zip(prints, reversed(tables), strict=False))


class Budget:
    """Refuses a graph as soon as its growth shows that it will not fit."""

    advice = "Shorten the horizon or the depth, or use tree_search."

    def __init__(self, depth: int) -> None:
        """`depth` layers will be built."""
        self.depth, self.sizes = depth, list[int]()

    def hold(self, layer: Layer, nodes: float) -> None:
        """Refuse a layer of `nodes` hyper-states like those of `layer`."""
        space = layer.belief.space
        check_limit(
            "table entries", nodes * space.inputs * space.branching, f"Too many hyper-states. {self.advice}"
        )

    def spend(self, layer: Layer, branches: int) -> None:
        self.sizes.append(branches)
        done, last, total = len(self.sizes), float(branches), float(sum(self.sizes))
        if done > 1 and (branches > _TREND_FROM or branches * layer.width > 5 * _ENTRIES):
            # Layers grow as a polynomial whose degree shows itself slowly, so this errs on the small side.
            degree = max(0.0, math.log(branches / self.sizes[-2]) / math.log(done / (done - 1)))
            last *= math.exp(min(degree * math.log(max(self.depth, done) / done), 200))
            total = max(total, last * self.depth / (degree + 1))
        if done == 1 and self.depth > 1:  # nothing merges before the second step
            last *= branches / len(layer)
        self.hold(layer, last / 4)
        check_limit("hyper-state entries", 4 * total, self.advice)


def _slices(size: int, width: int) -> list[slice]:
    step = max(64, _ENTRIES // (width * 64))  # a mixture has up to some dozens of components
    return [slice(at, min(at + step, size)) for at in range(0, size, step)]


@compiled
def _fingerprints(key: np.ndarray, state: np.ndarray) -> np.ndarray:
    prints = np.empty_like(state)
    for node in range(len(state)):
        bits = scramble(state[node])
        for entry in key[node]:
            bits = scramble(bits ^ entry)
        prints[node] = bits
    return prints
