"""What the simulations of each task start from: worked out for a whole batch, and taken apart in compiled code."""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import TOLERANCE, KnownMDP, elapsed, induct, solve, stationary
from metabelief.planners.finite.urns import Urns, average, moments, of_task
from metabelief.planners.scores.exploration_bonus import optimism
from metabelief.planners.tree.leaf_policy import LEAST_WEIGHT, Leaf, resample
from metabelief.planners.tree.simulation import Start

_NEGLECTED = 0.05  # the discount at which a simulation hands over to the solved values
_DEEPEST = 1000
# The most numbers in the particles' distributions for which it may solve them again on the way.
_REPLAN_ENTRIES = 10_000


class Roots(NamedTuple):
    """Arrays lead with the task, but for `decay`. `Leaf` and `Start` say what the rest of the fields mean."""

    urns: Urns
    optimistic: KnownMDP  # the posterior mean, with the bonus
    q: np.ndarray  # [tasks, 1, states, actions] of `optimistic`; with no layer where each step needs its own
    plain: np.ndarray  # [tasks, actions] the values if the posterior mean were the truth
    bonus: np.ndarray
    decay: np.ndarray
    rate: np.ndarray
    strength: np.ndarray
    expected: np.ndarray
    estimates: np.ndarray  # [tasks, inputs, components] each component's `expected`
    rewards: np.ndarray  # [tasks, inputs, components]
    potential: np.ndarray
    tail: np.ndarray
    state: np.ndarray
    seed: np.ndarray
    step: int
    last: int  # the step from which the layers of `q` are solved backwards
    width: int
    early_stop: bool
    bonus_share: float


def gather(
    decision: FiniteDecision, *, bonus: float, depth: int | None, width: int, early_stop: bool
) -> Roots:
    rules, urns, step, start = decision.rules, decision.urns, decision.step, optimism(decision, bonus)
    felt = math.inf if rules.discount == 1 else math.log(_NEGLECTED) / math.log(max(rules.discount, 1e-300))
    depth = min(rules.horizon - step, depth or math.ceil(min(felt, _DEEPEST)))
    optimistic, potential, end = start.optimistic, start.plain.ahead, step + depth
    if stationary(rules, end):
        q, tail = decision.solve("optimistic", optimistic).q, potential
    else:
        q, tail = np.empty((len(potential), 0, *rules.allowed.shape)), np.zeros_like(potential)
        if end < rules.horizon:
            tail = solve(start.world, rules, end, end=rules.horizon).q[:, 0].max(-1)
    epistemic, noise = average(urns, start.parts.epistemic), average(urns, start.parts.aleatoric)
    may_replan = _replans(rules, 2) and (urns.weight.max(-1) < 1 - LEAST_WEIGHT).any()
    return Roots(
        urns=urns,
        optimistic=optimistic,
        q=q,
        plain=start.plain.at(decision.state),
        bonus=start.bonus,
        decay=_decay(rules.discount, rules.horizon - step, depth),
        rate=start.rate,
        strength=np.divide(noise, epistemic, out=np.full_like(epistemic, 1e15), where=epistemic > 0).clip(
            1e-9, 1e15
        ),
        expected=average(urns, start.parts.mean),
        estimates=start.parts.mean,
        rewards=moments(urns, rules).mean if may_replan else start.parts.mean,
        potential=potential,
        tail=tail,
        state=np.array(decision.state),
        seed=decision.rng.integers(2**63, size=len(potential)),
        step=step,
        last=rules.episode_end(end - 1),
        width=min(rules.allowed.shape[1], width),
        early_stop=early_stop,
        bonus_share=_bonus_share(decision.problem, step),
    )


@compiled
def root(roots: Roots, rules: Rules, task: int) -> tuple[Urns, Leaf, Start]:
    depth, (states, actions) = len(roots.decay), rules.allowed.shape
    q, coefficient = roots.q[task], np.ones(depth)
    if not len(q):
        layers, (chance, reward) = np.empty((1, depth, states, actions)), roots.optimistic
        one, zero = slice(task, task + 1), np.zeros((1, states))
        induct(rules, chance[one], reward[one], roots.step, roots.last, TOLERANCE, zero, layers)
        q = layers[0]
        if states > 1:
            _shrink(coefficient, q, rules, roots.step)
    particles, weights = resample(roots.urns.weight[task])
    deviations = np.empty((states * actions, len(particles)))
    rewards = np.empty((states * actions, len(particles)))
    for row in range(states * actions):
        mean = 0.0
        for particle in range(len(particles)):
            mean += weights[particle] * roots.estimates[task, row, particles[particle]]
        for particle in range(len(particles)):
            deviations[row, particle] = roots.estimates[task, row, particles[particle]] - mean
            rewards[row, particle] = roots.rewards[task, row, particles[particle]]
    learning = (roots.bonus[task], roots.decay, roots.rate[task], roots.strength[task], roots.expected[task])
    leaf = Leaf(q, *learning, particles, weights, deviations, rewards, _replans(rules, len(particles)))
    where = (roots.state[task], roots.step, roots.seed[task], roots.width)
    start = Start(
        *where, roots.potential[task], coefficient, roots.early_stop, roots.tail[task], roots.bonus_share
    )
    return of_task(roots.urns, task), leaf, start


@compiled
def _replans(rules: Rules, particles: int) -> bool:
    return len(rules.terminal) > 1 and 0 < rules.payoff.size * particles <= _REPLAN_ENTRIES


@compiled
def _shrink(coefficient: np.ndarray, q: np.ndarray, rules: Rules, step: int) -> None:
    """The states' values draw together as the end nears, and so must the potential."""
    reach = np.empty(len(q))
    for now in range(len(q)):
        low, high = np.inf, -np.inf
        for state in range(q.shape[1]):
            value = -np.inf
            for action in range(q.shape[2]):
                value = max(value, q[now, state, action])
            low, high = min(low, value), max(high, value)
        reach[now] = high - low
    for now in range(len(q)):
        if (step + now + 1) % rules.episode == 0 or step + now + 1 == rules.horizon:
            coefficient[now] = 0.0
        elif now + 1 < len(q):
            coefficient[now] = min(reach[now + 1] / max(reach[0], 1e-300), 1.0)


@compiled
def _decay(discount: float, steps: int, depth: int) -> np.ndarray:
    """[depth] the bonus at each step, as a share of the first's."""
    logs = np.array([math.log(elapsed(steps - now, discount)) for now in range(depth)])
    return logs / max(logs[0], 1e-300)


def _bonus_share(problem: Problem, step: int) -> float:
    """The share of the bonus that a simulation counts as reward: none, unless the score outlasts the discount.

    What is learned then goes on paying after the simulation has stopped caring, and a search that ignored
    this would overrule the leaf policy's exploration and settle on the first route that it found.
    """
    planned = math.log(problem.weight(step))
    scored = math.log(elapsed(problem.horizon - step, float(problem.scored_with)))
    return 1 - planned / scored if scored > planned + 1e-9 else 0.0
