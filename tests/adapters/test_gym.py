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
@pytest.mark.parametrize(
    "name", ["hierarchical_mdp", "gaussian_bandit", "linear_bandit", "gp_rbf_1d", "signpost", "linear_system"]
)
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


@pytest.mark.parametrize("mode", [None, "rgb_array"])
def test_other_libraries_may_pass_a_render_mode(mode):
    assert mb.make_env("bernoulli_bandit", render_mode=mode).render_mode is None


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped", "ignore:.*symmetric and normalized")
def test_the_wrapper_passes_the_checker_around_a_registered_environment():
    lake = mb.prior("sparse_mdp", states=16, rewards=(0, 1)).exact_belief()
    pendulum = mb.prior("pendulum", noise=0.03).exact_belief()
    for name, belief in (("FrozenLake-v1", lake), ("Pendulum-v1", pendulum)):
        env = BeliefWrapper(gym.make(name), belief)
        check_env(env, skip_render_check=True)
        assert gym.make(env.spec).observation_space == env.observation_space


def test_the_wrapper_learns_gymnasiums_own_pendulum():
    env = BeliefWrapper(gym.make("Pendulum-v1"), mb.prior("pendulum", noise=0.03).exact_belief())
    first, _ = env.reset(seed=0)
    for step in range(20):
        seen, *_ = env.step(np.float32([2 * (-1) ** step]))
    # Mass, length and wiring, in prior sds from the prior's mean; then their sds.
    assert first["belief"] == pytest.approx([0, 0, 0, 1, 1, 1], abs=0.2)
    assert seen["belief"] == pytest.approx([0, 0, 1, 0, 0, 0], abs=0.25)


def test_a_step_that_resets_teaches_the_belief_nothing():
    lake = mb.prior("sparse_mdp", states=16, rewards=(0, 1)).exact_belief()
    for inner, belief in [
        (gym.make("FrozenLake-v1", max_episode_steps=2, is_slippery=False), lake),
        (mb.make_env("bernoulli_bandit", horizon=2), mb.prior("bernoulli_bandit").exact_belief()),
    ]:
        for keep, visits in ((False, [1, 2, 0, 1]), (True, [1, 2, 2, 3])):
            env = BeliefWrapper(gym.wrappers.Autoreset(inner), belief, keep=keep)
            env.reset(seed=0)
            assert [env.step(2) and env.belief.statistics.count.sum() for _ in visits] == visits


def test_normalised_observations_never_reach_the_belief():
    belief, summaries = mb.prior("linear_bandit").exact_belief(), []
    for wrap in (gym.Wrapper, gym.wrappers.NormalizeObservation):
        env = BeliefWrapper(wrap(mb.make_env("linear_bandit")), belief)
        env.reset(seed=0)
        summaries.append([env.step(arm)[0]["belief"] for arm in range(3)])
    assert np.array_equal(*summaries)
    normalised = gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1"))
    with pytest.raises(ValueError, match="apply BeliefWrapper first"):
        BeliefWrapper(normalised, mb.prior("pendulum", noise=0.03).exact_belief())


def test_a_simulator_ends_restarts_and_drifts():
    env = mb.make_env("signpost")
    env.reset(seed=0)
    steps = [env.step(np.float32([1, 1])) for _ in range(6)]
    assert [step[2] for step in steps] == [False] * 5 + [True]
    assert (abs(steps[-1][1] + 0.01), steps[-1][4]["outcome"]["terminated"]) == (pytest.approx(1), True)
    env = mb.make_env("semicircle", episode=2)
    env.reset(seed=0)
    *_, (observation, _, _, _, info) = (env.step([1, 0]) for _ in range(2))
    assert (observation.tolist(), info["outcome"]["next_state"].tolist()) == ([0, 0], [0.2, 0])
    env = mb.make_env(mb.prior("drifting_bandit", persistence=0), horizon=400)
    env.reset(seed=3)  # an arm that stayed as it began would pay 0.88
    assert np.mean([env.step(0)[1] for _ in range(400)]) == pytest.approx(0.5, abs=4 * 0.5 / 20)
