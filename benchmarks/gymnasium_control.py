"""How fast does GymAgent learn Gymnasium's classic control environments, from nothing?"""

import argparse
import time

import gymnasium as gym
import numpy as np
import pandas as pd
from control_optima import pendulum_optima

import metabelief as mb
from metabelief.cli.output import show

ENVIRONMENTS = ("Pendulum-v1", "CartPole-v1", "MountainCarContinuous-v0", "Acrobot-v1")


class Starts(gym.Wrapper):
    """Keeps each episode's first observation."""

    def __init__(self, name: str) -> None:
        super().__init__(gym.make(name))
        self.seen = []

    def reset(self, **settings):
        observation, info = super().reset(**settings)
        self.seen.append(observation.astype(float))
        return observation, info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="*", default=ENVIRONMENTS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--stop", action="store_true", help="end a run at the environment's reward threshold")
    parser.add_argument("--model", help="to start from, in place of nothing")
    parser.add_argument("--seed", type=int, default=100, help="of the first run")
    given, rows = parser.parse_args(), []
    for name in given.environments:
        goal = gym.spec(name).reward_threshold if given.stop else None
        for seed in range(given.seed, given.seed + given.runs):
            agent, began, returns = (
                mb.GymAgent(Starts(name), model=given.model, seed=seed),
                time.process_time(),
                [],
            )
            while len(returns) < given.episodes and not (goal and returns and returns[-1] >= goal):
                returns.append(agent.play(1)[0])
            seconds, counted = round(time.process_time() - began), slice(2 * (len(returns) > 2), None)
            starts = np.array(agent.env.seen[counted])
            best = pendulum_optima(np.ones((len(starts), 2)), starts).mean() if "Pendulum" in name else np.nan
            listed = " ".join(f"{total:.0f}" for total in returns)
            rows.append([name, seed, listed, np.mean(returns[counted]), best, seconds])
            print(*rows[-1], flush=True)
    show(
        pd.DataFrame(
            rows,
            columns=["environment", "seed", "returns", "mean from episode 3", "optimum there", "CPU seconds"],
        )
    )


if __name__ == "__main__":
    main()
