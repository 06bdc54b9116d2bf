"""Particle beliefs against exact ones."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy.stats import norm

import metabelief as mb
from metabelief.priors.particles import particle_belief

SEEN = {
    "hierarchical_bandit": {"action": [0, 1, 2], "reward": [4, 5, 1], "count": [6, 6, 2]},
    "gaussian_bandit_unknown_variance": {"action": [0, 0, 1], "reward": [1.5, 0.2, -2.0], "count": [1, 1, 3]},
    "tied_chain": {
        "state": [0, 1],
        "action": [0, 0],
        "next_state": [1, 0],
        "reward": [0, 4],
        "count": [9, 2],
    },
    "dirichlet_mdp": {"state": [0, 1], "action": [0, 1], "next_state": [1, 1], "reward": [1, 0]},
    "hidden_goal": {"state": [1, 6], "action": [1, 1], "next_state": [2, 7], "reward": [-0.1, -0.1]},
}


@pytest.mark.parametrize("name", SEEN)
def test_predictions_worlds_and_mixture_match_the_exact_posterior(name):
    exact = mb.prior(name).exact_belief().update(**SEEN[name])
    belief = particle_belief(name).update(**SEEN[name])
    reference = exact.sample_worlds(4000, seed=0)
    drawn = belief.sample_worlds(4000, seed=1)
    resampled = belief.fork(3).mixture.draw(belief.space, 4000, np.random.default_rng(2))[0]
    for part in ("mean_reward", "transition"):
        truth, spread = getattr(exact.mean_world(), part)[0], getattr(reference, part).std(0)
        for estimate, draws in ((belief.mean_world(), np.inf), (drawn, 4000), (resampled, 128)):
            error = spread * np.sqrt(1 / belief.effective_particles.item() + 1 / draws)
            assert ((getattr(estimate, part).mean(0) - truth).abs() <= 4.5 * error + 1e-3).all()


@pytest.mark.parametrize("name", ["hierarchical_bandit", "tied_chain"])
def test_posterior_sds_match_the_exact_ones(name):
    exact = mb.prior(name).exact_belief().update(**SEEN[name])
    belief = particle_belief(name).update(**SEEN[name])
    values = (belief.space.payoff.flatten(0, 1), belief.space.values)
    ratio = (belief.moments(*values)[1] / exact.mixture.moments(*values)[1]).sqrt()
    assert ((ratio - 1).abs() < 4 / (2 * belief.effective_particles).sqrt()).all()


def test_reward_and_move_stay_tied_in_the_forecast():
    class Either(mb.TabularPrior):
        space = mb.Tabular(states=2, actions=1, rewards=(0, 1))

        def sample_tasks(self, n, rng):
            return np.arange(n) % 2

        def worlds(self, tasks):
            sure = np.tile(np.eye(2)[tasks][:, None, None], (1, 2, 1, 1))
            return mb.Worlds.of(self.space, moves=sure, pays=sure)

    belief = particle_belief(Either())
    joint = belief.forecast(*belief.every_input()).outcome_probs()[0, 0]
    torch.testing.assert_close(joint, torch.eye(2, dtype=torch.float64) / 2, atol=1e-3, rtol=0)


def test_it_survives_what_no_particle_explains():
    two_goals = {"state": [12] * 5 + [24] * 5, "action": 0, "next_state": [12] * 5 + [24] * 5, "reward": 1}
    belief = particle_belief("hidden_goal", particles=200).update(**two_goals)
    assert (belief.predict(state=[12, 24], action=0).reward.mean > 0.5).all()
    assert belief.sample_worlds(10, seed=0).mean_reward.isfinite().all()


def test_long_histories_outgrow_the_particles_without_harm():
    seen = {"action": range(5), "reward": [10**5, 3 * 10**5, 5 * 10**5, 7 * 10**5, 999_000], "count": 10**6}
    rates = particle_belief("bernoulli_bandit", particles=500).update(**seen).sample_worlds(2000, seed=0)
    truth = np.array([0.1, 0.3, 0.5, 0.7, 0.999])
    sd = np.sqrt(truth * (1 - truth) / 10**6)
    assert (np.abs(rates.mean_reward[:, 0].mean(0).numpy() - truth) < 0.2 * sd).all()
    np.testing.assert_allclose(rates.mean_reward[:, 0].std(0), sd, rtol=4 / np.sqrt(2 * 2000))


def test_a_prior_without_a_likelihood_is_refused():
    class Simulator(mb.Prior):
        space = mb.Tabular(actions=2, rewards=(0, 1))

        def sample_tasks(self, n, rng):
            return rng.random(n)

        def step(self, tasks, state, action, rng):
            return rng.random(len(tasks)) < tasks, state

    with pytest.raises(ValueError, match="no likelihood"):
        particle_belief(Simulator())


def test_over_features_it_matches_bayesian_linear_regression():
    prior, rng = mb.prior("linear_bandit"), np.random.default_rng(0)
    seen = {"context": rng.normal(size=(3, 5)) / 3, "action": [0, 0, 1], "reward": [0.8, -0.3, 0.5]}
    asked = {"context": seen["context"], "action": seen["action"]}
    exact = prior.exact_belief().update(**seen).value(**asked)
    belief = particle_belief(prior).update(**seen)
    error = 4 * np.sqrt(1 / belief.effective_particles.item() + 1 / 512)
    assert ((belief.value(**asked).mean - exact.mean).abs() < error * exact.stddev).all()
    assert ((belief.value(**asked).stddev / exact.stddev - 1).abs() < error).all()
    assert belief.update(**seen | {"reward": [1e9] * 3}).predict(**asked).reward.stddev.isfinite().all()


def test_labels_narrow_down_a_threshold():
    class Threshold(mb.FeaturePrior):
        space = mb.Features(classes=2)

        def sample_tasks(self, n, rng):
            return rng.random((n, 1))

        def mean_reward(self, tasks, state, action):
            return np.eye(2)[(action[..., 0] > tasks).astype(int)]

    belief = particle_belief(Threshold()).update(action=[0.2, 0.6], reward=[0, 1])
    chances = belief.predict(action=[0.1, 0.3, 0.7]).reward.probs[:, 1]
    np.testing.assert_allclose(chances, [0, 0.25, 1], atol=4 * np.sqrt(0.25 * 0.75 / 512))


class Gain(mb.Prior):
    """`unknown_gain`, as a user would write it."""

    space = mb.Space(state=Box(-np.inf, np.inf, (1,)), action=Box(-3, 3, (1,)), reward=None)

    def sample_tasks(self, n, rng):
        return {"gain": rng.standard_normal((n, 1))}

    def reset(self, tasks, rng):
        return np.zeros_like(tasks["gain"])

    def step(self, tasks, state, action, rng):
        return None, rng.normal(state + tasks["gain"] * action, 0.5)

    def log_likelihood(self, tasks, state, action, reward, next_state):
        return norm.logpdf(next_state, state + tasks["gain"] * action, 0.5)[:, 0]


def test_any_prior_with_a_log_likelihood_gets_particles():
    seen = {"state": [[3], [2]], "action": [[1], [-0.5]], "reward": [0, 0], "next_state": [[2], [2.9]]}
    asked = {"state": [[1], [0]], "action": [[2], [-3]]}
    exact = mb.prior("unknown_gain").exact_belief().update(**seen).predict(**asked).next_state
    found = particle_belief(Gain()).update(**seen).predict(**asked).next_state
    assert ((found.mean - exact.mean).abs() < 4 * exact.stddev / 512**0.5).all()
    assert found.stddev.numpy() == pytest.approx(exact.stddev.numpy(), rel=4 / 1024**0.5)
    assert found.log_prob(exact.mean).numpy() == pytest.approx(exact.log_prob(exact.mean).numpy(), abs=0.2)


def test_a_finite_prior_with_a_log_likelihood_gets_the_finite_form():
    prior = mb.prior("machine_wear", levels=6)
    seen = {"state": [0], "action": [0], "reward": [1], "next_state": [2]}
    exact, found = (
        belief.update(**seen).mean_world().transitions
        for belief in (prior.exact_belief(), particle_belief(prior))
    )
    assert found.numpy() == pytest.approx(exact.numpy(), abs=0.01)


@pytest.mark.parametrize(
    ("likelihood", "cause"),
    [
        (lambda *rows: np.zeros((5, 1)), "one number a task"),
        (lambda _, tasks, *rows: np.log(tasks["gain"][:, 0]), "NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_faulty_likelihood_is_named(likelihood, cause):
    prior = type("Faulty", (Gain,), {"log_likelihood": likelihood})()
    with pytest.raises(ValueError, match=f"Faulty.log_likelihood.*{cause}"):
        particle_belief(prior).update(state=[[0]], action=[[1]], next_state=[[1]])


def test_a_sum_over_features_weighs_as_its_pulls_do():
    rows = {"context": np.full((4, 5), 0.3), "action": [1] * 4, "reward": [0.2, 0.9, 0.4, 0.5]}
    belief = particle_belief("linear_bandit", particles=100)
    summed = belief.update(context=rows["context"][:1], action=[1], reward=[2.0], count=[4])
    torch.testing.assert_close(summed.log_weight, belief.update(**rows).log_weight)


def test_a_prior_that_drifts_is_refused():
    with pytest.raises(ValueError, match="drifts"):
        particle_belief("drifting_bandit")
