import numpy as np
import pytest

import metabelief as mb
from metabelief.planners.dynamic_programming import optimal_value
from metabelief.planners.policy_value import policy_value

TWO_ARMS = mb.prior("bernoulli_bandit").exact_belief(actions=2)


@pytest.mark.parametrize(
    ("horizon", "value", "digits"),
    [
        (2, 13 / 12, 12),
        (3, 5 / 3, 12),
        (10, 6.0217857143, 10),
        (20, 12.4312649059, 10),
        (60, 38.562343246635564, 12),
        (100, 64.9184206510, 10),
    ],
)
def test_published_values_for_two_arms(horizon, value, digits):
    assert optimal_value(TWO_ARMS, mb.Problem(horizon=horizon)) == pytest.approx(value, abs=10.0**-digits)


def test_discounting_by_hand():
    assert optimal_value(TWO_ARMS, mb.Problem(horizon=2, discount=0.5)) == pytest.approx(1 / 2 + 7 / 24)


def test_the_best_arm_objective_by_hand():
    assert optimal_value(TWO_ARMS, mb.Problem(horizon=1, objective="best")) == pytest.approx(7 / 12)


def test_the_clue_is_worth_its_price():
    prior = mb.prior("clue_bandit")
    assert optimal_value(prior.exact_belief(), prior.problem(horizon=8)) == pytest.approx(0.03 + 7 * 0.7)


def test_a_belief_off_the_table_is_solved_afresh():
    problem, later = mb.Problem(horizon=6), TWO_ARMS.update(action=0, reward=30, count=50)
    agent = mb.planner("dynamic_programming").start(problem)
    agent.act(TWO_ARMS)
    assert agent.values(later, step=1).max() == pytest.approx(optimal_value(later, problem, step=1))


def test_lookahead_to_the_horizon_is_optimal():
    belief, problem = mb.prior("dirichlet_mdp", states=2).exact_belief(), mb.Problem(horizon=5, discount=0.9)
    deep, shallow = (
        mb.planner("lookahead", depth=depth).start(problem).values(belief).max() for depth in (4, 1)
    )
    assert shallow < deep == pytest.approx(optimal_value(belief, problem))


@pytest.mark.parametrize("objective", ["total", "best"])
def test_the_optimal_policy_is_worth_the_optimum(objective):
    problem = mb.Problem(horizon=7, discount=0.9, objective=objective)
    assert policy_value("dynamic_programming", TWO_ARMS, problem) == pytest.approx(
        optimal_value(TWO_ARMS, problem)
    )


def test_a_policy_is_judged_by_the_truth_and_not_by_its_own_belief():
    problem, truth = mb.Problem(horizon=6), mb.prior("bernoulli_bandit", alpha=3.0).exact_belief(actions=2)
    assert policy_value("random", TWO_ARMS, problem, truth=truth) == pytest.approx(6 * 0.75)
    assert 6 * 0.75 < policy_value("greedy", TWO_ARMS, problem, truth=truth) <= optimal_value(truth, problem)


def test_the_learned_belief_keeps_the_optimal_gain():
    exact, problem = mb.prior("hierarchical_bandit").exact_belief(actions=2), mb.Problem(horizon=12)
    value = policy_value(
        "dynamic_programming", mb.load("hierarchical_bandit").belief(actions=2), problem, truth=exact
    )
    assert 0.997 < (value - 6) / (optimal_value(exact, problem) - 6) <= 1 + 1e-9


def test_the_value_network_learns_the_values():
    problem = mb.Problem(horizon=20)
    agent = mb.planner("value_network", rounds=3, runs=256).start(problem, seed=0)
    np.testing.assert_allclose(agent.values(TWO_ARMS), 12.4313, atol=0.1)  # without the network, 11.58
