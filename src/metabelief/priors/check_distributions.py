"""Statistical checks of a prior. Each refuses only on overwhelming evidence."""

import numpy as np

from metabelief.core.history import History
from metabelief.priors.base import Prior, Tasks, parts

_LARGEST_Z = 6.0  # a sound prior fails one comparison about once in 500 million
_ENTRIES = 4_000_000  # parameters of the tasks that are drawn
_TASKS = (50, 4000)  # the fewest and the most of them
_INPUTS = 20  # at which the outcomes are tested
_WARM_UP = 6  # observations given to an exact belief before its predictive is tested
_FEW_INPUTS = 3  # those observations fall on this many inputs, so that they bear on each other
_FEATURES = 25  # of a next state that are compared


def check_distributions(prior: Prior, rng: np.random.Generator) -> None:
    space, parameters = prior.space, sum(np.asarray(part).size for part in parts(prior.sample_tasks(1, rng)))
    size = int(np.clip(_ENTRIES // max(parameters, space.entries), *_TASKS))
    tasks = prior.sample_tasks(size, rng)
    # Any other prior may keep its own state, and is then never stepped from a state of the check's choosing.
    testable = space.independent_outcomes or space.exchangeable or prior.overrides("step_by_likelihood")
    for state, action in zip(*_inputs(prior, _INPUTS, rng), strict=True) if testable else ():
        where, inputs = f"at state {state}, action {action}", _for_all(size, state, action)
        first, second = (_features(prior, _stepped(prior, tasks, *inputs, rng)) for _ in range(2))
        if (stated := prior.step_by_likelihood(tasks, *inputs, rng)) is not None:
            gap = first - _features(prior, space.rows(*inputs, stated))
            _expect_zero(gap, f"{prior.name}.step disagrees with its worlds {where}")
        if space.independent_outcomes:
            # Differences between two steps of one task are free of θ's share in the covariance.
            gap = first - second
            _expect_zero(
                gap[:, :1] * gap[:, 2:],
                f"in {prior.name}, the reward depends on the next state {where}: declare that with `payoffs` "
                "(a known reward for each transition; list a successor once for each reward that can come with it)",
            )
        if space.exchangeable:
            other = _stepped(prior, tasks, inputs[0], (inputs[1] + 1) % max(space.action.width, 1), rng)
            _expect_zero(
                first - _features(prior, other),
                f"{prior.name} declares its arms exchangeable, but arm {action} differs",
            )
    if prior.has_exact_belief:
        _check_exact(prior, max(size // 10, _TASKS[0]), rng)


def _inputs(prior: Prior, number: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return prior.space.probe(prior.problem(), prior.checked_reset(prior.sample_tasks(number, rng), rng), rng)


def _for_all(size: int, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    state, action = (np.repeat(np.asarray(value)[None], size, 0) for value in values)
    return state, action


def _stepped(
    prior: Prior, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
) -> History:
    return prior.space.rows(state, action, prior.checked_step(tasks, state, action, rng))


def _features(prior: Prior, rows: History) -> np.ndarray:
    """[tasks, features] the reward's unknown part, its square, and the first features of the transition."""
    transition, reward = (part[:, 0].numpy() for part in prior.space.unknown_parts(rows))
    reward = reward.round(9)
    return np.column_stack([reward, reward**2, transition[:, :_FEATURES]])


def _expect_zero(samples: np.ndarray, message: str) -> None:
    error = np.sqrt((samples**2).mean(0) / len(samples))
    if (np.abs(samples.mean(0)) > _LARGEST_Z * error + 1e-9).any():
        raise ValueError(message)


def _check_exact(prior: Prior, size: int, rng: np.random.Generator) -> None:
    """What the exact belief imagines must match what tasks do, alone and times the outcome before it."""
    tasks, (states, actions) = prior.sample_tasks(size, rng), _inputs(prior, _FEW_INPUTS, rng)
    belief, before = prior.exact_belief(tasks=size), np.ones((size, 1))
    for seen in range(_WARM_UP):
        chosen = rng.integers(_FEW_INPUTS, size=size)
        rows = _stepped(prior, tasks, states[chosen], actions[chosen], rng)
        real = _features(prior, rows)
        gap = real - _features(prior, belief.imagine(rows.state, rows.action, rng))
        _expect_zero(
            np.hstack([gap, gap * (before - before.mean(0))]),
            f"{prior.name}'s exact belief disagrees with its tasks after {seen} observations",
        )
        belief, before = belief.absorb(rows), real
        tasks = prior.drifted(tasks, rng)
