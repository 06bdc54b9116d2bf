"""`plan` and `compare`'s measures on priors with vector states, endings, episodes and drift."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import special, stats

import metabelief as mb
from metabelief.beliefs.particles.belief import ParticleBelief
from metabelief.evaluation.compare_report import curves
from metabelief.evaluation.measures import crps, measure
from metabelief.evaluation.play import played_histories
from metabelief.evaluation.questions.base import Questions
from metabelief.priors.worlds import PriorWorlds


@dataclass
class Always(mb.Planner, mb.Agent):
    action: tuple

    def start(self, problem, *, seed=None):
        return self

    def act(self, belief, *, state=None, step=0):
        return np.tile(self.action, (belief.size, 1))


def played(prior, planner, **settings):
    return mb.plan(prior, belief="exact", planner=planner, **settings)


def agrees(metrics, name, value):
    return abs(metrics[f"{name}_mean"] - value) < 4 * metrics[f"{name}_se"]


def test_a_return_in_closed_form_and_no_regret_without_an_oracle():
    metrics = played("unknown_gain", Always((0.0,)), tasks=200).metrics
    assert agrees(metrics, "return", -sum(9 + 0.25 * step for step in range(1, 13)))
    assert "regret_mean" not in metrics


@pytest.mark.parametrize(("episode", "episodes"), [(None, 1), (10, 3)])
def test_nothing_is_earned_or_seen_between_an_ending_and_the_next_episode(episode, episodes):
    result = played("signpost", Always((1.0, 1.0)), tasks=4, episode=episode)  # a door is six strides away
    returns, steps = result.tables["tasks.csv"]["return"], result.tables["steps.csv"].query("task == 0")
    np.testing.assert_allclose((returns / episodes + 0.06).abs(), 1)
    assert steps["step"].tolist() == [10 * run + step for run in range(episodes) for step in range(6)]
    assert steps["terminated"].sum() == episodes


def test_known_rewards_are_scored_and_every_planner_meets_the_same_starts():
    ours, other = (
        played(
            "linear_system", Always(action), tasks=4, horizon=3, rewards=lambda s, a, reached: reached[:, 0]
        )
        for action in ((1.0, 0.0), (0.0, -1.0))
    )
    steps = ours.tables["steps.csv"]
    np.testing.assert_allclose(
        steps.groupby("task")["next_state_0"].sum(), ours.tables["tasks.csv"]["return"]
    )
    assert steps.query("step == 0")["state_1"].equals(other.tables["steps.csv"].query("step == 0")["state_1"])
    with pytest.raises(ValueError, match="the planner's action is outside its space"):
        played("linear_system", Always((2.0, 0.0)), tasks=2)
    with pytest.raises(ValueError, match="terminal is a rule of finite problems"):
        played("linear_system", Always((0.0, 0.0)), tasks=2, terminal=[1])


def test_arms_that_are_drawn_afresh_leave_nothing_to_learn():
    metrics = played(mb.prior("drifting_bandit", persistence=0), "greedy", horizon=10, tasks=200).metrics
    best_of_three = stats.norm.expect(lambda z: 3 * stats.norm.cdf(z) ** 2 * special.expit(z))
    assert agrees(metrics, "expected_regret", 10 * (best_of_three - 0.5))
    regrets = played(mb.prior("drifting_bandit", persistence=0), "greedy", horizon=2, tasks=200).tables[
        "tasks.csv"
    ]
    assert (regrets["expected_regret"] == 0).mean() < 0.2  # 1/9; with tasks that stood still, 1/3


def test_learning_is_scored_by_the_error_that_is_left():
    idle, probing = (
        played("unknown_gain", Always((push,)), objective="learn", horizon=3, tasks=16).metrics
        for push in (0.0, 3.0)
    )
    assert idle["return_mean"] < 2 * probing["return_mean"] < 0


def test_crps_of_normal_draws():
    draws = torch.from_numpy(np.random.default_rng(0).standard_normal((4000, 5)))
    scores = crps(draws, torch.zeros(4000)).numpy()
    assert scores.mean() == pytest.approx((2**0.5 - 1) / np.pi**0.5, abs=4 * scores.std() / 4000**0.5)


def test_bayes_scores_perfectly_and_a_belief_that_is_too_sure_is_caught():
    prior = mb.prior("unknown_gain")
    beliefs = {"learned": mb.prior("unknown_gain", noise=0.25).exact_belief(), "exact": prior.exact_belief()}
    found = curves(measure(Questions, prior, beliefs, 32, [0, 40], "mixed", 0)).set_index(
        ["measure", "belief", "length"]
    )
    mean, error = found["mean"], found["se"]
    assert mean["coverage", "exact", 40] == pytest.approx(0.9, abs=4 * error["coverage", "exact", 40])
    assert mean["coverage", "learned", 40] < 0.75
    known_gain = (4 - 1 - np.log(4)) / 2  # KL between normals whose sds differ twofold
    assert mean["kl", "learned", 40] == pytest.approx(known_gain, abs=4 * error["kl", "learned", 40])
    assert mean["path_spread", "exact", 40] < mean["path_spread", "exact", 0] / 2
    assert (
        mean["path_error", "exact", 40]
        < mean["path_error", "ensemble", 40]
        < mean["path_error", "ensemble", 0]
    )


def test_a_planners_histories_run_past_the_horizon():
    prior = mb.prior("unknown_gain", noise=1e-6)
    gain, rows = played_histories(prior, prior.exact_belief(), Always((1.0,)), 0)(
        3, 20, np.random.default_rng(0)
    )
    np.testing.assert_allclose((rows.next_state - rows.state)[:, :20, 0], np.tile(gain, 20), atol=1e-4)
    assert (rows.state[:, 12] == 3).all()


def test_a_gymnasium_family_that_ends_early_is_compared_and_played():
    def make(length):
        env = gym.make("CartPole-v1")
        env.unwrapped.length = length
        return env

    prior = mb.GymPrior(make, length=(0.3, 0.8), episode=16, processes=1)
    small = {"width": 8, "decoder_width": 8, "particles": 64, "components": 1}
    model = mb.train(prior, steps=1, batch_size=2, network_settings=small, progress=False)
    result = mb.plan(prior, model=model, planner=Always((1,)), tasks=2)
    assert (
        result.tables["tasks.csv"]["return"].tolist()
        == result.tables["steps.csv"].groupby("task").size().tolist()
    )
    assert result.tables["steps.csv"]["terminated"].sum() == 2
    assert result.report.html().count("data:image/png") == 2
    result = mb.compare(model, prior, tasks=2, lengths=[0], horizon=1)
    assert {"path_error", "coverage", "log_loss", "return_learned"} <= set(result.metrics)
    assert "an ensemble fitted to the one task" in result.report.verdict
    fans = result.report.sections[0]["figure"]()
    assert [axes.get_ylabel().split()[0] for axes in fans.axes] == ["learned", "ensemble"]


def test_a_reference_with_no_density_puts_bayes_near_zero_and_not_below():
    prior, rng = mb.prior("unknown_gain"), np.random.default_rng(0)
    asked = Questions(prior, 48, "mixed", 2, rng)
    asked.advance(2)
    particles = ParticleBelief.over(PriorWorlds.of(prior, prior.sample_tasks(2048, rng)), 48)
    assert asked.inform(particles).predict(state=[0.0], action=[1.0]).next_state.estimated
    for noise, least, most in (
        (0.5, 0, 0.02),
        (1.0, 0.15, 0.35),
    ):  # at most 0.32, where the gain is known
        exact = mb.prior("unknown_gain", noise=noise).exact_belief(tasks=48)
        assert least < asked.divergences(asked.inform(particles), asked.inform(exact))["kl"].mean() < most
