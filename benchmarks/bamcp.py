"""On the published domains, how does tree_search compare with the authors' BAMCP, in return and CPU time?

python benchmarks/bamcp.py --bamcp PATH/TO/brl [DOMAIN ...]

`brl` is the program of github.com/acguez/bamcp. It runs with its own defaults, at 1,000 simulations.
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se
from metabelief.priors.domains import domain

# Its numbers for each domain, and for lazy sampling from the flat (2) or the sparse (3) prior.
PEER = {"double_loop": (3, 2), "grid5": (1, 3), "grid10": (1, 3), "maze": (4, 3)}


def peer(binary: Path, name: str, steps: int, seed: int) -> tuple[float, float]:
    """One run's return, and its CPU seconds a step."""
    space, (environment, sampler) = domain(name).prior.space, PEER[name]
    options = {"ENV": environment, "FACT": sampler, "S": space.states, "A": space.actions}
    options |= {"K": 1000, "T": steps, "gamma": 0.95, "seed": seed}
    words = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    with tempfile.TemporaryDirectory() as folder:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [binary.resolve(), "--BAMCP", *words, "--f", f"{folder}/run"], check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        total = np.loadtxt(f"{folder}/run_bmcp").sum()
    return total, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / steps


def seconds_a_step(metrics: dict) -> float:
    """With any offline work, as BAMCP has none."""
    return metrics["seconds_per_step"] + metrics["offline_seconds"] / (metrics["tasks"] * metrics["horizon"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", default=list(PEER))
    parser.add_argument("--bamcp", type=Path, required=True, help="the path of the brl binary")
    parser.add_argument("--beliefs", nargs="+", default=["exact"], choices=["exact", "learned"])
    parser.add_argument("--planners", nargs="+", default=["tree_search", "exploration_bonus"])
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--peer-runs", type=int, default=1)
    parser.add_argument(
        "--timed-steps", type=int, default=1000, help="of BAMCP's runs, and of a lone run of ours"
    )
    parser.add_argument("--seed", type=int, default=2027)
    given = parser.parse_args()
    for name in given.domains:
        horizon = domain(name).problem().horizon
        steps = min(horizon, given.timed_steps)
        returns, seconds = np.transpose(
            [peer(given.bamcp, name, steps, given.seed + run) for run in range(given.peer_runs)]
        )
        slow, (mean, se) = seconds.mean(), mean_se(returns)
        print(
            f"{name}: BAMCP {1e3 * slow:.1f} ± {1e3 * mean_se(seconds)[1]:.1f} ms a step; "
            f"{mean:.1f} ± {se:.1f} in the first {steps} steps",
            flush=True,
        )
        for belief in given.beliefs:
            shared = {"domain": name, "belief": belief, "seed": given.seed}
            mb.plan(planner="tree_search", tasks=1, horizon=2, **shared)  # compiles, or loads, the kernels
            alone = seconds_a_step(mb.plan(planner="tree_search", tasks=1, horizon=steps, **shared).metrics)
            print(
                f"  {belief}, one run alone: {1e3 * alone:.2f} ms a step, {slow / alone:.1f}× faster",
                flush=True,
            )
            for planner in given.planners:
                found = mb.plan(planner=planner, tasks=given.runs, **shared).metrics
                fast = seconds_a_step(found)
                print(
                    f"  {belief}, {planner}, {given.runs} runs: {found['return_mean']:.1f} ± {found['return_se']:.1f} "
                    f"in {horizon} steps; {1e3 * fast:.3f} ms a step, {slow / fast:.1f}× faster",
                    flush=True,
                )


if __name__ == "__main__":
    main()
