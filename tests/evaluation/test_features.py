import numpy as np
import pytest

import metabelief as mb
from metabelief.evaluation.standard_errors import mean_se


@pytest.mark.parametrize(
    ("prior", "settings"),
    [
        ("gp_rbf_1d", {"horizon": 10, "tasks": 24}),
        ("linear_bandit", {"horizon": 80, "tasks": 8}),
    ],
)
def test_planning_beats_random_play_on_the_same_tasks(prior, settings):
    ours, blind = (
        mb.plan(prior, planner=name, **settings).tables["tasks.csv"] for name in ("auto", "random")
    )
    np.testing.assert_allclose(ours["return"] + ours.regret, blind["return"] + blind.regret, atol=1e-3)
    gain, error = mean_se(blind.regret - ours.regret)
    assert gain > 2 * error


def test_labels_lower_the_loss():
    result = mb.plan("classifiers", horizon=20, tasks=8)
    assert result.metrics["chosen"] == "epig"
    assert result.metrics["return_mean"] > -np.log(3) + 2 * result.metrics["return_se"]
    assert result.metrics["regret_mean"] > 0


@pytest.mark.parametrize("name", ["gp_rbf_1d", "steps", "linear_bandit", "functions", "classifiers"])
def test_compare_serves_every_prior(name):
    result = mb.compare(name, tasks=4, lengths=[0, 12], horizon=2)
    assert result.metrics["order"] < 1e-3
    assert ("kl" in result.metrics) == mb.prior(name).has_exact_belief
    assert result.metrics.get("kl", 0) < 0.02
    [picture] = [part["figure"]() for part in result.report.sections if part["title"] == "Posteriors"]
    names = {line.get_label() for line in picture.axes[0].lines}
    assert "learned" in names
    assert ("exact" in names) == ("kl" in result.metrics)


def test_compare_notices_the_wrong_prior():
    result = mb.compare(
        "linear_bandit", mb.prior("linear_bandit", noise_sd=2), tasks=4, lengths=[20], horizon=2
    )
    assert result.metrics["kl"] > 0.3
    with pytest.raises(ValueError, match="differ in bounds"):
        mb.compare("functions", mb.prior("steps"))


@pytest.mark.parametrize(("name", "steps"), [("gp_rbf_1d", 15), ("classifiers", 15)])
def test_training_lowers_the_loss(name, steps):
    settings = {"batch_size": 8, "network_settings": {"rows": 16, "heads": 2, "layers": 1}, "progress": False}
    before, after = (
        mb.train(name, steps=count, **settings).card["scores"]["held_out_loss"] for count in (1, steps)
    )
    assert after < before


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("linear_bandit", {"actions": 3}), ("functions", {"inputs": 3}), ("classifiers", {"classes": 4})],
)
def test_a_shipped_model_plans_at_other_sizes(name, sizes):
    assert mb.plan(mb.prior(name, **sizes), horizon=2, tasks=2).metrics["belief"] == "learned"


def test_compare_heeds_or_refuses_every_argument():
    settings = {"tasks": 2, "lengths": [0], "horizon": 1}
    result = mb.compare("linear_bandit", reference="particles", particles=7, **settings)
    assert result.tables["curves.csv"].query("measure == 'effective_particles'")[
        "mean"
    ].item() == pytest.approx(7)
    with pytest.raises(ValueError, match="behaviour must be mixed"):
        mb.compare("linear_bandit", behaviour="greedy", **settings)
