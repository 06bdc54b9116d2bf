"""Are intervals and p_best honest on outcomes of many shapes, with drift, and with traffic split by `allocate`?

The peer is the t interval, on the same samples. Parts run by name: intervals, identical, drift, priors and rows.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import metabelief as mb
from metabelief.evaluation.replay_players import Bandits

ROWS = (10, 30, 100, 1000, 10_000)
BATCH = 20_000


def choice(values, chances):
    return stats.rv_discrete(values=(values, chances))


@dataclass
class Mixed:
    """`rare` with the given chance, and otherwise `usual`."""

    usual: object
    rare: object
    chance: float

    def mean(self):
        return (1 - self.chance) * self.usual.mean() + self.chance * self.rare.mean()

    def rvs(self, size, random_state):
        usual, rare = (part.rvs(size=size, random_state=random_state) for part in (self.usual, self.rare))
        return np.where(random_state.random(size) < self.chance, rare, usual)


ZERO = choice([0], [1])
DESIGNED = {  # near members of the shipped models' priors
    "normal": stats.norm(10, 2),
    "lognormal": stats.lognorm(1),
    "exponential": stats.expon(),
    "revenue: 90% zeros": Mixed(ZERO, stats.lognorm(1, scale=40), 0.1),
    "a rare large loss": Mixed(stats.norm(1, 0.3), stats.norm(-8, 1), 0.05),
    "successes at 30%": stats.bernoulli(0.3),
    "successes at 1%": stats.bernoulli(0.01),
}
OTHERS = {  # in no prior; only the three prices were looked at while the models were designed
    "negative binomial counts": stats.nbinom(0.7, 0.1),
    "two humps": Mixed(stats.norm(20, 2), stats.norm(70, 8), 0.3),
    "Weibull, shape 0.6": stats.weibull_min(0.6),
    "log-logistic, shape 2.5": stats.fisk(2.5),
    "Laplace about 0": stats.laplace(),
    "scores from 0 to 10": choice(range(11), np.array([8, 1, 1, 1, 2, 6, 5, 11, 19, 16, 30]) / 100),
    "three prices, 85% zeros": choice([0, 10, 25, 200], [0.85, 0.1, 0.04, 0.01]),
    "U-shaped, near a million": stats.beta(0.4, 0.4, loc=1e6),
}


def summaries(samples, rng, model):
    """Of [runs, arms, rows]: means, [2, runs, arms] ends and p_best, as a Study gives them, but in one batch."""
    runs, arms, rows = samples.shape
    model = mb.load("rate_bandit" if np.isin(samples, (0, 1)).all() else model)
    action = np.broadcast_to(np.arange(arms).repeat(rows), (runs, arms * rows))
    belief = model.belief(tasks=runs, actions=arms).update(action=action, reward=samples.reshape(runs, -1))
    worlds = belief.sample_worlds(1000, seed=rng).mean_reward[:, :, 0].numpy()
    wins = worlds == worlds.max(-1, keepdims=True)
    mean = belief.predict(action=np.arange(arms)).reward.mean.numpy()
    return mean, np.quantile(worlds, [0.05, 0.95], axis=1), (wins / wins.sum(-1, keepdims=True)).mean(1)


def intervals(args, rng):
    """Two arms of one law. Each cell: our coverage, the t interval's, and the ratio of mean widths."""
    table, sure, outside = {}, {}, 0
    for name, law in (DESIGNED | OTHERS).items():
        for rows in (1, *ROWS):
            runs = args.runs // (3 if rows > 1000 else 1)
            samples = law.rvs(size=(runs, 2, rows), random_state=rng).astype(float)
            mean, (low, high), best = summaries(samples, rng, args.model)
            sure.setdefault(rows, {})[name] = (best.max(-1) > 0.95).mean()
            if rows == 1:
                continue
            outside += ((mean < low) | (mean > high)).sum()
            half = stats.t.ppf(0.95, rows - 1) * stats.sem(samples, -1)
            ours = ((low <= law.mean()) & (law.mean() <= high)).mean()
            theirs = (abs(samples.mean(-1) - law.mean()) <= half).mean()
            ratio = (high - low).mean() / (2 * half.mean())
            missed = "*" * bool(ours < min(0.85, theirs) or (rows >= 100 and ratio > 1.3))
            table.setdefault(rows, {})[name] = f"{100 * ours:.0f} / {100 * theirs:.0f}, {ratio:.2f}{missed}"
    print(pd.DataFrame(table).to_string(), f"\nmeans outside their intervals: {outside}")
    print("share of runs in which an arm passes p_best 0.95\n", pd.DataFrame(sure).round(3).to_string())


def share(name, flags):
    print(f"{name}: {np.mean(flags):.1%} ± {stats.sem(flags):.1%}", flush=True)


def experiments(args, rng, model, rates, drift, objective="total"):
    """[studies] the second arm's p_best after ten batches split by `allocate`, by a Study's rules in one batch."""
    player = Bandits(mb.load(model).belief(tasks=args.studies, actions=2), np.arange(2), objective, rng)
    for remaining in range(10 * BATCH, 0, -BATCH):
        pulls = player.next(BATCH, remaining)
        total = sales = rng.binomial(pulls, rates * rng.lognormal(0, drift, (args.studies, 1)))
        if model == "amount_bandit":
            cell = np.arange(sales.size).repeat(sales.ravel())
            total = np.bincount(cell, rng.lognormal(3, 1, len(cell)), sales.size).reshape(sales.shape)
        player.tell(pulls, total)
    return player.belief.sample_worlds(1000, seed=rng).mean_reward[:, :, 0].numpy().argmax(-1).mean(1)


def identical(args, rng):
    for model in ("rate_bandit", "click_bandit", "amount_bandit"):
        for drift, objective in ((0, "total"), (0.2, "total"), (0.2, "best")):
            second = experiments(args, rng, model, [0.03, 0.03], drift, objective)
            share(f"{model}, drift {drift}, objective {objective}", abs(second - 0.5) > 0.45)


def drift(args, rng):
    second = experiments(args, rng, "click_bandit", [0.03, 0.0315], 0.2)
    share("the worse arm passes p_best 0.95", second < 0.05)


class Sales(mb.Prior):
    space = mb.Tabular(actions=3, rewards="real")

    def sample_tasks(self, n, rng):
        return rng.normal(3, 0.7, (n, 3))

    def means(self, tasks):
        return 0.1 * np.exp(tasks + 0.5)

    def step(self, tasks, state, action, rng):
        return rng.lognormal(tasks[np.arange(len(action)), action]) * (rng.random(len(action)) < 0.1), state

    def possible(self, rewards):
        return rewards >= 0


class Counts(Sales):
    def sample_tasks(self, n, rng):
        return rng.gamma(2, 1.5, (n, 3))

    def means(self, tasks):
        return tasks

    def step(self, tasks, state, action, rng):
        return rng.poisson(tasks[np.arange(len(action)), action]), state

    def possible(self, rewards):
        return (rewards >= 0) & (rewards % 1 == 0)


def priors(args, rng):
    for prior in (Sales(), Counts()):
        start, tasks = time.process_time(), prior.sample_tasks(2 * args.runs, rng)
        model = mb.train(prior, steps=args.steps, progress=False, logger="none")
        print(f"{prior.name}: trained in {time.process_time() - start:.0f} CPU seconds")
        for pulls in (0, 10, 50, 300, 900):
            action = rng.integers(3, size=(len(tasks), pulls))
            reward = prior.step(tasks.repeat(pulls, 0), None, action.ravel(), rng)[0].reshape(action.shape)
            belief = model.belief(tasks=len(tasks)).update(action=action, reward=reward)
            worlds = belief.sample_worlds(200, seed=rng).mean_reward[:, :, 0].numpy()
            rank = (worlds < prior.means(tasks)[:, None]).sum(1)
            share(
                f"  {pulls} pulls, coverage",
                (abs((rank + rng.random(rank.shape)) / 201 - 0.5) < 0.45).mean(1),
            )
            draws = belief.predict(action=[0, 1, 2]).reward.sample((20,)).numpy()
            print(f"  impossible draws: {np.sum(~prior.possible(draws))} of {draws.size:,}")


def rows(args, rng):
    size = 1_000_000
    frame = pd.DataFrame(
        {
            "date": pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(size) * 30 // size, "D"),
            "arm": rng.choice(["A", "B", "C"], size),
            "revenue": DESIGNED["revenue: 90% zeros"].rvs(size, rng).round(2),
        }
    )
    for name, told in {
        "a DataFrame": (frame, "revenue"),
        "lists": (list(frame.arm), list(frame.revenue)),
    }.items():
        start, study = time.process_time(), mb.Study(candidates=["A", "B", "C"])
        study.tell(*told)
        study.summary()
        print(f"a million rows, as {name}: {time.process_time() - start:.1f} CPU seconds")


def main():
    parts = {part.__name__: part for part in (intervals, identical, drift, priors, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=600, help="samples of each law and size")
    parser.add_argument("--studies", type=int, default=1500, help="experiments of ten batches")
    parser.add_argument("--steps", type=int, default=500, help="of training on a user's prior")
    parser.add_argument("--model", default="amount_bandit", help="for the intervals of amounts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args, np.random.default_rng(args.seed))


if __name__ == "__main__":
    main()
