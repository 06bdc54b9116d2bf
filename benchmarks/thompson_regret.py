"""Does Thompson sampling lose anything by drawing its worlds from a learned belief?"""

import argparse

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", nargs="?", default="hierarchical_bandit")
    parser.add_argument("--tasks", type=int, default=6000)
    parser.add_argument("--horizon", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    given = vars(parser.parse_args())
    learned, exact = (
        mb.plan(belief=belief, planner="thompson", **given).tables["tasks.csv"]["expected_regret"]
        for belief in ("learned", "exact")
    )
    print("learned {:.3f} ± {:.3f}, exact {:.3f} ± {:.3f}".format(*mean_se(learned), *mean_se(exact)))
    print("excess on paired tasks: {:.1%} ± {:.1%}".format(*mean_se((learned - exact) / exact.mean())))


if __name__ == "__main__":
    main()
