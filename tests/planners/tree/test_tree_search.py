import numpy as np
import pytest
from scipy.stats import chisquare

import metabelief as mb
from metabelief.core.runtime import cores
from metabelief.planners.finite.urns import UrnReader
from metabelief.planners.policy_value import policy_value
from metabelief.planners.tree import tree_search

TWO_ARMS = mb.prior("bernoulli_bandit").exact_belief(actions=2)
SMALL_MDP = (
    mb.prior("dirichlet_mdp", states=2).exact_belief().update(state=0, action=1, reward=1, next_state=1)
)
ENDING = {"terminal": [0, 1], "episode": 3, "discount": 0.9}


@pytest.mark.parametrize(
    ("belief", "rules"),
    [
        (TWO_ARMS.update(action=[0, 0, 0], reward=[1, 0, 1]), {"horizon": 10}),
        (mb.prior("hierarchical_bandit").exact_belief(actions=2).update(action=0, reward=1), {"horizon": 6}),
        (SMALL_MDP, {"horizon": 6, "discount": 0.8}),
        (SMALL_MDP, {"horizon": 7, **ENDING}),
        (mb.prior("gaussian_bandit").exact_belief(actions=2).update(action=0, reward=0.5), {"horizon": 2}),
    ],
)
def test_action_values_converge_to_the_bayes_optimal_ones(belief, rules):
    problem = mb.Problem(**rules)
    exact = mb.planner("lookahead", depth=problem.horizon).start(problem).values(belief)
    found = mb.planner("tree_search", simulations=20_000).start(problem, seed=0).values(belief.fork(8))
    slack = 4 * found.std(0, ddof=1) / 8**0.5 + 0.02  # the search's own policy is not quite optimal
    assert (abs(found.mean(0) - exact) < slack).all()


def test_the_true_value_rises_with_simulations():
    problem = mb.Problem(horizon=10)
    leaf, few, many = (
        policy_value(mb.planner("tree_search", simulations=count), TWO_ARMS, problem)
        for count in (0, None, 4000)
    )
    assert leaf < few < many <= 6.0217858
    assert few >= 6.015


@pytest.mark.parametrize("belief", [mb.prior("clue_bandit").exact_belief(), "learned"])
def test_it_takes_the_clue_first(belief):
    belief = mb.load("clue_bandit").belief() if belief == "learned" else belief
    first = mb.planner("tree_search").start(mb.Problem(horizon=30), seed=0).act(belief.fork(200))
    assert (first == 5).mean() >= 0.99


def test_it_tries_the_clue_among_more_arms_than_it_can_try():
    prior = mb.prior("clue_bandit", arms=20, clue=0.001)
    assert mb.planner("tree_search").start(prior.problem(), seed=0).act(prior.exact_belief()) == 20


def test_it_finds_the_hidden_goal_quickly():
    prior = mb.prior("hidden_goal")
    values = [policy_value("auto", prior.exact_belief(), prior.problem(), seed=seed) for seed in range(3)]
    assert np.mean(values) >= 36
    assert max(values) <= 37.74


@pytest.mark.parametrize(
    ("prior", "rules"),
    [
        (mb.prior("sparse_mdp", states=4, actions=4), {}),
        (mb.prior("bernoulli_bandit", actions=4), {"horizon": 20}),
        (mb.prior("bernoulli_bandit", actions=40), {"horizon": 20}),
    ],
)
def test_actions_that_are_alike_are_taken_equally_often(prior, rules):
    agent = mb.planner("tree_search", simulations=60).start(prior.problem(**rules), seed=0)
    taken = np.bincount(agent.act(prior.exact_belief(tasks=400)), minlength=prior.space.actions)
    assert chisquare(taken).pvalue > 1e-4


def test_the_bonus_counts_as_reward_only_where_the_score_outlasts_the_discount():
    def values(score_discount):
        problem = mb.Problem(horizon=200, discount=0.5, score_discount=score_discount)
        return mb.planner("tree_search", simulations=2000).start(problem, seed=0).values(TWO_ARMS)

    np.testing.assert_array_equal(values(0.3), values(None))
    assert (values(1.0) > values(None) + 0.01).all()


def test_the_number_of_cores_changes_nothing(monkeypatch):
    found = []
    for count in (1, 3):
        for module in (cores, tree_search):
            monkeypatch.setattr(module, "cores", lambda count=count: count)
        agent = mb.planner("tree_search", simulations=60_000).start(mb.Problem(horizon=20), seed=0)
        found.append(agent.values(SMALL_MDP))
    np.testing.assert_array_equal(*found)


def test_a_budget_in_seconds_ends_the_search():
    planner = mb.planner("tree_search", seconds=0.02)
    found = planner.search(planner.start(mb.Problem(horizon=10), seed=0).decision(TWO_ARMS))
    assert 0 < found.simulations[0] < 10_000_000


@pytest.mark.parametrize("name", ["sparse_mdp", "hierarchical_mdp"])
def test_urns_read_step_by_step_equal_urns_read_afresh(name):
    belief, reader, rng = mb.prior(name).exact_belief(tasks=3), UrnReader(), np.random.default_rng(0)
    for _ in range(6):
        state, action, reached = rng.integers(2, size=(3, 3, 1))
        belief = belief.update(state=state, action=action, reward=0 * action, next_state=reached)
        for kept, fresh in zip(reader.read(belief.mixture), UrnReader().read(belief.mixture), strict=True):
            np.testing.assert_allclose(kept, fresh)
