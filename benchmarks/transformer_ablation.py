"""What does the transformer add to network=tabular and network=features? Each trains with and without it, equally long.

Without it, `tabular` is a learned mixture of conjugate priors, and `features` a fixed ensemble of Gaussian processes.
"""

import argparse
import time
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from belief_accuracy import divergences
from continuous_beliefs import batches, log_likelihood

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se


def finite_gaps(model):
    """Each task's KL from the exact predictive, averaged over lengths."""
    found = divergences(model, 40, 2027, (0, 5, 25, 100, 10_000))
    column = "next_state" if model.space.states > 1 else "kl"
    return found.groupby(["behaviour", found.index])[column].mean()


def function_gaps(model):
    """Nats below the exact predictive, on batches of four tasks."""
    prior = mb.prior("gp_rbf_1d")
    exact, learned = prior.exact_belief(), model.belief()
    return [
        log_likelihood(exact, *batch) - log_likelihood(learned, *batch)
        for batch in batches(prior, 32, 4, np.random.default_rng(2027))
    ]


PRIORS = {
    "hierarchical_bandit": ({"depth": 0}, finite_gaps),
    "hierarchical_mdp": ({"depth": 0}, finite_gaps),
    "gp_rbf_1d": ({"layers": 0}, function_gaps),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", default=list(PRIORS))
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time")
    options = parser.parse_args()
    for prior in options.priors:
        off, gaps = PRIORS[prior]
        for settings in ({}, off):
            with patch("metabelief.training.module.time", SimpleNamespace(monotonic=time.process_time)):
                model = mb.train(
                    prior, network_settings=settings, minutes=options.seconds / 60, progress=False
                )
            mean, error = mean_se(gaps(model))
            print(
                f"{prior} {settings}: {mean:.2e} ± {error:.1e} after {model.card['scores']['steps']} steps",
                flush=True,
            )
