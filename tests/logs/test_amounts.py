"""A log of revenue by visitor keeps its zeros and skew."""

import numpy as np
import pandas as pd
import pytest
import torch

import metabelief as mb
from metabelief.logs.amounts import has_shape
from metabelief.logs.log import read_log

COLUMNS = {"task": "test", "arm": "arm", "reward": "revenue"}


def visitors(noise):
    rng, size = np.random.default_rng(0), 12_000
    test, arm = rng.integers(30, size=size), rng.integers(2, size=size)
    return pd.DataFrame(
        {"test": test, "arm": arm, "revenue": rng.lognormal(3, 0.3, (30, 2))[test, arm] * noise(rng, size)}
    )


def test_normal_noise_is_left_to_the_closed_form():
    assert not has_shape(read_log(visitors(lambda rng, size: rng.normal(1, 1, size)), **COLUMNS))


def test_ten_zeros_rule_no_arm_out_and_nothing_is_negative():
    log = visitors(lambda rng, size: rng.lognormal(size=size) * (rng.random(size) < 0.1))
    prior = mb.prior_from_logs(log, **COLUMNS)
    model = mb.train(prior, steps=10, batch_size=16, progress=False, logger="none")
    predictive = model.belief(actions=2).update(action=0, reward=[0] * 10).predict(action=[0, 1]).reward
    assert predictive.mean.tolist() == pytest.approx([log.revenue.mean()] * 2, rel=0.3)
    assert predictive.cdf(torch.tensor([[-1e-9], [0]])).ravel().tolist() == pytest.approx(
        [0, 0, 0.9, 0.9], abs=0.02
    )
    assert all(np.isfinite(row["nats_gained"]) for row in model.card["scores"]["held_out"])
