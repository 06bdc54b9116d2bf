"""The inner loop of Monte Carlo search: paired trials in worlds drawn at the root.

A trial's first simulation walks down the tree to a node, the *fork*, and plays its base action. Each further one
takes the same path in the same world, and plays another action there.
"""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled, inlined
from metabelief.planners.finite.hashing import mix, uniform
from metabelief.planners.finite.urns import Urns
from metabelief.planners.tree.lazy_world import Draws, draw
from metabelief.planners.tree.leaf_policy import (
    Estimates,
    Leaf,
    forget,
    leaf_action,
    new_estimates,
    observe,
    replan,
)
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
_REPLAN_AFTER = 0.01  # the refuted weight that forces a new plan
_SETTLED = 8  # trials at a node before any go past it
# The eventual shares of trials that go on below the root, and below a node.
_PAST_ROOT, _PAST_NODE = 3 / 4, 2 / 3
_ROOT_FIRST = 200  # trials after which those below the root take half of their eventual share
_ROUND = (8, 16_384)  # the fewest and the most trials between changes to the tree


class Start(NamedTuple):
    state: int
    step: int
    seed: int
    width: int  # the most actions that a node tries
    potential: np.ndarray  # [states] rough values: a control variate for the noise of a transition
    coefficient: np.ndarray  # [depth] the control variate's, at each step
    early_stop: bool  # stop as soon as no action rivals the root's best
    tail: np.ndarray  # [states] the value of the steps after the last one simulated
    bonus_share: float  # the share of the leaf policy's bonus that counts as reward


class Trial(NamedTuple):
    """What the simulations of one trial share."""

    world: np.uint64
    component: int
    past_root: float  # the chance that the fork lies below the root
    resets: np.ndarray  # [depth] whether an episode ends with each step
    keys: np.ndarray  # [depth] the hyper-states that the first simulation passed through
    totals: np.ndarray  # [depth] its return on reaching each


class Fork(NamedTuple):
    depth: int
    key: np.uint64  # 0 if the run ended first
    node: int  # −1 if it is not yet in the tree
    state: int
    action: int


@compiled
def next_round(tree: Tree, start: Start, simulations: int) -> int:
    """How many trials to run before the tree next changes: a quarter of those so far, within the budget."""
    done = tree.progress[TRIALS]
    left = simulations - max(tree.progress[SIMULATIONS], done)
    if left <= 0 or (start.early_stop and done and settled(tree)):
        return 0
    return max(1, min(max(done // 4, _ROUND[0]), left // start.width, _ROUND[1]))


@compiled
def run_trials(
    urns: Urns, rules: Rules, leaf: Leaf, start: Start, tree: Tree, draws: Draws, first: int, count: int
) -> PairedTrials:
    """Trials number `first` onwards. They read the tree and leave it as it is, so many cores can run them."""
    depth, actions, seed = len(leaf.decay), leaf.q.shape[2], np.uint64(start.seed)
    own, edges, returns = new_estimates(leaf), np.cumsum(urns.weight[0]), np.full((count, actions), np.nan)
    found = PairedTrials(
        np.zeros(count, np.uint64), np.zeros(count, np.int64), np.zeros(count, np.int64), returns
    )
    resets = (start.step + 1 + np.arange(depth)) % rules.episode == 0
    keys, totals = np.empty(depth, np.uint64), np.empty(depth)
    for index in range(count):
        number = first + index
        point = (number * _GOLDEN + uniform(seed << np.uint64(1))) % 1.0
        component = min(np.searchsorted(edges, point * edges[-1], side="right"), len(edges) - 1)
        past_root = _PAST_ROOT * number / (number + _ROOT_FIRST)
        trial = Trial(mix(seed, number), component, past_root, resets, keys, totals)
        fork, action, base_return = Fork(depth - 1, np.uint64(0), -1, 0, 0), -1, 0.0
        while action < actions:  # one call for all, so that it is inlined once
            total, fork = _simulate(
                urns, rules, leaf, start, tree, draws, own, trial, fork, action, base_return
            )
            returns[index, fork.action if action < 0 else action] = total
            if not fork.key:
                break
            if action < 0:
                found.key[index], found.depth[index], found.base[index] = fork.key, fork.depth, fork.action
                wanted = (
                    tree.live[fork.node] if fork.node >= 0 else _leaders(leaf, fork, start.width, trial.world)
                )
                base_return = total
            action += 1
            while action < actions and (not wanted[action] or action == fork.action):
                action += 1
    return found


@inlined
def _simulate(
    urns: Urns,
    rules: Rules,
    leaf: Leaf,
    start: Start,
    tree: Tree,
    draws: Draws,
    own: Estimates,
    trial: Trial,
    fork: Fork,
    forced: int,
    base_return: float,
) -> tuple[float, Fork]:
    """The return from the fork on, with the action `forced` there. With −1, it finds the fork."""
    depth, world, deepest, at = len(leaf.decay), trial.world, tree.progress[DEEPEST], fork.depth
    state, history, used, total, weight = start.state, np.uint64(0), 0, 0.0, 1.0
    planned_at, planned_until, refuted = 0, depth, 0.0
    for now in range(depth):
        key = mix(history, now * len(rules.terminal) + state) | np.uint64(1)
        if forced < 0:
            trial.keys[now], trial.totals[now] = key, total
        elif now > at and key == trial.keys[now]:  # the paths have met, and go on as one
            total, weight = total + (base_return - trial.totals[now]), 0.0
            break
        if now > at:
            weight *= rules.discount
        if rules.terminal[state]:
            at = now if now < at and rules.episode >= rules.horizon else at
            state = rules.start if trial.resets[now] else state
            continue
        node = _node(tree, key) if now <= max(at, deepest) else -1
        if forced < 0 and now < at and _forks(tree, trial, node, now):
            at = now
        if now < at:
            action = _tree_action(tree, node, mix(world ^ key, 1), now == 0)
        elif now == at and forced >= 0:
            action = forced
        elif node >= 0:
            action = tree.nodes[node, BASE if now == at else BEST]
        else:
            if leaf.replans and (refuted > _REPLAN_AFTER or now >= planned_until):
                planned_at, refuted = now, 0.0
                planned_until = now + replan(urns, rules, leaf, own, start.step + now, depth - now)
            action = leaf_action(leaf, own, state, now, planned_at, world)
        if now == at and forced < 0:
            fork = Fork(now, key, node, state, action)

        row = state * leaf.q.shape[2] + action
        if not draws.tries[row]:
            draws.touched[used], draws.slot[row] = row, used
            used += 1
        drawn = draw(urns, rules, draws, start.potential, row, trial.component, world)
        state = rules.successor[row, drawn.transition]
        if now >= at:
            reward = drawn.mean_reward + start.bonus_share * own.bonus[row] * leaf.decay[now]
            surprise = drawn.mean_potential - start.potential[state]
            total += weight * (reward + rules.discount * start.coefficient[now] * surprise)
        refuted += observe(urns, rules, leaf, own, draws, row, drawn)
        # A sum, so that the order of the outcomes does not matter.
        history += mix(np.uint64(row * rules.payoff.shape[1] + drawn.transition), drawn.level)
        state = rules.start if trial.resets[now] else state
    forget(leaf, own, draws, used)
    return total + weight * rules.discount * start.tail[state], fork


@inlined
def _node(tree: Tree, key: np.uint64) -> int:
    slot = slot_of(tree.keys, key)
    return tree.node_of[slot] if tree.keys[slot] else -1


@inlined
def _forks(tree: Tree, trial: Trial, node: int, now: int) -> bool:
    if node < 0 or tree.nodes[node, VISITS] < _SETTLED:
        return True
    return uniform(mix(~trial.world, now)) > (_PAST_NODE if now else trial.past_root)


@inlined
def _tree_action(tree: Tree, node: int, bits: np.uint64, at_root: bool) -> int:
    """On the way to the fork: any action that might be best, or half the time below the root, the best."""
    action, actions = tree.nodes[node, BEST], tree.live.shape[1]
    if at_root or bits & np.uint64(1):
        action = int(uniform(bits) * actions)
        while not tree.live[node, action] and action != tree.nodes[node, BEST]:
            action = (action + 1) % actions
    return action


@compiled
def _leaders(leaf: Leaf, fork: Fork, width: int, world: np.uint64) -> np.ndarray:
    """Flags on `width` allowed actions: the highest scores, and the one whose outcome is the most informative."""
    scores = leaf.q[min(fork.depth, len(leaf.q) - 1), fork.state]
    flags, rate = scores > -np.inf, leaf.rate[fork.state * len(scores) :][: len(scores)]
    if width < len(scores):
        order = np.argsort(np.array([mix(world, action) for action in range(len(scores))]))  # breaks ties
        informative = order[(flags * (1 + rate))[order].argmax()]
        flags[order[np.argsort(-scores[order])[width - 1 :]]] = False
        flags[informative] = True
    return flags
