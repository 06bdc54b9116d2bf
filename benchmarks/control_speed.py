"""What does one decision on `pendulum` cost, beside pytorch-mppi that is given the true dynamics?"""

import argparse
import time

import numpy as np
import pandas as pd
import torch
from control import stratified
from control_optima import pendulum_optima
from pytorch_mppi import MPPI

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se

PRIOR = mb.prior("pendulum")
# (samples, steps, noise variance, temperature): the best at each size, on other tasks
SETTINGS = [(200, 22, 4, 0.1), (1000, 26, 2, 0.1), (3000, 26, 2, 0.1)]


def mppi(task: np.ndarray, samples: int, steps: int, variance: float, temperature: float):
    mass, length, wiring = map(float, task)
    fall, push = 0.75 / length, 0.15 * wiring / (mass * length**2)

    def dynamics(state, action):
        angle, speed = state.unbind(1)
        speed = (speed + fall * angle.sin() + push * action[:, 0]).clamp(-8, 8)
        return torch.stack([angle + 0.05 * speed, speed], 1)

    def cost(state, action):
        angle, speed = state.unbind(1)
        return ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * action[:, 0] ** 2

    bounds = {"u_min": torch.tensor([-2.0]), "u_max": torch.tensor([2.0])}
    noise = torch.tensor([[float(variance)]])
    peer = MPPI(dynamics, cost, 2, noise, num_samples=samples, horizon=steps, lambda_=temperature, **bounds)

    def decide(state, last, step):
        return peer.command(torch.tensor([np.arctan2(state[1], state[0]), state[2]]).float()).numpy()

    return decide


def ours(belief: mb.Belief, planner: mb.Planner):
    agent = planner.start(PRIOR.problem(), seed=0)

    def decide(state, last, step):
        nonlocal belief
        belief = belief.update(**last, next_state=state) if last else belief
        return agent.act(belief, state=state, step=step)

    return decide


def episode(decide, task: np.ndarray, state: np.ndarray) -> tuple[float, list[float]]:
    """The return, and each decision's CPU milliseconds."""
    total, last, taken, rng = 0.0, None, [], np.random.default_rng(0)
    for step in range(PRIOR.problem().horizon):
        began = time.process_time()
        action = decide(state, last, step)
        taken.append(1000 * (time.process_time() - began))
        reward, reached, _ = PRIOR.checked_step(task[None], state[None], action[None], rng)
        total, last, state = (
            total + reward[0],
            {"state": state, "action": action, "reward": reward[0]},
            reached[0],
        )
    return total, taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=12)
    parser.add_argument("--seed", type=int, default=200)
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(given.seed)
    tasks = stratified(PRIOR, given.tasks, given.seed)
    starts = PRIOR.checked_reset(tasks, np.random.default_rng(given.seed))
    belief, best, rows = mb.load("pendulum").belief(), pendulum_optima(tasks, starts), []
    planners = {"auto": mb.planner("auto"), "the policy alone": mb.planner("tree_search", simulations=0)}
    prepared = {name: planner.prepare(belief, PRIOR.problem()) for name, planner in planners.items()}
    players = {
        name: lambda task, planner=planner: ours(belief, planner) for name, planner in prepared.items()
    }
    players |= {f"MPPI {tried}": lambda task, tried=tried: mppi(task, *tried) for tried in SETTINGS}
    runs = [
        [episode(make(task), task, start) for make in players.values()]
        for task, start in zip(tasks, starts, strict=True)
    ]
    for name, played in zip(players, zip(*runs, strict=True), strict=True):
        totals, taken = map(np.array, zip(*played, strict=True))
        extra = mean_se(100 * (best - totals) / -best.mean())
        rows.append(
            [name, totals.mean(), *map(float, extra), taken.mean(), np.quantile(taken, 0.99), taken.max()]
        )
    show(
        pd.DataFrame(rows, columns=["agent", "return", "extra cost, %", "±", "mean ms", "99% ms", "most ms"])
    )


if __name__ == "__main__":
    main()
