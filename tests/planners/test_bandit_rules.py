import numpy as np
import pytest

import metabelief as mb
from metabelief.planners.arms import expected_rise
from metabelief.planners.index import beta_index


@pytest.mark.parametrize(
    ("alpha", "beta", "index"), [(1, 1, 0.702889), (2, 1, 0.800056), (1, 2, 0.500129), (2, 2, 0.634633)]
)
def test_published_gittins_indices(alpha, beta, index):
    assert beta_index(alpha, beta, discount=0.9) == pytest.approx(index, abs=1e-6)
    belief = mb.prior("bernoulli_bandit", alpha=alpha, beta=beta).exact_belief()
    values = mb.planner("index", gittins=True).start(mb.Problem(horizon=3, discount=0.9)).values(belief)
    np.testing.assert_allclose(values, index, atol=1e-5)


def test_the_finite_horizon_index_by_hand():
    assert beta_index(1, 1, horizon=1) == pytest.approx(1 / 2)
    assert beta_index(1, 1, horizon=2) == pytest.approx((1 / 2 + 1 / 3) / (1 + 1 / 2))


def test_the_table_follows_the_exact_index_between_its_nodes():
    belief = (
        mb.prior("bernoulli_bandit")
        .exact_belief(actions=2)
        .update(action=[0, 1], reward=[4, 40], count=[13, 45])
    )
    values = mb.planner("index").start(mb.Problem(horizon=300)).values(belief)
    np.testing.assert_allclose(
        values, [beta_index(5, 10, horizon=300), beta_index(41, 6, horizon=300)], atol=2e-3
    )


def test_a_normal_arm_with_two_pulls_left_matches_the_closed_form():
    from scipy.optimize import brentq
    from scipy.stats import norm

    sd = 0.5**0.5  # of the posterior mean after one pull
    exact = brentq(lambda index: sd * norm.pdf(index / sd) - index * norm.sf(index / sd) - index, 0, 1)
    values = (
        mb.planner("index").start(mb.Problem(horizon=2)).values(mb.prior("gaussian_bandit").exact_belief())
    )
    np.testing.assert_allclose(values, exact, rtol=0.01)


def test_the_envelope_matches_integration():
    rng, score = np.random.default_rng(0), np.linspace(-9, 9, 20_001)
    # Ties and parallel lines.
    mean, slopes = (
        rng.normal(size=(3, 6)).round(),
        rng.normal(size=(3, 4, 6)).round(),
    )
    density = np.exp(-(score**2) / 2)
    rise = (mean[:, None, :, None] + slopes[..., None] * score).max(2) @ density / density.sum()
    np.testing.assert_allclose(expected_rise(mean, slopes), rise - mean.max(-1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(("name", "reward"), [("hierarchical_bandit", [1, 0, 1]), ("clue_bandit", [1, 0, 0])])
def test_the_knowledge_gradient_is_one_step_of_lookahead(name, reward):
    belief, problem = (
        mb.prior(name).exact_belief().update(action=[0, 0, 1], reward=reward),
        mb.Problem(horizon=11),
    )
    gradient = mb.planner("value_of_information", patient=False).start(problem).values(belief)
    ahead = mb.planner("lookahead", depth=1).start(problem).values(belief)
    np.testing.assert_allclose(gradient + 10 * belief.mean_world().mean_reward.max().item(), ahead)


def test_patience_sees_what_one_pull_cannot_change():
    belief = mb.prior("bernoulli_bandit").exact_belief(actions=2).update(action=0, reward=700, count=1000)
    problem = mb.Problem(horizon=200)
    hasty, patient = (
        mb.planner("value_of_information", patient=each).start(problem) for each in (False, True)
    )
    assert (hasty.act(belief), patient.act(belief)) == (0, 1)


def test_information_directed_sampling_takes_the_clue_and_thompson_never_does():
    prior = mb.prior("clue_bandit")
    directed, thompson = (
        mb.planner(name).start(prior.problem(), seed=0).act(prior.exact_belief(tasks=200))
        for name in ("information_directed", "thompson")
    )
    assert (directed == 5).mean() > 0.5
    assert set(thompson) == {0, 1, 2, 3, 4}


def test_thompson_picks_an_arm_as_often_as_it_is_best():
    belief = mb.prior("bernoulli_bandit").exact_belief(actions=2).update(action=0, reward=1).fork(10_000)
    share = (mb.planner("thompson").start(mb.Problem(), seed=0).act(belief) == 0).mean()
    assert share == pytest.approx(2 / 3, abs=4 * (2 / 9 / 10_000) ** 0.5)


def test_thompson_draws_again_when_its_world_is_refuted():
    eager, stubborn = (
        mb.plan(
            "hidden_goal", belief="exact", planner=mb.planner("thompson", refuted_below=each), tasks=400
        ).metrics
        for each in (1e-3, 0)
    )
    assert eager["return_mean"] == pytest.approx(32.4, abs=4 * eager["return_se"])
    assert stubborn["return_mean"] < 15
