import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

import metabelief as mb


def test_the_gaussian_process_matches_a_plain_grid_of_regressions():
    x, y, at = np.array([-1.0, -0.8, 0.1, 0.3]), np.array([0.5, 0.2, -0.4, -0.3]), np.array([-0.6, -0.3, 1.0])
    both, weights, firsts, seconds = np.r_[x, at], [], [], []
    for length in 0.1 + 0.5 * (np.arange(40) + 0.5) / 40:
        for signal in 0.1 + 0.9 * (np.arange(40) + 0.5) / 40:
            kernel = signal**2 * np.exp(-((both[:, None] - both) ** 2) / (2 * length**2))
            seen = kernel[:4, :4] + 0.02**2 * np.eye(4)
            gain = np.linalg.solve(seen, kernel[:4, 4:]).T
            weights.append(multivariate_normal.pdf(y, cov=seen))
            firsts.append(gain @ y)
            seconds.append(kernel[4:, 4:] - gain @ kernel[:4, 4:] + np.outer(gain @ y, gain @ y))
    mean = np.average(firsts, 0, weights)
    covariance = np.average(seconds, 0, weights) - np.outer(mean, mean)
    sd = np.sqrt(np.diag(covariance))

    prior = mb.prior("gp_rbf_1d")
    belief, inputs = (
        prior.exact_belief().update(action=x, reward=y),
        prior.space.read_inputs(None, state=None, action=at),
    )
    np.testing.assert_allclose(belief.value(action=at).mean, mean, atol=1e-3)
    np.testing.assert_allclose(belief.value(action=at).stddev, sd, rtol=2e-3)
    np.testing.assert_allclose(
        belief.correlation(inputs, inputs)[0], covariance / np.outer(sd, sd), atol=2e-3
    )


def test_the_linear_bandit_matches_one_joint_normal():
    rng, prior = np.random.default_rng(0), mb.prior("linear_bandit", actions=2)
    context, arm, reward = rng.normal(size=(12, 5)), rng.integers(2, size=12), rng.normal(size=8)
    kernel = context @ context.T * (arm[:, None] == arm)
    gain = np.linalg.solve(kernel[:8, :8] + 0.25 * np.eye(8), kernel[:8, 8:]).T
    belief = prior.exact_belief().update(context=context[:8], action=arm[:8], reward=reward)
    distribution = belief.predict(context=context[8:], action=arm[8:]).reward
    np.testing.assert_allclose(distribution.mean, gain @ reward)
    np.testing.assert_allclose(distribution.variance, np.diag(kernel[8:, 8:] - gain @ kernel[:8, 8:]) + 0.25)


@pytest.mark.parametrize("name", ["gp_rbf_1d", "linear_bandit"])
def test_the_posterior_is_calibrated_on_the_priors_own_tasks(name):
    from metabelief.histories.features import draw_points

    prior, tasks = mb.prior(name), 1500
    drawn = draw_points(prior, np.full(tasks, 6), 1, np.random.default_rng(0), adaptive=1)
    belief = prior.exact_belief(tasks=tasks).absorb(drawn.seen)
    scores = torch.special.ndtri(belief.marginals(drawn.state, drawn.action).value().cdf(drawn.mean))
    assert abs(scores.mean()) < 4 / np.sqrt(tasks)
    assert abs(scores.var() - 1) < 4 * np.sqrt(2 / tasks)
