"""Make an example log of past tasks, and the first results of a new one.

python data_gen/example_logs.py ab|tuning|lab|shop past.csv so_far.csv
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from metabelief.core.sheets import write_table


def ab(tasks: int, rng: np.random.Generator) -> pd.DataFrame:
    """A/B tests of two to five variants, with click rates near 3% that differ by about a quarter."""
    test = np.arange(tasks).repeat(rng.integers(2, 6, tasks))
    rate = rng.lognormal(-3.5, 0.5, tasks)[test] * rng.lognormal(0, 0.25, len(test))
    views = rng.integers(1000, 4000, tasks)[test]
    frame = pd.DataFrame({"test": test, "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(test, "D")})
    variant = np.array(list("ABCDE"))[frame.groupby("test").cumcount()]
    return frame.assign(variant=variant, views=views, clicks=rng.binomial(views, rate))


def tuning(tasks: int, rng: np.random.Generator) -> pd.DataFrame:
    """Random searches of 30 runs. Every data set has its own best rate and depth, not far from the others'."""
    data_set = np.arange(tasks).repeat(30)
    size = len(data_set)
    rate, depth, adam = 10 ** rng.uniform(-5, 0, size), rng.integers(1, 9, size), rng.random(size) < 0.5
    best_rate, best_depth = rng.normal([-2, 4], [0.4, 1], (tasks, 2))[data_set].T
    miss = (np.log10(rate) + adam - best_rate) ** 2 / 3 + (depth - best_depth) ** 2 / 20 + 0.1 * ~adam
    error = rng.uniform(0.05, 0.3, tasks)[data_set] * (1 + np.tanh(miss) + rng.normal(0, 0.01, size))
    settings = {"rate": rate.round(7), "depth": depth, "optimiser": np.where(adam, "adam", "sgd")}
    return pd.DataFrame({"data_set": data_set, **settings, "error": error.round(4)})


def lab(tasks: int, rng: np.random.Generator) -> pd.DataFrame:
    """Screens of six ligands in four solvents. Bulky substrates favour other ligands than small ones do."""
    ligands, solvents = (
        ["BINAP", "dppf", "PCy3", "PPh3", "SPhos", "XPhos"],
        ["DMF", "dioxane", "THF", "toluene"],
    )
    bulk = rng.normal(0, 1, (tasks, 1))
    by_ligand = np.array([0, 0.4, -0.5, -1.5, 0.8, 0.6]) + bulk * [-0.8, -0.5, 0.9, 0, -0.3, 0.7]
    by_solvent = rng.normal([-0.6, 0.4, 0, 0.3], 0.4, (tasks, 4))
    logit = rng.normal(-0.5, 0.7, (tasks, 1, 1)) + by_ligand[..., None] + by_solvent[:, None]
    rows = itertools.product([f"S{task + 1}" for task in range(tasks)], ligands, solvents)
    frame = pd.DataFrame(rows, columns=["substrate", "ligand", "solvent"])
    return frame.assign(**{"yield": (100 / (1 + np.exp(-rng.normal(logit, 0.2)))).round(1).ravel()})


def shop(tasks: int, rng: np.random.Generator) -> pd.DataFrame:
    """Forty days of prices. Each shop has its own trade and its own customers' thrift; sun and dear rivals help."""
    shop, day = np.divmod(np.arange(tasks * 40), 40)
    sun, (price, rival) = rng.random(len(day)) < 0.5, rng.uniform(2, 4, (2, len(day))).round(1)
    trade, thrift = rng.normal([3, 0.8], [0.4, 0.2], (tasks, 2))[shop].T
    sold = rng.poisson(np.exp(trade + 0.4 * sun - thrift * (price - 3) + 0.3 * (rival - 3)))
    known = {"weather": np.where(sun, "sun", "rain"), "rival_price": rival}
    return pd.DataFrame(
        {"shop": shop, "day": day, **known, "price": price, "profit": (sold * (price - 1.5)).round(2)}
    )


# Each kind's maker, its past tasks and the rows so far.
KINDS = {"shop": (shop, 100, 10), "ab": (ab, 200, 5), "tuning": (tuning, 30, 3), "lab": (lab, 20, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("past", type=Path)
    parser.add_argument("so_far", type=Path, nargs="?")
    parser.add_argument("--tasks", type=int, help="past tasks")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    (make, tasks, rows), rng = KINDS[args.kind], np.random.default_rng(args.seed)
    frame = make((args.tasks or tasks) + 1, rng)
    new = frame.iloc[:, 0] == frame.iloc[-1, 0]
    write_table(frame[~new], args.past)
    if args.so_far:
        write_table(frame[new].sample(min(rows, new.sum()), random_state=rng).sort_index(), args.so_far)


if __name__ == "__main__":
    main()
