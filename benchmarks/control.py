"""How near to optimal does `auto` play on the learned beliefs over simulators?"""

import argparse
import time
from typing import NamedTuple

import control_optima as optima
import numpy as np
import pandas as pd

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se
from metabelief.priors.base import take

TASKS = {"unknown_gain": 128, "signpost": 16, "semicircle": 32, "pendulum": 96, "machine_wear": 16}


class Runs(NamedTuple):
    tasks: np.ndarray
    state: np.ndarray  # [tasks, steps + 1, size]
    action: np.ndarray  # [tasks, steps, size]
    total: np.ndarray  # [tasks]


def stratified(prior: mb.Prior, count: int, seed: int) -> np.ndarray:
    """One task from each of `count` equally likely slices of the first parameter, in their order."""
    rng = np.random.default_rng([seed, 0])
    many = prior.sample_tasks(count * 1000, rng)
    order = prior.parameter_vectors(many)[:, 0].argsort(kind="stable")
    return take(many, order[np.arange(count) * 1000 + rng.integers(1000, size=count)])


def stratified_se(values: np.ndarray) -> tuple[float, float]:
    """The mean, and its error from the differences between neighbouring strata."""
    return float(values.mean()), float(np.sqrt(np.mean(np.diff(values) ** 2) / 2 / len(values)))


def play(prior: mb.Prior, belief: mb.Belief, planner: mb.Planner, tasks: np.ndarray, seed: int) -> Runs:
    problem, rng = prior.problem(), np.random.default_rng([seed, 1])
    agent = planner.prepare(belief, problem, seed=seed).start(problem, seed=seed)
    size = len(prior.parameter_vectors(tasks))
    belief, states, actions, total = belief.fork(size), [], [], np.zeros(size)
    for step in range(problem.horizon):
        if step % (problem.episode or problem.horizon) == 0:
            state, live = prior.checked_reset(tasks, rng), np.ones(size, bool)
        action = agent.act(belief, state=state, step=step)
        reward, reached, ended = prior.checked_step(tasks, state, action, rng)
        rows = {
            "state": state,
            "action": action,
            "reward": reward * live,
            "next_state": reached,
            "count": live * 1,
        }
        rows |= {"terminated": ended & live} if prior.space.terminated else {}
        belief = belief.update(**{name: column[:, None] for name, column in rows.items()})
        states, actions, total = [*states, state], [*actions, action], total + reward * live
        state, live = np.where(live[:, None], reached, state), live & ~ended
    return Runs(tasks, np.stack([*states, state], 1), np.stack(actions, 1), total)


def measures(name: str, runs: Runs) -> dict[str, tuple[float, float]]:
    found = {"return": stratified_se(runs.total)}
    if name == "unknown_gain":
        values = optima.gain_values()
        paths = zip(runs.state[..., 0], runs.action[..., 0], strict=True)
        steady = np.array([optima.gain_return(values, *path) for path in paths])
        found |= {"return, with a control variate": stratified_se(steady)}
    if name in ("pendulum", "semicircle"):
        best = optima.known_task(name, runs.tasks, runs.state[:, 0])
        found |= {"task known": stratified_se(best), "regret": stratified_se(best - runs.total)}
    return found


def wear(model: mb.Model, planner: mb.Planner, tasks: int, seed: int) -> dict[str, tuple[float, float]]:
    """A finite problem, where `plan` has an oracle."""
    learned, exact = (
        mb.plan("machine_wear", belief=belief, planner=planner, tasks=tasks, seed=seed).tables["tasks.csv"]
        for belief in (model, "exact")
    )
    regrets = {"regret": learned["expected_regret"], "regret, exact belief": exact["expected_regret"]}
    regrets["difference"] = regrets["regret"] - regrets["regret, exact belief"]
    return {name: mean_se(regret) for name, regret in regrets.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", default=list(TASKS))
    parser.add_argument("--planner", default="auto")
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--seed", type=int, default=100, help="defaults were chosen on seeds below 100")
    given, rows = parser.parse_args(), []
    for name in given.priors:
        prior, model, planner = mb.prior(name), mb.load(name), mb.planner(given.planner)
        count, began = given.tasks or TASKS[name], time.process_time()
        if name == "machine_wear":
            found = wear(model, planner, count, given.seed)
        else:
            tasks = stratified(prior, count, given.seed)
            found = measures(name, play(prior, model.belief(), planner, tasks, given.seed))
        seconds = round(time.process_time() - began)
        rows += [[name, count, seconds, measure, *map(float, pair)] for measure, pair in found.items()]
    show(pd.DataFrame(rows, columns=["prior", "tasks", "CPU seconds", "measure", "mean", "±"]))


if __name__ == "__main__":
    main()
