"""A study of a function, over a space or a table of candidates."""

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.study.study import Exhausted

SQUARE = {"x": mb.Real(0, 1), "y": mb.Real(0, 1)}
MIXED = {
    "temp": mb.Real(20, 90),
    "dose": mb.Real(1e-3, 1, log=True),
    "washes": mb.Integer(1, 5),
    "solvent": ["THF", "DMF", None],
    "hours": [1, 4, 16],
}
GRID = pd.DataFrame([(x / 9, y / 9) for x in range(10) for y in range(10)], columns=["x", "y"])
PLANNERS = [None, "thompson", "expected_improvement", "value_of_information", "lookahead", "greedy", "random"]
DOMAINS = pytest.mark.parametrize("domain", [{"space": SQUARE}, {"candidates": GRID}], ids=["space", "table"])


def hill(params):
    return -((params["x"] - 0.3) ** 2) - (params["y"] - 0.7) ** 2


def run(study, function, steps):
    for _ in range(steps):
        [trial] = study.ask()
        study.tell(trial, function(trial.params))
    return study


def seeded(function, **settings):
    study, start = mb.Study(**settings), GRID.iloc[[3, 18, 44, 61, 77, 95]]
    study.tell(start, function(start))
    return study


def points(trials):
    return np.array([list(trial.params.values()) for trial in trials])


@DOMAINS
def test_it_climbs_a_hill(domain):
    best = run(mb.Study(**domain, direction="maximize", budget=18), hill, 18).best()
    assert hill(best.params) > -0.005  # the best of 18 random points is this near a quarter of the time
    assert best.low <= best.mean <= best.high


def test_suggestions_lie_in_the_space_and_have_its_types():
    study = mb.Study(space=MIXED, direction="minimize")
    for _ in range(3):
        trials = study.ask(4)
        for params in (trial.params for trial in trials):
            assert [type(params[name]) for name in ("temp", "washes", "hours")] == [float, int, int]
            assert 20 <= params["temp"] <= 90
            assert 1e-3 <= params["dose"] <= 1
            assert params["washes"] in range(1, 6)
            assert params["solvent"] in MIXED["solvent"]
            assert params["hours"] in MIXED["hours"]
        study.tell(trials, [trial.params["temp"] + trial.params["washes"] for trial in trials])


def test_direction_is_required():
    with pytest.raises(ValueError, match="direction is required"):
        mb.Study(space=SQUARE)


def test_with_no_results_or_one():
    study = mb.Study(space=SQUARE, direction="maximize")
    assert study.summary().empty
    assert study.trials().empty
    with pytest.raises(ValueError, match="no trial has a result"):
        study.best()
    best = run(study, lambda _: 71.5, 1).best()
    assert best.low < best.observed == 71.5 < best.high
    assert np.isfinite(points(study.ask(2))).all()


@DOMAINS
def test_constant_outcomes_leave_it_exploring(domain):
    study = run(mb.Study(**domain, direction="maximize"), lambda _: 3.0, 8)
    assert np.ptp(study.trials()[["x", "y"]], axis=0).min() > 0.5
    assert not study.trials().duplicated(["x", "y"]).any()
    assert study.best().mean == pytest.approx(3, abs=0.05)


def test_repeats_are_pooled_so_a_lucky_result_is_not_the_best():
    study = mb.Study(space=SQUARE, direction="maximize")
    study.tell([{"x": 0.1, "y": 0.1}] * 6, [9, 1, 2, 1, 0, 2])
    study.tell([{"x": 0.9, "y": 0.9}] * 6, [6, 7, 5, 6, 7, 5])
    assert study.best().params == {"x": 0.9, "y": 0.9}
    assert study.summary()["pulls"].tolist() == [6, 6]


def test_an_input_that_has_been_constant_gets_varied():
    study, tried = (
        mb.Study(space=SQUARE, direction="maximize"),
        pd.DataFrame({"x": np.linspace(0, 1, 9), "y": 0.5}),
    )
    study.tell(tried, hill(tried))
    assert np.abs(points(study.ask(3))[:, 1] - 0.5).max() > 0.1


@DOMAINS
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_the_outcomes_units_do_not_matter(domain, scale, shift):
    plain = seeded(hill, **domain, direction="maximize")
    other = seeded(lambda params: scale * hill(params) + shift, **domain, direction="maximize")
    for _ in range(2):
        trials = plain.ask(2)
        assert other.ask(2) == trials
        plain.tell(trials, [hill(trial.params) for trial in trials])
        other.tell(trials, [scale * hill(trial.params) + shift for trial in trials])
    assert (other.best().mean - shift) / scale == pytest.approx(plain.best().mean, abs=1e-4)


@DOMAINS
@pytest.mark.parametrize("planner", PLANNERS)
def test_minimising_is_maximising_the_negative(domain, planner):
    up = seeded(hill, **domain, direction="maximize", planner=planner)
    down = seeded(lambda params: -hill(params), **domain, direction="minimize", planner=planner)
    assert down.ask(2) == up.ask(2)
    assert (down.best().mean, down.best().low) == (-up.best().mean, -up.best().high)


def test_tiny_log_bounds_are_searched_by_ratio():
    study = mb.Study(space={"rate": mb.Real(1e-19, 1e-14, log=True)}, direction="minimize")
    run(study, lambda params: (np.log10(params["rate"]) + 17.5) ** 2, 10)
    assert study.trials()["rate"].between(1e-19, 1e-14).all()
    assert np.log10(study.best().params["rate"]) == pytest.approx(-17.5, abs=0.2)


def test_failures_are_recorded_avoided_and_never_the_best():
    study = mb.Study(space={"x": mb.Real(0, 1)}, direction="maximize")
    for _ in range(20):
        [trial] = study.ask()
        study.tell(trial, trial.params["x"], failed=trial.params["x"] > 0.6)
    trials = study.trials()
    assert (trials["state"] == np.where(trials["x"] > 0.6, "failed", "done")).all()
    assert (trials["x"][10:] > 0.75).sum() <= 2
    assert 0.5 < study.best().params["x"] <= 0.6
    assert study.summary().query("failed > 0")["p_best"].sum() == 0


@DOMAINS
def test_pending_trials_are_not_suggested_again(domain):
    study = seeded(hill, **domain, direction="maximize")
    asked = points([study.ask()[0] for _ in range(4)])
    assert min(np.linalg.norm(a - b) for i, a in enumerate(asked) for b in asked[:i]) > 0.01


def test_identical_rows_are_each_used_once_and_then_the_table_says_it_is_spent():
    study = mb.Study(candidates=pd.DataFrame({"x": [1.0] * 4 + [2.0] * 2, "k": "a"}), direction="maximize")
    study.tell([{"x": 1, "k": "a"}] * 2, [5, 6])
    with pytest.warns(UserWarning, match="only 4"):
        trials = study.ask(5)
    assert sorted(trial.row for trial in trials) == [2, 3, 4, 5]
    study.tell([trial.params for trial in trials], [10 / trial.params["x"] ** 3 for trial in trials])
    with pytest.raises(Exhausted, match="exhausted"):
        study.ask()
    assert study.summary()["pulls"].tolist() == [1] * 6
    assert study.best().params == {"x": 1.0, "k": "a"}


def test_a_finite_space_runs_out_and_keeps_its_best():
    study = mb.Study(space={"n": mb.Integer(1, 3), "c": ["a", "b"]}, direction="minimize")
    run(study, lambda params: params["n"] + 5 * (params["c"] == "a"), 6)
    with pytest.raises(Exhausted):
        study.ask()
    assert study.best().params == {"n": 1, "c": "b"}


def test_a_large_finite_space_repeats_no_point():
    study = mb.Study(space={"x": mb.Integer(0, 99), "y": mb.Integer(0, 99)}, direction="maximize")
    run(study, lambda params: params["x"] + params["y"], 15)
    assert not study.trials().duplicated(["x", "y"]).any()
    assert study.best().params == {"x": 99, "y": 99}


def test_a_point_off_the_table_informs_but_is_not_offered_until_added():
    study = mb.Study(candidates=pd.DataFrame({"t": [20, 40, 60], "s": "THF"}), direction="maximize")
    study.tell({"t": 55.5, "s": "THF"}, 80)
    assert list(study.allocate(3).index) == [(20, "THF"), (40, "THF"), (60, "THF")]
    with pytest.raises(ValueError, match="unknown s 'THG'"):
        study.tell({"t": 20, "s": "THG"}, 1)
    study.add_arms(pd.DataFrame({"t": [55.5, 70], "s": ["THF", "DMF"]}))
    assert study.summary()["pulls"].tolist() == [0, 0, 0, 1, 0]


def test_a_row_that_went_through_a_spreadsheet_is_still_that_row():
    study = mb.Study(candidates=GRID, direction="maximize")
    frame = pd.DataFrame([trial.params for trial in study.ask(3)]).round(9).assign(value=[1.0, None, 2.0])
    study.tell(frame)
    assert study.trials()["state"].tolist() == ["done", "pending", "done"]


def test_a_model_with_a_box_of_its_own_gets_the_users_units():
    study = mb.Study(space={"x": mb.Real(0, 1)}, model="gp_rbf_1d", direction="maximize")
    run(study, lambda params: np.sin(4 * params["x"]) / 2, 7)
    trials = study.trials()
    assert study.belief.history.action.flatten().tolist() == trials["x"].tolist()
    assert study.best().params["x"] == pytest.approx(np.pi / 8, abs=0.1)


def test_two_thousand_results_and_a_hundred_thousand_candidates():
    table = pd.DataFrame(np.random.default_rng(0).random((100_000, 2)), columns=["x", "y"])
    study = mb.Study(candidates=table, direction="maximize")
    study.tell(table[:2000], hill(table[:2000]))
    [trial] = study.ask()
    assert trial.row >= 2000
    assert hill(study.best().params) > -0.01
    with pytest.raises(ValueError, match="observations"):
        study.tell(table[2000:8000], hill(table[2000:8000]))
    assert study.spent == 2001


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"x": mb.Real(2, 1)}, "low then high"),
        (lambda: {"x": mb.Real(0, np.inf)}, "finite"),
        (lambda: {"x": mb.Real(0, 1, log=True)}, "above 0"),
        (lambda: {"x": mb.Integer(0, 1.5)}, "whole"),
        (lambda: {"x": (0, 1)}, r"Real\(0, 1\)"),
        (lambda: {"x": ["a", "a"]}, "all different"),
        (lambda: {"x": "abc"}, "list of choices"),
        (lambda: {}, "must be a dict"),
        (lambda: {"x": range(10**10)}, "use an Integer"),
        (lambda: {f"x{i}": mb.Real(0, 1) for i in range(21)}, "limit of 20"),
    ],
)
def test_a_bad_space_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        mb.Study(space=make(), direction="maximize")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dose": 0}, "positive"),
        ({"washes": 2.5}, "not a whole number"),
        ({"solvent": "H2O"}, "unknown solvent"),
    ],
)
def test_a_point_that_the_space_cannot_place_is_refused(change, message):
    study = mb.Study(space=MIXED, direction="maximize")
    with pytest.raises(ValueError, match=message):
        study.tell({"temp": 50, "dose": 0.1, "washes": 2, "solvent": "THF", "hours": 4} | change, 1.0)


def test_another_studys_trial_is_not_taken_for_ones_own():
    mine, other = (mb.Study(space=SQUARE, direction="maximize", seed=seed) for seed in (1, None))
    mine.ask()
    with pytest.raises(ValueError, match="tell its params"):
        mine.tell(other.ask(), [1.0])


@pytest.mark.parametrize("form", [np.array, list])
def test_candidates_may_be_rows_of_numbers_and_may_repeat(form):
    study = mb.Study(candidates=form([[0, 1], [2, 3]]), direction="maximize", objective="total")
    assert sorted(trial.params["x1"] for trial in study.ask(4)) == [1, 1, 3, 3]


def test_a_cancelled_trial_frees_its_budget_and_its_row():
    study = mb.Study(candidates=GRID[:1], direction="maximize", budget=1)
    [trial] = study.ask()
    study.cancel(trial)
    assert study.ask()[0].row == trial.row
    assert study.trials().index.tolist() == [1]
    with pytest.raises(ValueError, match="cancelled"):
        study.tell(trial, 1.0)


def test_a_space_is_widened_with_every_trial_and_id_kept(tmp_path):
    study = mb.Study(space={"x": mb.Real(0, 1), "solvent": ["THF"]}, direction="maximize")
    first, withdrawn, waiting = study.ask(3)
    study.tell(first, 1.0)
    study.cancel(withdrawn)
    study.save(tmp_path / "study.json")
    before = study.trials()
    study.space = {**study.space, "x": mb.Real(-1, 2), "solvent": ["DMF", "THF"]}
    pd.testing.assert_frame_equal(study.trials(), before)
    study.tell(waiting, 2.0)
    study.tell({"x": 1.9, "solvent": "DMF"}, 9.0)
    study.save(tmp_path / "study.json")
    assert mb.Study.load(tmp_path / "study.json").best().params == {"x": 1.9, "solvent": "DMF"}
    with pytest.raises(ValueError, match="keeps its inputs"):
        study.space = {"x": mb.Real(-1, 2)}
    assert study.space["x"] == mb.Real(-1, 2)


def test_the_best_names_its_row_of_the_summary():
    study = mb.Study(space=SQUARE, direction="maximize")
    study.tell(GRID.iloc[[3, 3, 3, 18, 44]], [0.0, 0.1, 0.0, 9.0, 1.0])
    best = study.best()
    assert (best.id, best.row) == (3, 1)
    assert study.summary().loc[best.row, "mean"] == pytest.approx(best.mean)


def test_no_size_is_made_up_for_an_outcome_before_any_result():
    summary = mb.Study(candidates=GRID[:5], direction="maximize").summary()
    assert summary[["mean", "low", "high", "expected_loss"]].isna().all(axis=None)


def test_the_size_of_a_pull_changes_no_estimate():
    means, summaries = np.array([2.1, 2.9, 2.6, 2.8, 2.2, 2.5]), []
    for count in (1, 2000):
        study = mb.Study(candidates=list("ABC"), model="functions", direction="maximize", objective="total")
        study.tell(list("ABCABC"), means * count, count=count)
        summaries.append(study.summary()[["mean", "low", "high"]])
    pd.testing.assert_frame_equal(*summaries, atol=1e-3)
    assert summaries[1]["low"].max() < summaries[1]["high"].min()


@pytest.mark.parametrize("told", [0, 1])
def test_a_cancelled_trial_does_not_hold_a_space_open(told):
    study = mb.Study(space={"x": mb.Real(0, 1)}, direction="maximize")
    study.cancel(*study.ask())
    study.space = {"x": mb.Real(0, 9)}
    for _ in range(told):
        study.tell({"x": 5.0}, 1.0)
    study.space = {"x": mb.Real(4, 6)}
    assert study.trials()["x"].tolist() == [5.0] * told
    assert 4 <= study.ask()[0].params["x"] <= 6
