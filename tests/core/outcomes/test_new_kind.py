"""A new kind of outcome is one class: it trains, saves, compares and plans with no other edit."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import metabelief as mb


@dataclass(frozen=True)
class Wait(mb.Outcome):
    """A time that is exponential about its mean."""

    outputs = 1

    def distribution(self, raw, centre, scale):
        return torch.distributions.Exponential((-raw[..., 0]).exp() / centre, validate_args=False)


class Batteries(mb.Prior):
    """One of two makes lasts ten times as long as the other."""

    space = mb.Space(action=Discrete(2), reward=Wait())

    def sample_tasks(self, n, rng):
        return rng.integers(2, size=n)

    def step(self, tasks, state, action, rng):
        return rng.exponential(np.where(action == tasks, 10, 1)), state


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batteries")
    small = {"width": 16, "depth": 1, "decoder_width": 16, "decoder_depth": 1, "particles": 128}
    mb.check_prior(Batteries())
    mb.train(
        Batteries(), network_settings=small, steps=200, batch_size=16, lr=2e-2, out=folder, progress=False
    )
    return mb.load(folder)


def test_it_gives_the_posterior(model):
    belief = model.belief().update(action=0, reward=[14.0, 9.0])
    assert belief.predict(action=[0, 1]).reward.mean.tolist() == pytest.approx([10, 1], rel=0.3)
    assert belief.predict(action=0).reward.cdf(torch.tensor(0.0)).item() == 0


def test_it_compares(model):
    curves = mb.compare(model, Batteries(), tasks=32, lengths=[4], horizon=2).tables["curves.csv"]
    loss = curves[curves.measure == "log_loss"].set_index("belief")["mean"]
    assert loss["learned"] < loss["prior"]


def test_it_plans(model):
    earned = mb.plan(Batteries(), model=model, planner="thompson", horizon=10, tasks=32).metrics
    assert earned["return_mean"] > 55 + 2 * earned["return_se"]  # what random play earns
