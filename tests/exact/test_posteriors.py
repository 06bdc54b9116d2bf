"""Exact beliefs against closed forms, SciPy's integrator and brute force."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import metabelief as mb


def test_beta_bernoulli():
    belief = mb.prior("bernoulli_bandit", alpha=2, beta=3).exact_belief().update(action=1, reward=7, count=10)
    assert belief.predict(action=[0, 1]).reward.mean.tolist() == pytest.approx([2 / 5, 9 / 15])
    draws = belief.sample_worlds(5000, seed=0).mean_reward[:, 0, 1]
    assert stats.kstest(draws, stats.beta(9, 6).cdf).pvalue > 1e-3
    assert stats.kstest(draws, stats.beta(7, 3).cdf).pvalue < 1e-3  # the prior's counts matter


def test_normal_with_known_noise():
    belief = mb.prior("gaussian_bandit", sd=2, noise=0.5).exact_belief().update(action=0, reward=[1.0, 2.0])
    variance = 1 / (1 / 4 + 2 / 0.25)
    truth = stats.norm(variance * 3 / 0.25, np.sqrt(variance + 0.25))
    distribution = belief.predict(action=0).reward
    assert distribution.log_prob(distribution.mean.new_tensor(0.3)).item() == pytest.approx(truth.logpdf(0.3))
    assert distribution.cdf(distribution.mean.new_tensor(0.9)).item() == pytest.approx(truth.cdf(0.9))


def test_unknown_noise_treats_a_sum_as_one_observation_of_the_mean():
    belief = mb.prior("gaussian_bandit_unknown_variance").exact_belief()
    distribution = belief.update(action=0, reward=[0.4, 30.0], count=[1, 20]).predict(action=0).reward
    mean, variance = np.meshgrid(np.linspace(-4, 7, 1500), np.geomspace(0.02, 3000, 800))
    sd = np.sqrt(variance)
    density = stats.invgamma(3, scale=3).pdf(variance) * variance * stats.norm(0, sd).pdf(mean)
    density *= stats.norm(mean, sd).pdf(0.4) * stats.norm(mean, sd / np.sqrt(20)).pdf(1.5)
    centre = np.average(mean, weights=density)
    assert distribution.mean.item() == pytest.approx(centre, rel=1e-4)
    assert distribution.variance.item() == pytest.approx(
        np.average(variance + (mean - centre) ** 2, weights=density), rel=1e-3
    )


@pytest.mark.parametrize(
    ("name", "shapes", "wins", "pulls"),
    [
        (
            "hierarchical_bandit",
            lambda u, v: 2 * 50**v * np.array([0.05 + 0.9 * u, 0.95 - 0.9 * u]),
            [3, 0],
            [4, 2],
        ),
        (
            "hierarchical_bandit",
            lambda u, v: 2 * 50**v * np.array([0.05 + 0.9 * u, 0.95 - 0.9 * u]),
            [7e5] * 9,
            [1e6] * 9,
        ),
        (
            "click_bandit",
            lambda u, v: 2 * 100**v * np.array([1, 1000 / 300**u - 1]),
            [49, 68, 63],
            [2539, 2629, 2661],
        ),
    ],
)
def test_quadrature_against_adaptive_integration(name, shapes, wins, pulls):
    wins, pulls = np.array(wins), np.array(pulls)

    def integrand(points):
        a, b = np.array([shapes(*point) for point in points]).T[..., None]
        evidence = special.betaln(a + wins, b + pulls - wins) - special.betaln(a, b)
        density = np.exp((evidence - special.betaln(1 + wins, 1 + pulls - wins)).sum(1))
        return np.column_stack([density, density * (a / (a + b))[:, 0]])

    mass, moment = integrate.cubature(integrand, [0, 0], [1, 1], rtol=1e-6).estimate
    arms = len(wins)
    belief = (
        mb.prior(name).exact_belief(actions=arms + 1).update(action=np.arange(arms), reward=wins, count=pulls)
    )
    assert belief.predict(action=arms).reward.mean.item() == pytest.approx(moment / mass, rel=1e-5)


def test_hierarchical_mdp_against_enumeration_by_hand():
    bases = [np.full(5, 0.2)] + [np.where(np.arange(5) == peak, 0.6, 0.1) for peak in range(5)]
    rows = [5 * scale * base for scale in (0.2, 1, 5) for base in bases]
    weights = [
        stats.dirichlet_multinomial(row, 2).pmf([0, 0, 0, 0, 2])
        * stats.dirichlet_multinomial(row, 1).pmf([0, 1, 0, 0, 0])
        for row in rows
    ]
    belief = mb.prior("hierarchical_mdp").exact_belief()
    belief = belief.update(state=[0, 0, 3], action=[1, 1, 0], reward=[1, 1, 0], next_state=[4, 4, 1])
    prediction = belief.predict(state=[2, 0], action=[0, 1])
    truth = np.average([row / row.sum() for row in rows], axis=0, weights=weights)
    assert prediction.next_state.probs[0].numpy() == pytest.approx(truth)
    assert prediction.reward.mean.tolist() == pytest.approx([1 / 2, 3 / 4])
