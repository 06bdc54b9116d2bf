"""How many worlds drawn from the learned `hidden_goal` belief have exactly one goal?

A world passes if there is one cell such that every step onto it has a positive mean reward and no other step
has. Each history is a random walk of the stated length.
"""

import argparse

import numpy as np
import pandas as pd
import torch

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hidden_goal")
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    prior, rng = mb.prior("hidden_goal"), np.random.default_rng(given.seed)
    tasks, belief = prior.sample_tasks(given.tasks, rng), mb.load(given.model).belief(tasks=given.tasks)
    valid = (prior.candidates.mean_reward > 0).flatten(1).double()  # [goals, inputs]
    state, rows = np.zeros(given.tasks, dtype=int), []
    for step in range(241):
        if step in (0, 5, 15, 60, 240):
            rewards = (belief.sample_worlds(given.worlds, seed=rng).mean_reward > 0).flatten(2).double()
            one_goal = torch.cdist(rewards, valid, p=1).amin(-1) == 0
            share, error = mean_se(100 * one_goal.double().mean(-1).numpy())
            rows.append({"steps": step, "one goal %": float(share), "se": float(error)})
        action = rng.integers(prior.space.actions, size=given.tasks)
        reward, reached = prior.step(tasks, state, action, rng)
        seen = {"state": state, "action": action, "reward": reward, "next_state": reached}
        belief, state = belief.update(**{name: column[:, None] for name, column in seen.items()}), reached
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
