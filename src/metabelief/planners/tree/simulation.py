"""The inner loop of Monte Carlo search: paired trials in worlds drawn at the root.

A world is a mixture component and a seed. Its distributions are drawn lazily, as Pólya urns, and the n-th outcome of an
input is the same whichever path leads to it, so most of the luck cancels between one node's actions.
"""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.compiled import compiled
from metabelief.core.rules import Rules
from metabelief.planners.finite.hashing import mix, scramble, uniform
from metabelief.planners.finite.solve import TIED
from metabelief.planners.finite.urns import Urns, place
from metabelief.planners.tree.leaf_policy import Leaf, replan
from metabelief.planners.tree.search_tree import (
    BASE,
    BEST,
    DEEPEST,
    SIMULATIONS,
    TRIALS,
    VISITS,
    PairedTrials,
    Tree,
    settled,
    slot_of,
)

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread the trials evenly over the components
_REFUTED = 0.05  # a voter whose weight shrinks by this factor at once is refuted
_REPLAN_AFTER = 0.01  # the refuted weight that forces a new plan
_SETTLED = 8  # trials at a node before any go past it
_ROOT_FIRST = 200  # trials after which those below the root take half of their eventual share


class Start(NamedTuple):
    state: int
    step: int
    seed: int
    width: int  # the most actions that a node tries
    potential: np.ndarray  # [states] rough values, whose known expectation cancels the luck of a transition
    trust: np.ndarray  # [depth] how much of that luck to cancel at each step
    early_stop: bool  # stop as soon as no action rivals the root's best
    tail: np.ndarray  # [states] the value of the steps after the last one simulated
    bonus_share: float  # the share of the leaf policy's bonus that counts as reward


@compiled
def next_round(tree: Tree, start: Start, simulations: int) -> int:
    """How many trials to run before the tree next changes: a quarter of those so far, within the budget."""
    left = simulations - max(tree.progress[SIMULATIONS], tree.progress[TRIALS])
    if start.early_stop and tree.progress[TRIALS] and settled(tree):
        return 0
    return 0 if left <= 0 else max(1, min(max(tree.progress[TRIALS] // 4, 8), left // start.width, 16_384))


@compiled
def workspace(urns: Urns, rules: Rules) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each (input, component): whether it is ready, its transitions' cdf, and its mean payoff and potential."""
    shape = (len(rules.payoff), urns.transition.shape[2])
    return np.zeros(shape, np.bool_), np.empty((*shape, rules.payoff.shape[1])), np.empty((*shape, 2))


@compiled
def run_trials(
    urns: Urns,
    rules: Rules,
    leaf: Leaf,
    start: Start,
    tree: Tree,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    first: int,
    count: int,
) -> PairedTrials:
    """Trials number `first` onwards. They read the tree and leave it as it is, so many cores can run them.

    The steps are inner functions because Numba inlines those; a call would count references to every array.
    """
    weight, transition_chance, transition_strength, reward_chance, reward_strength = urns
    q, bonus, decay, rate, strength, expected, voters, first_votes, deviations = leaf[:9]
    keys, node_of, nodes, live = tree.keys, tree.node_of, tree.nodes, tree.live
    successor, payoff, values, terminal = rules.successor, rules.payoff, rules.values, rules.terminal
    potential, trust, discount, unknown_share = (
        start.potential,
        start.trust,
        rules.discount,
        rules.unknown_share,
    )
    ready, cdf, means = scratch
    (inputs, transitions), actions, depth, deepest = (
        payoff.shape,
        q.shape[2],
        len(trust),
        tree.progress[DEEPEST],
    )
    fork_key, fork_depth, base = (
        np.zeros(count, np.uint64),
        np.zeros(count, np.int64),
        np.zeros(count, np.int64),
    )
    returns = np.full((count, actions), np.nan)
    # What one simulation has seen of each input: how often, the sums of (payoff, potential, pay), and in what order.
    tried, sums, place_of = np.zeros(inputs, np.int64), np.zeros((inputs, 3)), np.empty(inputs, np.int64)
    touched, outcomes = np.empty(depth, np.int64), np.empty((min(depth, inputs), depth, 2), np.int32)
    votes, likelihood, edges = np.empty(len(voters)), np.empty(len(voters)), np.cumsum(weight[0])
    base_key, base_return, wanted = np.empty(depth, np.uint64), np.empty(depth), np.empty(actions, np.bool_)
    resets = (start.step + 1 + np.arange(depth)) % rules.episode == 0

    # The leaf policy's own estimate of each input: the root's share in it, the outcomes' part, and the bonus left.
    kept, learned, hope = np.ones(inputs), np.zeros(inputs), bonus.copy()
    planned_votes, plan = np.empty(len(voters)), np.empty((1, depth * leaf.replans, *q.shape[1:]))

    def leaf_action(state: int, now: int, planned_at: int, world: np.uint64) -> int:
        """Ties go by the world's luck. By the actions' order, a problem's labelling would steer the search."""
        best, best_score, layer = 0, -np.inf, min(now, len(q) - 1)
        for action in range(actions):
            row, shift = state * actions + action, 0.0
            for voter in range(len(votes)):
                shift += votes[voter] * deviations[row, voter]
            score = shift * kept[row] + learned[row] + hope[row] * decay[now]
            if planned_at:
                score += plan[0, now - planned_at, state, action]
                for voter in range(len(votes)):
                    score -= planned_votes[voter] * deviations[row, voter]
                score -= hope[row] * decay[now]
            else:
                score += q[layer, state, action] - bonus[row]
            if abs(score - best_score) < TIED * abs(score) or score == best_score:
                best = action if mix(world, ~row) > mix(world, ~(row - action + best)) else best
            elif score > best_score:
                best, best_score = action, score
        return best

    def draw_transition(row: int, component: int, luck: float) -> tuple[int, float, float]:
        """The move, and the payoff and potential that were to be expected of it."""
        _, r, c = place(transition_chance, 0, row, component)
        if not ready[row, c]:
            mass = earned = worth = 0.0
            for transition in range(transitions):
                mass += transition_chance[0, r, c, transition]
                earned += transition_chance[0, r, c, transition] * payoff[row, transition]
                worth += transition_chance[0, r, c, transition] * potential[successor[row, transition]]
                cdf[row, c, transition] = mass
            ready[row, c], means[row, c, 0], means[row, c, 1] = True, earned, worth
        prior, seen = transition_strength[0, r, c], tried[row]
        point, transition, span = luck * (prior + seen), 0, transitions
        if point < seen:
            transition = outcomes[place_of[row], int(point), 0]
        else:
            point = (point - seen) / prior * cdf[row, c, transitions - 1]
            while span > 1:
                transition += (cdf[row, c, transition + span // 2 - 1] <= point) * (span // 2)
                span -= span // 2
        share = 1 / (prior + seen)
        earned = (prior * means[row, c, 0] + sums[row, 0]) * share
        return transition, earned, (prior * means[row, c, 1] + sums[row, 1]) * share

    def draw_reward(row: int, component: int, bits: np.uint64) -> tuple[int, float, float]:
        """The pay's index (for a real reward: low, middling or high), its value, and what was to be expected."""
        _, r, c = place(reward_chance, 0, row, component)
        prior, seen = reward_strength[0, r, c], tried[row]
        if rules.real:
            mean = (prior * reward_chance[0, r, c, 0] + sums[row, 2]) / (prior + seen)
            score = math.sqrt(-2 * math.log(uniform(bits))) * math.cos(2 * math.pi * uniform(scramble(bits)))
            earned = mean + score * reward_chance[0, r, c, 1] * math.sqrt(1 + 1 / (prior + seen))
            return int(score > -0.6) + int(score > 0.6), unknown_share * earned, unknown_share * mean
        point = uniform(bits) * (prior + seen) - seen
        unknown_reward, mass, mean = 0, 0.0, 0.0
        for other in range(len(values)):
            mass += reward_chance[0, r, c, other] * prior
            mean += reward_chance[0, r, c, other] * values[other]
            unknown_reward += mass <= point
        unknown_reward = (
            outcomes[place_of[row], min(int(point + seen), seen - 1), 1]
            if point < 0
            else min(unknown_reward, len(values) - 1)
        )
        return (
            unknown_reward,
            unknown_share * values[unknown_reward],
            (unknown_share * prior * mean + sums[row, 2]) / (prior + seen),
        )

    def reweigh(row: int, transition: int, unknown_reward: int, earned: float) -> float:
        """Bayes' rule among the voters, tempered as the input's own outcomes take over. Gives the weight refuted."""
        total, refuted, news = 0.0, 0.0, kept[row]
        for voter in range(len(votes)):
            _, r, c = place(transition_chance, 0, row, voters[voter])
            chance = transition_chance[0, r, c, transition]
            _, r, c = place(reward_chance, 0, row, voters[voter])
            if not rules.real:
                chance *= reward_chance[0, r, c, unknown_reward]
            elif unknown_share:
                variance = reward_chance[0, r, c, 1] ** 2 * (1 + 1 / reward_strength[0, r, c]) + 1e-300
                chance *= math.exp(-((earned - reward_chance[0, r, c, 0]) ** 2) / (2 * variance)) / math.sqrt(
                    variance
                )
            likelihood[voter] = chance
            total += votes[voter] * chance
        if total > 1e-300:
            for voter in range(len(votes)):
                factor = 1 - news + news / total * likelihood[voter]
                refuted += votes[voter] * (factor < _REFUTED)
                votes[voter] *= factor
        return refuted

    for trial in range(count):
        world = mix(np.uint64(start.seed), first + trial)
        point = ((first + trial) * _GOLDEN + uniform(np.uint64(start.seed) << np.uint64(1))) % 1.0
        component = min(np.searchsorted(edges, point * edges[-1], side="right"), len(edges) - 1)
        below_root = 0.75 * (first + trial) / (first + trial + _ROOT_FIRST)
        fork, forced = depth - 1, -1  # the first simulation finds the node to try, and plays its base action
        while forced < actions:
            state, history, used, total, worth_now = start.state, np.uint64(0), 0, 0.0, 1.0
            planned_at, planned_until, refuted = 0, depth, 0.0
            for voter in range(len(votes)):
                votes[voter] = first_votes[voter]
            for now in range(depth):
                key = mix(history, now * len(terminal) + state) | np.uint64(1)
                if forced < 0:
                    base_key[now], base_return[now] = key, total
                elif now > fork and key == base_key[now]:  # the paths have met, and go on as one
                    total += returns[trial, base[trial]] - base_return[now]
                    worth_now = 0.0
                    break
                if now > fork:
                    worth_now *= discount
                if terminal[state]:
                    if now < fork and rules.episode >= rules.horizon:
                        fork = now
                    state = rules.start if resets[now] else state
                    continue
                node = -1
                if now <= max(fork, deepest):
                    slot = slot_of(keys, key)
                    node = node_of[slot] if keys[slot] else -1
                luck = uniform(mix(~world, now)) if now <= fork else 0.0
                if forced < 0 and now < fork:
                    go_on = below_root if now == 0 else 2 / 3
                    fork = now if node < 0 or nodes[node, VISITS] < _SETTLED or luck > go_on else fork
                if now < fork:  # on the way there, every action that might be best gets its turn
                    bits = mix(world ^ key, 1)
                    action = nodes[node, BEST]
                    if now == 0 or bits & np.uint64(1):
                        action = int(uniform(bits) * actions)
                        while not live[node, action] and action != nodes[node, BEST]:
                            action = (action + 1) % actions
                elif now == fork and forced >= 0:
                    action = forced
                elif node >= 0:
                    action = nodes[node, BASE if now == fork else BEST]
                else:
                    if leaf.replans and (refuted > _REPLAN_AFTER or now >= planned_until):
                        planned_at, planned_votes[:], refuted = now, votes, 0.0
                        planned_until = now + replan(
                            urns, rules, leaf, votes, start.step + now, depth - now, plan
                        )
                    action = leaf_action(state, now, planned_at, world)
                if now == fork and forced < 0:
                    fork_key[trial], fork_depth[trial], base[trial] = key, now, action
                    scores, rates = q[min(now, len(q) - 1), state], rate[state * actions :]
                    wanted[:] = live[node] if node >= 0 else _leaders(scores, rates, start.width, world)

                row = state * actions + action
                if not tried[row]:
                    touched[used], place_of[row] = row, used
                    used += 1
                bits = mix(world, row * depth + tried[row])
                transition, reward, hoped = 0, payoff[row, 0], potential[successor[row, 0]]
                if transitions > 1:
                    transition, reward, hoped = draw_transition(row, component, uniform(bits))
                unknown_reward, earned, mean_unknown_reward = (
                    0,
                    unknown_share * values[0],
                    unknown_share * values[0],
                )
                if rules.real or len(values) > 1:
                    unknown_reward, earned, mean_unknown_reward = draw_reward(row, component, scramble(bits))
                if len(votes):
                    refuted += reweigh(row, transition, unknown_reward, earned)
                state = successor[row, transition]
                if now >= fork:
                    reward += mean_unknown_reward + start.bonus_share * hope[row] * decay[now]
                    total += worth_now * (reward + discount * trust[now] * (hoped - potential[state]))
                outcomes[place_of[row], tried[row], 0], outcomes[place_of[row], tried[row], 1] = (
                    transition,
                    unknown_reward,
                )
                sums[row, 0] += payoff[row, transition]
                sums[row, 1] += potential[state]
                sums[row, 2] += earned
                tried[row] += 1
                share = 1 / (strength[row] + tried[row])
                seen = sums[row, 0] + discount * sums[row, 1] + sums[row, 2]
                kept[row], learned[row] = strength[row] * share, (seen - tried[row] * expected[row]) * share
                hope[row] = bonus[row] / (1 + tried[row] * rate[row])
                history += mix(
                    np.uint64(row * transitions + transition), unknown_reward
                )  # a sum, so that the order does not matter
                state = rules.start if resets[now] else state
            for entry in range(used):
                row = touched[entry]
                tried[row], sums[row, 0], sums[row, 1], sums[row, 2] = 0, 0.0, 0.0, 0.0
                kept[row], learned[row], hope[row] = 1.0, 0.0, bonus[row]
            played = base[trial] if forced < 0 else forced
            returns[trial, played] = total + worth_now * discount * start.tail[state]
            forced = forced + 1 if fork_key[trial] else actions
            while forced < actions and (not wanted[forced] or forced == base[trial]):
                forced += 1
    return PairedTrials(fork_key, fork_depth, base, returns)


@compiled
def _leaders(scores: np.ndarray, rate: np.ndarray, width: int, world: np.uint64) -> np.ndarray:
    """Flags on `width` allowed actions: the highest scores, and the one whose outcome is the least noisy news."""
    flags = scores > -np.inf
    if width < len(scores):
        order = np.argsort(np.array([mix(world, action) for action in range(len(scores))]))  # breaks ties
        telling = order[(flags * (1 + rate[: len(scores)]))[order].argmax()]
        flags[order[np.argsort(-scores[order])[width - 1 :]]] = False
        flags[telling] = True
    return flags
