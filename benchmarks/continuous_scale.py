"""What do 2,000 observations and a pool of 100,000 cost, through mb.Study and mb.ActiveLearner?"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

import metabelief as mb


def timed(name, job):
    began = time.process_time()
    result = job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name:32} {time.process_time() - began:6.1f} CPU s, peak so far {peak:.2f} GB", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observations", type=int, default=2000)
    parser.add_argument("--pool", type=int, default=100_000)
    options = parser.parse_args()
    rng, seen = np.random.default_rng(0), options.observations
    pool = pd.DataFrame(rng.random((options.pool, 6)), columns=list("abcdef"))
    truth = np.sin(4 * pool.a) + np.cos(3 * pool.b * pool.c) - (pool.d - 0.4) ** 2

    study = mb.Study(candidates=pool, direction="maximize", seed=0)
    timed("Study.tell", lambda: study.tell(pool[:seen], truth[:seen] + 0.05 * rng.normal(size=seen)))
    [trial] = timed("Study.ask", lambda: study.ask(1))
    value = truth[(pool == pd.Series(trial.params)).all(axis=1)].item()
    print(f"  rows truly better than its suggestion: {(truth > value).sum()}")

    labels, learner = pd.qcut(truth, 3, labels=False).to_numpy(), mb.ActiveLearner(pool, classes=range(3))
    timed("ActiveLearner.tell", lambda: learner.tell(range(seen), labels[:seen]))
    timed("ActiveLearner.ask", lambda: learner.ask(1))
    guess = timed("ActiveLearner.predict, the pool", learner.predict)
    print(f"  accuracy: {(guess == labels).mean():.3f}")


if __name__ == "__main__":
    main()
