"""Given the same CPU time, how much closer to exact Bayes is the default network than the causal one?

The causal network gets a grid of settings, chosen on one set of tasks; both are then scored on another.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import torch
from belief_accuracy import divergences

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se

LENGTHS = (0, 5, 10, 25, 50, 100)
CAUSAL = [
    {
        "lr": lr,
        "batch_size": batch,
        "network_settings": {"context": 100, "arms": 5, "width": width, "depth": 2},
    }
    for lr, batch, width in [(3e-3, 32, 64), (1e-2, 32, 32), (3e-3, 64, 32)]
]


def run(prior, network, settings, seconds):
    torch.set_num_threads(1)
    # Count CPU time.
    with patch("metabelief.training.module.time", SimpleNamespace(monotonic=time.process_time)):
        model = mb.train(prior, network=network, minutes=seconds / 60, progress=False, **settings)
    column = "next_state" if model.space.states > 1 else "kl"
    tuning, reported = (divergences(model, 40, seed, LENGTHS) for seed in (1, 2027))
    by_task = reported.groupby(["behaviour", reported.index])[column].mean()
    return (
        tuning[column].mean(),
        mean_se(by_task),
        reported.groupby("length")[column].mean(),
        model.card["scores"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", default=["hierarchical_bandit", "hierarchical_mdp"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    entrants = [("tabular", {}), *(("causal", settings) for settings in CAUSAL)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {
            prior: [pool.submit(run, prior, *entrant, arguments.seconds) for entrant in entrants]
            for prior in arguments.priors
        }
        for prior, futures in runs.items():
            results = [future.result() for future in futures]
            for (network, settings), (_, (mean, error), _, scores) in zip(entrants, results, strict=True):
                print(
                    f"{prior} {network} {settings}: KL {mean:.2e} ± {error:.1e} after {scores['steps']} steps"
                )
            default, causal = results[0], min(results[1:], key=lambda result: result[0])
            print(f"best causal / default: {causal[1][0] / default[1][0]:.1f}; by length:")
            print((causal[2] / default[2]).round(1).to_dict(), flush=True)


if __name__ == "__main__":
    main()
