"""Priors as environments, and beliefs as observations."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import metabelief as mb
from metabelief.adapters.gym import BeliefWrapper
from metabelief.core import catalog
from metabelief.priors.domains import domain

INVENTORY = f"{Path(__file__).parents[2] / 'data_gen' / 'inventory.py'}:Inventory"


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", [*catalog.names("prior"), INVENTORY])
def test_every_prior_passes_the_checker(name):
    check_env(mb.make_env(name, horizon=5), skip_render_check=True)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", ["hierarchical_mdp", "gaussian_bandit", "linear_bandit", "gp_rbf_1d"])
def test_the_wrapper_passes_the_checker(name):
    check_env(BeliefWrapper(mb.make_env(name), mb.prior(name).exact_belief()), skip_render_check=True)


def test_a_domain_pays_its_known_rewards_and_stops_at_its_horizon():
    env = mb.make_env(domain("double_loop"))
    env.reset(seed=0)
    steps = [env.step(1) for _ in range(1000)]
    assert sum(step[1] for step in steps) == 400
    assert [step[2:4] for step in steps] == [(False, False)] * 999 + [(False, True)]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)


def test_a_terminal_state_ends_the_task_or_skips_to_its_next_episode():
    terminal = np.arange(9) == 2
    for rules, states, ends in [({}, [1, 2], (True, False)), ({"episode": 5}, [1, 0, 1, 0], (False, True))]:
        env = mb.make_env(domain("double_loop"), horizon=10, terminal=terminal, **rules)
        env.reset(seed=0)
        steps = [env.step(0) for _ in states]
        assert ([step[0] for step in steps], steps[-1][2:4]) == (states, ends)


def test_the_belief_learns_from_the_move_and_not_from_the_reset_after_it():
    env = BeliefWrapper(mb.make_env("hidden_goal", episode=2), mb.prior("hidden_goal").exact_belief())
    first, _ = env.reset(seed=1)
    for _ in range(2):
        seen, reward, *_ = env.step(1)
    assert (seen["observation"], reward) == (0, -0.1)
    assert (first["belief"][2 * 5], seen["belief"][2 * 5]) == pytest.approx((1.1 / 21 - 0.1, -0.1))
    assert (env.reset()[0]["belief"] == first["belief"]).all()


def test_an_illegal_order_becomes_the_nearest_legal_one():
    env = mb.make_env(INVENTORY, start=6)
    _, info = env.reset(seed=0)
    assert info["action_mask"].sum() == 3
    assert env.step(8)[4]["outcome"]["action"] == 2
    with pytest.raises(ValueError, match="not in Discrete"):
        env.step(9)


def test_the_wrapper_keeps_a_belief_over_another_librarys_environment():
    belief = mb.prior("sparse_mdp", states=16, rewards=(0, 1)).exact_belief()
    env = BeliefWrapper(gym.make("FrozenLake-v1", is_slippery=False), belief, keep=True)
    for seed in range(3):
        env.reset(seed=seed)
        env.step(2)
    assert env.belief.statistics.transitions[0, 2, 1] == env.belief.statistics.count.sum() == 3
    with pytest.raises(ValueError, match="48 states"):
        BeliefWrapper(gym.make("CliffWalking-v1"), belief)
