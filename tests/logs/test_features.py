"""Features that describe an arm: a new arm starts from what similar ones did, and noise has no effect."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import metabelief as mb
from metabelief.beliefs.shifted import ShiftedBelief
from metabelief.logs.features import text
from metabelief.logs.features.effects import ArmFeatures
from metabelief.logs.log import read_log
from metabelief.logs.regression import fit_effects

COLUMNS = {"task": "test", "arm": "arm", "reward": "clicks", "count": "views"}


class BagOfWords:
    def __init__(self):
        self.seen = []

    def encode(self, texts, **_):
        self.seen += texts
        words = sorted({"free", "here"} | set(map(str, range(0, 99, 7))))
        return np.array([[word in sentence.split() for word in words] for sentence in texts]) / 2


@pytest.fixture(autouse=True)
def encoder(monkeypatch, tmp_path):
    monkeypatch.setattr(text, "CACHE", tmp_path / "cache.sqlite")
    made = BagOfWords()
    monkeypatch.setattr(text, "_load", lambda *_: made)
    return made


def history(seed=0, tests=200, views=2000):
    """Levels differ by test, and go with `size`, so that a regression across tests would get its sign wrong."""
    rng, test = np.random.default_rng(seed), np.repeat(np.arange(tests), 4)
    level, red, free = rng.normal(0, 0.5, tests)[test], *(rng.random((2, len(test))) < 0.5)
    size = rng.normal(-2 * level, 1)
    truth = 0.2 * size + 0.3 * red + 0.4 * free
    titles = [
        f"offer {number} is {'free' if flag else 'here'}"
        for number, flag in zip(rng.integers(99, size=len(test)), free, strict=True)
    ]
    frame = pd.DataFrame(
        {"test": test, "arm": list("abcd") * tests, "size": size, "title": titles, "views": views}
    )
    clicks = rng.binomial(views, expit(level - 3.5 + truth + rng.normal(0, 0.1, len(test))))
    return frame.assign(colour=np.where(red, "red", "blue"), clicks=clicks, level=level, truth=truth)


def fitted(frame, features, **columns):
    log = read_log(frame, **COLUMNS | columns, features=features)
    return fit_effects(log, np.arange(len(log)))


@pytest.mark.parametrize(("views", "real"), [(2000, False), (200, False), (2000, True)])
def test_effects_are_found_within_tasks(views, real):
    frame, new = history(views=views), history(1)
    if real:
        frame["clicks"] = views * (
            frame.level + frame.truth + np.random.default_rng(2).normal(0, 0.1, len(frame))
        )
    features, _ = fitted(frame, ["size", "colour", "title"])
    assert [column.kind for column in features.columns] == ["number", "category", "text"]
    found = ArmFeatures.from_json(json.loads(json.dumps(features.to_json()))).effects(new)
    assert np.std(found - new.truth) < 0.35 * new.truth.std()


def test_noise_gets_an_effect_no_more_often_than_chance():
    frame, rng = history(tests=60), np.random.default_rng(0)
    used = [
        fitted(frame.assign(x=rng.random(240), c=rng.choice(list("pqr"), 240)), ["x", "c"])[1].any()
        for _ in range(10)
    ]
    assert sum(used) <= 1


def test_blanks_and_new_levels_have_no_effect():
    frame = history()
    features, _ = fitted(frame.assign(size=frame["size"].mask(frame.arm == "a")), ["size", "colour", "title"])
    assert features.effects(pd.DataFrame({"size": [None], "colour": "green", "title": ""})) == 0


def test_only_text_is_encoded_and_only_once(encoder):
    fitted(history(), ["size", "colour"])
    assert not encoder.seen
    for _ in range(2):
        features, _ = fitted(history(), "title")
    assert len(encoder.seen) == history().title.nunique() + 1
    other = ArmFeatures.from_json([features.to_json()[0] | {"probe": [1.0] * 8}])
    with pytest.raises(ValueError, match="not the one that the model was trained with"):
        other.effects(history())


def test_an_arm_keeps_its_features():
    with pytest.raises(ValueError, match=r"row 2, column 'size'.*differs"):
        read_log(history().assign(arm="a"), **COLUMNS, features="size")


def test_shifted_real_rewards_follow_the_closed_form():
    start = mb.load("gaussian_bandit").belief(actions=2)
    effects, rewards = torch.tensor([[0.7, -0.2]], dtype=torch.float64), np.array([1.5, 0.4])
    shifted = ShiftedBelief(start, effects).update(action=[0, 0], reward=rewards)
    exact = effects[0].numpy() + np.array(
        [(rewards - 0.7).sum() / 3, 0]
    )  # N(effect, 1) means, and unit noise
    np.testing.assert_allclose(shifted.predict(action=[0, 1]).reward.mean, exact, atol=0.05)


def test_a_model_starts_a_new_arm_from_similar_ones(tmp_path):
    prior = mb.prior_from_logs(history(tests=80), **COLUMNS, features=["colour", "title"])
    mb.train(prior, steps=10, progress=False, logger="none").save(tmp_path / "model")
    model = mb.load(tmp_path / "model")
    gain = model.card["scores"]["held_out"][-1]
    assert "features" in gain["against"]
    assert gain["nats_gained"] > 0
    titles = ["offer 7 is here", "offer 7 is here", "offer 7 is free"]
    arms = pd.DataFrame({"arm": ["old", "x", "y"], "colour": ["blue", "blue", "red"], "title": titles})
    study = mb.Study(model=model, candidates=arms)
    study.tell(arms[:1], [60], count=[2000])  # at low rates, a ratio of odds is nearly one of means
    _, plain, favoured = study.summary()["mean"]
    assert 1.5 < favoured / plain < 2.5, (favoured, plain)  # the truth is exp(0.7)
    with pytest.raises(ValueError, match="feature 'colour'"):
        mb.Study(model=model, candidates=["x", "y"])
    assert mb.replay(history(1, tests=6), model, budget=2000, batch=1000).metrics["tasks"] == 6
