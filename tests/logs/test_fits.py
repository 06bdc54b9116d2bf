"""The generative models against brute force, and against logs that were collected adaptively."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_t

import metabelief as mb
from metabelief.evaluation.replay_players import PlainThompson
from metabelief.logs.hierarchy import Hierarchy, reward_statistics
from metabelief.logs.log import read_log
from metabelief.logs.process import student_evidence

COLUMNS = {"task": "task", "reward": "reward"}


def played(rates, steps, greedy, rng):
    player, rows = PlainThompson(rates.shape, rng, None), []
    for _ in range(steps):
        means = (player.total + 1) / (player.pulls + 2) + 1e-9 * rng.random(rates.shape)
        pulls = 1 * (means == means.max(-1, keepdims=True)) if greedy else player.next(1, 1)
        player.tell(pulls, total := rng.binomial(pulls, rates))
        rows.append(
            pd.DataFrame({"task": range(len(rates)), "arm": pulls.argmax(-1), "reward": total.sum(-1)})
        )
    return pd.concat(rows)


@pytest.mark.parametrize(("greedy", "role"), [(True, "arm"), (False, "action")])
def test_adaptive_play_does_not_bias_the_prior(greedy, role, monkeypatch):
    monkeypatch.setattr("metabelief.logs.arms._CELLS_A_STEP", 200)
    rng, truth = np.random.default_rng(0), mb.prior("hierarchical_bandit", actions=3)
    rates = truth.sample_tasks(1500, rng)
    rows = played(rates, 30, greedy, rng)
    sums = rows.groupby(["task", "arm"], sort=False).reward.agg(reward="sum", pulls="size").reset_index()
    prior = mb.prior_from_logs(sums, **COLUMNS, **{role: "arm"}, count="pulls")
    np.testing.assert_allclose(read_log(rows, **COLUMNS, **{role: "arm"}).moments, prior.log.moments)

    drawn = prior.resized(actions=3) if role == "arm" else prior
    drawn = drawn.sample_tasks(20_000, rng)[:, :3, 1]
    tolerance = 3 * rates.std() / np.sqrt(len(rates))
    assert drawn.mean() == pytest.approx(rates.mean(), abs=tolerance)
    assert drawn.std(1).mean() == pytest.approx(rates.std(1).mean(), abs=tolerance)
    # As resampling the arms would be.
    assert abs((sums.reward / sums.pulls).mean() - rates.mean()) > tolerance


def test_greedy_play_does_not_bias_completed_tasks():
    rng = np.random.default_rng(1)
    means, rows = rng.normal(size=(400, 3)), []
    total, pulls = np.zeros((2, *means.shape))
    for _ in range(8):
        place = np.arange(400), np.where(pulls > 0, total / pulls.clip(1), 1e9).argmax(-1)
        reward = rng.normal(means[place], 2)
        total[place], pulls[place] = total[place] + reward, pulls[place] + 1
        rows.append(pd.DataFrame({"task": place[0], "arm": place[1], "reward": reward}))
    prior = mb.prior_from_logs(pd.concat(rows), **COLUMNS, action="arm")
    values = prior.centre + prior.spread * prior.values
    tolerance = 3 * np.sqrt((1 + 4 / (8 / 3)) / means.size)
    assert float(values.mean()) == pytest.approx(means.mean(), abs=tolerance)
    assert float(values.std()) == pytest.approx(1, abs=0.2)
    assert abs((total / pulls).mean() - means.mean()) > tolerance


def test_a_log_that_says_nothing_new_is_ignored():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"task": np.arange(15).repeat(5), "arm": np.tile(range(5), 15), "pulls": 40})
    frame["reward"] = rng.binomial(40, rng.random(75))
    assert mb.prior_from_logs(frame, **COLUMNS, arm="arm", count="pulls").plain_share > 0.9


@pytest.mark.parametrize("prior", ["hierarchical_bandit", "gaussian_bandit"])
@torch.no_grad()
def test_importance_sampling_agrees_with_plain_monte_carlo(prior):
    rng = np.random.default_rng(3)
    log = read_log(mb.generate(prior, tasks=8, horizon=10), **COLUMNS, arm="action")
    hierarchy, (action, moments) = Hierarchy(log, None, rng), log.padded(np.zeros(400, int), 5)
    ours = hierarchy.log_likelihood(action, moments, rng).exp()
    distributions = hierarchy.sample_distributions(100_000, action.shape[1], np.zeros(100_000, bool), rng)
    plain = (
        hierarchy.family.log_marginal(distributions, reward_statistics(moments[:1], log.layout.binary))
        .sum(-1)
        .exp()
    )
    error = (ours.var() / len(ours) + plain.var() / len(plain)).sqrt()
    assert abs(ours.mean() - plain.mean()) < 4 * error < 0.2 * plain.mean()


def test_pooled_evidence_is_the_density_of_the_rows():
    scale, rows, cell = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.3, 1.1, -0.4, 2.0]), [0, 0, 0, 1]
    exact = multivariate_t(np.full(4, 0.2), scale[np.ix_(cell, cell)] + 0.3 * np.eye(4), df=5).logpdf(rows)
    moments = [[3, 3, rows[:3].mean(), 3 * rows[:3].var()], [1, 1, 2.0, 0]]
    ours = student_evidence(*(torch.tensor(np.array(part, float)) for part in (0.2, scale, 0.3, 5, moments)))
    assert float(ours) - np.log(3) / 2 == pytest.approx(exact)  # the mean's density, as that of the rows


@pytest.mark.parametrize("role", ["arm", "action"])
def test_one_total_an_arm_does_not_pass_for_free_of_noise(role):
    rng, sd = np.random.default_rng(0), 20.0
    log = pd.DataFrame({"task": np.arange(40).repeat(3), "arm": np.tile(list("ABC"), 40), "pulls": 10_000})
    log["reward"] = 10_000 * rng.normal(3, 0.5, 40).repeat(3) + 100 * sd * rng.normal(size=120)
    prior = mb.prior_from_logs(log, **COLUMNS, **{role: "arm"}, count="pulls")
    tasks = prior.sample_tasks(500, rng)
    noise = tasks[..., 1] if role == "arm" else prior.noise(tasks, None)
    assert sd / 2.5 < np.median(noise) < 2 * sd
    assert "noise is a guess" in prior.description
