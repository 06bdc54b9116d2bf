"""Tiger, and a Bayes-adaptive MDP seen as the POMDP that it is."""

from typing import Any

import numpy as np
import torch

from metabelief.beliefs.filter import POMDP
from metabelief.core.arrays import indices, numbers
from metabelief.core.limits import check_limit
from metabelief.core.worlds import Worlds


def tiger(accuracy: float = 0.85) -> POMDP:
    """Kaelbling et al. (1998). Action 0 listens and costs 1. Actions 1 and 2 open doors 0 and 1.

    The tiger's door pays −100 and the other 10, and the tiger is then placed anew. An observation is the door
    that it was heard behind. The optimum over ten steps is 9.438168.
    """
    anew, heard = np.full((2, 2), 0.5), np.where(np.eye(2), accuracy, 1 - accuracy)
    transition = np.stack([np.eye(2), anew, anew], 1)
    return POMDP(
        transition=transition, observation=[heard, anew, anew], reward=[[-1, -100, 10], [-1, 10, -100]]
    )


def as_pomdp(worlds: Worlds, *, weights: Any = None, start: int = 0) -> POMDP:
    """An MDP that is one of the [candidates] `worlds`, with prior chances `weights`, as a POMDP.

    An observation is a (state, last reward) pair, as both tell of the candidate; pairs are numbered in
    sorted order. The hidden state is (candidate, observation), and the candidate never changes.
    """
    space, candidates = worlds.space, len(worlds.transitions)
    if space.real:
        raise ValueError("a finite POMDP cannot observe real rewards: list the values that they take")
    first = torch.tensor(
        [[indices("start", numbers("start", start), space.states), 0.0]], dtype=torch.float64
    )
    reward = space.payoff[..., None] + space.values  # [states, actions, successors, reward values]
    reached = space.successor[..., None].expand_as(reward)
    possible = reached >= 0
    listed = torch.cat([first, torch.stack([reached[possible], reward[possible]], -1)])
    pairs, number = listed.unique(dim=0, return_inverse=True)
    check_limit("table entries", (candidates * len(pairs)) ** 2 * space.actions, "Use fewer candidates.")

    outcome = torch.zeros_like(reached).masked_scatter(possible, number[1:]).flatten(-2)
    chance = (worlds.transitions[..., None] * worlds.rewards[..., None, :] * possible).flatten(-2)
    distribution = chance.new_zeros(*chance.shape[:-1], len(pairs)).scatter_add(
        -1, outcome.expand_as(chance), chance
    )
    state = pairs[:, 0].long()
    stays, shown = (torch.eye(size, dtype=torch.float64) for size in (candidates, len(pairs)))
    prior = numbers("weights", np.full(candidates, 1 / candidates) if weights is None else weights)
    if prior.shape != (candidates,):
        raise ValueError(f"weights must hold one chance for each of the {candidates} candidates")
    return POMDP(
        transition=torch.einsum("coap,cd->coadp", distribution[:, state], stays).flatten(3).flatten(0, 1),
        observation=shown.repeat(space.actions, candidates, 1),
        reward=worlds.mean_reward[:, state].flatten(0, 1),
        start=torch.kron(prior, shown[number[0]]),
    )
