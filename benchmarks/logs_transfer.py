"""How much do past tasks help to find the best action? Cross-validated scaled regret, beside the peers.

Scaled regret puts a task's best action at 0 and its worst at 1. Each job is one fold of one experiment, for the model
or for the peers, and is kept in --out, so a second run does only what is missing. Design choices were made while
looking at every third task, in sorted order; the table is given both with those tasks and without them.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from logs_peers import BotorchLogEi, FixedOrder, OptunaTpe, one_hot

import metabelief as mb
from metabelief.evaluation.replay import groups, model_player, play
from metabelief.evaluation.replay_players import Even
from metabelief.evaluation.standard_errors import mean_se
from metabelief.logs.log import read_log

SETTINGS = ["algorithm", "learning_rate", "max_depth", "n_estimators", "imputer_strategy"]
REAGENTS = ["base_name", "ligand_name", "additive_id"]
FILES = {
    "oboe": {"task": "dataset", "reward": "error", "action": ["config"], "direction": "minimize"},
    "adaboost": {"task": "task_id", "reward": "predictive_accuracy", "action": SETTINGS},
    "arylation": {"task": "reaction", "reward": "yield", "action": ["ligand_name"]},
    "buchwald_hartwig": {"task": "substrate_id", "reward": "yield", "action": REAGENTS},
}
EXPERIMENTS = {name: name for name in FILES} | {"new_ligand": "buchwald_hartwig"}  # and their files
FOLDS = 5


def past_regrets(past, encoding):
    """A function from candidates to [past tasks, candidates] scaled regrets; a forest fills in untried actions."""
    from sklearn.ensemble import ExtraTreesRegressor

    forests, points = [], one_hot(encoding, past.layout.candidates)
    for task in range(len(past)):
        action, gain = past.action[past.cells(task)], past.moments[past.cells(task), 2]
        scaled = (gain.max() - gain) / (np.ptp(gain) or 1)
        forests.append(
            ExtraTreesRegressor(1 if points.shape[1] == len(points) else 30, random_state=0).fit(
                points[action], scaled
            )
        )
    return lambda candidates: np.stack([forest.predict(one_hot(encoding, candidates)) for forest in forests])


def peers(name, past, encoding, rng):
    """(method, batch, repeats, player for a group)"""
    regrets = past_regrets(past, encoding)

    def fixed(greedy):
        return lambda group: FixedOrder(group.truth.shape, rng, regrets(group.candidates), greedy)

    def botorch(startup):
        return lambda group: BotorchLogEi(
            group.truth.shape, rng, one_hot(encoding, group.candidates), startup
        )

    yield "greedy portfolio", 1, 1, fixed(True)
    yield "order by mean", 1, 1, fixed(False)
    yield "random", 1, 100, lambda group: Even(group.truth.shape, rng)
    if name == "oboe":
        for startup in (3, 10):
            yield (
                f"Optuna TPE, {startup} at random",
                1,
                2,
                lambda group, n=startup: OptunaTpe(group.truth.shape, rng, n),
            )
    elif name != "new_ligand":  # with no past tasks, BoTorch has nothing to lose by that
        for startup in (2, 4):
            yield f"BoTorch, {startup} at random", 1, 1, botorch(startup)
    if name == "buchwald_hartwig":
        yield "plates: BoTorch", 4, 2, botorch(4)


def job(data, out, name, repeat, fold, side):
    path = out / f"{name}-{side}-{repeat}-{fold}.csv"
    if path.exists():
        return
    torch.set_num_threads(1)
    file = EXPERIMENTS[name]
    columns, frame = FILES[file], pd.read_csv(data / f"{file}.csv")
    names = np.sort(frame[columns["task"]].unique())
    held = frame[columns["task"]].isin(np.random.default_rng(100 + repeat).permutation(names)[fold::FOLDS])
    past = frame[~held]
    if name == "new_ligand":  # the folds hide the four ligands in turn
        past = past[past.ligand_name != sorted(frame.ligand_name.unique())[(repeat + fold) % 4]]
    rng, test, seconds = np.random.default_rng([repeat, fold]), read_log(frame[held], **columns), np.nan
    if side == "model":
        start = time.process_time()
        model = mb.train(
            mb.prior_from_logs(past, **columns, seed=repeat), seed=repeat, progress=False, logger="none"
        )
        seconds = time.process_time() - start

        def ours(group):
            return model_player(model, test.layout, group, 20, "best", rng)

        players = [("model", 1, 1, ours)] + [("plates: model", 4, 1, ours)] * (name == "buchwald_hartwig")
    else:
        players = list(
            peers(name, read_log(past, **columns), read_log(frame, **columns).layout.encoding, rng)
        )
    rows = []
    for method, batch, repeats, player in players:
        ends = np.arange(batch, 21 if name == "oboe" or batch > 1 else 11, batch)
        for group in groups(test, False, rng):
            regret = np.mean([play(group, player(group), ends, "best", rng) for _ in range(repeats)], 0)
            regret /= np.ptp(group.truth, axis=1, keepdims=True).clip(1e-12)
            for task, curve in zip(test.names[group.tasks], regret, strict=True):
                tuning = task in names[::3].astype(str)
                kept = [
                    (end, value)
                    for end, value in zip(ends, curve, strict=True)
                    if batch > 1 or end in (5, 10, 20)
                ]
                rows += [(name, method, task, tuning, end, value, seconds) for end, value in kept]
    pd.DataFrame(
        rows, columns=["experiment", "method", "task", "tuning", "trials", "regret", "seconds"]
    ).to_csv(path, index=False)


def show(results):
    for name, part in results.groupby("experiment", sort=False):
        table = part.pivot_table("regret", "task", ["method", "trials"])
        print(f"\n{name}: {len(table)} tasks; at most {part.seconds.max():.0f} CPU seconds of training")
        for method in table.columns.unique("method"):
            own, rival = table[method], "plates: model" if method.startswith("plates") else "model"
            own = own.assign(mean=own.mean(axis=1))
            print(f"  {method:26}", *("{}: {:.4f} ± {:.4f} ".format(n, *mean_se(own[n])) for n in own))
            if method != rival and rival in table:
                gaps = own - table[rival].assign(mean=table[rival].mean(axis=1))
                print(
                    f"  {'  less the model':26}",
                    *("{}: {:+.4f} ± {:.4f}".format(n, *mean_se(gaps[n])) for n in own),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the CSV files")
    parser.add_argument("--out", type=Path, default=Path("runs/logs_transfer"))
    parser.add_argument("--experiments", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--sides", nargs="+", choices=["model", "peers"], default=["model", "peers"])
    parser.add_argument(
        "--repeats", type=int, default=1, help="of five-fold cross-validation, with new folds"
    )
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        jobs = [
            pool.submit(job, args.data, args.out, name, repeat, fold, side)
            for repeat in range(args.repeats)
            for name in args.experiments
            for side in args.sides
            for fold in range(FOLDS)
        ]
        for each in jobs:
            each.result()
    results = pd.concat(pd.read_csv(path, dtype={"task": str}) for path in sorted(args.out.glob("*.csv")))
    print("All tasks")
    show(results)
    print("\nWithout the tasks that design choices were made on")
    show(results[~results.tuning])


if __name__ == "__main__":
    main()
