"""How does planning on a learned belief compare with model-free meta-RL, for a stated CPU time?

RecurrentPPO reads the last action and reward, as in RL² (Duan et al., 2016). SAC reads its last four transitions.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import metabelief as mb
from metabelief.cli.output import show
from metabelief.evaluation.standard_errors import mean_se


class AtSpeed(gym.Wrapper):
    """HalfCheetah-Vel (Finn et al., 2017): paid for running at a target speed that it is not told."""

    def __init__(self, target: float) -> None:
        super().__init__(gym.make("HalfCheetah-v5", max_episode_steps=200))
        self.target = target

    def step(self, action):
        state, _, terminated, truncated, info = super().step(action)
        reward = -abs(info["x_velocity"] - self.target) - 0.05 * float(np.square(action).sum())
        return state, reward, terminated, truncated, info


class WithLastStep(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = env.observation_space.shape[0] + env.action_space.shape[0] + 1
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, **settings):
        state, _ = super().reset(**settings)
        return np.r_[state, np.zeros(self.action_space.shape), 0], {}

    def step(self, action):
        state, reward, terminated, truncated, _ = super().step(action)
        return np.r_[state, action, reward], reward, terminated, truncated, {}


class Until(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.end = time.process_time() + seconds

    def _on_step(self) -> bool:
        return time.process_time() < self.end


def peer(name: str, prior: mb.Prior, seconds: float, tasks: int, seed: int) -> tuple[np.ndarray, int]:
    """Its returns on fresh tasks, and the simulator steps that it trained on."""

    def make() -> gym.Env:
        env = WithLastStep(mb.make_env(prior))
        return gym.wrappers.FrameStackObservation(env, 5) if name == "SAC" else env

    scaled = VecNormalize(DummyVecEnv([make] * 8))
    if name == "SAC":
        agent = SAC("MlpPolicy", scaled, learning_rate=1e-3, gradient_steps=2, seed=seed)
    else:
        sizes = {"lstm_hidden_size": 64}
        agent = RecurrentPPO("MlpLstmPolicy", scaled, 1e-3, n_steps=256, batch_size=512, policy_kwargs=sizes, seed=seed)
    agent.learn(10**10, callback=Until(seconds))
    env, returns = make(), np.zeros(tasks)
    for task in range(tasks):
        (seen, _), memory, over = env.reset(seed=seed + 1000 + task), None, False
        while not over:
            action, memory = agent.predict(scaled.normalize_obs(seen), memory, deterministic=True)
            seen, reward, terminated, truncated, _ = env.step(action)
            returns[task], over = returns[task] + reward, terminated or truncated
    return returns, agent.num_timesteps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", choices=["semicircle", "pendulum", "half_cheetah"])
    parser.add_argument("--minutes", type=float, default=30, help="of CPU time for each peer")
    parser.add_argument("--train", type=float, default=20, help="minutes to train half_cheetah's model")
    parser.add_argument("--imagined", type=int, default=mb.planner("tree_search").imagined)
    parser.add_argument("--tasks", type=int, default=64)
    given, began = parser.parse_args(), time.process_time()
    torch.set_num_threads(1)
    if given.prior == "half_cheetah":
        prior = mb.GymPrior(AtSpeed, target=(0, 3), horizon=400, processes=1)
        model = mb.train(prior, minutes=given.train)
    else:
        prior, model = mb.prior(given.prior), mb.load(given.prior)
    planner = mb.planner("tree_search", imagined=given.imagined).prepare(model.belief(), prior.problem(), seed=0)
    print(f"metabelief's training and offline work here took {time.process_time() - began:.0f} CPU seconds")
    played = mb.plan(prior, model=model, planner=planner, tasks=given.tasks, seed=100).tables["tasks.csv"]
    rows = [["metabelief", *map(float, mean_se(played["return"])), np.nan]]
    for name in ("RecurrentPPO", "SAC"):
        returns, steps = peer(name, prior, 60 * given.minutes, given.tasks, 0)
        rows.append([name, *map(float, mean_se(returns)), steps])
    show(pd.DataFrame(rows, columns=["agent", "return", "±", "simulator steps"]))


if __name__ == "__main__":
    main()
