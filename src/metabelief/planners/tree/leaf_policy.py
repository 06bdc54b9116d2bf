"""The rollout policy: `exploration_bonus`, updated on the way. It never knows the world that it is played in."""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled, inlined
from metabelief.planners.finite.hashing import mix
from metabelief.planners.finite.solve import TIED, induct
from metabelief.planners.finite.urns import Urns, place
from metabelief.planners.tree.lazy_world import PAYOFF, POTENTIAL, REWARD, Drawn, Draws

LEAST_WEIGHT = 1e-4  # of a component that is kept as a particle
_PARTICLES = 32
_KEPT_MASS = 0.99  # where the heavy components hold less, all are resampled
_REFUTED = 0.05  # a particle whose weight shrinks by this factor at once is refuted
_NEGLIGIBLE = 1e-6  # a weight that a new plan ignores
_TOLERANCE = 1e-3  # of a new plan's values, in the rewards' range


class Leaf(NamedTuple):
    """What the policy starts from: the root's solved values, and a few components as particles."""

    q: np.ndarray  # [layers, states, actions] with the bonus; the last layer holds from then on
    bonus: np.ndarray  # [inputs]
    decay: np.ndarray  # [depth] the share of the bonus that is left at each step
    rate: np.ndarray  # [inputs] n outcomes divide the bonus by 1 + n · rate
    strength: np.ndarray  # [inputs] how many outcomes the root's estimate is worth
    expected: np.ndarray  # [inputs] that estimate, of reward plus discounted potential
    particles: (
        np.ndarray
    )  # [particles] the components that it weighs against each other; none if there is one
    weights: np.ndarray  # [particles]
    deviations: np.ndarray  # [inputs, particles] each one's estimate, less `expected`
    rewards: np.ndarray  # [inputs, particles] each one's mean reward, read only if `replans`
    replans: bool  # whether it solves the particles' mean world again when some of them are refuted


class Estimates(NamedTuple):
    """What the policy has learned in one simulation."""

    kept: np.ndarray  # [inputs] the root's share in each input's estimate
    correction: np.ndarray  # [inputs] what the input's own outcomes add to it
    bonus: np.ndarray  # [inputs] what is left of it
    weights: np.ndarray  # [particles]
    likelihood: np.ndarray  # [particles] of the last outcome
    plan: np.ndarray  # [1, steps, states, actions] values solved on the way
    plan_weights: np.ndarray  # [particles] those that it was solved with


@compiled
def new_estimates(leaf: Leaf) -> Estimates:
    inputs, weights = len(leaf.bonus), leaf.weights
    plan = np.empty((1, len(leaf.decay) * leaf.replans, *leaf.q.shape[1:]))
    return Estimates(
        np.ones(inputs),
        np.zeros(inputs),
        leaf.bonus.copy(),
        weights.copy(),
        weights.copy(),
        plan,
        weights.copy(),
    )


@compiled
def resample(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few components that stand for a mixture, and their weights; none where one is as good as certain."""
    kept = np.where(weight > LEAST_WEIGHT, weight, 0.0)
    if np.count_nonzero(kept) > _PARTICLES or kept.sum() < _KEPT_MASS:  # systematic resampling
        mass, given = 0.0, 0
        for component in range(len(weight)):
            mass += weight[component]
            kept[component] = int(mass * _PARTICLES + 0.5) - given
            given += int(kept[component])
    particles = np.flatnonzero(kept)
    particles = particles[: len(particles) * (len(particles) > 1)]
    return particles, kept[particles] / kept.sum()


@inlined
def leaf_action(leaf: Leaf, own: Estimates, state: int, now: int, planned_at: int, world: np.uint64) -> int:
    """Ties go by the world's seed. By the actions' order, a problem's labelling would steer the search."""
    best, best_score, layer, actions = 0, -np.inf, min(now, len(leaf.q) - 1), leaf.q.shape[2]
    for action in range(actions):
        row, shift = state * actions + action, 0.0
        for particle in range(len(own.weights)):
            shift += own.weights[particle] * leaf.deviations[row, particle]
        score = shift * own.kept[row] + own.correction[row] + own.bonus[row] * leaf.decay[now]
        if planned_at:
            score += own.plan[0, now - planned_at, state, action]
            for particle in range(len(own.weights)):
                score -= own.plan_weights[particle] * leaf.deviations[row, particle]
            score -= own.bonus[row] * leaf.decay[now]
        else:
            score += leaf.q[layer, state, action] - leaf.bonus[row]
        if abs(score - best_score) < TIED * abs(score) or score == best_score:
            best = action if mix(world, ~row) > mix(world, ~(row - action + best)) else best
        elif score > best_score:
            best, best_score = action, score
    return best


@inlined
def observe(
    urns: Urns, rules: Rules, leaf: Leaf, own: Estimates, draws: Draws, row: int, drawn: Drawn
) -> float:
    """Learn from the outcome just drawn, and give the weight of the particles that it refuted."""
    refuted = _reweight(urns, rules, leaf, own, row, drawn) if len(own.weights) else 0.0
    count, sums = draws.tries[row], draws.sums
    share = 1 / (leaf.strength[row] + count)
    total = sums[row, PAYOFF] + rules.discount * sums[row, POTENTIAL] + sums[row, REWARD]
    own.kept[row], own.correction[row] = (
        leaf.strength[row] * share,
        (total - count * leaf.expected[row]) * share,
    )
    own.bonus[row] = leaf.bonus[row] / (1 + count * leaf.rate[row])
    return refuted


@inlined
def _reweight(urns: Urns, rules: Rules, leaf: Leaf, own: Estimates, row: int, drawn: Drawn) -> float:
    """Bayes' rule among the particles, tempered as the input's own outcomes take over."""
    weights, total, refuted, temper = own.weights, 0.0, 0.0, own.kept[row]
    for particle in range(len(weights)):
        _, r, c = place(urns.transition, 0, row, leaf.particles[particle])
        chance = urns.transition[0, r, c, drawn.transition]
        _, r, c = place(urns.reward, 0, row, leaf.particles[particle])
        if not rules.real:
            chance *= urns.reward[0, r, c, drawn.level]
        elif rules.unknown_share:
            variance = urns.reward[0, r, c, 1] ** 2 * (1 + 1 / urns.reward_strength[0, r, c]) + 1e-300
            error = drawn.reward - urns.reward[0, r, c, 0]
            chance *= math.exp(-(error**2) / (2 * variance)) / math.sqrt(variance)
        own.likelihood[particle] = chance
        total += weights[particle] * chance
    if total > 1e-300:
        for particle in range(len(weights)):
            factor = 1 - temper + temper / total * own.likelihood[particle]
            refuted += weights[particle] * (factor < _REFUTED)
            weights[particle] *= factor
    return refuted


@inlined
def forget(leaf: Leaf, own: Estimates, draws: Draws, used: int) -> None:
    """Go back to the root, after a simulation that tried `used` inputs."""
    for entry in range(used):
        row = draws.touched[entry]
        draws.tries[row] = 0
        draws.sums[row, PAYOFF] = draws.sums[row, POTENTIAL] = draws.sums[row, REWARD] = 0.0
        own.kept[row], own.correction[row], own.bonus[row] = 1.0, 0.0, leaf.bonus[row]
    for particle in range(len(own.weights)):
        own.weights[particle] = leaf.weights[particle]


@compiled
def replan(urns: Urns, rules: Rules, leaf: Leaf, own: Estimates, step: int, most: int) -> int:
    """Solve the particles' mean world into `own.plan`, and say for how many steps it holds."""
    (inputs, successors), weights = rules.payoff.shape, own.weights
    chance, reward = np.zeros((1, inputs, successors)), np.zeros((1, inputs))
    for particle in np.flatnonzero(weights > _NEGLIGIBLE):
        for row in range(inputs):
            reward[0, row] += weights[particle] * leaf.rewards[row, particle]
            _, r, c = place(urns.transition, 0, row, leaf.particles[particle])
            for transition in range(successors):
                chance[0, row, transition] += weights[particle] * urns.transition[0, r, c, transition]
    end = min(rules.horizon, (step // rules.episode + 1) * rules.episode)
    steps = min(end - step, most)
    q = np.empty((1, steps, *rules.allowed.shape))
    induct(rules, chance, reward, step, end, _TOLERANCE, np.zeros((1, len(rules.terminal))), q)
    own.plan[:, :steps], own.plan_weights[:] = q, weights
    return steps
