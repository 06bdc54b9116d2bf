"""The tree of hyper-states that Monte Carlo search grows, and what it concludes from paired trials.

A trial plays several of one node's actions in the same world with common random numbers. The node keeps the differences
from its *base* action, the leaf policy's, and leaves that action only for one that is better beyond its noise.
"""

import math
from typing import NamedTuple

import numpy as np

from metabelief.core.runtime.compiled import compiled

_ENTRIES, _NODES = 4_000_000, 500_000  # the most nodes × actions, and nodes
_RIVAL = 2.5  # an action stays in the trials while it is within this many standard errors of the best
_CLEAR = 3.0  # standard errors by which the root's best action must lead, for the search to stop early
BASE, BEST, VISITS = range(3)
NODES, DEEPEST, TRIALS, SIMULATIONS = range(4)


class Tree(NamedTuple):
    keys: np.ndarray  # [slots] a hash table of hyper-states; 0 is empty
    node_of: np.ndarray  # [slots] each one's node; the root is node 0
    nodes: np.ndarray  # [nodes, (BASE, BEST, VISITS)]
    gaps: np.ndarray  # [nodes, actions, 3] the count, sum and sum of squares of (return − base's return)
    live: np.ndarray  # [nodes, actions] flags on the actions still worth trying
    root: np.ndarray  # [2] the mean and centred sum of squares of the returns of the root's base action
    # [(NODES, DEEPEST, TRIALS, SIMULATIONS)]; below DEEPEST every node keeps to its base
    progress: np.ndarray


class PairedTrials(NamedTuple):
    key: np.ndarray  # [trials] the node tried; 0 where the run had ended before it
    depth: np.ndarray  # [trials]
    base: np.ndarray  # [trials]
    returns: np.ndarray  # [trials, actions] from that node on; NaN where not played


@compiled
def new_tree(simulations: int, actions: int) -> Tree:
    room = max(1, min(simulations // 2, _ENTRIES // actions, _NODES))
    slots = 1 << math.ceil(math.log2(2 * room))
    return Tree(
        np.zeros(slots, np.uint64),
        np.empty(slots, np.int64),
        np.empty((room, 3), np.int64),
        np.empty((room, actions, 3)),
        np.empty((room, actions), np.bool_),
        np.zeros(2),
        np.zeros(4, np.int64),
    )


@compiled
def slot_of(keys: np.ndarray, key: np.uint64) -> int:
    """Where `key` is, or where it would go."""
    slot = np.int64(key >> np.uint64(33)) & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return int(slot)


@compiled
def back_up(tree: Tree, trials: PairedTrials, caution: float) -> None:
    """Add the trials. A node's best action is the one whose gap, less `caution` standard errors, is highest."""
    nodes, gaps, live, progress, root = tree.nodes, tree.gaps, tree.live, tree.progress, tree.root
    returns, actions = trials.returns, trials.returns.shape[1]
    progress[TRIALS] += len(returns)
    for trial in range(len(returns)):
        for action in range(actions):
            progress[SIMULATIONS] += not np.isnan(returns[trial, action])
        slot = slot_of(tree.keys, trials.key[trial])
        if trials.key[trial] == 0 or (tree.keys[slot] == 0 and progress[NODES] == len(nodes)):
            continue
        if tree.keys[slot] == 0:
            tree.keys[slot], tree.node_of[slot] = trials.key[trial], progress[NODES]
            nodes[progress[NODES], BASE], nodes[progress[NODES], VISITS] = trials.base[trial], 0
            gaps[progress[NODES]] = 0.0
            progress[NODES] += 1
        node = tree.node_of[slot]
        base = returns[trial, nodes[node, BASE]]
        if np.isnan(base):
            continue
        nodes[node, VISITS] += 1
        if node == 0:
            surprise = base - root[0]
            root[0] += surprise / nodes[0, VISITS]
            root[1] += surprise * (base - root[0])
        for action in range(actions):
            if not np.isnan(returns[trial, action]):
                gap = returns[trial, action] - base
                gaps[node, action, 0] += 1
                gaps[node, action, 1] += gap
                gaps[node, action, 2] += gap * gap
        rare = _rare_gap(root, nodes[0, VISITS])
        best, bound = nodes[node, BASE], 0.0
        for action in range(actions):
            mean, error = _estimate(gaps[node, action, 0], gaps[node, action, 1], gaps[node, action, 2], rare)
            if action != nodes[node, BASE] and mean - caution * error > bound:
                best, bound = action, mean - caution * error
        lead = gaps[node, best, 1] / gaps[node, best, 0]
        for action in range(actions):
            count = gaps[node, action, 0]
            mean, error = _estimate(count, gaps[node, action, 1], gaps[node, action, 2], rare)
            live[node, action] = count > 0 and (
                mean + _RIVAL * error >= lead or count**2 < 2 * nodes[node, VISITS]
            )
        nodes[node, BEST] = best
        if best != nodes[node, BASE]:
            progress[DEEPEST] = max(progress[DEEPEST], trials.depth[trial])


@compiled
def settled(tree: Tree) -> bool:
    """Whether the root's best action is clear of every other."""
    gaps, best, visits = tree.gaps[0], tree.nodes[0, BEST], tree.nodes[0, VISITS]
    rare = _rare_gap(tree.root, visits)
    lead, lead_error = _estimate(
        gaps[best, 0], gaps[best, 1], gaps[best, 2], rare * (best != tree.nodes[0, BASE])
    )
    for action in range(len(gaps)):
        mean, error = _estimate(gaps[action, 0], gaps[action, 1], gaps[action, 2], rare)
        if action != best and gaps[action, 0] and mean + _CLEAR * math.hypot(error, lead_error) > lead:
            return False
    return True


@compiled
def _rare_gap(root: np.ndarray, visits: int) -> float:
    """Information pays seldom but well, so one gap as large as the returns' own sd is always allowed for."""
    return root[1] / visits + (1e-9 * root[0]) ** 2


@compiled
def _estimate(count: float, total: float, squares: float, rare: float) -> tuple[float, float]:
    """A gap's mean and its standard error, which is wide while the trials are few."""
    if count < 4:
        return 0.0, 1e300
    mean = total / count
    return mean, math.sqrt((max(squares - total * mean, 0.0) + rare) / ((count - 3) * count))
