"""How far below the exact predictive is a learned belief over a simulator, by the length of the history?

The gap is KL(exact ‖ learned) in nats, at the inputs that each path goes on to meet. Where the outcome is real it
is estimated from outcomes that the exact belief draws, on the parts that carry evidence (`prior.informative`):
the others follow from these with certainty, and have no density.
"""

import argparse
import time

import numpy as np
import torch

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se
from metabelief.histories.trajectories import Player, sample_trajectories

LENGTHS = (0, 2, 8, 32, 256)
QUERIES, DRAWS, TOGETHER = 8, 4, 32  # inputs for each task and length; outcomes of each; tasks at a time


def paths(prior, tasks, steps, seed, planner=None):
    """Histories of random play, or of a planner that acts on the exact belief."""
    rng = np.random.default_rng(seed)
    player = planner and Player(mb.planner(planner), prior.exact_belief(tasks=tasks), prior.problem(), rng)
    return sample_trajectories(prior, tasks, steps, rng, anywhere=False, player=player).rows


def log_probs(prior, prediction, outcomes, exact=False):
    """{measure: [draws, tasks, queries]}"""
    found = {}
    for part, coordinates in prior.informative.items():
        distribution, values = (
            getattr(prediction, part),
            torch.stack([getattr(row, part) for row in outcomes]),
        )
        if not exact and len(coordinates) == 1 and values.shape[-1] > 1:
            distribution, values = distribution.marginal(coordinates[0]), values[..., coordinates[0]]
        found[part] = torch.stack([distribution.log_prob(value) for value in values])
    return found


def divergence(prior, exact, learned, inputs, rng):
    """{measure: [tasks]}"""
    if prior.space.kind == "tabular":  # in closed form, and also over every input
        chances = [
            [belief.forecast(*at).outcome_probs().flatten(2) for belief in (exact, learned)]
            for at in ((inputs.state, inputs.action), exact.every_input())
        ]
        gaps = [(torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1).mean(-1) for p, q in chances]
        return dict(zip(("on the path", "at every input"), gaps, strict=True))
    outcomes = [exact.imagine(inputs.state, inputs.action, rng) for _ in range(DRAWS)]
    truth, ours = (belief.predict(state=inputs.state, action=inputs.action) for belief in (exact, learned))
    best, got = log_probs(prior, truth, outcomes, exact=True), log_probs(prior, ours, outcomes)
    gaps = {" and ".join(best): sum(best[part] - got[part] for part in best).mean((0, 2))}
    if set(best) == {
        "reward"
    }:  # a reward without noise has a density only at some resolution, but a chance of zero
        nothing = torch.zeros(inputs.count.shape, dtype=torch.float64)
        p, q = (each.reward.log_prob(nothing).exp().clamp(1e-12, 1 - 1e-12) for each in (truth, ours))
        gaps["whether it pays"] = (p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()).mean(-1)
    return gaps


def gaps_by_length(prior, beliefs, rows, lengths=LENGTHS, queries=None):
    """{name: {measure: [tasks, lengths]}} for functions that give a batch of empty beliefs, and each one's CPU time."""
    rng, found = np.random.default_rng(0), {name: {} for name in beliefs}
    seconds = dict.fromkeys(beliefs, 0.0)
    for first in range(0, len(rows.count), TOGETHER):
        some, seen = rows[first : first + TOGETHER], 0
        exact = prior.exact_belief(tasks=len(some.count))
        learned = {name: empty(len(some.count)) for name, empty in beliefs.items()}
        for length in lengths:
            new, seen, seed = some[:, seen:length], length, rng.integers(2**32)
            exact = exact.absorb(new) if new.rows else exact
            for name in learned:
                start = time.process_time()
                learned[name] = learned[name].absorb(new) if new.rows else learned[name]
                seconds[name] += time.process_time() - start
                ahead = (queries or rows)[first : first + TOGETHER, length : length + QUERIES]
                for measure, gap in divergence(
                    prior, exact, learned[name], ahead, np.random.default_rng(seed)
                ).items():
                    found[name].setdefault(measure, {}).setdefault(length, []).append(gap)
    return {
        name: {
            measure: torch.stack([torch.cat(each) for each in table.values()], 1)
            for measure, table in own.items()
        }
        for name, own in found.items()
    }, seconds


def report(label, found, seconds):
    for name, own in found.items():
        for measure, gaps in own.items():
            means, errors = mean_se(torch.cat([gaps, gaps.mean(1, True)], 1))
            cells = [f"{mean:.4f} ± {error:.4f}" for mean, error in zip(means, errors, strict=True)]
            print(
                "|",
                " | ".join([label, name, measure, *cells, f"{seconds[name] / len(gaps):.2f}"]),
                "|",
                flush=True,
            )


def without_transformer(model):
    def empty(tasks):
        other = mb.load(model.source)
        other.network.proposes = False
        return other.belief(tasks=tasks)

    return empty


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="shipped names or folders")
    parser.add_argument("--tasks", type=int, default=128)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--longest", type=int, default=LENGTHS[-1], help="history")
    parser.add_argument("--planner", help="that makes the histories; by default, random play")
    parser.add_argument("--ablate", action="store_true", help="also with the transformer switched off")
    options = parser.parse_args()
    lengths = [length for length in LENGTHS if length <= options.longest]
    print(f"| Prior | Belief | Measure | {' | '.join(map(str, lengths))} | Mean | CPU s a task |")
    for source in options.models:
        model = mb.load(source)
        prior = mb.prior(model.card["prior"]["name"], **model.card["prior"]["settings"])
        beliefs = {"latent": lambda tasks, model=model: model.belief(tasks=tasks)}
        if options.ablate:
            beliefs["no transformer"] = without_transformer(model)
        rows = paths(prior, options.tasks, lengths[-1] + QUERIES, options.seed, options.planner)
        report(prior.name, *gaps_by_length(prior, beliefs, rows, lengths))
