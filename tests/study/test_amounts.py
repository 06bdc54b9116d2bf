"""Arms with no model: amounts of any shape, rates of any size, and the choice between them."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import metabelief as mb


def told(first, second, **settings):
    study = mb.Study(candidates=["A", "B"], **settings)
    study.tell(["A"] * len(first) + ["B"] * len(second), [*first, *second])
    return study


@pytest.mark.parametrize(
    ("first", "second", "model", "chance"),
    [
        ([10] * 45 + [0] * 105, [60] * 22 + [0] * 128, "amount_bandit", 0.99),
        ([10, 11, 9, 10, 11, 9, 12] * 4, [8, 9, 7, 8, 9, 7, 60] * 4, "amount_bandit", 0.92),
        ([1] * 40 + [0] * 60, [1] * 60 + [0] * 40, "rate_bandit", 0.98),
    ],
)
def test_the_arm_with_the_higher_mean_wins_whatever_the_shape(first, second, model, chance):
    study = told(first, second)
    summary = study.summary()
    assert study.model == model
    assert summary["mean"].tolist() == pytest.approx([np.mean(first), np.mean(second)], rel=0.05)
    assert summary["p_best"][1] > chance
    assert study.allocate(1000)["B"] > 0
    assert told(first, second, direction="minimize").best().params == {"arm": "A"}


def test_an_arm_with_no_sale_yet_is_behind_but_not_written_off():
    summary = told([0] * 50, [0] * 49 + [30]).summary()
    assert 0.1 < summary["p_best"][0] < 0.5
    assert (summary["low"] >= 0).all()


@pytest.mark.parametrize("law", [stats.lognorm(1), stats.poisson(2), stats.norm(-1e6, 1)])
def test_intervals_hold_the_mean_and_are_little_wider_than_the_t_interval(law):
    rewards = law.rvs((300, 200), random_state=0)
    action = np.broadcast_to(np.arange(200) % 2, rewards.shape)
    belief = mb.load("amount_bandit").belief(tasks=300, actions=2).update(action=action, reward=rewards)
    low, high = np.quantile(belief.sample_worlds(500, seed=0).mean_reward[:, :, 0], [0.05, 0.95], axis=1)
    assert ((low < law.mean()) & (law.mean() < high)).mean() > 0.9 - 3 * np.sqrt(0.09 / 600)
    assert (high - low).mean() < 1.3 * 2 * stats.t.ppf(0.95, 99) * stats.sem(rewards[:, ::2], 1).mean()


def false_winners(rewards, count=1):
    """The share of [runs, rows] in which one of two alternating arms passes a p_best of 0.95."""
    action = np.broadcast_to(np.arange(rewards.shape[1]) % 2, rewards.shape)
    belief = mb.load("amount_bandit").belief(tasks=len(rewards), actions=2)
    worlds = belief.update(action=action, reward=rewards, count=count).sample_worlds(500, seed=0)
    return (np.abs(worlds.mean_reward[:, :, 0].numpy().argmax(-1).mean(1) - 0.5) > 0.45).mean()


def test_identical_arms_seldom_give_a_winner_on_few_rows_or_rare_outcomes():
    rng = np.random.default_rng(0)
    assert false_winners(rng.normal(5, 1, (800, 2))) < 0.12
    assert false_winners(rng.normal(5000, 100, (800, 4)), count=1000) < 0.12
    assert false_winners(rng.normal(1, 0.3, (800, 60)) - 9 * (rng.random((800, 60)) < 0.05)) < 0.12
    assert false_winners(rng.choice([0, 10, 25, 200], (800, 200), p=[0.85, 0.1, 0.04, 0.01])) < 0.12


def test_the_unit_of_amounts_does_not_matter():
    first, second = np.random.default_rng(0).lognormal(size=(2, 30))
    plain, scaled = (told(first * unit, second * unit).summary() for unit in (1, 1e-9))
    np.testing.assert_allclose(
        scaled[["mean", "low", "high"]] * 1e9, plain[["mean", "low", "high"]], rtol=1e-4
    )


def test_one_sum_an_arm_shows_no_noise_unless_it_comes_with_its_sd():
    study = mb.Study(candidates=["A", "B"])
    study.tell(["A", "B"], [1500, 1501], count=[1000, 1000])
    assert study.summary()["p_best"].tolist() == pytest.approx([0.5, 0.5], abs=0.05)

    rows = np.random.default_rng(0).normal([[5], [5.2]], 2, (2, 1000))
    summed = mb.Study(candidates=["A", "B"])
    summed.tell(["A", "B"], rows.sum(1), count=1000, sd=rows.std(1, ddof=1))
    columns = ["mean", "low", "high"]
    np.testing.assert_allclose(summed.summary()[columns], told(*rows).summary()[columns], atol=0.01)
    with pytest.raises(ValueError, match="count"):
        summed.tell("A", 3.0, sd=1)


@pytest.mark.parametrize("rate", [2e-5, 3e-3, 0.5, 0.995])
def test_rates_of_any_size_are_near_the_exact_posterior(rate):
    pulls = round(50 / min(rate, 1 - rate))
    rows = {"action": [0, 1], "reward": np.random.default_rng(0).binomial(pulls, rate, 2), "count": pulls}
    beliefs = mb.load("rate_bandit").belief(actions=2), mb.prior("rate_bandit").exact_belief(actions=2)
    learned, exact = (b.update(**rows).sample_worlds(4000, seed=0).mean_reward[:, 0] for b in beliefs)
    assert (abs(learned.mean(0) - exact.mean(0)) < 0.5 * exact.std(0)).all()
    assert learned.std(0).tolist() == pytest.approx(exact.std(0).tolist(), rel=0.15)


def test_the_model_follows_what_is_told_and_money_stays_money(tmp_path):
    study = told([0, 1], [0, 0])
    assert study.model == "rate_bandit"
    study.tell("B", 59.9)
    assert study.model == "amount_bandit"
    study.reopen(4)
    assert study.model == "rate_bandit"

    sheet = pd.DataFrame({"arm": ["A", "B"], "revenue": ["$1400.00", "$900.00"], "visitors": 5000})
    money = mb.Study(candidates=["A", "B"])
    money.tell(sheet, "revenue", count="visitors")
    money.save(tmp_path / "study.json")
    assert money.model == mb.Study.load(tmp_path / "study.json").model == "amount_bandit"
    assert json.loads((tmp_path / "study.json").read_text())["format"] == 2


@pytest.mark.parametrize(("column", "model"), [("Revenue (USD)", "amount_bandit"), ("orders", "rate_bandit")])
def test_whole_sums_are_amounts_where_their_column_is_named_as_money(column, model):
    study = mb.Study(candidates=["A", "B"])
    study.tell(
        pd.DataFrame({"arm": ["A", "B"], column: [1400, 900], "visitors": 5000}), column, count="visitors"
    )
    assert study.model == model


def test_candidates_with_features_become_arms_once_each_has_many_rows():
    study, rng = (
        mb.Study(candidates=pd.DataFrame({"price": [5.0, 10, 20]}), direction="maximize"),
        np.random.default_rng(0),
    )
    assert study.model == "functions"
    price = rng.choice([5.0, 10, 20], 30_000)
    study.tell(pd.DataFrame({"price": price}), price * (rng.random(len(price)) < 0.4 - price / 60))
    assert study.model == "amount_bandit"
    summary = study.summary()
    assert summary["mean"].tolist() == pytest.approx(summary["observed"].tolist(), rel=0.01)
    assert study.best().params == {"price": 10}
