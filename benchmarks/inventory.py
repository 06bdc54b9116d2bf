"""On inventory control, does a learned belief match converged particles and beat independent Dirichlet rows?

python benchmarks/inventory.py --model inventory    # trains there first, unless it is already trained
"""

import argparse
from pathlib import Path

import pandas as pd
from learned_planning import ratio, regrets

import metabelief as mb
from metabelief.beliefs.laws import ABSENT, Dirichlet
from metabelief.beliefs.mixture import Law
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.cli.output import show
from metabelief.evaluation.statistics import mean_se

PRIOR = f"{Path(__file__).parents[1] / 'data_gen' / 'inventory.py'}:Inventory"


def independent_rows(prior: mb.Prior) -> dict[str, mb.Belief]:
    """Dirichlet rows that know which sales are possible: symmetric ones, and ones fitted to the prior."""
    space, cloud = prior.space, mb.particle_belief(prior).cloud
    possible = (space.successor >= 0).flatten(0, 1).double()
    tables = {f"Dirichlet({each})": each * possible for each in (0.1, 0.3, 1)}
    tables["Dirichlet, fitted"] = cloud.parts[0].matched
    laws = {name: Law(Dirichlet(), table.clamp(min=ABSENT)[None, :, None]) for name, table in tables.items()}
    return {name: ConjugateBelief.start(space, None, moves=law) for name, law in laws.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1500, help="of training")
    parser.add_argument("--planners", nargs="+", default=["auto", "greedy", "thompson"])
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    prior = mb.prior(PRIOR)
    model = mb.train(prior, steps=given.steps, out=given.model)
    beliefs = {f"{size} particles": mb.particle_belief(prior, particles=size) for size in (8192, 2048)}
    beliefs |= {"learned": model.belief()} | independent_rows(prior)
    shared = {"tasks": given.tasks, "seed": given.seed}
    random = regrets(prior, belief=beliefs["Dirichlet(1)"], planner="random", **shared)
    print("random play: regret {:.2f} ± {:.2f}".format(*mean_se(random)))
    for planner in given.planners:
        lost = {name: regrets(prior, belief=one, planner=planner, **shared) for name, one in beliefs.items()}
        rows = []
        for name, regret in lost.items():
            kept = ratio(random - regret, random - lost["8192 particles"])
            rows.append(
                [
                    name,
                    *map(float, mean_se(regret)),
                    100 * kept[0],
                    100 * kept[1],
                    *ratio(lost["learned"], regret),
                ]
            )
        print(planner)
        columns = ["belief", "regret", "± regret", "gain kept %", "± kept", "learned / this", "± ratio"]
        show(pd.DataFrame(rows, columns=columns))


if __name__ == "__main__":
    main()
