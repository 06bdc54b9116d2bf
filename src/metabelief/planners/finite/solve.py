"""Backward induction in worlds that are known: drawn, averaged or true."""

from typing import NamedTuple

import numpy as np

from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled
from metabelief.core.worlds import Worlds

TIED = 1e-12  # values this close, relative to their size, differ by rounding alone
TOLERANCE = 1e-4  # of the rewards' range
_FORGOTTEN = 1e-3  # a discount below which the horizon, and so the values started from, no longer matter


class KnownMDP(NamedTuple):
    chance: np.ndarray  # [worlds, inputs, successors]
    reward: np.ndarray  # [worlds, inputs] expected


class Solution(NamedTuple):
    q: np.ndarray  # [worlds, layers, states, actions] from the step asked for on; −inf where not allowed
    ahead: np.ndarray  # [worlds, states] what arriving in each state after the first step is worth

    def at(self, state: np.ndarray) -> np.ndarray:
        """[worlds, actions] the first step's action values."""
        return self.q[np.arange(len(self.q)), 0, state]


def known(worlds: Worlds, rules: Rules) -> KnownMDP:
    """Worlds with any leading axes, flattened."""
    chance = np.require(worlds.transitions.numpy().reshape(-1, *rules.payoff.shape), np.float64, ["C", "W"])
    reward = worlds.mean_unknown_reward.numpy().reshape(len(chance), -1)
    return KnownMDP(chance, expected_payoff(chance, rules) + rules.unknown_share * reward)


def expected_payoff(chance: np.ndarray, rules: Rules) -> np.ndarray:
    return np.einsum("wim,im->wi", chance, rules.payoff)


def stationary(rules: Rules, step: int) -> bool:
    """Whether the end is too far off to change the policy."""
    return rules.episode >= rules.horizon and rules.discount ** (rules.horizon - step) < _FORGOTTEN


def solve(
    worlds: KnownMDP,
    rules: Rules,
    step: int,
    *,
    end: int | None = None,
    layers: int = 1,
    guess: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Optimal values of the steps from `step` to `end`, by default the end of the last layer's episode.

    Sweeps stop once the values are within `tolerance` times the rewards' range. An earlier solution's `ahead`,
    as a `guess`, saves most of them.
    """
    shape = (len(worlds.reward), len(rules.terminal))
    warm = guess is not None and guess.shape == shape and stationary(rules, step + layers)
    ahead = np.array(guess) if warm else np.zeros(shape)
    q = np.empty((shape[0], layers, *rules.allowed.shape))
    end = rules.episode_end(step + layers - 1) if end is None else end
    induct(rules, worlds.chance, worlds.reward, int(step), int(end), tolerance, ahead, q)
    return Solution(q, ahead)


@compiled
def elapsed(steps: float, discount: float) -> float:
    """The discounted number of `steps`."""
    return steps if discount == 1 else (1 - discount**steps) / (1 - discount)


@compiled
def induct(
    rules: Rules,
    chances: np.ndarray,
    rewards: np.ndarray,
    step: int,
    end: int,
    tolerance: float,
    aheads: np.ndarray,
    qs: np.ndarray,
) -> None:
    (states, actions), (inputs, transitions), discount = (
        rules.allowed.shape,
        rules.payoff.shape,
        rules.discount,
    )
    floor, first = np.zeros(inputs), np.zeros(inputs + 1, np.uint64)
    target, excess = np.empty(inputs * transitions, np.uint32), np.empty(inputs * transitions)
    fresh, layers = np.empty(states), qs.shape[1]
    allowed, terminal = rules.allowed, rules.terminal
    one_episode, ends = step // rules.episode == (end - 1) // rules.episode, terminal.any()
    for world in range(len(rewards)):
        reward, value, q = rewards[world], aheads[world], qs[world]
        _compress(rules, chances[world], floor, first, target, excess)
        slack = tolerance * (max(reward.max(), 0) - min(reward.min(), 0) if ends else np.ptp(reward))
        now = end - 1
        while True:
            if (now + 1) % rules.episode == 0:
                value[:] = value[rules.start]
            total, layer = value.sum(), min(now - step, layers - 1)
            low, high = np.inf, -np.inf
            for state in range(states):
                best = -np.inf
                for action in range(actions):
                    row = state * actions + action
                    later = floor[row] * total
                    for entry in range(first[row], first[row + 1]):
                        later += excess[entry] * value[target[entry]]
                    worth = discount * value[state] if terminal[state] else reward[row] + discount * later
                    worth = worth if allowed[state, action] else -np.inf
                    q[layer, state, action], best = worth, max(best, worth)
                fresh[state] = best
                low, high = min(low, best - value[state]), max(high, best - value[state])
            if now == step:
                break
            # MacQueen's bounds: each further sweep adds between `low` and `high`, discounted, to every state.
            spare, lift = now - step - layers, 0.0
            if one_episode and spare > 0 and (high - low) * discount <= slack:
                weight = discount * elapsed(spare, discount)
                if (high - low) * weight <= slack or high - low <= 1e-15 * abs(total):
                    lift, now = weight * (low + high) / 2, now - spare
            for state in range(states):
                value[state] = fresh[state] + lift
            now -= 1


@compiled
def _compress(
    rules: Rules,
    chance: np.ndarray,
    floor: np.ndarray,
    first: np.ndarray,
    target: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Each row as a chance common to all states plus a list of excesses, which is short for most posteriors."""
    entry, successor = 0, rules.successor
    for row in range(len(chance)):
        least = 0.0
        if rules.dense:
            least = chance[row, 0]
            for transition in range(chance.shape[1]):
                if chance[row, transition] < least:
                    least = chance[row, transition]
        for transition in range(chance.shape[1]):
            if chance[row, transition] > least:
                target[entry], excess[entry] = successor[row, transition], chance[row, transition] - least
                entry += 1
        floor[row], first[row + 1] = least, entry
