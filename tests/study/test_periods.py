"""Arms are compared within periods, as far as their shared level moves."""

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.evaluation.replay_players import Bandits
from metabelief.study.inputs import dates
from metabelief.study.surrogates.periods import at_one_level

DAYS = pd.DataFrame(
    {
        "date": ["2026-03-01"] * 2 + ["2026-03-02"] * 2,
        "arm": list("ABAB"),
        "won": [450, 55, 100, 120],
        "n": [9000, 1000, 5000, 5000],
    }
)


def rates(pulls, won):
    pulls = np.array(pulls, float)
    return np.stack([pulls, pulls, won / pulls.clip(1), 0 * pulls], -1)


@pytest.mark.parametrize("model", [None, "click_bandit"])
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_an_arm_that_leads_on_both_days_leads(model, direction):
    study = mb.Study(candidates=["A", "B"], model=model, direction=direction)
    study.tell(DAYS, "won", count="n")
    assert 0.8 < study.summary()["p_best"][int(direction == "maximize")] < 0.95


def test_the_results_of_one_allocate_are_a_period_also_after_saving(tmp_path):
    study, dated = mb.Study(candidates=["A", "B"]), mb.Study(candidates=["A", "B"])
    for date, day in DAYS.groupby("date"):
        study.allocate(10_000)
        for row in day.itertuples():
            study.save(tmp_path / "study.json")
            study = mb.Study.load(tmp_path / "study.json")
            study.tell(row.arm, row.won, count=row.n)
        dated.tell(day.arm, day.won, count=day.n, period=date)
    assert study.trials()["period"].tolist() == [1, 1, 2, 2]
    pd.testing.assert_frame_equal(study.summary(), dated.summary())


def test_where_the_level_moves_far_the_contrast_is_that_of_mantel_and_haenszel():
    pulls, won = (DAYS[name].to_numpy().reshape(2, 2).T for name in ("n", "won"))
    count, _, rate, _ = at_one_level(rates(pulls, won), successes=True).T
    weighted = (won * pulls[::-1] / pulls.sum(0)).sum(1)
    variance = (
        pulls.prod(0) * won.sum(0) / pulls.sum(0) ** 2 - won.prod(0) / pulls.sum(0)
    ).sum() / weighted.prod()
    assert np.log(rate[1] / rate[0]) == pytest.approx(
        np.log(weighted[1] / weighted[0]), abs=0.25 * variance**0.5
    )
    assert ((1 - rate) / (count * rate)).sum() == pytest.approx(variance, rel=0.1)


def test_even_traffic_loses_nothing_and_arms_never_run_together_are_hard_to_compare():
    even = at_one_level(rates([[5000] * 3] * 2, np.array([[100, 300, 200], [120, 310, 190]])), successes=True)
    np.testing.assert_allclose(even[:, [0, 2]], [[15_000, 0.04], [15_000, 620 / 15_000]], rtol=0.01)
    apart = at_one_level(rates([[1e6, 0], [0, 1e6]], np.array([[30_000, 0], [0, 33_000]])), successes=True)
    assert (apart[:, 0] < 20_000).all()


@pytest.mark.parametrize(("lift", "drift", "most"), [(1, 0, 0.12), (1, 0.2, 0.12), (1.05, 0.2, 0.03)])
def test_traffic_that_follows_the_results_seldom_makes_a_false_winner(lift, drift, most):
    runs, rng = 400, np.random.default_rng(0)
    player = Bandits(mb.load("click_bandit").belief(tasks=runs, actions=2), np.arange(2), "total", rng)
    for remaining in range(200_000, 0, -20_000):
        pulls = player.next(20_000, remaining)
        player.tell(pulls, rng.binomial(pulls, [0.03, 0.03 * lift] * rng.lognormal(0, drift, (runs, 1))))
    second = player.belief.sample_worlds(300, seed=0).mean_reward[:, :, 0].numpy().argmax(-1).mean(1)
    assert ((second < 0.05) | ((second > 0.95) & (lift == 1))).mean() <= most


@pytest.mark.parametrize("offset", [0, -3])
def test_sums_of_amounts_are_compared_within_periods(offset):
    level, pulls = np.array([3, 6, 2, 2.5, 5, 2]), np.array([[9, 9, 1, 1, 9, 1], [1, 1, 9, 9, 1, 9]]) * 1000
    means = np.random.default_rng(0).normal(level + offset + np.array([[0], [0.3]]), 3 / pulls**0.5)
    study = mb.Study(candidates=["A", "B"])
    study.tell(["A"] * 6 + ["B"] * 6, (means * pulls).ravel(), count=pulls.ravel(), period=[*range(6)] * 2)
    summary = study.summary()
    assert summary["observed"][0] > summary["observed"][1]
    assert summary["mean"].diff()[1] == pytest.approx(0.3, abs=0.12)


@pytest.mark.parametrize(
    ("cells", "following"),
    [
        (["2026-02-27", "2026-02-28"], "2026-03-01"),
        (["17/03/2026", "24/03/2026", "31/03/2026"], "07/04/2026"),
        (["1", "2", "3"], "4"),
        (["week 9", "week 10"], "week 11"),
        (["Mon", "Tue"], ""),
    ],
)
def test_the_next_period_is_written_as_the_others_are(cells, following):
    assert dates.next_cell(pd.Categorical(cells, cells)) == following


def test_appended_batches_are_periods_and_rows_sorted_by_arm_are_not():
    assert dates.batches(np.array([0, 1, 0, 1, 2, 1, 2])).tolist() == [0, 0, 1, 1, 1, 2, 2]
    assert not dates.batches(np.array([0, 0, 0, 1, 1, 1])).any()
