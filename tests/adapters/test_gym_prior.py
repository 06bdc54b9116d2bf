"""Families of Gymnasium environments as priors."""

import gc
import os
import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import metabelief as mb
from metabelief.core.runtime.processes import pack
from metabelief.priors.base import take


class Counter(gym.Env):
    """Shows what it was made with, the process that runs it, and its steps. It pays for action 1, and ends at 2."""

    observation_space = gym.spaces.Dict(
        made=gym.spaces.Box(0, np.inf, (1, 2)), steps=gym.spaces.Box(0, 9, ())
    )
    action_space = gym.spaces.Discrete(3, start=1)
    closed = 0

    def __init__(self, size=1, word="a"):
        self.made = np.float32([[size * len(word), os.getpid()]])

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"made": self.made, "steps": np.float32(0)}, {}

    def step(self, action):
        self.steps += 1
        if action == 3 and self.made[0, 0] % 1:
            raise RuntimeError("the motor burnt out")
        return (
            {"made": self.made, "steps": np.float32(self.steps)},
            action == 1,
            action == 2,
            self.steps == 7,
            {},
        )

    def close(self):
        Counter.closed += 1


def play(prior, size, steps):
    rng = np.random.default_rng(0)
    tasks = prior.sample_tasks(size, rng)
    states, actions = [prior.checked_reset(tasks, rng)], prior.space.action.sample((steps, size), rng)
    for action in actions:
        states.append(prior.checked_step(tasks, states[-1], action, rng).next_state)
    return tasks, np.array(states), actions


def test_each_task_follows_its_own_parameters_in_any_number_of_processes():
    prior = mb.GymPrior(lambda g: gym.make("Pendulum-v1", g=g), g=(5, 15), processes=2)
    tasks, states, actions = play(prior, 20, 3)
    speed = states[:-1, :, 2] + 0.05 * (1.5 * tasks["g"] * states[:-1, :, 1] + 3 * actions[..., 0])
    assert states[1:, :, 2] == pytest.approx(speed, abs=1e-5)
    assert np.array_equal(states, play(mb.GymPrior("Pendulum-v1", g=(5, 15), processes=1), 20, 3)[1])
    assert np.array_equal(play(prior, 2, 3)[1], play(pickle.loads(pack(prior)), 2, 3)[1])
    assert prior.parameter_vectors(tasks).tolist() == tasks["g"][:, None].tolist()
    assert (prior.problem().horizon, prior.problem().episode, prior.problem(horizon=600).episode) == (
        200,
        None,
        200,
    )


def test_choices_endings_and_resets_of_some_tasks():
    prior, rng = mb.GymPrior(Counter, size=[1, 10], word=["a", "bcd"], processes=2), np.random.default_rng(0)
    tasks = prior.sample_tasks(32, rng)
    state = prior.checked_reset(tasks, rng)
    assert state[:, 0].tolist() == (tasks["size"] * (tasks["word"] @ [1, 3])).tolist()
    assert (len(set(state[:, 1])), prior.problem().horizon) == (2, 7)
    reward, state, ended = prior.checked_step(tasks, state, np.arange(32) % 2, rng)
    assert (reward.tolist(), ended.tolist()) == ([1, 0] * 16, [False, True] * 16)
    state[[1]] = prior.checked_reset(take(tasks, [1]), rng)
    assert prior.checked_step(tasks, state, np.zeros(32, int), rng).next_state[:4, 2].tolist() == [2, 1, 2, 1]


def test_misuse_and_an_environments_own_error_are_named():
    prior, rng = (
        mb.GymPrior(Counter, size=stats.uniform(1, 2), episode=7, processes=2),
        np.random.default_rng(0),
    )
    tasks = prior.sample_tasks(16, rng)
    state = prior.checked_reset(tasks, rng)
    with pytest.raises(ValueError, match="from another state"):
        prior.checked_step(tasks, state + 1, np.zeros(16, int), rng)
    with pytest.raises(ValueError, match=r"GymPrior\.step: RuntimeError: the motor burnt out"):
        prior.checked_step(tasks, state, 2 * (np.arange(16) % 2), rng)  # only in the other process


def test_environments_are_closed_once_their_tasks_are_gone():
    prior = mb.GymPrior(Counter, size=(1, 2), episode=7, processes=1)
    play(prior, 5, 0)
    gc.collect()
    before = Counter.closed
    play(prior, 1, 0)
    assert Counter.closed == before + 5


@pytest.mark.parametrize(
    ("make", "parameters", "cause"),
    [
        ("Pendulum-v1", {}, "what varies"),
        ("Pendulum-v1", {"g": 5}, "must be a range"),
        ("Pendulum-v1", {"g": (15, 5)}, "must be a range"),
        ("Pendulum-v1", {"gravity": (5, 15)}, "unexpected keyword argument 'gravity'"),
        ("Pendulm-v1", {"g": (5, 15)}, "Did you mean"),
        (lambda g: None, {"g": (5, 15)}, "must return a gymnasium.Env"),
        ("FrozenLake-v1", {"map_name": ["4x4", "8x8"]}, "states of one size"),
    ],
)
def test_a_bad_family_is_refused(make, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        mb.GymPrior(make, **parameters)


@pytest.mark.parametrize("name", ["cart_poles.py:cart_poles", "boat.py:Boat"])
def test_the_examples_pass_the_check(root, name):
    assert mb.check_prior(f"{root / 'data_gen'}/{name}") is None


def test_a_finite_family_is_a_prior_too():
    prior = mb.GymPrior("FrozenLake-v1", is_slippery=[False, True])
    mb.check_prior(prior)
    assert (prior.space.state.size, prior.space.action.size, prior.problem().horizon) == (16, 4, 100)
