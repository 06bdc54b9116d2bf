"""Does a model of the first 75% of Upworthy's headline tests lose fewer clicks on the last 25%?

Each arm's observed rate is taken as true, and a test gets 10,000 impressions: in 100 rounds on one arm each, or in
five splits. The peer is MABWiser's Thompson sampling with Beta(1,1).
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from logs_peers import MabwiserThompson
from scipy.stats import betabinom

import metabelief as mb
from metabelief.evaluation.replay import groups, model_player, play
from metabelief.evaluation.replay_players import PlainThompson
from metabelief.evaluation.standard_errors import mean_se
from metabelief.logs.layout import Layout
from metabelief.logs.log import read_log
from metabelief.logs.regression import fit_effects

COLUMNS = {"task": "test_id", "arm": "arm", "reward": "clicks", "count": "impressions", "time": "date"}
BUDGET, NOISE_DRAWS = 10_000, 10


class QuickThompson(PlainThompson):
    """MABWiser's rule on all tests at once."""

    def __init__(self, shape, rng, whole):
        super().__init__(shape, rng, None)
        self.whole = whole

    def next(self, size, remaining):
        return size * super().next(1, remaining) if self.whole else super().next(size, remaining)


def coverage(model, log, rng):
    """[tests] the share of a test's arms whose clicks, given the other arms, fall in the central 90%."""
    covered = np.zeros(len(log))
    for size in np.unique(log.sizes):
        tasks = np.flatnonzero(log.sizes == size)
        shown, _, rate, _ = np.moveaxis(log.padded(tasks, size)[1], -1, 0)
        clicks, arms = (shown * rate).round(), np.broadcast_to(np.arange(size), shown.shape)
        for arm in range(size):
            belief = model.belief(tasks=len(tasks), actions=int(size))
            mixture = belief.update(
                action=arms, reward=clicks * (arms != arm), count=shown * (arms != arm)
            ).mixture
            failures, successes = mixture.rewards.params.expand(len(tasks), size, -1, -1)[:, arm].numpy().T
            below = np.zeros((2, len(tasks)))
            for task, weight in enumerate(mixture.log_weight.exp().numpy()):
                counts = np.arange(clicks[task, arm] + 1)[:, None]
                chances = (
                    betabinom.pmf(counts, shown[task, arm], successes[:, task], failures[:, task]) @ weight
                )
                below[:, task] = chances[:-1].sum(), chances[-1]
            covered[tasks] += (np.abs(below[0] + rng.random(len(tasks)) * below[1] - 0.5) <= 0.45) / size
    return covered


def lost(log, player, batch, repeats, rng):
    """[tests] clicks lost, averaged over `repeats` runs."""
    total, runs = np.zeros(len(log)), np.tile(np.arange(len(log)), repeats)
    for group in groups(log.take(runs), True, rng):
        np.add.at(
            total,
            runs[group.tasks],
            play(group, player(group), np.arange(batch, BUDGET + 1, batch), "total", rng)[:, -1],
        )
    return total / repeats


def compare(title, ours, peer, name):
    ratio = ours.mean() / peer.mean()
    print(
        "{}: clicks lost a test: model {:.2f} ± {:.2f}, {} {:.2f} ± {:.2f}; {:.1%} ± {:.1%} fewer".format(
            title,
            *mean_se(ours),
            name,
            *mean_se(peer),
            1 - ratio,
            mean_se(ours - ratio * peer)[1] / peer.mean(),
        ),
        flush=True,
    )


def headlines(model, past, later, repeats, rng):
    """Beside `model`, in five splits: one that is given the headlines, and ones that are given noise."""

    def splits(model, frame):
        log = read_log(frame, **COLUMNS, features=Layout.of(model).features)
        return lost(
            log,
            lambda group: model_player(model, log.layout, group, BUDGET, "total", rng),
            BUDGET // 5,
            repeats,
            rng,
        )

    without, start = splits(model, later), time.process_time()
    prior = mb.prior_from_logs(past, **COLUMNS, features="headline")
    described = mb.train(prior, progress=False, logger="none")
    print(
        f"With headlines, trained in {time.process_time() - start:.0f} CPU seconds.", prior.verdict(described)
    )
    compare("five splits, with headlines", splits(described, later), without, "without")

    # Features that get no effect leave the prior, and so the model, exactly as it is without them.
    used = 0
    for _ in range(NOISE_DRAWS):
        noise = {
            "headline": rng.permutation(past.headline),
            "x": rng.random(len(past)),
            "c": rng.choice(list("abcde"), len(past)),
        }
        log = read_log(past.assign(**noise), **COLUMNS, features=list(noise))
        used += fit_effects(log, prior.split.training)[1].any()
    print(
        f"Shuffled headlines, a random number and a random category got an effect in {used} of {NOISE_DRAWS} draws"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds upworthy.csv")
    parser.add_argument("--model", help="a model of the first 75%%, in place of training one")
    parser.add_argument(
        "--repeats", type=int, default=4, help="runs of each test; five splits get five times as many"
    )
    parser.add_argument(
        "--share", type=float, default=1.0, help="use only this earliest share of the tests, to tune"
    )
    parser.add_argument("--headlines", action="store_true", help="measure what the headlines add, instead")
    parser.add_argument(
        "--quick", action="store_true", help="Thompson sampling in NumPy, in place of MABWiser's"
    )
    args = parser.parse_args()
    frame, rng = pd.read_csv(args.data / "upworthy.csv"), np.random.default_rng(0)
    tests = frame.groupby("test_id").date.min().sort_values(kind="stable").index
    first, last = np.split(
        tests.to_numpy()[: round(args.share * len(tests))], [int(0.75 * args.share * len(tests))]
    )
    start = time.process_time()
    if args.model:
        model = mb.load(args.model)
    else:
        model = mb.train(
            mb.prior_from_logs(frame[frame.test_id.isin(first)], **COLUMNS), progress=False, logger="none"
        )
    log = read_log(frame[frame.test_id.isin(last)], **COLUMNS)
    print(
        f"{len(first):,} tests trained on in {time.process_time() - start:.0f} CPU seconds; {len(log):,} replayed"
    )
    if args.headlines:
        headlines(model, *(frame[frame.test_id.isin(part)] for part in (first, last)), 5 * args.repeats, rng)
        return
    print("90% intervals cover {:.1%} ± {:.1%}".format(*mean_se(coverage(model, log, rng))), flush=True)
    for title, batch, whole in (("five splits", BUDGET // 5, False), ("100 rounds", 100, True)):
        repeats = args.repeats * (1 if whole else 5)
        ours = lost(
            log,
            lambda group, whole=whole: model_player(
                model, log.layout, group, BUDGET, "total", rng, whole=whole
            ),
            batch,
            repeats,
            rng,
        )
        peer = lost(
            log,
            lambda group, whole=whole: (QuickThompson if args.quick else MabwiserThompson)(
                group.truth.shape, rng, whole
            ),
            batch,
            repeats,
            rng,
        )
        compare(title, ours, peer, "Thompson")


if __name__ == "__main__":
    main()
