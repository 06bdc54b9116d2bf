"""How fast does GymAgent learn Gymnasium's classic control environments, from nothing?"""

import argparse
import time

import gymnasium as gym
import numpy as np
import pandas as pd

import metabelief as mb
from metabelief.cli.output import show

ENVIRONMENTS = ("Pendulum-v1", "CartPole-v1", "MountainCarContinuous-v0", "Acrobot-v1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="*", default=ENVIRONMENTS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--stop", action="store_true", help="end a run at the environment's reward threshold")
    given, rows = parser.parse_args(), []
    for name in given.environments:
        goal = gym.spec(name).reward_threshold if given.stop else None
        for seed in range(given.runs):
            agent, began, returns = mb.GymAgent(name, seed=seed), time.process_time(), []
            while len(returns) < given.episodes and not (goal and returns and returns[-1] >= goal):
                returns.append(agent.play(1)[0])
            later = np.mean(returns[2:]) if len(returns) > 2 else np.nan
            seconds = round(time.process_time() - began)
            rows.append([name, seed, " ".join(f"{total:.0f}" for total in returns), later, seconds])
            print(*rows[-1], flush=True)
    show(pd.DataFrame(rows, columns=["environment", "seed", "returns", "mean from episode 3", "CPU seconds"]))


if __name__ == "__main__":
    main()
