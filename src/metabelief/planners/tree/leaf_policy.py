"""What a simulation's policy knows once it leaves the tree. It never knows the world that it is played in."""

from typing import NamedTuple

import numpy as np

from metabelief.core.compiled import compiled
from metabelief.core.rules import Rules
from metabelief.planners.finite.solve import induct
from metabelief.planners.finite.urns import Urns, place

LEAST_WEIGHT = 1e-4  # the least weight that gives a component a vote
_RESAMPLED = 32


class Leaf(NamedTuple):
    """It starts from the root's solved values and learns from what it sees on the way."""

    q: np.ndarray  # [layers, states, actions] with the bonus; the last layer holds from then on
    bonus: np.ndarray  # [inputs]
    decay: np.ndarray  # [depth] the share of the bonus that is left at each step
    rate: np.ndarray  # [inputs] n outcomes divide the bonus by 1 + n · rate
    strength: np.ndarray  # [inputs] how many outcomes the root's estimate is worth
    expected: np.ndarray  # [inputs] that estimate, of reward plus discounted potential
    voters: np.ndarray  # [voters] the components that it weighs against each other; none if there is one
    votes: np.ndarray  # [voters] their weights
    deviations: np.ndarray  # [inputs, voters] each one's estimate, less `expected`
    rewards: np.ndarray  # [inputs, voters] each one's mean reward, read only if `replans`
    replans: bool  # whether it solves the voters' mean world again when some of them are refuted


@compiled
def resample(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few components that stand for a mixture, and their weights; none where one is as good as certain."""
    votes = np.where(weight > LEAST_WEIGHT, weight, 0.0)
    if np.count_nonzero(votes) > _RESAMPLED or votes.sum() < 0.99:
        # Each then gets the even quantiles that it holds.
        mass, given = 0.0, 0
        for component in range(len(weight)):
            mass += weight[component]
            votes[component] = int(mass * _RESAMPLED + 0.5) - given
            given += int(votes[component])
    voters = np.flatnonzero(votes)
    voters = voters[: len(voters) * (len(voters) > 1)]
    return voters, votes[voters] / votes.sum()


@compiled
def replan(
    urns: Urns, rules: Rules, leaf: Leaf, votes: np.ndarray, step: int, most: int, plan: np.ndarray
) -> int:
    """Fill `plan` with the action values of the voters' mean world, and say for how many steps it holds."""
    (inputs, transitions), end = (
        rules.payoff.shape,
        min(rules.horizon, (step // rules.episode + 1) * rules.episode),
    )
    chance, reward, transition_chance, rewards = (
        np.zeros((1, inputs, transitions)),
        np.zeros((1, inputs)),
        urns.transition,
        leaf.rewards,
    )
    for voter in np.flatnonzero(votes > 1e-6):
        for row in range(inputs):
            reward[0, row] += votes[voter] * rewards[row, voter]
            _, r, c = place(transition_chance, 0, row, leaf.voters[voter])
            for transition in range(transitions):
                chance[0, row, transition] += votes[voter] * transition_chance[0, r, c, transition]
    steps = min(end - step, most)
    q = np.empty((1, steps, *rules.allowed.shape))
    induct(rules, chance, reward, step, end, 1e-3, np.zeros((1, len(rules.terminal))), q)
    plan[:, :steps] = q
    return steps
