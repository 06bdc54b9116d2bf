"""The agent on environments that it was told nothing about."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import metabelief as mb
from metabelief.adapters.gym_agent import GymAgent
from metabelief.adapters.gym_spaces import Numbering


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_it_finds_the_shortest_path_along_the_cliff(scale):
    env = TransformReward(gym.make("CliffWalking-v1"), lambda reward: reward * scale)
    assert GymAgent(env, seed=0).play(40, steps=200)[-1] / scale == pytest.approx(-13)


def test_it_crosses_the_frozen_lake():
    returns = GymAgent(gym.make("FrozenLake-v1", is_slippery=False), seed=0).play(100)
    assert returns[-10:].mean() == 1


class Doors(gym.Env):
    """Spaces that do not start at 0, and an action that raises."""

    observation_space = spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(1)])
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return (6, np.ones(1, np.int8)), {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action != 1
        return (6, np.ones(1, np.int8)), self.np_random.normal(-5 * action, 1), True, False, {}


def test_it_obeys_masks_and_spells_actions_as_the_environment_does():
    returns = GymAgent(Doors(), seed=0).play(100)[50:]
    assert abs(returns.mean() - 5) < 4 / np.sqrt(50)


def test_compound_spaces_are_numbered_one_to_one():
    parts = {"a": spaces.MultiDiscrete([2, 3], start=[1, -1]), "b": spaces.MultiBinary(2)}
    numbering = Numbering(spaces.Dict(parts), "states")
    assert [numbering.number(element) for element in numbering.elements] == list(range(24))


class Drift(gym.Env):
    """A point on a line, pushed the opposite way to the action, and paid for being near 1."""

    observation_space, action_space = spaces.Box(-3, 3, (1, 1)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros((1, 1), np.float32)
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = (self.place - action / 2).clip(-3, 3)
        return self.place, -abs(self.place.item() - 1), False, False, {}


def test_it_learns_to_steer_in_a_box_from_nothing():
    returns = GymAgent(Drift(), mb.planner("thompson", depth=4), seed=0).play(6, steps=10)
    assert returns[-2:].mean() > -2.5  # the optimum is −0.5, and standing still gives −10


def test_a_model_of_other_spaces_and_huge_spaces_are_refused():
    with pytest.raises(ValueError, match="but the environment has"):
        GymAgent(gym.make("CartPole-v1"), model="dirichlet_mdp")
    with pytest.raises(ValueError, match="past the limit"):
        Numbering(spaces.MultiDiscrete([10**6] * 4), "states")
