"""How much of the exact belief's gain over random play does a planner keep with the learned belief?

python benchmarks/learned_planning.py --tasks 2000 [PRIOR ...]
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se

PRIORS = [
    "bernoulli_bandit",
    "gaussian_bandit",
    "gaussian_bandit_unknown_variance",
    "hierarchical_bandit",
    "click_bandit",
    "dirichlet_mdp",
    "hierarchical_mdp",
    "clue_bandit",
    "tied_chain",
    "sparse_mdp",
]


def regrets(prior: Any, **settings: Any) -> np.ndarray:
    """[tasks] regret, in its least noisy form. One seed gives every run the same tasks."""
    table = mb.plan(prior, **settings).tables["tasks.csv"]
    return table.get("expected_regret", table["regret"]).to_numpy()


def ratio(top: np.ndarray, bottom: np.ndarray) -> tuple[float, float]:
    """The ratio of two paired means, and its standard error by the delta method."""
    value = top.mean() / bottom.mean()
    return value, float(mean_se(top - value * bottom)[1] / abs(bottom.mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", default=PRIORS, help="each needs a shipped model")
    parser.add_argument("--planner", default="auto")
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--horizon", type=int, default=100, help="where the prior's own is longer")
    parser.add_argument("--block", type=int, default=1, help="pulls a step, in a bandit")
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    rows = []
    for name in given.priors:
        horizon = min(mb.prior(name).problem().horizon, given.horizon)
        shared = {"tasks": given.tasks, "seed": given.seed, "horizon": horizon, "block": given.block}
        random = regrets(name, belief="exact", planner="random", **shared)
        exact, learned = (
            random - regrets(name, belief=belief, planner=given.planner, **shared)
            for belief in ("exact", "learned")
        )
        kept, error = ratio(learned, exact)
        gains = {"exact gain": exact.mean(), "learned gain": learned.mean()}
        rows.append({"prior": name, "horizon": horizon, **gains, "kept %": 100 * kept, "se": 100 * error})
        print(rows[-1], flush=True)
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
