"""Rewards of any shape, against brute force and exact posteriors."""

import numpy as np
import pytest
import torch
from scipy import stats

import metabelief as mb
from metabelief.core.outcomes.amount import Amount
from metabelief.core.outcomes.dirichlet_process import DirichletProcess
from metabelief.core.outcomes.histogram import Histogram, fit_bins
from metabelief.core.outcomes.normal import Normal
from metabelief.histories.amounts import fit_shape


class Counts(mb.Prior):
    space = mb.Tabular(actions=2, rewards="real")

    def sample_tasks(self, n, rng):
        return rng.gamma(2, 1.5, (n, 2))

    def step(self, tasks, state, action, rng):
        return self.pay(tasks[np.arange(len(action)), action], rng), state

    def pay(self, size, rng):
        return rng.poisson(size)


class Sales(Counts):
    def pay(self, size, rng):
        return size * rng.lognormal(size=len(size)) * (rng.random(len(size)) < 0.1)


class Noisy(Counts):
    def pay(self, size, rng):
        return rng.normal(size, size)


def pooled(rewards):
    space = mb.Tabular(actions=1, rewards=Amount())
    rows = space.read_history(None, state=0, action=0, reward=rewards, next_state=0, count=None)
    return space.pool(rows)


def test_merged_statistics_are_those_of_all_the_rewards():
    rewards = np.random.default_rng(0).lognormal(size=30).round() - 1
    centred = rewards - rewards.mean()
    wanted = [
        30,
        30,
        rewards.mean(),
        sum(centred**2),
        sum(centred**3),
        *np.bincount(np.sign(rewards).astype(int) + 1),
    ]
    np.testing.assert_allclose((pooled(rewards[:7]) + pooled(rewards[7:])).rewards[0, 0], wanted)


def test_a_process_of_the_rewards_alone_is_the_bayesian_bootstrap():
    rng = np.random.default_rng(0)
    rewards = rng.lognormal(size=200) * (rng.random(200) < 0.2)
    drawn = DirichletProcess().draw(pooled(rewards).rewards[0].expand(40_000, -1), rng)[:, 0]
    exact = rng.dirichlet(np.ones(200), 10_000) @ rewards
    levels = [0.05, 0.5, 0.95]
    np.testing.assert_allclose(np.quantile(drawn, levels), np.quantile(exact, levels), atol=0.1 * exact.std())


@pytest.mark.parametrize(
    ("draw", "possible"),
    [
        (lambda rng, n: 5.0 * rng.poisson(300, n), lambda x: x % 5 == 0),
        (lambda rng, n: -rng.lognormal(size=n) * (rng.random(n) < 0.3), lambda x: x <= 0),
        (lambda rng, n: rng.random(n) + 50 * (rng.random(n) < 0.3), lambda x: (x < 1) | (x > 50)),
        (lambda rng, n: rng.choice([0, 9.99, 24.5], n), lambda x: np.isin(x, [0, 9.99, 24.5])),
    ],
)
def test_bins_keep_the_support_and_the_distribution(draw, possible):
    values = draw(np.random.default_rng(0), 20_000)
    kind = Amount(*fit_bins(values))
    space = mb.Tabular(actions=1, rewards=kind)
    seen = space.pool(space.read_history(None, state=0, action=0, reward=values, next_state=0, count=None))
    counts = seen.rewards[0, 0, 8:]
    assert counts.sum() == len(values)
    histogram = Histogram(kind._bins, counts / counts.sum(), *torch.zeros(2))
    torch.manual_seed(0)
    assert possible(histogram.sample((2000,)).numpy()).mean() > 0.998
    points = np.quantile(values, [0.1, 0.5, 0.9], method="lower")
    np.testing.assert_allclose(
        histogram.cdf(torch.tensor(points)), (values[:, None] <= points).mean(0), atol=0.01
    )
    assert histogram.log_prob(torch.tensor(values[:500])).isfinite().all()


def test_normal_noise_keeps_its_closed_form():
    assert fit_shape(Noisy(), np.random.default_rng(0)).space.reward == Normal()


def test_a_poisson_prior_gets_its_gamma_posterior_and_saves(tmp_path):
    mb.train(Counts(), steps=20, batch_size=32, out=tmp_path, progress=False, logger="none")
    belief = mb.load(tmp_path).belief().update(action=0, reward=[4, 7, 5, 3, 6, 8, 4, 5])
    exact = stats.gamma(2 + 42, scale=1 / (1 / 1.5 + 8))
    means = belief.sample_worlds(4000, seed=0).mean_reward[:, 0, 0]
    np.testing.assert_allclose(np.quantile(means, [0.05, 0.95]), exact.interval(0.9), atol=0.5 * exact.std())
    predictive, counts = belief.predict(action=0).reward, torch.arange(15.0)[:, None]
    np.testing.assert_allclose(
        predictive.log_prob(counts).exp(), stats.nbinom.pmf(counts, 44, 26 / 29), atol=0.02
    )
    summed = mb.load(tmp_path).belief().update(action=0, reward=42, count=8).predict(action=0).reward.mean
    assert summed.item() == pytest.approx(exact.mean(), abs=0.5 * exact.std())


def test_ten_zeros_say_little_where_most_rewards_are_zero():
    model = mb.train(Sales(), steps=20, batch_size=32, progress=False, logger="none")
    belief = model.belief().update(action=0, reward=[0] * 10)
    predictive = belief.predict(action=[0, 1]).reward
    assert predictive.mean.tolist() == pytest.approx([0.3 * np.exp(0.5)] * 2, rel=0.25)
    assert predictive.cdf(torch.tensor([[-1e-9], [0]])).ravel().tolist() == pytest.approx(
        [0, 0, 0.9, 0.9], abs=0.01
    )
    assert mb.planner("auto").start(mb.Problem(horizon=20), seed=0).act(belief) in (0, 1)
