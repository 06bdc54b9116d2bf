import json

import numpy as np
import pytest
import torch

import metabelief as mb

SOURCE = """
from torch import nn

import metabelief as mb


class Mine(mb.Network):
    def __init__(self, space, width: int = 16):
        super().__init__(space, summary=width, context=16, imagined=2)
        self.gru = nn.GRU(self.row_width, width, batch_first=True)

    def forward(self, rows):
        return self.gru(nn.functional.pad(rows, (0, 0, 1, 0)))[0]


class Peeking(Mine):
    def forward(self, rows):
        return super().forward(rows.flip(1))


class Short(Mine):
    def forward(self, rows):
        return super().forward(rows)[:, 1:]
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path


@pytest.mark.parametrize("prior", ["bernoulli_bandit", "tied_chain", "unknown_gain"])
def test_it_trains_saves_compares_and_plans_from_the_command_line(here, cli, prior):
    own = f"prior={prior} network=mine.py:Mine"
    cli(f"train {own} network.width=8 steps=3 batch_size=4 out=model")
    cli(f"compare {own} model=model tasks=2 lengths=[2] horizon=2 out=compare")
    cli(f"plan {own} model=model planner=thompson tasks=2 horizon=2 out=plan")
    assert np.isfinite(json.loads((here / "plan" / "metrics.json").read_text())["return_mean"])
    assert (here / "compare" / "report.html").exists()


def test_it_learns_and_opens_only_when_its_class_is_passed(here):
    prior = mb.prior("bernoulli_bandit", actions=2)
    trained = mb.train(prior, network=f"{here}/mine.py:Mine", steps=150, lr=1e-2, out="model", progress=False)
    assert str(here) not in (here / "model" / "model.json").read_text()
    with pytest.raises(ValueError, match=r"pass it: network=file\.py:Class"):
        mb.load("model")
    opened = mb.load("model", network=type(trained.network))
    means = [
        model.belief().update(action=[0, 1], reward=[6, 0], count=6).predict(action=[0, 1]).reward.mean
        for model in (trained, opened)
    ]
    assert torch.equal(*means)
    assert means[0].tolist() == pytest.approx(
        [7 / 8, 1 / 8], abs=0.19
    )  # over half way from ½ to Laplace's rule


@pytest.mark.parametrize(("name", "message"), [("Peeking", "sees the future"), ("Short", r"rows \+ 1")])
def test_a_network_that_breaks_the_contract_is_refused(here, name, message):
    with pytest.raises(ValueError, match=message):
        mb.train("unknown_gain", network=f"mine.py:{name}", steps=1, progress=False)


@pytest.mark.parametrize("name", ["signpost", "linear_bandit", "gp_rbf_1d"])
def test_the_causal_network_serves_any_space_and_ignores_padding(name):
    prior, rng = mb.prior(name), np.random.default_rng(0)
    settings = {"width": 16, "depth": 1, "heads": 2, "context": 8}
    model = mb.train(
        prior, network="causal", network_settings=settings, steps=3, batch_size=4, progress=False
    )
    rows = model.network.batches.histories(prior, 2, 6, rng)
    rows.count[0, 2] = 0
    batch, alone = model.belief(tasks=2).absorb(rows), model.belief().absorb(rows[:1, [0, 1, 3, 4, 5]])
    assert np.allclose(batch.key[0], alone.key, atol=1e-5)
    assert not np.allclose(batch.key[0], batch.key[1], atol=1e-5)
    assert batch.sample_worlds(3, seed=0).shape == (2, 3)
