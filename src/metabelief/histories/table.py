"""Histories as a table of rows."""

from typing import Any

import numpy as np
import pandas as pd

from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.core.rules import Rules
from metabelief.core.seeds import Seed, generator
from metabelief.core.tabular import Tabular
from metabelief.histories.behaviours import BEHAVIOURS, Behaviours
from metabelief.histories.features import simulate
from metabelief.histories.sampler import Sampler
from metabelief.priors import base
from metabelief.priors.check import check_contract

_CHUNK = 2_000_000  # table entries of the tasks simulated at once


def generate(
    prior: str | base.Prior, *, tasks: int, horizon: int, behaviour: str = "mixed", seed: Seed = 0
) -> pd.DataFrame:
    """One row a step. A bandit has no state columns; continuous inputs get one column a feature."""
    prior, rng = base.prior(prior), generator(seed)
    check_limit("generated rows", whole("tasks", tasks) * whole("horizon", horizon))
    check_contract(prior)
    space = prior.space
    chunk = max(1, _CHUNK // (space.inputs * space.branching if isinstance(space, Tabular) else horizon**2))
    parts = [
        _columns(prior, min(chunk, tasks - at), horizon, behaviour, rng) for at in range(0, tasks, chunk)
    ]
    task, step = np.divmod(np.arange(tasks * horizon), horizon)
    columns = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    frame = pd.DataFrame({"task": task, "step": step, **columns}, copy=False)
    if "behaviour" in frame:
        frame["behaviour"] = pd.Categorical.from_codes(columns["behaviour"], pd.Index(BEHAVIOURS))
    return frame


def _columns(
    prior: base.Prior, tasks: int, horizon: int, behaviour: str, rng: np.random.Generator
) -> dict[str, Any]:
    space = prior.space
    if not isinstance(space, Tabular):
        if behaviour != "mixed":
            raise ValueError("with continuous inputs, behaviour must be mixed")
        history = simulate(prior, tasks, horizon, rng)
        inputs = {"context": history.state.numpy(), "action": history.action.numpy()}
        columns = {
            f"{name}_{column}" if rows.shape[-1] > 1 else name: rows[..., column]
            for name, rows in inputs.items()
            for column in range(rows.shape[-1])
        }
        return columns | {"reward": history.reward.numpy()}
    behaviours = Behaviours(behaviour, tasks, space.inputs, rng)
    history = Sampler(prior, tasks, rng).trajectories(horizon, behaviours)
    names = ("action", "reward") if space.states == 1 else ("state", "action", "reward", "next_state")
    columns = {name: getattr(history, name).numpy() for name in names}
    rules = Rules.of(prior.problem(), space)
    if not rules.unknown_share:  # the problem's known rewards replace the prior's
        row, transition = history.state * space.actions + history.action, space.split(history)[0]
        columns["reward"] = rules.payoff[row.numpy(), transition.numpy()]
    if not space.real and not (rules.payoff % 1).any() and not (rules.values % 1).any():
        columns["reward"] = columns["reward"].astype(np.int64)
    return columns | {"behaviour": behaviours.kind.astype(np.int8).repeat(horizon)}
