"""Beliefs under BoTorch's own acquisition functions and optimiser."""

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    UpperConfidenceBound,
    qLogExpectedImprovement,
    qLogNoisyExpectedImprovement,
)
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.generation import MaxPosteriorSampling
from botorch.optim import optimize_acqf
from scipy.stats import norm

import metabelief as mb
from metabelief.adapters.botorch import BeliefModel

X = torch.rand(14, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
BOUNDS = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)


def hill(points):
    return -(points - 0.6).square().sum(-1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return BeliefModel(mb.load("functions").belief(inputs=2)).condition_on_observations(X, hill(X)[:, None])


def test_the_posterior_has_the_moments_of_the_beliefs_worlds():
    belief = (
        mb.prior("gp_rbf_1d")
        .exact_belief()
        .update(action=[[-1.0], [0.0], [0.1], [1]], reward=[0.3, 0, 0.1, -0.2])
    )
    points = torch.tensor([[[0.4], [0.5]], [[-0.5], [1.5]]], dtype=torch.float64)
    posterior = BeliefModel(belief).posterior(points)
    assert posterior.mean.shape == (2, 2, 1)
    for batch, at in enumerate(points):
        worlds = belief.sample_worlds(20_000, at=at, seed=0).mean_reward
        assert posterior.mean[batch, :, 0] == pytest.approx(worlds.mean(0), abs=0.01)
        covariance = posterior.distribution.covariance_matrix[batch]
        assert covariance.numpy() == pytest.approx(worlds.T.cov().numpy(), abs=0.08 * covariance.max().item())
    noisy = BeliefModel(belief).posterior(points, observation_noise=True)
    assert (noisy.variance - posterior.variance).numpy() == pytest.approx(0.02**2, rel=0.01)


def test_analytic_expected_improvement_is_the_closed_form(model):
    at, best = 1 - X, hill(X).median()
    distribution = model.belief.value(action=at)
    score = ((distribution.mean - best) / distribution.stddev).numpy()
    expected = distribution.stddev.numpy() * (norm.pdf(score) + score * norm.cdf(score))
    assert LogExpectedImprovement(model, best)(at[:, None]).exp().numpy() == pytest.approx(
        expected, rel=1e-3, abs=1e-9
    )


def test_gradients_match_finite_differences(model):
    def spread(points):
        posterior = model.posterior(points)
        return posterior.mean.sum() + 100 * posterior.distribution.covariance_matrix.sum()

    points = torch.tensor([[0.05, 0.9], [0.2, 0.95]], dtype=torch.float64, requires_grad=True)
    [slope] = torch.autograd.grad(spread(points), points)
    steps = 2e-3 * torch.eye(4, dtype=torch.float64).reshape(4, 2, 2)
    measured = [(spread(points + step) - spread(points - step)).item() / 4e-3 for step in steps]
    assert slope.flatten().numpy() == pytest.approx(np.array(measured), abs=0.03 * slope.abs().max().item())


@pytest.mark.filterwarnings("ignore:Optimization failed")
@pytest.mark.parametrize(
    ("make", "q"),
    [
        (lambda model: LogExpectedImprovement(model, hill(X).max()), 1),
        (lambda model: UpperConfidenceBound(model, beta=0.1), 1),
        (lambda model: qLogExpectedImprovement(model, hill(X).max()), 2),
        (lambda model: qLogNoisyExpectedImprovement(model, X), 2),
    ],
)
def test_optimize_acqf_finds_the_top(model, make, q):
    options = {
        "maxiter": 15,
        "batch_limit": 1,
    }  # optimised as one sum, a hopeless start drags the other along
    found, _ = optimize_acqf(make(model), BOUNDS, q=q, num_restarts=2, raw_samples=32, options=options)
    assert found.shape == (q, 2)
    assert hill(found).max() > -0.02


def test_thompson_sampling_and_a_transform_that_minimises(model):
    pool = torch.rand(100, 2, dtype=torch.float64)
    down = ScalarizedPosteriorTransform(torch.tensor([-1.0], dtype=torch.float64))
    high, low = (MaxPosteriorSampling(model, posterior_transform=turn)(pool, 3) for turn in (None, down))
    assert hill(high).mean() > hill(pool).median() > hill(low).mean()


def test_a_belief_over_arms_is_refused():
    with pytest.raises(ValueError, match="belief over a function"):
        BeliefModel(mb.load("click_bandit").belief())


def test_known_noise_conditions_as_a_gaussian_process_does():
    prior = BeliefModel(mb.prior("gp_rbf_1d").exact_belief())
    points = torch.tensor([[0.0], [0.2], [0.1], [0.5]], dtype=torch.float64)
    outcomes, noise = torch.tensor([[1.0], [-1.0]]), torch.tensor([[0.01], [4.0]])
    joint = prior.posterior(points).distribution.covariance_matrix
    gain = joint[2:, :2] @ (joint[:2, :2] + noise[:, 0].diag()).inverse()
    model = prior.condition_on_observations(points[:1], outcomes[:1], noise=noise[:1])
    after = model.condition_on_observations(points[1:2], outcomes[1:], noise=noise[1:]).posterior(points[2:])
    assert after.mean.numpy() == pytest.approx((gain @ outcomes.double()).numpy(), abs=1e-6)
    expected = joint[2:, 2:] - gain @ joint[:2, 2:]
    assert after.distribution.covariance_matrix.numpy() == pytest.approx(expected.numpy(), abs=1e-6)
    with pytest.raises(ValueError, match="got nois"):
        prior.condition_on_observations(points[:2], outcomes, nois=noise)
