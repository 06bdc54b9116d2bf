"""Statistical checks of a bandit or MDP prior. Each refuses only on overwhelming evidence."""

from typing import cast

import numpy as np
import torch

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.history import History
from metabelief.core.tabular import Tabular
from metabelief.priors.base import Prior, Tasks
from metabelief.priors.check import playable_inputs
from metabelief.priors.tabular import TabularPrior, step_worlds

_LARGEST_Z = 6.0  # a sound prior fails one comparison about once in 500 million
_ENTRIES = 4_000_000  # table entries of the tasks that are drawn
_WARM_UP = 6  # observations given to an exact belief before its predictive is tested


def check_distributions(prior: Prior, space: Tabular, rng: np.random.Generator) -> None:
    size = int(np.clip(_ENTRIES // (space.inputs * space.branching), 50, 4000))
    tasks = prior.sample_tasks(size, rng)
    playable = np.flatnonzero(playable_inputs(prior, space))
    for row in rng.permutation(playable)[:20]:
        state, action = (np.full(size, part) for part in divmod(row, space.actions))
        where = f"at state {state[0]}, action {action[0]}"
        first, second = (
            _outcomes(space, state, action, *prior.step(tasks, state, action, rng)) for _ in range(2)
        )
        if isinstance(prior, TabularPrior):
            stated = _outcomes(space, state, action, *step_worlds(prior.worlds(tasks), state, action, rng))
            _expect_zero(first - stated, f"{prior.name}.step disagrees with its worlds {where}")
        # Differences between two steps of one task are free of θ's share in the covariance.
        gap = first - second
        _expect_zero(
            gap[:, :1] * gap[:, 2:],
            f"in {prior.name}, the reward depends on the next state {where}: declare that with `payoffs` "
            "(a known reward for each transition; list a successor once for each reward that can come with it)",
        )
        if space.exchangeable:
            other = _outcomes(
                space, state, action, *prior.step(tasks, state, (action + 1) % space.actions, rng)
            )
            _expect_zero(
                first - other, f"{prior.name} declares its arms exchangeable, but arm {action[0]} differs"
            )
    if prior.has_exact_belief:
        _check_exact(prior, space, playable, rng)


def _outcomes(space: Tabular, *columns: np.ndarray) -> np.ndarray:
    """[tasks, statistics] the reward, its square, and a flag for each of the first moves."""
    state, action, reward, next_state = (torch.as_tensor(np.array(column))[None] for column in columns)
    history = History(state, action, reward.double(), next_state.long(), torch.ones(state.shape))
    transition, unknown_reward = (part[0].numpy() for part in space.split(history))
    unknown_reward = unknown_reward.round(9) if space.rewards is not None else 0 * unknown_reward
    return np.column_stack(
        [unknown_reward, unknown_reward**2, transition[:, None] == np.arange(min(space.branching, 25))]
    )


def _expect_zero(samples: np.ndarray, message: str) -> None:
    error = np.sqrt((samples**2).mean(0) / len(samples))
    if (np.abs(samples.mean(0)) > _LARGEST_Z * error + 1e-9).any():
        raise ValueError(message)


def _check_exact(prior: Prior, space: Tabular, playable: np.ndarray, rng: np.random.Generator) -> None:
    """What the exact belief imagines must match what tasks do, alone and times the outcome before it."""
    size = int(np.clip(_ENTRIES // 10 // (space.inputs * space.branching), 20, 800))
    tasks: Tasks = prior.sample_tasks(size, rng)
    belief, before = cast(TabularBelief, prior.exact_belief(tasks=size)), np.ones((size, 1))
    for seen in range(_WARM_UP):
        state, action = np.divmod(rng.choice(playable[:3], size), space.actions)
        reward, next_state = prior.step(tasks, state, action, rng)
        imagined = belief.imagine(torch.from_numpy(state)[:, None], torch.from_numpy(action)[:, None], rng)[
            :, 0
        ]
        real = _outcomes(space, state, action, reward, next_state)
        gap = real - _outcomes(space, state, action, imagined.reward.numpy(), imagined.next_state.numpy())
        _expect_zero(
            np.hstack([gap, gap * (before - before.mean(0))]),
            f"{prior.name}'s exact belief disagrees with its tasks after {seen} observations",
        )
        rows = {"state": state, "action": action, "reward": reward, "next_state": next_state}
        belief, before = (
            belief.update(**{name: np.asarray(part)[:, None] for name, part in rows.items()}),
            real,
        )
