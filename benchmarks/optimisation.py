"""How close to the optimum does mb.Study get in 40 trials, and at what cost, beside BoTorch and Optuna?

Every method starts from the same 5 random points and meets the same noise. Regret is that of the point it would
recommend: the tried point with the best posterior mean, or the best outcome where there is no noise or no
posterior. Each run is appended to --runs, and runs that are already there are not repeated.
"""

import argparse
import multiprocessing
import time
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
from botorch import fit_gpytorch_mll, test_functions
from botorch.acquisition import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import metabelief as mb

TRIALS, RANDOM, NOISE = 40, 5, 0.05  # the noise's sd is this share of the function's
FUNCTIONS = {
    "report": [
        "Branin",
        "SixHumpCamel",
        "Hartmann-3",
        "Rosenbrock-3",
        "Levy-4",
        "Ackley-5",
        "Hartmann-6",
        "Cosine8",
    ],
    "tune": [
        "Beale",
        "HolderTable",
        "DixonPrice-3",
        "Michalewicz-5",
        "Powell-4",
        "StyblinskiTang-4",
        "Griewank-6",
    ],
}
TABLES = {"crossed_barrel": 1, "perovskite": -1}  # the sign that makes the last column a gain


@dataclass
class Task:
    """Something to maximise over the unit cube, or over the rows of `table`."""

    inputs: int
    value: object  # of a point, or of a row's number
    observe: object
    best: float
    floor: float  # added to regrets, so that zero has a logarithm: 1e-4, or half the gap between the two best rows
    noisy: bool
    table: np.ndarray | None = None


@cache
def make_task(name, data):
    if name in TABLES:
        frame = pd.read_csv(Path(data) / f"{name}.csv")
        groups = (TABLES[name] * frame.iloc[:, -1]).groupby([frame[column] for column in frame.columns[:-1]])
        means, repeats = groups.mean(), [group.to_numpy() for _, group in groups]
        table = means.index.to_frame().to_numpy(float)
        second, best = np.sort(means)[-2:]
        table = (table - table.min(0)) / np.ptp(table, axis=0)
        return Task(
            table.shape[1],
            means.iloc.__getitem__,
            lambda row, rng: rng.choice(repeats[row]),
            best,
            (best - second) / 2,
            True,
            table,
        )
    family, *size = name.removesuffix(" noisy").split("-")
    function = getattr(test_functions, family)(**({"dim": int(size[0])} if size else {}))
    sign, (low, high) = -1 if function.is_minimization_problem else 1, function.bounds

    def value(point):
        return sign * function.evaluate_true(torch.lerp(low, high, torch.as_tensor(point))).numpy()

    sd = value(np.random.default_rng(0).random((10_000, function.dim))).std()
    noise = NOISE * sd * name.endswith(" noisy")
    return Task(
        function.dim,
        value,
        lambda point, rng: value(point) + noise * rng.normal(),
        sign * function.optimal_value,
        1e-4,
        noise > 0,
    )


class Ours:
    def __init__(self, task, seed, options):
        self.task, self.names, self.tried = task, [f"x{index}" for index in range(task.inputs)], []
        settings = {
            "direction": "maximize",
            "budget": TRIALS,
            "seed": seed,
            "model": options.model,
            "planner": options.planner,
        }
        if task.table is None:
            self.study = mb.Study(space={name: mb.Real(0, 1) for name in self.names}, **settings)
        else:
            self.study = mb.Study(candidates=pd.DataFrame(task.table, columns=self.names), **settings)
        self.trial = None

    def ask(self, open_rows):
        [self.trial] = self.study.ask(1)
        return np.array([self.trial.params[name] for name in self.names])

    def tell(self, point, outcome):
        self.study.tell(self.trial or dict(zip(self.names, point.tolist(), strict=True)), outcome)
        self.tried.append(point)

    def recommend(self):
        params = self.study.best().params
        return np.square(np.array(self.tried) - [params[name] for name in self.names]).sum(1).argmin()


class BoTorch:
    """SingleTaskGP with its default priors, fitted afresh each time, and LogEI over the best posterior mean."""

    def __init__(self, task, seed, options):
        torch.manual_seed(seed)
        self.task, self.points, self.outcomes = task, [], []

    def _fit(self):
        points = torch.tensor(np.array(self.points))
        model = SingleTaskGP(points, torch.tensor(self.outcomes)[:, None].double())
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model, model.posterior(points).mean[:, 0].detach()

    def ask(self, open_rows):
        model, means = self._fit()
        rule = LogExpectedImprovement(model, best_f=means.max() if self.task.noisy else max(self.outcomes))
        if open_rows is not None:
            return open_rows[rule(torch.tensor(open_rows)[:, None]).argmax()]
        box = torch.tensor([[0.0], [1.0]]).double().expand(-1, self.task.inputs)
        return optimize_acqf(rule, box, q=1, num_restarts=10, raw_samples=512)[0][0].numpy()

    def tell(self, point, outcome):
        self.points.append(point)
        self.outcomes.append(outcome)

    def recommend(self):
        return int(self._fit()[1].argmax())


class Tpe:
    """Multivariate TPE. On a table it is given the open row nearest to what it asks for."""

    def __init__(self, task, seed, options):
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM, multivariate=True)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.space = {
            f"x{index}": optuna.distributions.FloatDistribution(0, 1) for index in range(task.inputs)
        }

    def ask(self, open_rows):
        trial = self.study.ask(self.space)
        # `tell` adds the point that was really tried.
        self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return np.array([trial.params[name] for name in self.space])

    def tell(self, point, outcome):
        params = dict(zip(self.space, point.tolist(), strict=True))
        self.study.add_trial(optuna.create_trial(params=params, distributions=self.space, value=outcome))

    def recommend(self):
        return np.argmax([trial.value for trial in self.study.trials if trial.value is not None])


METHODS = {"metabelief": Ours, "BoTorch": BoTorch, "TPE": Tpe}


def run(job):
    name, method, seed, options = job
    task, rng = make_task(name, options.data), np.random.default_rng(seed)
    optimiser, values, outcomes, seconds = METHODS[method](task, seed, options), [], [], []
    free = None if task.table is None else np.ones(len(task.table), bool)
    starts = rng.random((RANDOM, task.inputs)) if free is None else rng.permutation(task.table)[:RANDOM]
    for trial in range(TRIALS):
        began = time.process_time()
        point = starts[trial] if trial < RANDOM else optimiser.ask(None if free is None else task.table[free])
        asking, place = time.process_time() - began, point
        if free is not None:
            place = np.flatnonzero(free)[np.square(task.table[free] - point).sum(1).argmin()]
            point, free[place] = task.table[place], False
        values.append(float(task.value(place)))
        outcomes.append(float(task.observe(place, rng)))
        began = time.process_time()
        optimiser.tell(point, outcomes[-1])
        seconds.append(asking + time.process_time() - began)
    chosen = optimiser.recommend() if task.noisy else np.argmax(outcomes)
    return {
        "problem": name,
        "method": method,
        "seed": seed,
        "regret": max(task.best - values[chosen], 0),
        "regret_of_best_tried": max(task.best - max(values), 0),
        "floor": task.floor,
        "ms": 1e3 * np.mean(seconds[RANDOM:]),
        "sitting": options.sitting,
    }


def summarise(runs):
    runs = runs.assign(log=np.log(runs.regret + runs.floor))
    logs = runs.pivot_table(index=["problem", "seed"], columns="method", values="log", sort=False).dropna()
    by_problem = logs.groupby("problem", sort=False)
    table = np.exp(by_problem.mean()).assign(seeds=by_problem.size())
    for peer in logs.columns.drop("metabelief") if "metabelief" in logs else []:
        gaps = (logs["metabelief"] - logs[peer]).groupby("problem", sort=False)
        table[f"ours/{peer}"], table[f"± log, {peer}"] = np.exp(gaps.mean()), gaps.sem()
        kinds = np.where(
            table.index.isin(TABLES),
            "tables",
            np.where(table.index.str.endswith("noisy"), "noisy", "noise-free"),
        )
        for kind in ["all", *np.unique(kinds)]:
            mine = (kinds == kind) | (kind == "all")
            ratio, error = (
                np.exp(gaps.mean()[mine].mean()),
                np.sqrt((gaps.sem()[mine] ** 2).sum()) / mine.sum(),
            )
            print(f"regret, ours / {peer}, {kind}: {ratio:.3f} ± {ratio * error:.3f}")
        means = (
            runs.pivot_table(index="problem", columns="method", values="regret")
            + runs.groupby("problem")[["floor"]].first().to_numpy()
        )
        print(
            f"  with arithmetic means over seeds: {np.exp(np.log(means['metabelief'] / means[peer]).mean()):.3f}"
        )
    print(f"\nGeometric mean regret after {TRIALS} trials\n{table.to_string(float_format='{:.3g}'.format)}")
    together = (
        runs[runs.sitting == runs.sitting.max()]
        .pivot_table(index=["problem", "seed"], columns="method", values="ms")
        .dropna()
    )
    print(f"\nCPU ms a suggestion, over the {len(together)} runs that every method made in the last sitting")
    print(together.agg(["mean", "sem"]).round(1).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder with crossed_barrel.csv and perovskite.csv")
    parser.add_argument("--runs", type=Path, default=Path("runs/optimisation.csv"))
    parser.add_argument(
        "--set", choices=FUNCTIONS, default="report", help="defaults were chosen on 'tune' only"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--problems", nargs="+", help="only these, such as perovskite or 'Branin noisy'")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--model", default="functions")
    parser.add_argument("--planner")
    options = parser.parse_args()
    options.sitting = int(time.time())
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)

    names = [name + noise for noise in ("", " noisy") for name in FUNCTIONS[options.set]]
    names += list(TABLES) if options.data and options.set == "report" else []
    names = options.problems or names
    options.runs.parent.mkdir(parents=True, exist_ok=True)
    done = (
        set(pd.read_csv(options.runs).iloc[:, :3].itertuples(index=False)) if options.runs.exists() else set()
    )
    jobs = [
        (name, method, seed) for seed in range(options.seeds) for name in names for method in options.methods
    ]
    with multiprocessing.get_context("fork").Pool(options.workers) as pool:
        for result in pool.imap_unordered(run, [(*job, options) for job in jobs if job not in done]):
            pd.DataFrame([result]).to_csv(
                options.runs, mode="a", header=not options.runs.exists(), index=False
            )
    summarise(pd.read_csv(options.runs))


if __name__ == "__main__":
    main()
