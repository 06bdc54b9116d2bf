import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import metabelief as mb
from metabelief.beliefs.pooled import InferredBelief
from metabelief.evaluation import measures
from metabelief.evaluation.compare_report import curves
from metabelief.evaluation.questions.finite import FiniteQuestions, Probe, drift, kl
from metabelief.evaluation.report import Report, with_error


def probe(name, **settings):
    return Probe(mb.prior(name, actions=2, **settings).exact_belief(tasks=1), torch.arange(2))


def test_kl_and_scaled_errors_match_closed_forms():
    flat, tilted = probe("bernoulli_bandit"), probe("bernoulli_bandit", alpha=3)
    assert kl(flat, tilted).item() == pytest.approx(stats.entropy([0.5, 0.5], [0.25, 0.75]))
    error, ratio = measures.scaled_errors(flat.moments, tilted.moments)
    assert error[0, 0] == pytest.approx(0.25 * 12**0.5)
    assert ratio[0, 0] == pytest.approx(stats.beta(3, 1).std() * 12**0.5)
    normal, shifted = probe("gaussian_bandit"), probe("gaussian_bandit", mean=0.3, sd=1.1)
    truth = 0.5 * (np.log(2.21 / 2) + (2 + 0.09) / 2.21 - 1)
    assert kl(normal, shifted).item() == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize("name", ["bernoulli_bandit", "gaussian_bandit_unknown_variance", "dirichlet_mdp"])
def test_exact_bayes_scores_perfectly(name):
    prior = mb.prior(name)
    values = measures.measure(
        FiniteQuestions,
        prior,
        {"learned": prior.exact_belief(), "exact": prior.exact_belief()},
        128,
        [10],
        "mixed",
        0,
    )
    found = curves(values).query("belief == 'learned'").set_index("measure")
    assert found.loc[["kl", "mean_error", "order", "drift"], "mean"].max() < 1e-6
    assert found.loc["coverage", "mean"] == pytest.approx(0.9, abs=4 * found.loc["coverage", "se"])


def test_a_belief_that_counts_everything_thrice_is_caught():
    prior = mb.prior("bernoulli_bandit")
    wrong = InferredBelief.start(
        prior.space,
        None,
        lambda statistics: (
            prior.exact_belief(tasks=len(statistics.count)).add(statistics + statistics + statistics).mixture
        ),
    )
    found = curves(
        measures.measure(
            FiniteQuestions, prior, {"learned": wrong, "exact": prior.exact_belief()}, 128, [25], "uniform", 0
        )
    )
    found = found.set_index(["belief", "measure"])["mean"]
    assert found["learned", "coverage"] < 0.8
    assert found["learned", "sd_ratio"] < 0.7
    assert found["learned", "joint_log_loss"] > found["exact", "joint_log_loss"]
    assert found["learned", "best_arm_error"] > 3 * found["exact", "best_arm_error"]


def test_a_belief_that_forgets_drifts():
    prior = mb.prior("bernoulli_bandit")

    def infer(statistics):  # it grows gloomier with every pull, whatever the outcome
        gloom = type(statistics)(
            statistics.transitions, torch.stack([statistics.count, 0 * statistics.count], -1), False
        )
        return prior.exact_belief(tasks=len(statistics.count)).add(gloom).mixture

    belief = InferredBelief.start(prior.space, 1, infer)
    assert drift(Probe(belief, torch.arange(1)), np.random.default_rng(0)).item() == pytest.approx(1 / 6)


def test_the_learned_belief_beats_every_baseline_and_the_report_is_whole(tmp_path):
    result = mb.compare("hierarchical_bandit", tasks=32, lengths=[0, 25], horizon=10)
    gaps = result.tables["curves.csv"].query("measure == 'kl' and length == 25").set_index("belief")["mean"]
    assert 50 * gaps["learned"] < gaps[["independent", "ensemble", "prior"]].min()
    assert gaps["ensemble"] < gaps["prior"]
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") == 8  # order makes no difference, so it has no plot
    assert "http" not in page.replace("base64", "").split('src="data')[0]


def test_without_a_reference_it_reports_what_needs_none(root):
    prior = mb.prior(f"{root}/data_gen/custom_prior.py:DoseResponse")
    model = mb.train(prior, steps=3, progress=False)
    metrics = mb.compare(model, prior, tasks=8, lengths=[5], horizon=3).metrics
    assert "kl" not in metrics
    assert {"log_loss", "joint_log_loss", "coverage", "order", "drift", "regret_learned"} <= set(metrics)
    with pytest.raises(ValueError, match="has no exact belief"):
        mb.compare(model, prior, reference="exact")
    with pytest.raises(ValueError, match="does not fit"):
        mb.compare(model, "hierarchical_mdp")


def test_users_text_stays_text_in_a_report():
    report = Report("<b>", {"<i>": "<script>"})
    report.table("<u>", pd.DataFrame({"<a>": ["<img onerror=x>"]}))
    report.curves("plot", pd.DataFrame({"series": "$\\bad{$", "x": [1, 2], "mean": [1.0, 2.0], "se": 0.1}))
    page = report.html()
    assert not any(tag in page for tag in ("<b>", "<i>", "<script>", "<u>", "<a>", "<img onerror"))
    assert "&lt;img onerror=x&gt;" in page


@pytest.mark.parametrize(
    ("mean", "error", "text"),
    [
        (1190.3, 254, "1,190 ± 250"),
        (0.3, 6.5e-17, "0.3"),
        (3.21e-5, 4e-6, "0.0000321 ± 0.0000040"),
        (-0.01, 7, "0.0 ± 7.0"),
    ],
)
def test_a_number_with_its_error_has_no_exponent(mean, error, text):
    assert with_error(mean, error) == text


def test_a_report_opens_with_its_verdict_and_shows_no_path_or_flat_plot(tmp_path):
    mb.load("bernoulli_bandit").save(tmp_path / "mine")
    page = mb.compare(tmp_path / "mine", tasks=2, lengths=[0], horizon=1).report.html()
    assert page.index("nats from exact Bayes") < page.index("<table>")
    assert str(tmp_path) not in page
    report = Report("flat")
    report.curves("plot", pd.DataFrame({"series": "a", "x": [1, 2], "mean": 1.0, "se": 0.1}))
    assert not report.sections
