"""From the tasks played to what `plan` returns."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.core.spaces.space import Space
from metabelief.evaluation.pictures import draw_play
from metabelief.evaluation.play import Played, Run
from metabelief.evaluation.report import Report, Result, with_error
from metabelief.evaluation.standard_errors import mean_se


def plan_result(run: Run, belief: Belief, episode: int | None, about: dict[str, Any]) -> Result:
    """`about` names the run, and has its `seconds_per_step`. `belief` is the one that every task started from."""
    played = run.played
    tasks = pd.DataFrame({"return": played.score[:, -1]})
    note = "This prior does not state enough to solve a task, so there is no regret."
    if played.best is not None and played.regret is not None:
        tasks["regret"], tasks["expected_regret"] = played.best - tasks["return"], played.regret[:, -1]
        note = (
            "Regret is the expected score of an agent that knows the task, less the return. "
            "Expected regret is what the actions truly cost: the same mean, with less noise."
        )
    means = {str(name): mean_se(tasks[name]) for name in tasks}
    metrics = {
        f"{name}_{part}": x for name in means for part, x in zip(("mean", "se"), means[name], strict=True)
    }
    rows = [(name, *pair) for name, pair in means.items()] + [
        ("seconds_per_step", about["seconds_per_step"], np.nan)
    ]
    summary = pd.DataFrame(rows, columns=["measure", "mean", "se"])

    report = Report(
        "Planning", {name.replace("_", " "): value for name, value in about.items()}, _verdict(means, about)
    )
    if belief.space.next_state is not None and belief.space.state.shape:
        report.figure(
            "Paths, and the belief along them",
            partial(draw_play, belief, played.rows, played.earned, episode),
            "The first tasks played. Bands hold 90% of the belief about a parameter, in its sds under the prior.",
            wide=True,
        )
    report.table("Result", summary, note)
    score = "Reward so far" if about["objective"] == "total" else "Score if the run ended here"
    for title, running in {score: played.score, "Expected regret so far": played.regret}.items():
        if running is not None:
            mean, se = mean_se(running)
            curve = pd.DataFrame({"series": str(about["planner"]), "x": run.marks, "mean": mean, "se": se})
            report.curves(title, curve, "The mean over tasks, with a 95% interval.", xlabel="steps")

    tables = {"steps.csv": _steps(played, belief.space), "tasks.csv": tasks.rename_axis("task").reset_index()}
    return Result(metrics | about, summary, report, tables)


def _verdict(means: dict[str, tuple[float, float]], about: dict[str, Any]) -> str:
    planner = f"auto chose {about['chosen']}, which" if "chosen" in about else about["planner"]
    text = f"{planner} scored {with_error(*means['return'])} in {about['horizon']:,} steps"
    if "expected_regret" in means:
        text += (
            f", with a regret of {with_error(*means['expected_regret'])} against an agent that knows the task"
        )
    return f"On {about.get('prior') or about['domain']}, {text}."


def _steps(played: Played, space: Space) -> pd.DataFrame:
    """A row for each logged step, with a column for each coordinate of a vector."""
    rows, (task, step) = played.rows, np.indices(played.earned.shape).reshape(2, -1)
    parts = {
        "context" if space.contextual else "state": rows.state.numpy(),
        "action": space.action.as_given(rows.action).numpy(),
        "reward": played.earned,
    }
    if space.next_state is not None or not space.state.shape:
        parts["next_state"] = rows.next_state.numpy()
    if space.terminated is not None:
        parts["terminated"] = rows.terminated.long().numpy()
    columns = {"task": task, "step": step}
    for name, part in parts.items():
        if part.ndim == 2:
            columns[name] = part.ravel()
        else:
            columns |= {f"{name}_{index}": part[..., index].ravel() for index in range(part.shape[2])}
    table = pd.DataFrame(columns, copy=False)
    return table if space.terminated is None else table[rows.count.numpy().ravel() > 0]
