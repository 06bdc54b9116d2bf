"""Does GymPrior step a family faster in two processes? On a busy machine, read the caller's CPU time."""

import argparse
import time

import gymnasium as gym
import numpy as np

import metabelief as mb
from metabelief.histories.trajectories import sample_trajectories


def pendulum(size):
    return gym.make("Pendulum-v1", g=10 * size)


def acrobot(size):
    env = gym.make("Acrobot-v1")
    env.unwrapped.LINK_MASS_2 = size
    return env


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=80)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    for make in (pendulum, acrobot):
        for processes in (1, 2):
            prior, rng = mb.GymPrior(make, size=(0.5, 1.5), processes=processes), np.random.default_rng(0)
            sample_trajectories(prior, options.tasks, 1, rng)  # starts the processes
            times = []
            for _ in range(3):
                began = np.array([time.perf_counter(), time.process_time()])
                sample_trajectories(prior, options.tasks, options.steps, rng)
                times.append([time.perf_counter(), time.process_time()] - began)
            wall, own = 1e6 * np.median(times, 0) / (options.tasks * options.steps)
            print(
                f"{make.__name__}, {processes} processes: {wall:.0f} µs a step, {own:.0f} of the caller's CPU"
            )
