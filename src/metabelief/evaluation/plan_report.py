"""From the tasks played to what `plan` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from metabelief.evaluation.report import Report, Result
from metabelief.evaluation.standard_errors import mean_se


@dataclass(frozen=True, kw_only=True)
class Played:
    score: np.ndarray  # [tasks] the problem's own
    best: np.ndarray  # [tasks] the expected score of an agent that knows the task
    running: np.ndarray  # [tasks, marks] the score so far
    expected_regret: np.ndarray | None = None  # [tasks] the sum of the true gaps of the actions taken
    running_regret: np.ndarray | None = None  # [tasks, marks] that sum so far

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = {column.name: [getattr(part, column.name) for part in parts] for column in fields(cls)}
        return cls(**{name: np.concatenate(each) for name, each in columns.items() if each[0] is not None})


@dataclass(frozen=True)
class Run:
    played: Played
    marks: np.ndarray  # the step counts of the running totals
    steps: pd.DataFrame  # the rows of steps.csv
    choice: str | None  # the planner that `auto` chose
    estimated: bool  # the knower's score comes from simulation or from a search


def plan_result(run: Run, about: dict[str, Any]) -> Result:
    """`about` names the run, and has its `seconds_per_step`."""
    played = run.played
    tasks = pd.DataFrame({"return": played.score, "regret": played.best - played.score})
    if played.expected_regret is not None:
        tasks["expected_regret"] = played.expected_regret
    summary = pd.DataFrame(
        [(name, *mean_se(tasks[name])) for name in tasks], columns=["measure", "mean", "se"]
    )
    metrics = {
        f"{row.measure}_{part}": getattr(row, part) for row in summary.itertuples() for part in ("mean", "se")
    }
    summary.loc[len(summary)] = ["seconds_per_step", about["seconds_per_step"], np.nan]

    report = Report("Planning", {name.replace("_", " "): _text(value) for name, value in about.items()})
    note = "Regret is the expected score of an agent that knows the task, less the return."
    if played.expected_regret is not None:
        note += " Expected regret sums what each action truly cost: the same mean, without the luck."
    report.table("Result", summary, note)
    for title, running in {
        "Reward so far": played.running,
        "Expected regret so far": played.running_regret,
    }.items():
        if running is not None:
            mean, se = mean_se(running)
            curve = pd.DataFrame({"series": str(about["planner"]), "x": run.marks, "mean": mean, "se": se})
            report.curves(
                title,
                curve,
                "The mean over tasks, with a 95% interval.",
                xlabel="steps",
                ylabel=title.lower(),
            )

    tables = {"steps.csv": run.steps, "tasks.csv": tasks.rename_axis("task").reset_index()}
    return Result(metrics | about, summary, report, tables)


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
