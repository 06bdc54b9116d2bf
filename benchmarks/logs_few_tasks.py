"""Do a few past tasks help more through a model than through a fixed order, and does more training hurt?

Each draw takes its past tasks at random, and plays up to --tasks of the others by a Study's rules. Design choices were
made on every third task, in sorted order, so those are never played here. Errors are over draws.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from logs_peers import FixedOrder
from logs_transfer import FILES

import metabelief as mb
from metabelief.evaluation.replay import groups, model_player, play
from metabelief.logs.log import read_log

TRIALS = np.array([2, 3, 5])


def regrets(log, player, rng):
    """[trials] scaled regret, averaged over the tasks."""
    (group,) = groups(log, False, rng)
    curves = play(group, player(group), np.arange(1, TRIALS.max() + 1), "best", rng)
    return (curves / np.ptp(group.truth, axis=1, keepdims=True).clip(1e-12)).mean(0)[TRIALS - 1]


def one_draw(frame, columns, size, draw, most, longer):
    """The regrets of the fixed order and of the model; with `longer`, also after four times the training."""
    rng, task, (action,) = np.random.default_rng([size, draw, 1]), frame[columns["task"]], columns["action"]
    names = np.sort(task.unique())
    order = rng.permutation(len(names))
    past = frame[task.isin(names[order[:size]])]
    log = read_log(frame[task.isin(names[order[size:][order[size:] % 3 > 0][:most]])], **columns)
    gains = log.layout.gain(past.pivot(index=columns["task"], columns=action, values=columns["reward"]))
    scaled = gains.rsub(gains.max(axis=1), axis=0).div(np.ptp(gains.to_numpy(), axis=1).clip(1e-12), axis=0)

    def fixed(group):
        return FixedOrder(group.truth.shape, rng, scaled[list(group.candidates[action])].to_numpy(), True)

    prior, found = mb.prior_from_logs(past, **columns, seed=draw), [regrets(log, fixed, rng)]
    for steps in (None, 4 * prior.recipe["steps"])[: 1 + longer]:
        model = mb.train(prior, steps=steps, seed=draw, progress=False, logger="none")
        found.append(
            regrets(
                log,
                lambda group, model=model: model_player(
                    model, log.layout, group, int(TRIALS.max()), "best", rng
                ),
                rng,
            )
        )
    return found


def show(title, ours, theirs):
    """Both are [draws, trials]."""
    ratio = ours.mean(0) / theirs.mean(0)
    error = (ours - ratio * theirs).std(0, ddof=1) / len(ours) ** 0.5 / theirs.mean(0)
    cells = zip(TRIALS, ours.mean(0), theirs.mean(0), ratio - 1, error, strict=True)
    print(
        f"  {title}, {len(ours)} draws:",
        *("{}: {:.3f} against {:.3f}, {:+.0%} ± {:.0%};".format(*cell) for cell in cells),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the CSV files")
    parser.add_argument("--files", nargs="+", choices=["arylation", "oboe"], default=["arylation", "oboe"])
    parser.add_argument("--past", nargs="+", type=int, default=[8, 16], help="numbers of past tasks")
    parser.add_argument("--draws", type=int, default=6)
    parser.add_argument(
        "--longer", type=int, default=1, help="draws that are also trained four times as long"
    )
    parser.add_argument("--tasks", type=int, default=40)
    args = parser.parse_args()
    every, longer = [], []
    for name in args.files:
        frame = pd.read_csv(args.data / f"{name}.csv")
        for size in args.past:
            start = time.process_time()
            draws = [
                one_draw(frame, FILES[name], size, draw, args.tasks, draw < args.longer)
                for draw in range(args.draws)
            ]
            print(f"{name}, {size} past tasks ({time.process_time() - start:.0f} CPU seconds)")
            fixed, model = np.stack([found[:2] for found in draws], 1)
            show("model against fixed order", model, fixed)
            every += [found[1::-1] for found in draws]
            longer += [found[:0:-1] for found in draws[: args.longer]]
    print("All of the above")
    show("model against fixed order", *np.stack(every, 1))
    if len(longer) > 1:
        show("four times the training against the default", *np.stack(longer, 1))


if __name__ == "__main__":
    main()
