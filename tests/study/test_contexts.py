"""A study with a model from a log with contexts chooses for today's."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box

import metabelief as mb
from metabelief.study.surrogates.contextual import ContextualSurrogate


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


def test_a_price_beyond_the_log_is_never_chosen_even_in_a_strange_context():
    """The simulator here is a stand-in whose classifier covers everything, and whose dearest price pays most."""
    worlds = SimpleNamespace(
        uncovered=lambda context, _: torch.zeros(len(context)),
        mean=lambda _, action: SimpleNamespace(reward=action.T.expand(4, -1)),
    )
    surrogate = ContextualSurrogate.__new__(ContextualSurrogate)
    surrogate.model = SimpleNamespace(space=mb.Space(context=Box(0, 30, (1,)), action=Box(2, 4, (1,))))
    belief = SimpleNamespace(sample_worlds=lambda *_, **__: worlds)
    for heat, covered in ((20.0, [True, False]), (200.0, [False, False])):
        means = surrogate.means(belief, np.array([[heat, 3], [heat, 50]]), None)
        assert means.covered.tolist() == covered
        assert means.eligible.tolist() == [True, False]
