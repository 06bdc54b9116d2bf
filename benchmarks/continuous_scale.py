"""What do long histories, large batches and large tables cost, through mb.Study and mb.ActiveLearner?"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

import metabelief as mb

NOISE = 0.05


def truth(rows):
    return np.sin(4 * rows.a) + np.cos(3 * rows.b * rows.c) - (rows.d - 0.4) ** 2  # at most 2


def timed(name, job):
    began = time.process_time()
    result = job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name:44} {time.process_time() - began:6.2f} CPU s, peak so far {peak:.2f} GB", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--results", type=int, default=4996, help="with four pending, the most that a study holds"
    )
    parser.add_argument("--labels", type=int, default=2000)
    parser.add_argument("--pool", type=int, default=100_000)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    pool = pd.DataFrame(rng.random((options.pool, 6)), columns=list("abcdef"))
    values = truth(pool)
    outcomes = values + NOISE * rng.normal(size=len(pool))

    def study(results, candidates=None):
        space = None if candidates else dict.fromkeys(pool, mb.Real(0, 1))
        made = mb.Study(space=space, candidates=candidates and pool[:candidates], direction="maximize")
        made.tell(pool[:results], outcomes[:results])
        return made

    def suggest(n, results):
        made = study(results)
        trials = timed(f"ask({n}) on {results:,} results", lambda: made.ask(n))
        print(
            f"  regret of the best of them: {2 - truth(pd.DataFrame([t.params for t in trials])).max():.4f}"
        )

    study(10).ask()  # first calls load libraries
    suggest(96, 20)
    labels, learner = pd.qcut(values, 3, labels=False).to_numpy(), mb.ActiveLearner(pool, classes=range(3))
    learner.tell(range(options.labels), labels[: options.labels])
    timed(f"ActiveLearner.ask on {options.labels:,} labels", learner.ask)
    print(
        f"  accuracy: {(timed(f'predict on a pool of {len(pool):,}', learner.predict) == labels).mean():.3f}"
    )
    timed("summary() of 10,000 candidates", study(30, 10_000).summary)
    suggest(4, options.results)
    summary, known = (
        timed(f"summary() of {options.results:,} results", study(options.results).summary),
        values[: options.results],
    )
    error, covered = (
        (summary["mean"] - known).pow(2).mean() ** 0.5,
        known.between(summary["low"], summary["high"]).mean(),
    )
    print(f"  root mean square error {error:.4f}; 90% intervals cover {covered:.0%}")


if __name__ == "__main__":
    main()
