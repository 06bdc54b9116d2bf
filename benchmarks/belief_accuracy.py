"""How close is a model to exact Bayes, at every history length and under each behaviour?

For exchangeable bandits, also across numbers of arms: the posterior mean, its sd, and the correlation of arms.
"""

import argparse

import numpy as np
import pandas as pd
import torch

import metabelief as mb
from metabelief.beliefs.pooled import PooledBelief
from metabelief.core.seeds import generator
from metabelief.evaluation import baselines
from metabelief.evaluation.measures import scaled_errors
from metabelief.evaluation.questions.finite import Probe, kl, kl_transitions
from metabelief.evaluation.standard_errors import mean_se
from metabelief.evaluation.subjects import prior_of
from metabelief.histories.behaviours import BEHAVIOURS, Behaviours
from metabelief.histories.sampler import Sampler

WALKS = (0, 1, 2, 5, 10, 25, 50, 100)
BLOCKS = (1_000, 10_000, 100_000, 10_000_000)
MODELS = ["bernoulli_bandit", "gaussian_bandit", "gaussian_bandit_unknown_variance", "dirichlet_mdp"]
MODELS += ["hierarchical_bandit", "click_bandit", "hierarchical_mdp", "hierarchical_bandit_causal"]


def histories(prior, empty, tasks, behaviour, rng, lengths):
    """(length, probes of each belief in `empty`) on the same fresh tasks."""
    sampler = Sampler(prior, tasks, rng)
    behaviours = Behaviours(behaviour, tasks, prior.space.inputs, rng)
    walk, rows = (
        sampler.trajectories(WALKS[-1], behaviours),
        torch.from_numpy(np.flatnonzero(sampler.playable)),
    )
    for length in lengths:
        if length <= WALKS[-1]:
            yield length, [Probe(belief.fork(tasks).absorb(walk[:, :length]), rows) for belief in empty]
        elif all(isinstance(belief, PooledBelief) for belief in empty):
            statistics = sampler.statistics(np.full(tasks, length), behaviours)
            yield length, [Probe(belief.fork(tasks).add(statistics), rows) for belief in empty]


def divergences(model, tasks, seed, lengths=WALKS + BLOCKS):
    """Each task's KL from the exact predictive: the model's, its next states' and a flat conjugate prior's."""
    prior, frames = prior_of(model), []
    empty = [prior.exact_belief(), model.belief(), baselines.independent(prior.space, 1, (0.0, 1.4))[0]]
    for behaviour in BEHAVIOURS:
        rng = generator(seed, behaviour)
        for length, (exact, learned, flat) in histories(prior, empty, tasks, behaviour, rng, lengths):
            found = {"kl": kl(exact, learned), "next_state": kl_transitions(exact, learned)}
            found["independent"] = kl(exact, flat)
            frames.append(pd.DataFrame({"behaviour": behaviour, "length": length, **found}))
    return pd.concat(frames)


def correlation_error(exact, learned, rng):
    """Per task, the mean over pairs of arms of |correlation in 20,000 learned worlds − exact correlation|."""
    mixture, arms = exact.belief.mixture, len(exact.rows)
    mean, sd = exact.moments
    means = mixture.predictive(exact.rows.expand(len(mean), -1))[1][..., 1]
    scores = (means - mean[..., None]) / sd[..., None]
    truth = torch.einsum("tc,tic,tjc->tij", mixture.log_weight.exp(), scores, scores)
    worlds = learned.belief.sample_worlds(20_000, seed=rng).mean_reward[:, :, 0]
    found = torch.stack([task.T.corrcoef() for task in worlds])
    return (found - truth).abs()[:, ~torch.eye(arms, dtype=torch.bool)].mean(-1)


def by_arms(model, arms, tasks, seed):
    prior, frames = prior_of(model).resized(actions=arms), []
    empty, chunk = [prior.exact_belief(), model.belief(actions=arms)], max(4, min(tasks, 400 // arms))
    for first in range(0, tasks, chunk):
        rng = generator(seed, arms, first)
        for length, (exact, learned) in histories(
            prior, empty, chunk, "mixed", rng, (0, 5, 25, 100, *BLOCKS)
        ):
            error, ratio = scaled_errors(exact.moments, learned.moments)
            found = {"square": error.square().nanmean(-1), "sd_error": (ratio - 1).abs().nanmedian(-1).values}
            unpulled = exact.belief.statistics.count == 0
            found["unpulled"] = error.square().masked_fill(~unpulled, torch.nan).nanmean(-1)
            frame = pd.DataFrame({"arms": arms, "length": length, **found})
            if first < 16:
                pair = (Probe(probe.belief[:8], probe.rows) for probe in (exact, learned))
                frame["correlation"] = pd.Series(correlation_error(*pair, rng))
            frames.append(frame)
    return pd.concat(frames)


def _rms(squares):
    mean, error = mean_se(squares.dropna()) if squares.count() > 1 else (np.nan, np.nan)
    return f"{np.sqrt(mean):.3f} ± {error / 2 / np.sqrt(mean):.3f}"


def _mean(values, form=".1e"):
    mean, error = mean_se(values.dropna())
    return f"{mean:{form}} ± {error:{form}}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tasks", type=int, default=200, help="for each behaviour, and each number of arms")
    parser.add_argument("--arms", type=int, nargs="*", default=[2, 5, 15, 50])
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    for name in arguments.models:
        model = mb.load(name)
        table = divergences(model, arguments.tasks, arguments.seed)
        columns = ["kl", "next_state", "independent"] if model.space.states > 1 else ["kl", "independent"]
        print(f"\n{name}\n{table.groupby('length')[columns].agg(_mean).to_string()}")
        cells = table.groupby(["behaviour", "length"])[columns[-2]]
        worst = cells.mean().idxmax()
        print(
            f"worst {columns[-2]} by behaviour and length: {_mean(cells.get_group(worst))} at {worst}",
            flush=True,
        )
        related = model.card["prior"]["name"] in ("hierarchical_bandit", "click_bandit")
        if related and arguments.arms and isinstance(model.belief(), PooledBelief):
            table = pd.concat(
                by_arms(model, arms, arguments.tasks, arguments.seed) for arms in arguments.arms
            )
            summary = table.groupby(["arms", "length"]).agg(
                mean_error=("square", _rms),
                unpulled_only=("unpulled", _rms),
                sd_error=("sd_error", "median"),
                correlation_error=("correlation", lambda values: _mean(values, ".3f")),
            )
            print(summary.to_string(float_format="{:.4f}".format), flush=True)


if __name__ == "__main__":
    main()
