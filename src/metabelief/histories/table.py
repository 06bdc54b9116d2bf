"""Histories as a table of rows."""

from typing import Any

import numpy as np
import pandas as pd

from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.rules import Rules
from metabelief.core.seeds import Seed, generator
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.histories.behaviours import BEHAVIOURS, Behaviours
from metabelief.histories.features import simulate
from metabelief.histories.sampler import Sampler
from metabelief.histories.trajectories import sample_trajectories
from metabelief.priors import base
from metabelief.priors.base import Prior
from metabelief.priors.check import check_contract
from metabelief.priors.features import FeaturePrior

_CHUNK = 2_000_000  # numbers that describe the tasks simulated at once

Columns = dict[str, np.ndarray]  # each [tasks, steps, *part]


def generate(
    prior: str | Prior, *, tasks: int, horizon: int, behaviour: str = "mixed", seed: Seed = 0
) -> pd.DataFrame:
    """One row a step. What a space lacks has no column, and a vector has one for each coordinate."""
    prior, rng = base.prior(prior), generator(seed)
    check_limit("generated rows", whole("tasks", tasks) * whole("horizon", horizon))
    check_contract(prior)
    play = (
        _finite
        if isinstance(prior.space, Tabular)
        else _points
        if isinstance(prior, FeaturePrior)
        else _paths
    )
    if behaviour != "mixed" and play is not _finite:
        raise ValueError("with continuous inputs, behaviour must be mixed")
    chunk = max(1, _CHUNK // (horizon**2 if play is _points else prior.space.entries))
    parts = [play(prior, min(chunk, tasks - at), horizon, behaviour, rng) for at in range(0, tasks, chunk)]
    task, step = np.divmod(np.arange(tasks * horizon), horizon)
    columns: dict[str, Any] = {"task": task, "step": step}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts]).reshape(tasks * horizon, -1).T
        columns |= {f"{name}_{place}" if len(values) > 1 else name: each for place, each in enumerate(values)}
    if "behaviour" in columns:
        columns["behaviour"] = pd.Categorical.from_codes(columns["behaviour"], pd.Index(BEHAVIOURS))
    return pd.DataFrame(columns, copy=False)


def _columns(space: Space, rows: History) -> Columns:
    named = {
        "context" if space.contextual else "state": None if space.state.absent else rows.state,
        "action": rows.action,
        "reward": rows.reward,
        "next_state": None if space.next_state is None else rows.next_state,
        "terminated": rows.terminated.long() if space.terminated else None,
    }
    return {name: column.numpy() for name, column in named.items() if column is not None}


def _paths(prior: Prior, tasks: int, horizon: int, behaviour: str, rng: np.random.Generator) -> Columns:
    rows, problem = sample_trajectories(prior, tasks, horizon, rng, anywhere=False).rows, prior.problem()
    columns = _columns(prior.space, rows)
    if problem.rewards is not None:
        steps = (part.flatten(0, 1).numpy() for part in (rows.state, rows.action, rows.next_state))
        columns["reward"] = problem.known_reward(*steps).reshape(tasks, horizon)
    elif prior.space.reward is None:
        del columns["reward"]
    return columns


def _points(prior: Prior, tasks: int, horizon: int, behaviour: str, rng: np.random.Generator) -> Columns:
    return _columns(prior.space, simulate(prior, tasks, horizon, rng))


def _finite(prior: Prior, tasks: int, horizon: int, behaviour: str, rng: np.random.Generator) -> Columns:
    space = prior.space.require(Tabular, "a named behaviour")
    behaviours = Behaviours(behaviour, tasks, space.inputs, rng)
    history = Sampler(prior, tasks, rng).trajectories(horizon, behaviours)
    columns, rules = _columns(space, history), Rules.of(prior.problem(), space)
    if not rules.unknown_share:  # the problem's known rewards replace the prior's
        row, transition = history.state * space.actions + history.action, space.split(history)[0]
        columns["reward"] = rules.payoff[row.numpy(), transition.numpy()]
    if not space.real and not (rules.payoff % 1).any() and not (rules.values % 1).any():
        columns["reward"] = columns["reward"].astype(np.int64)
    return columns | {"behaviour": behaviours.kind.astype(np.int8).repeat(horizon)}
