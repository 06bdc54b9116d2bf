"""Surfaces on real results: wild ones, skewed repeats, bounds, and results outside the space."""

import numpy as np
import pandas as pd
import pytest

import metabelief as mb

X = np.linspace(0, 1, 11)
BOWL = (X - 0.3) ** 2 + 0.1
YIELD = 80 - 100 * (X - 0.6) ** 2 + np.random.default_rng(0).normal(0, 0.5, 11)
DOMAINS = [{"space": {"x": mb.Real(0, 1)}}, {"candidates": pd.DataFrame({"x": X})}]


def told(x, values, direction="minimize", **settings):
    study = mb.Study(direction=direction, **(settings or DOMAINS[0]))
    study.tell(pd.DataFrame({"x": x}), values)
    return study


def altered(values, places, wild):
    values = values.copy()
    values[places] = wild
    return values


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize(("places", "wild"), [([1], 1e4), ([1], 5), ([10], 1e30), ([0, 7], [1e4, 1e9])])
def test_a_diverged_run_bends_nothing_and_is_marked(domain, places, wild):
    study = told(X, altered(BOWL, places, wild), **domain)
    best, summary = study.best(), study.summary()
    assert best.params["x"] == pytest.approx(0.3)
    assert summary.index[summary["unlikely"]].tolist() == places
    np.testing.assert_allclose(summary["mean"].drop(places), np.delete(BOWL, places), atol=0.005)
    assert (summary["high"][places] >= 0.99 * np.array(wild)).all()  # it may be real
    assert summary["mean"].between(summary["low"], summary["high"]).all()
    assert summary["expected_loss"][3] < 0.01


@pytest.mark.parametrize("values", [[2, 1, 1e4], [2, 1, 1.5, 1e4]])
def test_a_diverged_run_among_three_or_four_bends_nothing(values):
    study = told(X[::3][: len(values)], values)
    assert study.best().params["x"] == pytest.approx(0.3)
    assert study.best().mean == pytest.approx(1, abs=0.25)
    assert study.summary()["unlikely"].tolist() == [value > 2 for value in values]


def test_a_region_of_diverged_runs_is_believed_and_avoided():
    values = altered(1 - X + 0.3 * np.sin(5 * X) / 5, [8, 9, 10], [1e3, 1e6, 1e12])
    study = told(X, values, candidates=pd.DataFrame({"x": np.r_[X, X[:-1] + 0.03]}))
    summary = study.summary()
    assert study.best().params["x"] == pytest.approx(0.7)
    assert not summary["unlikely"].any()
    assert (summary.query("x > 0.79")["low"] > 900).all()
    assert all(trial.params["x"] < 0.75 for trial in study.ask(3))


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_slipped_decimal_is_marked_and_is_not_the_best(factor):
    study = told(X, altered(YIELD, 3, factor * YIELD[3]), "maximize")
    summary = study.summary()
    assert summary.index[summary["unlikely"]].tolist() == [3]
    assert summary["mean"][3] == pytest.approx(71, abs=1.5)
    assert study.best().params["x"] == pytest.approx(0.6)


def test_a_lone_hit_is_the_best_until_a_repeat_contradicts_it_or_bears_it_out():
    values = altered(BOWL, 2, 456.0)
    study = told(X, values, "maximize")
    assert study.best().params["x"] == 0.2
    assert abs(study.ask()[0].params["x"] - 0.2) < 0.1
    assert told(np.r_[X, 0.2], np.r_[values, 0.11], "maximize").best().params["x"] == 1
    assert told(np.r_[X, 0.2], np.r_[values, 455], "maximize").best().mean == pytest.approx(456, rel=0.05)


def test_rare_large_sales_count_in_full_however_many_visitors():
    rng, visitors = np.random.default_rng(0), 3000
    price = X.repeat(visitors)
    study = told(
        price,
        (rng.random(len(price)) < 0.1 - 0.08 * price) * 100 * price * rng.lognormal(0, 1, len(price)),
        "maximize",
    )
    summary, truth = study.summary(), (0.1 - 0.08 * X) * 100 * X * np.exp(0.5)
    error = truth.max() * np.sqrt(np.e / 0.05 / visitors)  # of one price's average
    assert np.abs(summary["mean"] - truth).mean() < error
    assert (summary["low"] - 0.1 < truth).mean() > 0.7 < (truth < summary["high"] + 0.1).mean()


@pytest.mark.parametrize("buying", [0.3, 1])
def test_skewed_noise_with_no_repeats_is_averaged_too(buying):
    rng = np.random.default_rng(1)
    x = rng.random(250)
    sales = (rng.random(250) < buying) * np.exp(2 * x + rng.normal(size=250))
    fit = told(x, sales, "maximize").state.fit
    mean = fit.means(x[:, None], rng).mean
    assert mean.mean() == pytest.approx(sales.mean(), abs=sales.std() / np.sqrt(250))
    assert mean[x > 0.5].mean() > 1.5 * mean[x < 0.5].mean()
    assert not fit.unlikely(x[:, None]).any()


def test_one_huge_sale_belongs_to_its_own_input_only():
    x, sales = X.repeat(8), np.random.default_rng(0).normal(10, 1, 88)
    summary = told(x, altered(sales, 40, 8010), "maximize").summary()
    assert summary["mean"][5] == pytest.approx(1010, abs=2)
    assert 10 < summary["low"][5] < 200
    np.testing.assert_allclose(summary["mean"].drop(5), 10, atol=0.5)


def test_ordinary_results_are_not_marked():
    rng = np.random.default_rng(0)
    for values in (BOWL, YIELD, np.exp(8 * X), rng.normal(size=11), 1.0 * (X > 0.75)):
        assert not told(X, values).state.fit.unlikely(X[:, None]).any()


def test_one_result_is_its_own_mean():
    assert told([0.2], [72]).best().mean == pytest.approx(72)


def test_the_expected_loss_counts_the_points_not_tried():
    rng, expected, true = np.random.default_rng(0), [], []
    for _ in range(4):
        points, study = (
            rng.random((8, 4)),
            mb.Study(space=dict.fromkeys("abcd", mb.Real(0, 1)), direction="maximize"),
        )
        values = 100 - 150 * ((points - rng.uniform(0.2, 0.8, 4)) ** 2).sum(1)
        study.tell(pd.DataFrame(points, columns=list("abcd")), values)
        expected.append(study.summary()["expected_loss"].min())
        true.append(100 - values.max())
    assert 0.5 < np.sum(expected) / np.sum(true) < 3


@pytest.mark.parametrize("sign", [1, -1])
def test_bounds_hold_every_estimate_and_refuse_a_result_past_them(sign, tmp_path):
    bounds, grid = sorted([0, 100 * sign]), {"candidates": pd.DataFrame({"x": X})}
    given = ([0, 0.2, 0.4], sign * np.array([20, 70, 97]), "maximize" if sign > 0 else "minimize")
    assert told(*given, **grid).summary()[["low", "high"]].abs().max(axis=None) > 100
    told(*given, **grid, bounds=bounds).save(tmp_path / "study.json")
    study = mb.Study.load(tmp_path / "study.json")
    summary = study.summary()
    assert summary[["low", "mean", "high"]].stack().between(*bounds).all()
    assert summary["expected_loss"][4] < 100 - abs(summary["mean"][4]) + 0.5
    with pytest.raises(ValueError, match=r"720, of {'x': 0.5}, is outside the bounds"):
        study.tell({"x": 0.5}, 720 * sign)
    assert study.spent == 3


@pytest.mark.parametrize("bounds", [(1, 0), (0,), 100, ("a", "b"), (0, np.nan)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="bounds must be"):
        mb.Study(**DOMAINS[0], direction="maximize", bounds=bounds)


@pytest.mark.parametrize("narrow", [mb.Real(40, 50), mb.Integer(40, 50)])
def test_results_outside_a_narrowed_space_inform_and_are_never_suggested(narrow, tmp_path):
    study = mb.Study(space={"t": mb.Real(0, 100), "s": ["a", "b", "c"]}, direction="maximize")
    old = pd.DataFrame({"t": [0, 10, 20, 30, 41, 60, 70, 80, 90], "s": list("abcabcabc")})
    study.tell(old, -((old["t"] - 70.0) ** 2))
    study.space = {"t": narrow, "s": ["c", "b"]}
    study.tell({"t": 120, "s": "a"}, -2500)
    study.save(tmp_path / "study.json")
    trials = study.ask(3)
    assert mb.Study.load(tmp_path / "study.json").ask(3) == trials
    assert all(40 <= trial.params["t"] <= 50 and trial.params["s"] != "a" for trial in trials)
    assert trials[0].params["t"] == pytest.approx(50, abs=0.5)
    assert study.trials()["t"].tolist()[:10] == [*old["t"], 120]
    assert study.best().params == {"t": 41, "s": "b"}
    assert study.summary().query("t > 50")["p_best"].sum() == 0


def test_a_stray_cell_in_a_table_of_candidates_does_no_harm():
    x = np.r_[np.linspace(-1, 1, 41), 1e6]
    study = told(x[:41:4], (x[:41:4] - 0.3) ** 2, candidates=pd.DataFrame({"x": x}))
    assert np.abs(study.summary()["mean"] - (x - 0.3) ** 2)[8:33].max() < 0.02
