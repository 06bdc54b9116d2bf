"""Say what is wrong with a prior."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch

from metabelief.core.problem import Problem
from metabelief.core.rules import Rules
from metabelief.core.seeds import generator
from metabelief.core.space import Space
from metabelief.core.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.priors import base
from metabelief.priors.base import Prior, Tasks, take
from metabelief.priors.check_features import check_features
from metabelief.priors.tabular import TabularPrior

_TASKS = 37  # unlike any likely number of states or actions, so that swapped axes show


def check_prior(prior: str | Prior, *, seed: int = 0) -> None:
    """Raise a ValueError that says what is wrong with `prior`, if anything is.

    Beyond shapes, ranges and seeding, it checks that `step` agrees with any likelihood and exact belief,
    that arms declared exchangeable look alike, and that a reward doesn't depend on the next state undeclared.
    """
    prior = base.prior(prior)
    check_contract(prior, seed)
    if isinstance(space := prior.space, Tabular):
        from metabelief.priors.check_distributions import check_distributions

        check_distributions(prior, space, generator(seed, "distributions"))


def check_contract(prior: Prior, seed: int = 0) -> None:
    """The quick checks that every use of a prior starts with."""
    with _calling(prior, "space"):
        space = prior.space
    if not isinstance(space, Space):
        raise ValueError(
            f"{prior.name}.space must be a metabelief.Tabular or metabelief.Features, not {space!r}"
        )
    stated_problem(prior, horizon=_TASKS)
    tasks = _sample(prior, _TASKS, seed)
    if not _same(tasks, _sample(prior, _TASKS, seed)):
        raise ValueError(
            f"{prior.name}.sample_tasks differs between calls with one seed: draw only from `rng`"
        )
    if not isinstance(space, Tabular):
        check_features(prior, generator(seed))
        return
    if isinstance(prior, TabularPrior):
        _check_worlds(prior, tasks)
    _check_step(prior, space, tasks, seed)
    if space.exchangeable:
        other = prior.resized(actions=space.actions + 2)
        _check_step(other, space.resized(actions=space.actions + 2), _sample(other, _TASKS, seed), seed)


class _StatesRules(Protocol):
    """A prior or a domain."""

    @property
    def name(self) -> str: ...

    def problem(self, **rules: Any) -> Problem: ...


def stated_problem(source: _StatesRules, **rules: Any) -> Problem:
    """`source.problem(**rules)`, refused if it does not heed the rules."""
    advice = 'let the rules override its own, as in `return metabelief.Problem(**{"horizon": 30, **rules})`'
    try:
        problem = source.problem(**rules)
    except TypeError as error:
        raise ValueError(f"{source.name}.problem: {error}; {advice}") from error
    if not isinstance(problem, Problem):
        raise ValueError(f"{source.name}.problem must return a metabelief.Problem; got {problem!r}")
    ignored = [name for name, value in rules.items() if not np.array_equal(getattr(problem, name), value)]
    if ignored:
        raise ValueError(f"{source.name}.problem ignores {ignored[0]}={rules[ignored[0]]}: {advice}")
    return problem


@contextmanager
def _calling(prior: Prior, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ValueError(f"{prior.name}.{method}: {kind}{error}") from error


def _arrays(tasks: Tasks) -> dict[str, Any]:
    return dict(tasks) if isinstance(tasks, Mapping) else {"the tasks": tasks}


def _same(first: Tasks, second: Tasks) -> bool:
    return all(map(np.array_equal, _arrays(first).values(), _arrays(second).values()))


def _sample(prior: Prior, n: int, seed: int) -> Tasks:
    with _calling(prior, "sample_tasks"):
        tasks = prior.sample_tasks(n, generator(seed))
        for name, part in _arrays(tasks).items():
            if not isinstance(part, np.ndarray | torch.Tensor):
                raise ValueError(f"{name} must be an array or a dict of arrays, not a {type(part).__name__}")
            if part.shape[:1] != (n,):
                raise ValueError(
                    f"the shape of {name} is {list(part.shape)}, but its first axis must be n = {n}"
                )
            if np.any(np.asarray(part != part)):
                raise ValueError(f"there is NaN in {name}")
    return tasks


def _check_worlds(prior: TabularPrior, tasks: Tasks) -> None:
    with _calling(prior, "worlds"):
        worlds, space = prior.worlds(tasks), prior.space
        if not isinstance(worlds, Worlds):
            raise ValueError("it must return metabelief.Worlds.of(space, moves=…, pays=…)")
        if len(worlds.transitions) != _TASKS:
            raise ValueError(f"it gave {len(worlds.transitions)} worlds for {_TASKS} tasks")
        for name in ("transitions",) if space.real else ("transitions", "rewards"):
            chances = getattr(worlds, name)
            if not ((chances >= 0).all() and ((chances.sum(-1) - 1).abs() < 1e-5).all()):
                raise ValueError(f"{name} must be chances: none negative or NaN, and each row summing to 1")
        if (worlds.transitions * (space.successor < 0)).any():
            raise ValueError("a transition whose successor is -1 must have chance 0")
        if space.real and not (worlds.rewards.isfinite().all() and (worlds.rewards[..., 1] > 0).all()):
            raise ValueError("pays must be (mean, sd), finite and with sd above 0")


def _check_step(prior: Prior, space: Tabular, tasks: Tasks, seed: int) -> None:
    with _calling(prior, "problem"):
        playable = np.flatnonzero(playable_inputs(prior, space))
    rows = np.resize(generator(seed).permutation(playable), 5 * _TASKS)
    state, action = np.divmod(rows, space.actions)
    tasks = take(tasks, np.arange(len(rows)) % _TASKS)
    before = {name: np.array(part) for name, part in _arrays(tasks).items()}
    with _calling(prior, "step"):
        first, second = (prior.step(tasks, state.copy(), action.copy(), generator(seed)) for _ in range(2))
        if not isinstance(first, tuple) or len(first) != 2:
            raise ValueError(
                "it must return a pair, (reward, next_state); a bandit's next state is its state"
            )
        for name, part in zip(("reward", "next_state"), first, strict=True):
            if np.shape(part) != rows.shape:
                raise ValueError(
                    f"{name} has shape {list(np.shape(part))}, but must be one a task: {[len(rows)]}"
                )
        outcome = {"reward": first[0], "next_state": first[1]}
        space.pool(space.read_history(None, state=state, action=action, count=None, **outcome))
        if not _same(before, tasks):
            raise ValueError("it changes the tasks, which must stay fixed")
        if not all(map(np.array_equal, first, second)):
            raise ValueError("it differs between calls with one seed: draw only from `rng`")


def playable_inputs(prior: Prior, space: Tabular) -> np.ndarray:
    """[states, actions] where the prior's own rules let an agent act."""
    rules = Rules.of(prior.problem(), space)
    return rules.allowed & ~rules.terminal[:, None]
