"""How close are the shipped beliefs over continuous inputs to exact Bayes, and how far ahead of a fitted GP?

Log-likelihoods follow Transformer Neural Processes: 3 to 46 random context points, and the mean log-density of
each of 3 to 49 − context targets given the context alone.
"""

import argparse
import warnings

import numpy as np
import torch
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se


def batches(prior, count, size, rng):
    for _ in range(count):
        seen = rng.integers(3, 47)
        tasks = prior.sample_tasks(size, rng)
        points = prior.sample_inputs(tasks, (size, seen + rng.integers(3, 50 - seen)), rng)
        outcomes = prior.observe(tasks, prior.mean_reward(tasks, points[..., :0], points), rng)
        yield points[:, :seen], outcomes[:, :seen], points[:, seen:], outcomes[:, seen:]


def log_likelihood(start, points, outcomes, targets, truth):
    belief = start.fork(len(points)).update(action=points, reward=outcomes)
    return belief.predict(action=targets).reward.log_prob(torch.from_numpy(truth)).mean().item()


def show(name, values):
    print("{:64} {:8.4f} ± {:.4f}".format(name, *mean_se(values)), flush=True)


def smooth(model, scale, rng):
    prior = mb.prior("gp_rbf_1d")
    starts = model.belief(), prior.exact_belief()
    scores = np.array(
        [[log_likelihood(start, *batch) for start in starts] for batch in batches(prior, 50 * scale, 4, rng)]
    )
    show("gp_rbf_1d: log-likelihood, learned", scores[:, 0])
    show("  exact Bayes", scores[:, 1])
    show("  exact less learned, on the same tasks", scores[:, 1] - scores[:, 0])

    errors, sizes, shortfalls = [], [], []
    for points, outcomes, targets, truth in batches(prior, 20 * scale, 1, rng):
        learned, exact = (start.update(action=points[0], reward=outcomes[0]) for start in starts)
        line = np.linspace(-2, 2, 41)[:, None]
        drawn = np.corrcoef(learned.sample_worlds(4000, at=line, seed=rng).mean_reward.T)
        inputs = prior.space.read_inputs(None, state=None, action=line)
        due = exact.correlation(inputs, inputs)[0].numpy()
        errors.append(np.abs(drawn - due)[np.triu_indices(41, 1)].mean())
        sizes.append([np.diag(each, 1).mean() for each in (drawn, due)])
        imagined = {"action": targets[0, :2], "reward": truth[0, :2]}
        later = (
            belief.predict(action=targets[0, 2:]).reward
            for belief in (learned.suppose(**imagined), exact.update(**imagined))
        )
        shortfalls.append(
            np.diff([distribution.log_prob(torch.from_numpy(truth[0, 2:])).mean() for distribution in later])[
                0
            ]
        )
    show("  worlds: mean absolute error of correlations (4,000 draws)", errors)
    show("  worlds: correlation of points 0.1 apart, learned", np.array(sizes)[:, 0])
    show("    exact", np.array(sizes)[:, 1])
    show("  exact less learned, after supposing two more outcomes", shortfalls)


def steps(model, scale, rng):
    ours, theirs = [], {smoothness: [] for smoothness in (0.5, 1.5, np.inf)}
    for points, outcomes, targets, truth in batches(mb.prior("steps"), 50 * scale, 1, rng):
        ours.append(log_likelihood(model.belief(), points, outcomes, targets, truth))
        for smoothness, scores in theirs.items():
            kernel = ConstantKernel(1, (0.1, 10)) * Matern(1, (0.05, 100), nu=smoothness) + WhiteKernel(
                0.05, (0.05**2, 2)
            )
            fitted = GaussianProcessRegressor(kernel, n_restarts_optimizer=1, random_state=0).fit(
                points[0], outcomes[0]
            )
            scores.append(norm(*fitted.predict(targets[0], return_std=True)).logpdf(truth[0]).mean())
    smoothness, best = max(theirs.items(), key=lambda item: np.mean(item[1]))
    show("steps: log-likelihood, learned", ours)
    show(f"  the best fitted GP (Matérn {smoothness}, told the least noise)", best)
    show("  learned less fitted, on the same tasks", np.subtract(ours, best))
    print(f"  the median of that: {np.median(np.subtract(ours, best)):.3f}")


def linear(model, scale, rng):
    settings = {"planner": "thompson", "horizon": 200, "tasks": 64 * scale, "seed": int(rng.integers(2**31))}
    results = [mb.plan("linear_bandit", belief=belief, **settings) for belief in (model, "exact")]
    learned, exact = (result.tables["tasks.csv"].expected_regret for result in results)
    show("linear_bandit: Thompson's regret in 200 steps, learned", learned)
    show("  exact", exact)
    show("  excess, as a share of exact", (learned - exact) / exact.mean())


def main():
    questions = {"gp_rbf_1d": smooth, "steps": steps, "linear_bandit": linear}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--priors", nargs="+", choices=questions, default=list(questions))
    parser.add_argument("--model", help="in place of the shipped one")
    parser.add_argument("--scale", type=int, default=10, help="multiplies the number of tasks")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.priors:
        questions[name](
            mb.load(options.model or name), options.scale, np.random.default_rng([7, options.seed])
        )


if __name__ == "__main__":
    main()
