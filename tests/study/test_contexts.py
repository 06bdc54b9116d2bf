"""A study with a model from a log with contexts chooses for today's."""

import numpy as np
import pandas as pd
import pytest

import metabelief as mb


def sales(shops, rng):
    """Ice pays in the sun and tea in the rain, except in odd shops, where it is the other way round."""
    shop = np.repeat(shops, 20)
    sun, ice = rng.random((2, len(shop))) < 0.5
    known = {"sky": np.where(sun, "sun", "rain"), "offer": np.where(ice, "ice", "tea")}
    cost = rng.normal(5 - 2.0 * (sun ^ ice ^ (shop % 2 == 0)), 0.3)
    return pd.DataFrame({"shop": shop, "day": np.arange(len(shop)) % 20, **known, "cost": cost})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    columns = {"task": "shop", "context": "sky", "action": "offer", "reward": "cost", "time": "day"}
    prior = mb.prior_from_logs(sales(range(40), np.random.default_rng(0)), **columns, direction="minimize")
    return mb.train(prior, steps=5, out=tmp_path_factory.mktemp("model"), progress=False)


@pytest.mark.parametrize(("shop", "in_sun"), [(100, "ice"), (101, "tea")])
def test_the_choice_follows_the_context_and_the_task(model, shop, in_sun, tmp_path):
    study = mb.Study(model=model)
    study.tell(sales([shop], np.random.default_rng(shop)))
    trial = study.ask(context={"sky": "sun"})[0]
    assert trial.params == {"offer": in_sun, "sky": "sun"}
    study.tell(trial, 3.1)
    study.save(tmp_path / "study.json")
    study = mb.Study.load(tmp_path / "study.json")
    assert study.allocate(100, minimum_share=0.1, context="rain")[in_sun] == 10
    assert study.ask(context="rain", allowed=[in_sun])[0].params["offer"] == in_sun
    summary = study.summary(context="sun").set_index("offer")
    assert summary["mean"][in_sun] == pytest.approx(3, abs=0.3)
    assert summary.p_best[in_sun] > 0.95


def test_suggest_reads_todays_context_from_a_file(model, cli, tmp_path):
    sales([101], np.random.default_rng(1)).to_csv(tmp_path / "so_far.csv", index=False)
    (tmp_path / "today.csv").write_text("Sky\nrain\n")
    cli(
        f"suggest model={model.source} history={tmp_path}/so_far.csv context={tmp_path}/today.csv out={tmp_path}/next"
    )
    assert pd.read_csv(tmp_path / "next/next.csv").loc[0, ["shop", "sky", "offer"]].tolist() == [
        101,
        "rain",
        "ice",
    ]


def test_a_missing_or_unknown_context_is_refused(model):
    for context, message in [(None, "give today's context"), ({"wind": 1}, "lacks 'sky'"), ("snow", "snow")]:
        with pytest.raises(ValueError, match=message):
            mb.Study(model=model).ask(context=context)
