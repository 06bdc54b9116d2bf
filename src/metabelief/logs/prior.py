"""`prior_from_logs`: from a table of past tasks to a Prior."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from metabelief.core.limits import check_limit
from metabelief.core.seeds import generator
from metabelief.logs.actions import LoggedActions
from metabelief.logs.arms import LoggedBandit
from metabelief.logs.features.prior import DescribedArms
from metabelief.logs.held_out import Split
from metabelief.logs.log import read_log

_NAMED_ARMS = 100  # successes on more actions than this are modelled as rates, over the actions' features


def prior_from_logs(
    source: str | Path | pd.DataFrame,
    *,
    task: str | Sequence[str] | None = None,
    reward: str | None = None,
    action: str | Sequence[str] | None = None,
    arm: str | None = None,
    features: str | Sequence[str] | None = None,
    encoder: str | Path | None = None,
    count: str | None = None,
    time: str | None = None,
    direction: str | None = None,
    outcome: str | None = None,
    cumulative: bool | None = None,
    seed: int = 0,
) -> LoggedBandit | LoggedActions:
    """A prior over tasks like those in `source`: a CSV, TSV, Parquet or xlsx file, or a DataFrame.

    Args:
        task: the column, or columns, that say which task a row belongs to.
        reward: the result; with `count`, its sum over that many pulls.
        action: columns, of names or numbers, that mean the same in every task.
        arm: instead of `action`, a label that is local to one task.
        features: with `arm`, columns of numbers, categories or text that describe it.
        encoder: for text, a sentence encoder's name on the model hub, or its folder.
        time: when a row was logged. The latest tasks are then the ones held out.
        direction: "maximize" (the default) or "minimize".
        outcome: "successes" or "real", where the numbers alone leave it in doubt.
        cumulative: whether `reward` and `count` are running totals, where they look like them.
    """
    log = read_log(
        source,
        task=task,
        reward=reward,
        action=action,
        arm=arm,
        features=features,
        encoder=encoder,
        count=count,
        time=time,
        direction=direction,
        outcome=outcome,
        cumulative=cumulative,
    )
    layout, rng = log.layout, generator(seed, "logs")
    check_limit("inputs", len(layout.action))
    if log.sizes.max() < 2:
        raise ValueError(
            f"every {task!r} has a single action, so there is nothing to compare: is it the task?"
        )
    if layout.candidates is None or (layout.binary and len(layout.candidates) <= _NAMED_ARMS):
        check_limit("arms", log.sizes.max())
        return (DescribedArms if layout.features else LoggedBandit)(
            log, Split.of(log, rng, validate=False), rng
        )
    return LoggedActions(log, Split.of(log, rng, validate=True), rng)
