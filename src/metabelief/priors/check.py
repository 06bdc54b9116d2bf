"""Say what is wrong with a prior."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch

from metabelief.core.problem import Problem
from metabelief.core.seeds import generator
from metabelief.core.spaces.space import Space
from metabelief.priors import base
from metabelief.priors.base import Prior, Tasks, calling
from metabelief.priors.check_distributions import check_distributions

_TASKS = 37  # unlike any likely number of states or actions, so that swapped axes show
_STEPS = 5  # played by the quick checks
_PLAYED = 100  # by `check_prior`, which gives a simulator time to leave its space


def check_prior(prior: str | Prior, *, seed: int = 0) -> None:
    """Raise a ValueError that says what is wrong with `prior`, if anything is.

    Beyond shapes, ranges and seeding, it checks that `step` agrees with any likelihood and exact belief,
    that arms declared exchangeable look alike, and that a reward doesn't depend on the next state undeclared.
    """
    prior = base.prior(prior)
    check_contract(prior, seed, steps=_PLAYED)
    check_distributions(prior, generator(seed, "distributions"))


def check_contract(prior: Prior, seed: int = 0, *, steps: int = _STEPS) -> None:
    """The quick checks that every use of a prior starts with."""
    with calling(prior, "space"):
        space = prior.space
    if not isinstance(space, Space):
        raise ValueError(f"{prior.name}.space must be a metabelief.Space, Tabular or Features, not {space!r}")
    stated_problem(prior, horizon=_TASKS)
    _check_play(prior, seed, steps)
    if space.exchangeable:
        _check_play(prior.resized(actions=space.action.width + 2), seed, 1)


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


def _check_play(prior: Prior, seed: int, steps: int) -> None:
    """Play the same few steps twice. Every hook must give the same for one seed, and leave its tasks alone."""
    first, second = (_play(prior, seed, steps) for _ in range(2))
    for (hook, one), (_, other) in zip(first, second, strict=False):
        if not _same(one, other):
            raise ValueError(f"{prior.name}.{hook} differs between calls with one seed: draw only from `rng`")


def _play(prior: Prior, seed: int, steps: int) -> list[tuple[str, Any]]:
    """Each hook that was called, in order, with a copy of what it gave."""
    space, rng, results = prior.space, generator(seed), []
    tasks = _checked_tasks(prior, "sample_tasks", lambda: prior.sample_tasks(_TASKS, rng))
    results.append(("sample_tasks", _copy(tasks)))

    def call(hook: str, run: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        before, result = _copy(tasks), run(tasks, *arguments, **settings)
        if not _same(before, tasks):
            raise ValueError(
                f"{prior.name}.{hook}: it changes the tasks that it is given, which must stay fixed"
            )
        results.append((hook, _copy(result)))
        return result

    prior.check_likelihood(tasks, rng)
    with calling(prior, "problem"):
        episode = prior.problem().episode or prior.problem().horizon
    state, ended = call("reset", prior.checked_reset, rng), np.zeros(_TASKS, bool)
    for step in range(steps):
        if step == steps // 2 or ended.any() or (step + 1) % episode == 0:
            anywhere = step >= steps // 2 and prior.overrides("sample_states")
            state = call(
                "sample_states" if anywhere else "reset", prior.checked_reset, rng, anywhere=anywhere
            )
        with calling(prior, "problem"):
            state, action = space.probe(prior.problem(), state, rng)
        outcome = call("step", prior.checked_step, state, action, rng)
        with calling(prior, "step"):
            space.check_rows(space.rows(state, action, outcome), prior.problem())
        state, ended = outcome.next_state, outcome.terminated
        if prior.overrides("drift"):
            tasks = call("drift", lambda now: _checked_tasks(prior, "drift", lambda: prior.drift(now, rng)))
    return results


def _arrays(content: Any) -> dict[Any, Any]:
    if isinstance(content, tuple):
        return dict(enumerate(content))
    return dict(content) if isinstance(content, Mapping) else {"the tasks": content}


def _copy(content: Any) -> dict[Any, np.ndarray]:
    return {name: np.asarray(part).copy() for name, part in _arrays(content).items()}


def _same(first: Any, second: Any) -> bool:
    return all(map(np.array_equal, _arrays(first).values(), _arrays(second).values()))


def _checked_tasks(prior: Prior, hook: str, make: Callable[[], Tasks]) -> Tasks:
    with calling(prior, hook):
        tasks = make()
        for name, part in (tasks if isinstance(tasks, Mapping) else {"the tasks": tasks}).items():
            if not isinstance(part, np.ndarray | torch.Tensor):
                raise ValueError(
                    f"{name} must be an array with one entry a task, not a {type(part).__name__}"
                )
            if part.shape[:1] != (_TASKS,):
                raise ValueError(
                    f"the shape of {name} is {list(part.shape)}, but its first axis must be n = {_TASKS}"
                )
            if np.any(np.asarray(part != part)):
                raise ValueError(f"there is NaN in {name}")
    return tasks
