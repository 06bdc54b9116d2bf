"""From each task's measures to the curves, tables and report of `compare`."""

from typing import Any

import numpy as np
import pandas as pd

from metabelief.evaluation.lengths import JOINT_STEPS
from metabelief.evaluation.report import Report, Result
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
        "How often an input's long-run mean falls in the belief's central interval.",
        {"ylabel": "share covered", "ideal": 0.9},
    ),
    "log_loss": (
        "Log-loss of the next outcome",
        "On fresh outcomes, less that of the reference (with none, of the learned belief).",
        {"ylabel": "nats"},
    ),
    "joint_log_loss": (
        f"Joint log-loss of {JOINT_STEPS} steps",
        "The same, with each outcome fed back before the next is scored.",
        {"ylabel": "nats a step"},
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
_ORDER = ("learned", "exact", "independent", "ensemble", "prior", "particles")


def curves(values: pd.DataFrame) -> pd.DataFrame:
    """The mean over tasks, and its standard error, of each (measure, belief, length)."""
    groups = values.groupby(["measure", "belief", "length"], sort=False)["value"]
    table = groups.agg(mean="mean", se="sem").reset_index()
    squared = table["measure"] == "mean_error"  # tasks give mean squares
    table.loc[squared, "mean"] = np.sqrt(table.loc[squared, "mean"])
    table.loc[squared, "se"] /= 2 * table.loc[squared, "mean"].replace(0, 1)  # no error, no spread
    return table


def comparison(values: pd.DataFrame, regrets: pd.DataFrame, facts: dict[str, Any]) -> Result:
    """`regrets` has a row for each task and a column for each belief."""
    table = curves(values)
    metrics: dict[str, Any] = {}
    rows: dict[str, dict[str, str]] = {}
    for measure, (title, _, _) in _PLOTS.items():
        chosen = values[values["measure"] == measure]
        overall = chosen.groupby(["measure", "belief", "task"], sort=False)["value"].mean().reset_index()
        for row in curves(overall.assign(length=0)).to_dict("records"):
            rows.setdefault(title, {})[row["belief"]] = _with_error(row["mean"], row["se"])
            if row["belief"] == "learned":
                metrics |= {measure: row["mean"], f"{measure}_se": row["se"]}
    if "kl" in metrics:
        metrics["kl_worst_length"] = table.query("measure == 'kl' and belief == 'learned'")["mean"].max()

    label = f"Thompson's regret in {facts['horizon']} steps"
    for belief in regrets.columns:
        mean, error = mean_se(regrets[belief])
        rows.setdefault(label, {})[belief] = _with_error(mean, error)
        metrics |= {f"regret_{belief}": mean, f"regret_{belief}_se": error}
    if facts["reference"] in regrets:
        mean, error = mean_se(regrets["learned"] - regrets[facts["reference"]])
        rows["Its excess, on paired tasks"] = {"learned": _with_error(mean, error)}
        metrics |= {"regret_excess": mean, "regret_excess_se": error}

    summary = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))
    summary = (
        summary[[name for name in _ORDER if name in summary]].fillna("").rename_axis("measure").reset_index()
    )
    report = Report(
        f"A learned belief on {facts['prior']}", {name: str(fact) for name, fact in facts.items()}
    )
    report.table(
        "Summary",
        summary,
        "Means over history lengths, ± one standard error over tasks; bands below are 95% intervals. "
        "independent: a flat conjugate prior on each input. ensemble: ten networks fitted to the one task. "
        "prior: ignores the history.",
    )
    for name, part in sorted(
        curves(_paired(values, facts["reference"])).groupby("measure"),
        key=lambda item: list(_PLOTS).index(str(item[0])),
    ):
        title, note, axes = _PLOTS[str(name)]
        if name in ("sd_ratio", "mean_error"):  # the prior's would dwarf the others
            part = part[part["belief"] != "prior"]
        points = part.rename(columns={"belief": "series", "length": "x"})
        report.curves(title, points, note, xlabel="observations", logx=True, order=_ORDER, **axes)
    return Result(
        metrics | facts | {"curves": table.to_dict("records")}, summary, report, {"curves.csv": table}
    )


def _paired(values: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Log-losses as the excess over the reference's, or the learned belief's, on the same outcomes."""
    losses = values["measure"].str.endswith("log_loss")
    zero = values["value"].where(
        losses & (values["belief"] == (reference if reference != "none" else "learned"))
    )
    offset = zero.groupby([values[key] for key in ("measure", "length", "task")]).transform("max")
    return values.assign(value=values["value"] - offset.fillna(0))


def _with_error(mean: float, error: float) -> str:
    return f"{mean:.3g} ± {error:.2g}"
