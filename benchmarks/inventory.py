"""On inventory control, does a learned belief match converged particles and beat independent Dirichlet rows?

python benchmarks/inventory.py --model inventory    # trains there first, unless it is already trained
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
from learned_planning import ratio, regrets

import metabelief as mb
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.cli.output import show
from metabelief.core.outcomes.families import ABSENT, Conjugate, Dirichlet
from metabelief.evaluation.standard_errors import mean_se

PRIOR = f"{Path(__file__).parents[1] / 'data_gen' / 'inventory.py'}:Inventory"
RIVAL_PLANNERS = ("greedy", "thompson", "exploration_bonus", "value_of_information")  # each gets its best


def independent_rows(prior: mb.Prior) -> dict[str, mb.Belief]:
    """Dirichlet rows that know which sales are possible: symmetric ones, and ones fitted to the prior."""
    space, cloud = prior.space, mb.particle_belief(prior).cloud
    possible = (space.successor >= 0).flatten(0, 1).double()
    tables = {f"Dirichlet({each})": each * possible for each in (0.1, 0.3, 1)}
    tables["Dirichlet, fitted"] = cloud.parts[0].matched
    distributions = {
        name: Conjugate(Dirichlet(), table.clamp(min=ABSENT)[None, :, None]) for name, table in tables.items()
    }
    return {
        name: ConjugateBelief.start(space, None, transitions=distribution)
        for name, distribution in distributions.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=400, help="of training")
    parser.add_argument("--planner", default="greedy", help="for the learned and the particle beliefs")
    parser.add_argument("--tasks", type=int, default=400)
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    prior = mb.prior(PRIOR)
    model = mb.train(prior, steps=given.steps, out=given.model)
    play, rivals = partial(regrets, prior, tasks=given.tasks, seed=given.seed), independent_rows(prior)
    beliefs = {f"{size} particles": mb.particle_belief(prior, particles=size) for size in (8192, 2048)}
    beliefs["learned"] = model.belief()
    lost = {
        name: (given.planner, play(belief=belief, planner=given.planner)) for name, belief in beliefs.items()
    }
    for name, belief in rivals.items():
        tried = [
            (planner, play(belief=belief, planner=planner)) for planner in {given.planner, *RIVAL_PLANNERS}
        ]
        lost[name] = min(tried, key=lambda pair: pair[1].mean())
    random = play(belief=rivals["Dirichlet(1)"], planner="random")
    rows = []
    for name, (planner, regret) in (lost | {"none": ("random", random)}).items():
        kept, error = ratio(random - regret, random - lost["8192 particles"][1])
        against = ratio(lost["learned"][1], regret)
        rows.append([name, planner, *map(float, mean_se(regret)), 100 * kept, 100 * error, *against])
    columns = ["belief", "planner", "regret", "± regret", "kept %", "± kept", "learned / this", "± ratio"]
    show(pd.DataFrame(rows, columns=columns))


if __name__ == "__main__":
    main()
