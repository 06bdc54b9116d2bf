"""A world that is drawn lazily, as Pólya urns (Guez, Silver and Dayan, 2012): a mixture component and a seed.

The n-th outcome of an input is the same whichever path leads to it. These common random numbers cancel most of
the noise between one node's actions.
"""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled, inlined
from metabelief.planners.finite.hashing import mix, scramble, uniform
from metabelief.planners.finite.urns import Urns, place

PAYOFF, POTENTIAL, REWARD = range(3)
_THIRDS = 0.6  # sds that cut a real reward into low, middling and high, for telling hyper-states apart


class Draws(NamedTuple):
    """What one simulation has drawn of each input so far, and tables that outlast it."""

    tries: np.ndarray  # [inputs]
    sums: np.ndarray  # [inputs, (PAYOFF, POTENTIAL, REWARD)]
    slot: np.ndarray  # [inputs] the place in `touched` and in `outcomes`
    touched: np.ndarray  # [depth] the inputs tried
    outcomes: np.ndarray  # [slots, depth, (transition, reward index)]
    ready: np.ndarray  # [inputs, components] whether the next two are filled in
    cdf: np.ndarray  # [inputs, components, successors]
    means: np.ndarray  # [inputs, components, (PAYOFF, POTENTIAL)]


class Drawn(NamedTuple):
    """One outcome, and what was to be expected of it in this world."""

    transition: int
    level: int  # the unknown reward's index
    reward: float  # its value
    mean_reward: float  # with the payoff
    mean_potential: float


@compiled
def workspace(urns: Urns, rules: Rules, depth: int) -> Draws:
    (inputs, successors), components = rules.payoff.shape, urns.transition.shape[2]
    return Draws(
        np.zeros(inputs, np.int64),
        np.zeros((inputs, 3)),
        np.empty(inputs, np.int64),
        np.empty(depth, np.int64),
        np.empty((min(depth, inputs), depth, 2), np.int32),
        np.zeros((inputs, components), np.bool_),
        np.empty((inputs, components, successors)),
        np.empty((inputs, components, 2)),
    )


@inlined
def draw(
    urns: Urns, rules: Rules, draws: Draws, potential: np.ndarray, row: int, component: int, world: np.uint64
) -> Drawn:
    """The next outcome of input `row`, which has a slot. It goes back into the urn."""
    seen = draws.tries[row]
    bits = mix(world, row * len(draws.touched) + seen)
    transition, payoff, ahead = 0, rules.payoff[row, 0], potential[rules.successor[row, 0]]
    if rules.payoff.shape[1] > 1:
        transition, payoff, ahead = _transition(urns, rules, draws, potential, row, component, bits)
    index, reward, mean = 0, rules.unknown_share * rules.values[0], rules.unknown_share * rules.values[0]
    if rules.real or len(rules.values) > 1:
        index, reward, mean = _reward(urns, rules, draws, row, component, scramble(bits))
    draws.outcomes[draws.slot[row], seen, 0] = transition
    draws.outcomes[draws.slot[row], seen, 1] = index
    draws.sums[row, PAYOFF] += rules.payoff[row, transition]
    draws.sums[row, POTENTIAL] += potential[rules.successor[row, transition]]
    draws.sums[row, REWARD] += reward
    draws.tries[row] += 1
    return Drawn(np.int64(transition), np.int64(index), reward, payoff + mean, ahead)  # type: ignore[arg-type]


@inlined
def _transition(
    urns: Urns, rules: Rules, draws: Draws, potential: np.ndarray, row: int, component: int, bits: np.uint64
) -> tuple[int, float, float]:
    """The transition, and the expected payoff and potential."""
    chance, cdf, means, successors = urns.transition, draws.cdf, draws.means, rules.payoff.shape[1]
    _, r, c = place(chance, 0, row, component)
    if not draws.ready[row, c]:
        mass = payoff = ahead = 0.0
        for transition in range(successors):
            mass += chance[0, r, c, transition]
            payoff += chance[0, r, c, transition] * rules.payoff[row, transition]
            ahead += chance[0, r, c, transition] * potential[rules.successor[row, transition]]
            cdf[row, c, transition] = mass
        draws.ready[row, c], means[row, c, PAYOFF], means[row, c, POTENTIAL] = True, payoff, ahead
    prior, seen = urns.transition_strength[0, r, c], draws.tries[row]
    point, transition, span = uniform(bits) * (prior + seen), 0, successors
    if point < seen:
        transition = draws.outcomes[draws.slot[row], int(point), 0]
    else:
        point = (point - seen) / prior * cdf[row, c, successors - 1]
        while span > 1:  # a binary search without branches
            transition += (cdf[row, c, transition + span // 2 - 1] <= point) * (span // 2)
            span -= span // 2
    share = 1 / (prior + seen)
    payoff = (prior * means[row, c, PAYOFF] + draws.sums[row, PAYOFF]) * share
    return transition, payoff, (prior * means[row, c, POTENTIAL] + draws.sums[row, POTENTIAL]) * share


@inlined
def _reward(
    urns: Urns, rules: Rules, draws: Draws, row: int, component: int, bits: np.uint64
) -> tuple[int, float, float]:
    """The unknown reward's index, its value, and its expected value."""
    chance, values, share, total = urns.reward, rules.values, rules.unknown_share, draws.sums[row, REWARD]
    _, r, c = place(chance, 0, row, component)
    prior, seen = urns.reward_strength[0, r, c], draws.tries[row]
    if rules.real:
        mean = (prior * chance[0, r, c, 0] + total) / (prior + seen)
        # Box–Muller
        score = math.sqrt(-2 * math.log(uniform(bits))) * math.cos(2 * math.pi * uniform(scramble(bits)))
        reward = mean + score * chance[0, r, c, 1] * math.sqrt(1 + 1 / (prior + seen))
        return int(score > -_THIRDS) + int(score > _THIRDS), share * reward, share * mean
    point = uniform(bits) * (prior + seen) - seen
    index, mass, mean = 0, 0.0, 0.0
    for other in range(len(values)):
        mass += chance[0, r, c, other] * prior
        mean += chance[0, r, c, other] * values[other]
        index += mass <= point
    if point < 0:
        index = draws.outcomes[draws.slot[row], min(int(point + seen), seen - 1), 1]
    index = min(index, len(values) - 1)
    return index, share * values[index], (share * prior * mean + total) / (prior + seen)
