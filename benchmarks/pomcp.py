"""On two Beta(1,1) arms at horizon 10, how do tree_search and pomdp-py's POMCP compare in speed and in value?

python benchmarks/pomcp.py
"""

import argparse
import random
import time

import numpy as np
import pomdp_py

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se
from metabelief.planners.dynamic_programming import optimal_value

HORIZON = 10
ARMS = [pomdp_py.SimpleAction(name) for name in "01"]
OUTCOMES = [pomdp_py.SimpleObservation(earned) for earned in (0, 1)]


class Rates(pomdp_py.State):
    def __init__(self, rates: tuple[float, float]) -> None:
        self.rates = rates

    def __hash__(self) -> int:
        return hash(self.rates)

    def __eq__(self, other: object) -> bool:
        return self is other


class Pulls(pomdp_py.BlackboxModel):
    """One call a step, which is the library's fastest way."""

    def sample(self, state: Rates, action: pomdp_py.Action) -> tuple:
        earned = int(random.random() < state.rates[action is ARMS[1]])
        return state, OUTCOMES[earned], earned, 1


class AnyArm(pomdp_py.RolloutPolicy):
    def rollout(self, state: Rates, history: object = None) -> pomdp_py.Action:
        return ARMS[random.random() < 0.5]

    def get_all_actions(self, state: object = None, history: object = None) -> list:
        return ARMS


def pomcp(simulations: int, seed: int) -> tuple[float, float]:
    """Simulations a CPU second, and the root's value."""
    random.seed(seed)
    particles = pomdp_py.Particles([Rates((random.random(), random.random())) for _ in range(1000)])
    agent = pomdp_py.Agent(particles, AnyArm(), blackbox_model=Pulls())
    search = pomdp_py.POMCP(
        max_depth=HORIZON,
        num_sims=simulations,
        discount_factor=1.0,
        exploration_const=2.0,
        rollout_policy=AnyArm(),
    )
    began = time.process_time()
    search.plan(agent)
    return simulations / (time.process_time() - began), max(agent.tree[arm].value for arm in ARMS)


def ours(simulations: int, seed: int) -> tuple[float, float]:
    belief = mb.prior("bernoulli_bandit").exact_belief(actions=2)
    agent = mb.planner("tree_search", simulations=simulations).start(mb.Problem(horizon=HORIZON), seed=seed)
    began = time.process_time()
    value = agent.values(belief).max()
    return simulations / (time.process_time() - began), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=8)
    given = parser.parse_args()
    ours(10, 0)  # compiles, or loads, the kernels
    exact = optimal_value(mb.prior("bernoulli_bandit").exact_belief(actions=2), mb.Problem(horizon=HORIZON))
    runs = np.array(
        [[each(given.simulations, seed) for each in (pomcp, ours)] for seed in range(given.repeats)]
    )
    for name, (mean, se) in zip(("pomdp-py", "tree_search"), map(mean_se, runs.swapaxes(0, 1)), strict=True):
        print(
            f"{name}: {mean[0]:,.0f} ± {se[0]:,.0f} simulations a second; root value {mean[1]:.3f} ± {se[1]:.3f}"
        )
    print(
        "ratio {:.1f} ± {:.1f}; the exact value is {:.3f}".format(
            *mean_se(runs[:, 1, 0] / runs[:, 0, 0]), exact
        )
    )


if __name__ == "__main__":
    main()
