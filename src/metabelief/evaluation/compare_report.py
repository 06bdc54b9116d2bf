"""From each task's measures to the curves, tables and report of `compare`."""

from typing import Any

import numpy as np
import pandas as pd

from metabelief.evaluation.questions.base import JOINT_STEPS
from metabelief.evaluation.report import BELIEFS, Report, Result, format_cell, with_error
from metabelief.evaluation.standard_errors import mean_se

# measure: (title, what it is, the axes' settings)
_PLOTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "kl": (
        "KL to the reference's predictive",
        "For the next outcome, averaged over inputs. Zero is Bayes.",
        {"ylabel": "nats", "logy": True},
    ),
    "kl_next_state": (
        "KL for next states",
        "The same, without the reward.",
        {"ylabel": "nats", "logy": True},
    ),
    "path_error": (
        "Error of predicted paths",
        "The continuous ranked probability score of states and rewards along a new path. Lower is better.",
        {"ylabel": "standardised units"},
    ),
    "path_spread": (
        "Sharpening",
        "The sd of those predicted paths. Narrower than the reference is overconfident.",
        {"ylabel": "standardised units"},
    ),
    "mean_error": (
        "Error of the posterior mean",
        "RMS error of each input's mean outcome, in the reference's posterior sds.",
        {"ylabel": "posterior sds", "logy": True},
    ),
    "sd_ratio": (
        "Ratio of posterior sds",
        "The median over inputs. Below 1 is overconfident.",
        {"ylabel": "belief / reference", "ideal": 1},
    ),
    "coverage": (
        "Coverage of 90% intervals",
        "How often an input's long-run mean, or a path's last step, falls in the belief's central interval.",
        {"ylabel": "share covered", "ideal": 0.9},
    ),
    "log_loss": (
        "Log-loss of the next outcome",
        "On fresh outcomes, less that of the reference (with none, of the learned belief).",
        {"ylabel": "nats", "ideal": 0},
    ),
    "joint_log_loss": (
        f"Joint log-loss of {JOINT_STEPS} steps",
        "The same, with each outcome fed back before the next is scored.",
        {"ylabel": "nats a step", "ideal": 0},
    ),
    "best_arm_error": (
        "Error in P(arm is best)",
        "Total variation from the reference. Its own line is the sampling noise: no belief can score lower.",
        {"ylabel": "total variation", "logy": True},
    ),
    "effective_particles": (
        "Effective number of particles",
        "Below about 50 the reference is itself rough, and distances from it overstate the learned belief's error.",
        {"ylabel": "particles", "logy": True},
    ),
    "order": (
        "Sensitivity to order",
        "KL between the predictives after a history and after its shuffle. Bayes has none.",
        {"ylabel": "nats"},
    ),
    "drift": (
        "Drift from the martingale property",
        "The RMS change in its predictive mean that the belief expects from one more observation. Bayes has none.",
        {"ylabel": "reward"},
    ),
}
_ZERO_FOR_BAYES, _ROUNDING = ("kl", "kl_next_state", "order", "drift"), 1e-6  # networks work in float32
_BASELINES = {
    "independent": "a flat conjugate prior on each input.",
    "ensemble": "ten networks fitted to the one task.",
    "prior": "ignores the history.",
}


def curves(values: pd.DataFrame) -> pd.DataFrame:
    """The mean over tasks, and its standard error, of each (measure, belief, length)."""
    groups = values.groupby(["measure", "belief", "length"], sort=False)["value"]
    table = groups.agg(mean="mean", se="sem").reset_index()
    squared = table["measure"] == "mean_error"  # tasks give mean squares
    table.loc[squared, "mean"] = np.sqrt(table.loc[squared, "mean"])
    table.loc[squared, "se"] /= 2 * table.loc[squared, "mean"].replace(0, 1)  # no error, no spread
    return table


def comparison(values: pd.DataFrame, losses: dict[str, pd.Series], report: Report) -> Result:
    """`losses` are those of Thompson's play with each belief. `report` holds the run's facts, and any picture."""
    table, facts = curves(values), report.facts
    by_task = values.groupby(["measure", "belief", "task"], sort=False)["value"].mean().reset_index()
    overall: dict[Any, Any] = {
        (row.measure, row.belief): (row.mean, row.se) for row in curves(by_task.assign(length=0)).itertuples()
    }
    metrics: dict[str, Any] = {}
    rows: dict[str, dict[str, str]] = {}
    for (measure, belief), (mean, error) in sorted(
        overall.items(), key=lambda item: list(_PLOTS).index(item[0][0])
    ):
        rounding = measure in _ZERO_FOR_BAYES and abs(mean) < _ROUNDING
        rows.setdefault(_PLOTS[measure][0], {})[belief] = (
            f"< {_ROUNDING:f}" if rounding else with_error(mean, error)
        )
        if belief == "learned":
            metrics |= {measure: mean, f"{measure}_se": error}
    if "kl" in metrics:
        metrics["kl_worst_length"] = table.query("measure == 'kl' and belief == 'learned'")["mean"].max()

    for belief, loss in losses.items():
        score, (mean, error) = (
            ("return", mean_se(-loss)) if loss.name == "return" else ("regret", mean_se(loss))
        )
        rows.setdefault(f"Thompson's {score} in {facts['horizon']} steps", {})[belief] = with_error(
            mean, error
        )
        metrics |= {f"{score}_{belief}": mean, f"{score}_{belief}_se": error}
    if facts["reference"] in losses:
        mean, error = mean_se(losses["learned"] - losses[facts["reference"]])
        rows["Its excess regret, on paired tasks"] = {"learned": with_error(mean, error)}
        metrics |= {"regret_excess": mean, "regret_excess_se": error}

    summary = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))
    summary = (
        summary[[name for name in BELIEFS if name in summary]].fillna("").rename_axis("measure").reset_index()
    )
    report.verdict = _verdict(overall, metrics, facts["reference"])
    key = " ".join(f"{name}: {text}" for name, text in _BASELINES.items() if name in summary)
    note = (
        f"Means over history lengths, ± one standard error over tasks; bands below are 95% intervals. {key}"
    )
    report.table("Summary", summary, note)
    paired = curves(_paired(values, facts["reference"]))
    for name, (title, note, axes) in _PLOTS.items():
        part = paired[paired["measure"] == name].rename(columns={"belief": "series", "length": "x"})
        if name in (
            "sd_ratio",
            "mean_error",
            "path_error",
            "path_spread",
        ):  # the prior's is flat, or dwarfs the rest
            part = part[part["series"] != "prior"]
        if name not in _ZERO_FOR_BAYES or part["mean"].abs().max() >= _ROUNDING:
            report.curves(title, part, note, xlabel="observations", logx=True, **axes)
    return Result(
        metrics | facts | {"curves": table.to_dict("records")}, summary, report, {"curves.csv": table}
    )


def _verdict(overall: dict[Any, Any], metrics: dict[str, Any], reference: str) -> str:
    rival, parts = {"exact": "exact Bayes", "particles": "a particle belief"}.get(reference), []
    if -2 * metrics.get("kl_se", 0) < metrics.get("kl", 0) < 0:  # an estimate from draws
        parts.append(f"is within sampling error of {rival} ({with_error(*overall['kl', 'learned'])} nats)")
    elif "kl" in metrics:
        worst = format_cell(float(f"{metrics['kl_worst_length']:.2g}"))
        parts.append(
            f"is {with_error(*overall['kl', 'learned'])} nats from {rival} ({worst} at its worst length)"
        )
    elif ("log_loss", "prior") in overall:
        gain = float(f"{overall['log_loss', 'prior'][0] - metrics['log_loss']:.2g}")
        parts.append(
            f"{'gains' if gain >= 0 else 'loses'} {format_cell(abs(gain))} nats an outcome by its history"
        )
    if "path_error" in metrics:
        rivals = {reference: rival, "ensemble": "an ensemble fitted to the one task"}
        ratios = [
            f"{metrics['path_error'] / overall['path_error', name][0]:.2f} times that of {words}"
            for name, words in rivals.items()
            if overall.get(("path_error", name), (0,))[0] > 0
        ]
        parts += [f"predicts paths with an error {' and '.join(ratios)}"] if ratios else []
    if "coverage" in metrics:
        parts.append(f"holds the truth in its 90% intervals {metrics['coverage']:.0%} of the time")
    return f"The learned belief {'; it '.join(parts)}." if parts else ""


def _paired(values: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Log-losses as the excess over the reference's, or the learned belief's, on the same outcomes."""
    losses = values["measure"].str.endswith("log_loss")
    zero = values["value"].where(
        losses & (values["belief"] == (reference if reference != "none" else "learned"))
    )
    offset = zero.groupby([values[key] for key in ("measure", "length", "task")]).transform("max")
    return values.assign(value=values["value"] - offset.fillna(0))[zero.isna()]
