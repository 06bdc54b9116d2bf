"""On the pendulum without noise: do 90% intervals hold 20 steps ahead, is a mass of 2 noticed, is the cost flat?"""

import argparse
import time

import numpy as np
import torch
from simulator_gap import paths

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se
from metabelief.histories.trajectories import Player, sample_trajectories

AHEAD, PATHS = 20, 199  # with 199 paths, the 10th and the 190th enclose exactly 90%


def shown(values):
    return "{:.3f} ± {:.3f}".format(*mean_se(values.double().reshape(len(values), -1).mean(1)))


def covered(belief, future):
    """[tasks, coordinates] flags on the true last states that lie in the central 90% of imagined ones."""
    state, action = (part.repeat_interleave(PATHS, 0) for part in (future.state[:, 0], future.action))
    imagined = belief.fork(PATHS).rollout(state=state, action=action, seed=0).next_state[:, -1]
    ordered, truth = imagined.unflatten(0, (-1, PATHS)).sort(1).values, future.next_state[:, -1]
    return (ordered[:, 9] <= truth) & (truth <= ordered[:, 189]), ordered[:, 189] - ordered[:, 9]


def along(model, rows, lengths):
    """Each length, the belief after it and the next rows, for a few tasks at a time."""
    for first in range(0, len(rows.count), 32):
        some = rows[first : first + 32]
        belief, seen = model.belief(tasks=len(some.count)), 0
        for length in lengths:
            belief, seen = belief.absorb(some[:, seen:length]), length
            yield length, belief, some[:, length : length + AHEAD]


def episodes(model, options, steps, **settings):
    """One long episode for each task, so that no reset falls in the 20 steps."""
    prior = type("Long", (type(mb.prior("pendulum")),), {"rules": {"horizon": 1000}})(**settings)
    if not options.planner:
        return paths(prior, options.tasks, steps, options.seed)
    rng = np.random.default_rng(options.seed)
    player = Player(mb.planner(options.planner), model.belief(tasks=options.tasks), prior.problem(), rng)
    return sample_trajectories(prior, options.tasks, steps, rng, anywhere=False, player=player).rows


def coverage(model, options, lengths=(2, 8, 200), **settings):
    found = {length: [] for length in lengths}
    for length, belief, future in along(
        model, episodes(model, options, lengths[-1] + AHEAD, **settings), lengths
    ):
        next_one = belief.predict(state=future.state[:, :4], action=future.action[:, :4]).next_state
        level = next_one.cdf(future.next_state[:, :4])[..., 2]
        clipped = future.next_state[:, :4, 2].abs() == 8  # an atom, at which the cdf jumps
        found[length].append(
            (*covered(belief, future), ((level - 0.5).abs() < 0.45) | clipped, belief.outside_prior)
        )
    for length, parts in found.items():
        far, width, near, outside = map(torch.cat, zip(*parts, strict=True))
        print(
            f"after {length}: 20 ahead {shown(far)} {far.double().mean(0).numpy().round(2)}, median width of the "
            f"speed's {width[:, 2].median():.3f}; next speed {shown(near)}; outside the prior {shown(outside)}",
            flush=True,
        )


def outside(model, options):
    coverage(model, options, (8, 32, 200), mass=(2, 2))


def cost(model, options):
    """A lone belief's mean over the steps about each length, the rereadings of its history included."""
    rows, spent = episodes(model, options, 1500), np.zeros((options.tasks, 1500))
    for task in range(options.tasks):
        belief = model.belief()
        for step in range(rows.rows):
            row, began = rows[task, step], time.process_time()
            belief = belief.update(**vars(row))
            _ = belief.predict(state=row.next_state, action=row.action).next_state.mean
            spent[task, step] = 1000 * (time.process_time() - began)
    for length in (30, 1000):
        some = spent[:, length // 2 : length * 3 // 2]
        mean = shown(torch.tensor(some))
        print(f"about step {length}: mean {mean} ms, median {np.median(some):.1f}, most {some.max():.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["coverage", "outside", "cost"])
    parser.add_argument("--model", default="pendulum")
    parser.add_argument("--tasks", type=int, default=256)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--planner", help="that makes the histories; by default, random play")
    parser.add_argument("--ablate", action="store_true", help="with the transformer switched off")
    options = parser.parse_args()
    model = mb.load(options.model)
    model.network.proposes = not options.ablate
    {"coverage": coverage, "outside": outside, "cost": cost}[options.question](model, options)
