"""`--multirun`: Hydra sweeps the keys and launches the jobs; then one report is drawn across them."""

import json
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException

from metabelief.cli import command_named
from metabelief.cli.arguments import CONFIGS, alternatives, translate, validate
from metabelief.cli.output import check_out, show
from metabelief.core.runtime.processes import run_in_processes


def sweep(name: str, words: list[str]) -> None:
    if name not in ("train", "compare", "plan"):
        raise ValueError("--multirun is for train, compare and plan")
    schema = command_named(name).Settings
    overrides = translate(schema, words, sweeping=True)
    # Every job's settings are checked before the first job runs.
    keys = [override.partition("=") for override in overrides if override.startswith("++")]
    grid = product(*{key: [f"{key}={one}" for one in alternatives(value)] for key, _, value in keys}.values())
    with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
        jobs = [validate(schema, hydra.compose("command", list(point))) for point in grid]
    root = jobs[0].out
    for number, settings in enumerate(jobs):
        check_out(settings.model_copy(update={"out": root / str(number)}))
    if (root / "metrics.json").exists() and not (root / "sweep.csv").exists():
        raise ValueError(f"{root} holds the results of a single run: choose another `out`")
    # `hydra.main` reads the command line, so it gets a process of its own. It passes errors on only when told to.
    run_in_processes(
        [partial(_launch, name, root)],
        arguments=["--multirun", "hydra.sweep.dir=${oc.env:METABELIEF_SWEEP}", *overrides],
        variables={"HYDRA_FULL_ERROR": "1", "METABELIEF_SWEEP": str(root)},
    )
    _report(name, root, len(jobs))


def _launch(name: str, root: Path) -> None:
    def job(config: Any) -> None:
        command, out = command_named(name), root / str(HydraConfig.get().job.num)
        print(f"Job in {out}", flush=True)
        command.run(validate(command.Settings, config).model_copy(update={"out": out}))

    try:
        hydra.main(f"pkg://{CONFIGS}", "command", version_base="1.3")(job)()
    except HydraException as error:
        raise ValueError(" ".join(str(error).split("Config search path")[0].split())) from None
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        raise ValueError(
            f"a job died, perhaps at its limit of time or memory: {str(error).splitlines()[0].rstrip('.')}. "
            f"Its log is under {root / '.submitit'}; the jobs that finished are kept"
        ) from None


def _report(name: str, root: Path, jobs: int) -> None:
    import pandas as pd

    from metabelief.evaluation.report import Report, Result, with_error

    folders = [root / str(number) for number in range(jobs)]
    configs = pd.json_normalize([yaml.safe_load((folder / "config.yaml").read_bytes()) for folder in folders])
    configs = configs.drop(columns="out").rename(
        columns=lambda key: key.removesuffix(".name").replace(".settings", "")
    )
    swept = configs.loc[:, configs.astype(str).nunique(dropna=False) > 1].map(
        lambda cell: str(cell) if isinstance(cell, list) else cell
    )
    metrics = pd.DataFrame([json.loads((folder / "metrics.json").read_bytes()) for folder in folders])
    error = next(key for key in metrics.columns if key.endswith("_se"))
    mean = next(key for key in (error.removesuffix("_se"), error.replace("_se", "_mean")) if key in metrics)
    shown = dict.fromkeys([mean, error, *metrics.filter(regex="regret_(mean|se)$").columns])
    table = pd.concat([pd.DataFrame({"job": range(jobs)}), swept, metrics[list(shown)].astype(float)], axis=1)

    along = next(iter(swept.select_dtypes("number").columns), next(iter(swept.columns), "job"))
    others = [key for key in swept if key != along]
    series = [", ".join(f"{key}={row[key]}" for key in others) or name for row in table.to_dict("records")]
    points = pd.DataFrame({"series": series, "x": table[along], "mean": table[mean], "se": table[error]})
    report = Report(f"Sweep of {name}", {"jobs": str(jobs)})
    if table[mean].notna().any():
        ends = table.loc[[table[mean].idxmin(), table[mean].idxmax()]].to_dict("records")
        low, high = (f"{with_error(row[mean], row[error])} in job {row['job']}" for row in ends)
        report.verdict = f"{mean} runs from {low} to {high}."
    report.curves(f"{mean} by {along}", points.sort_values("x"), xlabel=along, ylabel=mean)
    report.table("Jobs", table)
    Result({"jobs": table.to_dict("records")}, table, report, {"sweep.csv": table}).save(root)
    show(table)
    print(f"Report: {root / 'report.html'}")
