"""`prior_from_logs`: from a table of past tasks to a Prior."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from metabelief.core.limits import check_limit
from metabelief.core.seeds import generator
from metabelief.logs.actions import LoggedActions
from metabelief.logs.amounts import LoggedAmounts, has_shape
from metabelief.logs.arms import LoggedBandit
from metabelief.logs.described import DescribedArms
from metabelief.logs.held_out import Split
from metabelief.logs.log import Log, read_log
from metabelief.logs.trajectories.prior import LoggedSimulator
from metabelief.logs.trajectories.reading import read_trajectories
from metabelief.logs.trajectories.roles import Roles
from metabelief.tables.table import column_names

_NAMED_ARMS = 100  # successes on more actions than this are modelled as rates, over the actions' features


def prior_from_logs(
    source: str | Path | pd.DataFrame,
    *,
    task: str | Sequence[str] | None = None,
    reward: str | None = None,
    action: str | Sequence[str] | None = None,
    context: str | Sequence[str] | None = None,
    state: str | Sequence[str] | None = None,
    next_state: str | Sequence[str] | None = None,
    terminated: str | None = None,
    episode: str | None = None,
    arm: str | None = None,
    features: str | Sequence[str] | None = None,
    encoder: str | Path | None = None,
    count: str | None = None,
    time: str | None = None,
    direction: str | None = None,
    outcome: str | None = None,
    cumulative: bool | None = None,
    seed: int = 0,
) -> LoggedBandit | LoggedAmounts | LoggedActions | LoggedSimulator:
    """A prior over tasks like those in `source`: a CSV, TSV, Parquet or xlsx file, or a DataFrame.

    The columns that `generate` writes need no naming.

    Args:
        task: the column, or columns, that say which task a row belongs to.
        reward: the result; with `count`, its sum over that many pulls.
        action: columns, of names or numbers, that mean the same in every task.
        context: columns that are known before an action, and that it does not change.
        state: columns that actions change. Their later values are in `next_state`, or in the next row by `time`.
        terminated, episode: whether a row ended an episode, and which episode of its task it belongs to.
        arm: instead of `action`, a label that is local to one task.
        features: with `arm`, columns of numbers, categories or text that describe it.
        encoder: for text, a sentence encoder's name on the model hub, or its folder.
        time: when a row was logged. The latest tasks are then the ones held out.
        direction: "maximize" (the default) or "minimize".
        outcome: "successes" or "real", where the numbers alone leave it in doubt.
        cumulative: whether `reward` and `count` are running totals, where they look like them.
    """
    roles = Roles.of(
        task=task,
        state=state,
        next_state=next_state,
        context=context,
        action=action,
        reward=reward,
        terminated=terminated,
        episode=episode,
        time=time,
    )
    of_bandits: dict[str, Any] = {
        "arm": arm,
        "features": features,
        "encoder": encoder,
        "count": count,
        "outcome": outcome,
        "cumulative": cumulative,
    }
    if roles.sequential or not reward:
        roles = roles.completed(column_names(source, roles.columns))
    if not roles.sequential:
        log = read_log(
            source,
            task=roles.task,
            reward=roles.reward,
            action=roles.action,
            time=time,
            direction=direction,
            **of_bandits,
        )
        roles = roles.completed(log.unused)
        if not roles.sequential:
            return _bandit_prior(log, seed)
    if given := [name for name, value in of_bandits.items() if value]:
        raise ValueError(
            f"data.{given[0]} is for logs without states or contexts, and this one has {', '.join(roles.inputs)}: "
            "give a row for each single outcome, with its action as data.action"
        )
    return LoggedSimulator(read_trajectories(source, roles, direction), seed)


def _bandit_prior(log: Log, seed: int) -> LoggedBandit | LoggedAmounts | LoggedActions:
    layout, rng = log.layout, generator(seed, "logs")
    check_limit("inputs", len(layout.action))
    if log.sizes.max() < 2:
        raise ValueError(
            f"every {layout.task!r} has a single action, so there is nothing to compare: is it the task?"
        )
    if layout.candidates is None or (layout.binary and len(layout.candidates) <= _NAMED_ARMS):
        check_limit("arms", log.sizes.max())
        kind = DescribedArms if layout.features else LoggedAmounts if has_shape(log) else LoggedBandit
        return kind(log, Split.of(log, rng, validate=False), rng)
    return LoggedActions(log, Split.of(log, rng, validate=True), rng)
