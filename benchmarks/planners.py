"""How close do the planners come to the optimum, to each other, and to an agent that knows the task?

python benchmarks/planners.py [PART ...] [--share 0.1]
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch

import metabelief as mb
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.evaluation.standard_errors import mean_se
from metabelief.planners.dynamic_programming import optimal_value
from metabelief.planners.policy_value import policy_value
from metabelief.priors.domains import domain
from metabelief.priors.finite.tied import HiddenGoal

say = partial(print, flush=True)


def spread(values: Any, digits: int = 2) -> str:
    return "{0:.{2}f} ± {1:.{2}f}".format(*mean_se(values), digits)


def race(title: str, entries: dict[str, tuple[Any, int]], digits: int = 2, **shared: Any) -> None:
    """Each entry is (planner, tasks). Where it played as many tasks as the first, it is paired with that."""
    say(title)
    first = None
    for name, (planner, tasks) in entries.items():
        result = mb.plan(planner=planner, tasks=tasks, **{"belief": "exact"} | shared)
        table, micros = result.tables["tasks.csv"], 1e6 * result.metrics["seconds_per_step"]
        lost = table["expected_regret"].to_numpy()
        paired = "" if first is None or len(first) != tasks else f"; gain {spread(first - lost, digits)}"
        first = lost if first is None else first
        say(
            f"  {name} {result.metrics.get('chosen', '')}: return {spread(table['return'], digits)}, regret "
            f"{spread(lost, digits)}{paired}; {tasks} tasks, {micros:.0f} µs a step"
        )


def two_arms(seed: int, share: float) -> None:
    belief = mb.prior("bernoulli_bandit").exact_belief(actions=2)
    names = ["greedy", "exploration_bonus", "value_of_information", "lookahead", "index", "tree_search"]
    for horizon, extra in ((10, []), (60, ["value_network"])):
        problem = mb.Problem(horizon=horizon)
        best = optimal_value(belief, problem)
        say(f"two Beta(1,1) arms, horizon {horizon}: true Bayes values; the optimum is {best:.4f}")
        for name in names + extra:
            seeds = range(seed, seed + (3 if name in ("tree_search", "value_network") else 2))
            values = np.array([policy_value(name, belief, problem, seed=each) for each in seeds])
            say(f"  {name}: {spread(values, 4)}, {spread(100 * values / best, 3)}%")


def learned_optimum(seed: int, share: float) -> None:
    exact, problem = mb.prior("hierarchical_bandit").exact_belief(actions=2), mb.Problem(horizon=20)
    learned = mb.load("hierarchical_bandit").belief(actions=2)
    best, random = optimal_value(exact, problem), policy_value("random", exact, problem)
    value = policy_value("dynamic_programming", learned, problem, truth=exact)
    say(f"two hierarchical arms, horizon 20: optimum {best:.5f}, learned {value:.5f}, random {random:.5f}")
    say(f"  the learned belief keeps {100 * (value - random) / (best - random):.3f}% of the gain, exactly")


def simulations(seed: int, share: float) -> None:
    cases = [
        (mb.prior("bernoulli_bandit", actions=2), 10),
        (mb.prior("bernoulli_bandit", actions=3), 16),
        (mb.prior("dirichlet_mdp", states=2), 10),
        (mb.prior("clue_bandit"), 8),
    ]
    for prior, horizon in cases:
        belief, problem = prior.exact_belief(), prior.problem(horizon=horizon)
        best = optimal_value(belief, problem)
        say(f"{prior.name}, {belief.space.inputs} inputs, horizon {horizon}: optimum {best:.4f}")
        for count in (0, 30, 100, 400, 2000):
            planner = mb.planner("tree_search", simulations=count)
            values = [policy_value(planner, belief, problem, seed=seed + each) for each in range(3)]
            say(f"  {count} simulations: true value {spread(values, 4)}")
    for name, tasks in (("bernoulli_bandit", 4000), ("dirichlet_mdp", 4000)):
        entries = {
            f"{n} simulations": (mb.planner("tree_search", simulations=n), int(tasks * share))
            for n in (0, 100, 400)
        }
        race(f"{name}, horizon 50", entries, 3, prior=name, horizon=50, seed=seed)


def clue(seed: int, share: float) -> None:
    prior, runs = mb.prior("clue_bandit"), int(2000 * share)
    for name, belief in {"exact": prior.exact_belief(), "learned": mb.load("clue_bandit").belief()}.items():
        first = mb.planner("tree_search").start(prior.problem(), seed=seed).act(belief.fork(runs))
        say(f"clue_bandit, {name}: the clue is taken first in {(first == 5).sum()} of {runs} runs")
    names = ["auto", "thompson", "information_directed", "index"]
    race("clue_bandit, horizon 30", {name: (name, runs) for name in names}, prior=prior, seed=seed)


def ten_arms(seed: int, share: float) -> None:
    entries = {name: (name, int(20_000 * share)) for name in ("auto", "thompson")}
    entries |= {name: (name, int(2000 * share)) for name in ("greedy", "exploration_bonus")}
    entries |= {"value_of_information": ("value_of_information", int(500 * share))}
    entries |= {"information_directed": ("information_directed", int(100 * share))}
    race(
        "ten Bernoulli arms, 1,000 pulls",
        entries,
        prior=mb.prior("bernoulli_bandit", actions=10),
        horizon=1000,
        seed=seed,
    )


def bbrl(name: str, seed: int, share: float) -> None:
    search = {"tree_search": mb.planner("tree_search", taper=True)}  # late steps carry almost no weight
    cheap = search | {each: each for each in ("greedy", "exploration_bonus", "thompson")}
    entries = {each: (planner, int(5000 * share)) for each, planner in cheap.items()}
    race(name, entries, 3, prior=name, seed=seed)
    costly = search | {each: each for each in ("value_of_information", "value_network")}
    costly["lookahead"] = mb.planner("lookahead", depth=1)
    entries = {each: (planner, int(1000 * share)) for each, planner in costly.items()}
    race(
        f"{name}, the first 80 steps, which carry 98% of the weight",
        entries,
        3,
        prior=name,
        horizon=80,
        seed=seed,
    )


def chain(seed: int, share: float) -> None:
    truth, shared = domain("chain").truth, {"domain": "chain", "tasks": int(200 * share), "seed": seed}
    oracle = ConjugateBelief(truth.space, None, Mixture.of_worlds(truth[None], torch.zeros(1, 1).double()))
    known = mb.plan(belief=oracle, planner="greedy", **shared).tables["tasks.csv"]["return"]
    say(f"Chain, tied prior: the known-model policy earns {spread(known, 1)}")
    for planner in ("auto", "greedy", "thompson"):
        earned = mb.plan(belief="exact", planner=planner, **shared).tables["tasks.csv"]["return"]
        say(f"  {planner} loses {spread(known - earned, 1)} on common random numbers")


class EveryGoal(HiddenGoal):
    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.arange(n) % len(self.candidates.transitions)


def hidden_goal(seed: int, share: float) -> None:
    """The search is valued exactly, over all 21 goals, once for each of its seeds."""
    prior = EveryGoal()
    exact, problem = prior.exact_belief(), prior.problem()

    def played(planner: str, belief: Any) -> np.ndarray:
        run = mb.plan(prior, belief=belief, planner=planner, tasks=21 * int(100 * share), seed=seed)
        return run.tables["tasks.csv"]["return"].to_numpy().reshape(-1, 21).mean(1)

    random, gains = played("random", exact).mean(), []
    for name, belief in {"exact": exact, "learned": mb.load("hidden_goal").belief()}.items():
        seeds = range(seed, seed + int(24 * share))
        values = np.array([policy_value("auto", belief, problem, truth=exact, seed=each) for each in seeds])
        others = ", ".join(f"{each} {spread(played(each, belief))}" for each in ("greedy", "thompson"))
        say(f"hidden_goal, all 21 goals, {name}: auto {spread(values)}, {others}")
        gains.append(values - random)
    say(f"  random play earns {random:.2f}; the learned belief keeps {spread(100 * gains[1] / gains[0])}%")


PARTS = {
    part.__name__: part
    for part in (two_arms, learned_optimum, simulations, clue, ten_arms, chain, hidden_goal)
}
PARTS |= {name: partial(bbrl, name) for name in ("bbrl_chain", "bbrl_double_loop", "bbrl_grid")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of tasks")
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given.seed, given.share)


if __name__ == "__main__":
    main()
