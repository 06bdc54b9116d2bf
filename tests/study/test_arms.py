"""A study of a bandit's arms: splits, delays, new arms and summaries."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import metabelief as mb
from metabelief.study.study import Exhausted


def clicks(**settings):
    return mb.Study(model="click_bandit", candidates=["A", "B", "C"], **{"objective": "total", **settings})


def test_the_summary_is_that_of_the_exact_posterior():
    study = mb.Study(model="bernoulli_bandit", candidates=["A", "B"])
    study.tell(["A", "B"], [30, 12], count=[100, 30])
    first, second = stats.beta(31, 71), stats.beta(13, 19)
    chance = integrate.quad(lambda x: first.pdf(x) * second.cdf(x), 0, 1)[0]
    loss = integrate.quad(lambda x: first.sf(x) * second.cdf(x), 0, 1)[0]
    summary = study.summary()
    assert summary["mean"].tolist() == pytest.approx([first.mean(), second.mean()], abs=2e-3)
    assert summary.loc[1, ["low", "high"]].tolist() == pytest.approx(second.interval(0.9), abs=5e-3)
    assert summary["p_best"].tolist() == pytest.approx([chance, 1 - chance], abs=0.01)
    assert summary["expected_loss"][1] == pytest.approx(loss, rel=0.08)
    assert study.best().params == {"arm": "B"}
    assert study.best().observed == 0.4


def test_with_no_results_traffic_is_split_evenly_in_the_candidates_order():
    split = clicks(budget=50_000).allocate(9000)
    assert split.to_dict() == {"A": 3000, "B": 3000, "C": 3000}
    assert list(split.index) == ["A", "B", "C"]


@pytest.mark.parametrize(("direction", "winner"), [("maximize", "C"), ("minimize", "A")])
@pytest.mark.parametrize("planner", [None, "thompson", "index", "greedy"])
def test_a_clear_winner_gets_the_traffic(direction, winner, planner):
    study = clicks(direction=direction, budget=400_000, planner=planner)
    study.tell(["A", "B", "C"], [1000, 2000, 3000], count=100_000)
    assert study.allocate(10_000, minimum_share=0.05).to_dict() == dict.fromkeys("ABC", 500) | {winner: 9000}
    assert {trial.params["arm"] for trial in study.ask(3) + study.ask(count=100)} == {winner}
    assert study.summary()["mean"].tolist() == pytest.approx([0.01, 0.02, 0.03], abs=1e-4)
    best = study.best()
    assert best.params["arm"] == winner
    assert best.low < best.observed < best.high


def test_finding_the_best_explores_more_than_earning():
    studies = [clicks(objective=objective, budget=30_000) for objective in ("total", "best")]
    for study in studies:
        study.tell(["A", "B", "C"], [31, 42, 50], count=3000)
    earning, finding = (study.allocate(10_000)["B"] for study in studies)
    assert earning < 2000 < 4000 < finding


def test_a_delayed_result_uses_up_pending_pulls_and_is_not_a_zero():
    study, plain = clicks(budget=10_000), clicks()
    study.tell(["A", "A", "B"], count=1000, pending=True)
    assert study.summary()["mean"].equals(plain.summary()["mean"])
    study.tell("A", 20, count=1500)
    assert study.summary()[["pulls", "pending"]].to_numpy().tolist() == [[1500, 500], [0, 1000], [0, 0]]
    assert study.spent == 3000


def test_trials_may_be_told_in_any_order():
    one, other = clicks(), clicks()
    trials = one.ask(3, count=500)
    assert other.ask(3, count=500) == trials
    one.tell(trials, [4, 9, 6])
    for index in (2, 0, 1):
        other.tell(index, [4, 9, 6][index])
    pd.testing.assert_frame_equal(one.summary(), other.summary())


def test_an_added_arm_keeps_the_results_and_gets_explored():
    study = clicks(budget=200_000)
    study.tell(["A", "B", "C"], [100, 150, 120], count=10_000)
    study.add_arms(["D"])
    assert study.summary()["pulls"].tolist() == [10_000] * 3 + [0]
    assert study.allocate(10_000)["D"] > 1000
    with pytest.raises(ValueError, match="twice"):
        study.add_arms("A")


@pytest.mark.parametrize("allowed", [["A", "B"], [True, True, False], pd.DataFrame({"arm": ["B", "A"]})])
def test_allowed_limits_one_call_only(allowed):
    study = clicks()
    study.tell(["A", "B", "C"], [100, 200, 300], count=10_000)
    assert study.allocate(100, allowed=allowed).tolist() == [0, 100, 0]
    assert study.ask(allowed=allowed)[0].params == {"arm": "B"}
    assert study.ask()[0].params == {"arm": "C"}


def test_an_arm_that_only_fails_is_avoided_and_never_the_best():
    study = clicks()
    study.tell(["A", "B"], [0, 1], count=5000)
    study.tell("C", failed=True)
    assert study.allocate(1000)["C"] == study.summary()["p_best"][2] == 0
    assert study.allocate(1000, allowed=["B", "C"])["C"] > 0


def test_the_budget_counts_every_pull_and_can_be_raised():
    study = clicks(budget=1000)
    study.tell("A", 5, count=998)
    with pytest.raises(Exhausted, match="2 left"):
        study.allocate(3)
    with pytest.warns(UserWarning, match="only 2"):
        study.ask(5)
    with pytest.raises(Exhausted, match="budget of 1,000"):
        study.ask()
    study.budget += 1
    assert len(study.ask()) == 1


def test_a_frame_of_results_is_read_by_its_columns():
    study = clicks()
    frame = pd.DataFrame({"arm": list("ABCA"), "n": [100, 200, 300, 50], "won": [3, None, "failed", 1]})
    study.tell(frame, "won", count="n")
    assert study.trials()["state"].tolist() == ["done", "pending", "failed", "done"]
    again = clicks()
    again.tell(study.trials())
    pd.testing.assert_frame_equal(again.summary(), study.summary())


def test_arms_with_whole_numbers_for_labels_are_told_by_the_splits_index():
    study = mb.Study(model="click_bandit", candidates=[10, 20])
    split = study.allocate(1000)
    study.tell(split.index, [3, 9], count=split)
    assert study.best().params == {"arm": 20}
    with pytest.raises(ValueError, match="no trial 20"):
        study.tell(20, 1)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((["A", "B"], [1, 600]), {"count": 500}, "value 600, with count 500"),
        (("A", 0.02), {"count": 500}, "whole number"),
        (("A", 1), {"count": -1}, "count must be"),
        ((["A", "Z"], [1, 0]), {}, "unknown arm 'Z'"),
        (("A", np.nan), {}, "failed=True"),
        (("A", np.inf), {}, "infinite"),
        (("A",), {}, "give the result"),
        ((["A", "B"], [1]), {}, "2 trial"),
    ],
)
def test_a_bad_result_is_refused_and_nothing_is_recorded(arguments, keywords, message):
    study = clicks()
    with pytest.raises(ValueError, match=message):
        study.tell(*arguments, **keywords)
    assert study.trials().empty


def test_a_result_is_told_once_unless_reopened():
    study = clicks()
    [trial] = study.ask(count=100)
    study.tell(trial, 30)
    with pytest.raises(ValueError, match="already done"):
        study.tell(trial, 3)
    study.reopen(trial)
    study.tell(trial, 3)
    assert study.trials()[["value", "count"]].to_numpy().tolist() == [[3, 100]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "dirichlet_mdp"}, "MDP"),
        ({"model": "click_bandit"}, "give the candidates"),
        ({"model": "click_bandit", "candidates": []}, "no candidates"),
        ({"model": "click_bandit", "candidates": range(10_001)}, "limit"),
        ({"model": "click_bandit", "space": {"x": mb.Real(0, 1)}}, "not a space"),
        ({"model": "click_bandit", "candidates": ["A"], "direction": "max"}, "direction must be"),
    ],
)
def test_a_study_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mb.Study(**settings)


def test_the_list_of_trials_can_be_filled_in_and_told_back():
    study = clicks()
    first, *_ = study.ask(3, count=100)
    study.tell(first, 2)
    sheet = study.trials()
    sheet.loc[1, "value"] = 5
    study.tell(sheet)
    assert study.trials()["state"].tolist() == ["done", "done", "pending"]
    sheet.loc[0, "value"] = 3
    with pytest.raises(ValueError, match="already done"):
        study.tell(sheet)
