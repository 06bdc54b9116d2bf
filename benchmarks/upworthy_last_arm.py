"""On real A/B tests, how much do a test's other arms say about its last one?

Shipped `click_bandit` sees all but the last arm and scores that arm's clicks. The baseline is the single Beta
prior that fits the scored arms best. Data: the Upworthy Research Archive (Matias, Munger, Aubin Le Quere and
Ebersole, 2021; CC BY 4.0).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se


def last_arm(belief, clicks, views):
    """[tests] the log-probability of the last arm's clicks, from arrays [tests, arms]."""
    arms = np.broadcast_to(np.arange(clicks.shape[1]), clicks.shape)
    belief = belief.update(action=arms[:, :-1], reward=clicks[:, :-1], count=views[:, :-1])
    sequence = belief.log_prob(action=arms[:, -1:], reward=clicks[:, -1:], count=views[:, -1:]).numpy()
    k, n = clicks[:, -1], views[:, -1]
    return sequence + special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds upworthy.csv")
    parser.add_argument("--model", default="click_bandit")
    arguments = parser.parse_args()
    rows = pd.read_csv(arguments.data / "upworthy.csv").sort_values(["test_id", "arm"])
    makers = {"learned": mb.load(arguments.model).belief, "exact": mb.prior("click_bandit").exact_belief}
    scores, last = {name: [] for name in makers}, []
    for arms, group in rows.groupby(rows.groupby("test_id")["arm"].transform("size")):
        table = group[["clicks", "impressions"]].to_numpy().reshape(-1, arms, 2)
        for part in np.array_split(table, -(-len(table) // 100)):
            last.append(part[:, -1])
            for name, make in makers.items():
                scores[name].append(
                    last_arm(make(tasks=len(part), actions=int(arms)), part[..., 0], part[..., 1])
                )
    clicks, views = np.concatenate(last).T
    fit = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(clicks, views, *np.exp(logs)).mean(),
        [0.0, 4.0],
        method="Nelder-Mead",
    )
    baseline = stats.betabinom.logpmf(clicks, views, *np.exp(fit.x))
    print(
        f"{len(clicks):,} tests; the best single prior is Beta({np.exp(fit.x[0]):.2f}, {np.exp(fit.x[1]):.1f})"
    )
    for name, parts in scores.items():
        print(
            "{}: {:.3f} ± {:.3f} nats a test better".format(name, *mean_se(np.concatenate(parts) - baseline))
        )
    gap = np.concatenate(scores["learned"]) - np.concatenate(scores["exact"])
    print("learned − exact: {:.4f} ± {:.4f}".format(*mean_se(gap)))


if __name__ == "__main__":
    main()
