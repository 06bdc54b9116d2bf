"""How fast does GymAgent learn Gymnasium's toy-text environments, beside tabular Q-learning?"""

import argparse
from itertools import product

import gymnasium as gym
import numpy as np
import pandas as pd

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se

STEPS = 200
EPISODES = {"FrozenLake-v1": 200, "CliffWalking-v1": 50}


def q_learning(name: str, seed: int, rate: float, explore: float, start: float) -> np.ndarray:
    """[episodes] returns of ε-greedy Q-learning whose values all begin at `start`."""
    env, rng = gym.make(name), np.random.default_rng(seed)
    q, returns = np.full((env.observation_space.n, env.action_space.n), start), np.zeros(EPISODES[name])
    env.reset(seed=seed)
    for episode in range(len(returns)):
        state, _ = env.reset()
        for _ in range(STEPS):
            among = (q[state] == q[state].max()) | (rng.random() < explore)
            action = int((among * rng.random(len(among))).argmax())
            reached, reward, terminated, truncated, _ = env.step(action)
            q[state, action] += rate * (
                reward + 0.99 * q[reached].max() * (not terminated) - q[state, action]
            )
            state = reached
            returns[episode] += reward
            if terminated or truncated:
                break
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    seeds, rows = range(100, 100 + parser.parse_args().runs), []
    for name, episodes in EPISODES.items():
        grid = product((0.1, 0.3, 1.0), (0.0, 0.1), (0.0, 0.3, 1.0))
        best = max(grid, key=lambda tried: np.mean([q_learning(name, seed, *tried) for seed in range(5)]))
        played = {
            "GymAgent": [
                mb.GymAgent(gym.make(name), seed=seed).play(episodes, steps=STEPS) for seed in seeds
            ],
            f"Q-learning {best}": [q_learning(name, seed, *best) for seed in seeds],
        }
        for agent, runs in played.items():
            whole, last = (mean_se(np.array(runs)[:, first:].mean(1)) for first in (0, -episodes // 5))
            rows.append([name, agent, episodes, *map(float, (*whole, *last))])
    columns = ["environment", "agent", "episodes", "mean return", "± mean", "last fifth", "± last"]
    show(pd.DataFrame(rows, columns=columns))


if __name__ == "__main__":
    main()
