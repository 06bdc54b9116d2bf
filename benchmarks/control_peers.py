"""How does planning on a learned belief compare with model-free meta-RL, for a stated CPU time?

RecurrentPPO reads the last action and reward, as in RL² (Duan et al., 2016). SAC reads its last four transitions.
Every agent trains on batches of tasks, and is tested on the same tasks from the same starts.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import control_optima as optima
import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from control import play, stratified, stratified_se
from sb3_contrib import RecurrentPPO
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import metabelief as mb
from metabelief.cli.output import show

TRANSITIONS = {"RecurrentPPO": 0, "SAC": 4}
DISCOUNT = {"semicircle": 0.97, "pendulum": 0.95, "half_cheetah": 0.95}
TOGETHER = 16  # tasks that a peer trains on at a time


class AtSpeed(gym.Wrapper):
    """HalfCheetah-Vel (Finn et al., 2017): paid for running at a target speed that it is not told."""

    def __init__(self, target: float) -> None:
        super().__init__(gym.make("HalfCheetah-v5", max_episode_steps=200))
        self.target = target

    def step(self, action):
        state, _, terminated, truncated, info = super().step(action)
        reward = -abs(info["x_velocity"] - self.target) - 0.05 * float(np.square(action).sum())
        return state, reward, terminated, truncated, info


class Batch(VecEnv):
    """Tasks that step together. An observation is the state, action and reward of now and of `transitions` before."""

    def __init__(self, prior: mb.Prior, transitions: int, seed: int, size: int, tasks: Any = None) -> None:
        self.prior, self.problem, self.fixed = prior, prior.problem(), tasks
        self.rng, (low, high) = np.random.default_rng([seed, 1]), prior.space.action.bounds
        self.width = prior.space.state.width + len(low) + 1
        seen = gym.spaces.Box(-np.inf, np.inf, (self.width * (transitions + 1),))
        super().__init__(size, seen, gym.spaces.Box(low.astype(np.float32), high.astype(np.float32)))

    def reset(self) -> np.ndarray:
        self.tasks = self.prior.sample_tasks(self.num_envs, self.rng) if self.fixed is None else self.fixed
        self.state, self.steps = self.prior.checked_reset(self.tasks, self.rng), 0
        self.seen = np.zeros((self.num_envs, *self.observation_space.shape), np.float32)
        self.seen[:, : self.state.shape[1]] = self.state
        return self.seen

    def step_async(self, actions: np.ndarray) -> None:
        self.action = actions.astype(float)

    def step_wait(self):
        reward, self.state, _ = self.prior.checked_step(self.tasks, self.state, self.action, self.rng)
        self.steps += 1
        over = self.steps == self.problem.horizon
        if not over and self.steps % (self.problem.episode or self.problem.horizon) == 0:
            self.state = self.prior.checked_reset(self.tasks, self.rng)
        newest = np.column_stack([self.state, self.action, reward, self.seen[:, : -self.width]])
        self.seen = newest.astype(np.float32)
        infos = [
            {"terminal_observation": row, "TimeLimit.truncated": True} if over else {} for row in self.seen
        ]
        return self.reset() if over else self.seen, reward, np.full(self.num_envs, over), infos

    def get_attr(self, name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class Until(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.end = time.process_time() + seconds

    def _on_step(self) -> bool:
        return time.process_time() < self.end


def peer(name: str, prior: mb.Prior, tasks: Any, given: Any) -> Iterator[tuple[float, int, np.ndarray]]:
    """After each third of its time: the CPU seconds so far, the simulator steps, and its returns on `tasks`."""
    discount = DISCOUNT[given.prior]
    scaled = VecNormalize(Batch(prior, TRANSITIONS[name], 0, TOGETHER), gamma=discount)
    shared = {"learning_rate": 1e-3, "gamma": discount, "seed": 0}
    if name == "SAC":
        sizes = {"net_arch": [128, 128]}
        agent = SAC("MlpPolicy", scaled, tau=0.02, gradient_steps=1, policy_kwargs=sizes, **shared)
    else:
        sizes = {
            "lstm_hidden_size": 64,
            "net_arch": [64],
            "activation_fn": torch.nn.ReLU,
            "ortho_init": False,
        }
        steps = prior.problem().horizon  # whole tasks, so that the LSTM is trained from their start
        batches = {"n_steps": steps, "batch_size": steps * TOGETHER // 4, "n_epochs": 5, "gae_lambda": 0.9}
        agent = RecurrentPPO("MlpLstmPolicy", scaled, policy_kwargs=sizes, **batches, **shared)
    for third in (1, 2, 3):
        agent.learn(10**10, callback=Until(20 * given.minutes), reset_num_timesteps=False)
        agent._last_obs = None  # so that it goes on with fresh tasks
        tried = []
        for deterministic in (True, False):
            batch = Batch(prior, TRANSITIONS[name], given.seed, given.tasks, tasks)
            seen, memory, total = batch.reset(), None, 0
            for _ in range(batch.problem.horizon):
                action, memory = agent.predict(
                    scaled.normalize_obs(seen), memory, deterministic=deterministic
                )
                seen, reward, *_ = batch.step(action)
                total = total + reward
            tried.append(total)
        yield 20 * given.minutes * third, agent.num_timesteps, max(tried, key=np.mean)


def ours(prior: mb.Prior, tasks: Any, given: Any) -> Iterator[tuple[float, int, np.ndarray]]:
    steps, step, began = [], type(prior).step, time.process_time()
    type(prior).step = lambda self, tasks, state, *rest: (
        steps.append(len(state)) or step(self, tasks, state, *rest)
    )
    belief = mb.train(prior, steps=given.steps, out=given.out).belief()
    type(prior).step = step
    planner = mb.planner("tree_search", imagined=given.imagined)
    prepared = planner.prepare(belief, prior.problem(), seed=0)
    yield time.process_time() - began, sum(steps), play(prior, belief, prepared, tasks, given.seed).total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior", choices=list(DISCOUNT))
    parser.add_argument("agents", nargs="*", default=["metabelief", *TRANSITIONS])
    parser.add_argument("--minutes", type=float, default=30, help="of CPU time for each peer")
    parser.add_argument("--steps", type=int, default=3000, help="of metabelief's training")
    parser.add_argument("--imagined", type=int, default=mb.planner("tree_search").imagined)
    parser.add_argument("--out", help="a folder for metabelief's model")
    parser.add_argument("--tasks", type=int, default=48)
    parser.add_argument("--seed", type=int, default=100)
    given, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    if given.prior == "half_cheetah":
        import mujoco

        mujoco.set_mju_user_warning(lambda text: None)  # Gymnasium's model file draws one for every task
        prior = mb.GymPrior(AtSpeed, target=(0, 3), horizon=400, processes=1)
    else:
        prior = mb.prior(given.prior)
    tasks = stratified(prior, given.tasks, given.seed)
    best = optima.known_task(
        given.prior, tasks, prior.checked_reset(tasks, np.random.default_rng([given.seed, 1]))
    )
    for name in given.agents:
        for seconds, steps, total in (
            peer(name, prior, tasks, given) if name in TRANSITIONS else ours(prior, tasks, given)
        ):
            rows.append([name, round(seconds), steps, total.mean(), *stratified_se(best - total)])
            print(*rows[-1], flush=True)
    show(pd.DataFrame(rows, columns=["agent", "CPU seconds", "simulator steps", "return", "regret", "±"]))


if __name__ == "__main__":
    main()
