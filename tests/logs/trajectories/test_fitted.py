"""A model from a log finds what generated the log."""

import numpy as np
import pandas as pd
import pytest
import torch

import metabelief as mb
from metabelief.core.outcomes.skewed import Skewed
from metabelief.histories.table import generate
from metabelief.logs.trajectories import fit
from metabelief.logs.trajectories.codes import TaskCodes
from metabelief.logs.trajectories.linear import LinearMixedModel


def test_a_path_from_the_prior_has_on_average_the_moments_of_an_autoregression():
    codes = TaskCodes(torch.tensor([100] * 1500)).requires_grad_(False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        codes.mean.normal_(), codes.log_sd.fill_(-20)
        path = codes.draw(torch.arange(1500), torch.arange(100).expand(1500, -1))[..., -2]
    assert path.var() == pytest.approx(1, abs=0.07)
    for lag in (1, 4):
        correlation = (path[:, lag:] * path[:, :-lag]).mean() / path.square().mean()
        assert correlation == pytest.approx(codes.persistence[-2].item() ** lag, abs=0.04)


def test_the_linear_peer_recovers_its_variances():
    rng = np.random.default_rng(0)
    inputs = np.insert(rng.normal(size=(400, 10, 1)), 0, 1, axis=-1) * (rng.random((400, 10, 1)) < 0.8)
    slopes = rng.normal([1, -2], [2, 0.5], (400, 2))
    targets = (inputs * slopes[:, None]).sum(-1) + 0.3 * rng.normal(size=(400, 10)) * inputs[..., 0]
    fitted = LinearMixedModel(inputs, targets)
    assert np.allclose(fitted.covariance, np.cov(slopes.T), atol=0.05)
    assert fitted.noise == pytest.approx(0.09, rel=0.1)


def test_a_skewed_head_gives_the_mean_and_variance_of_its_own_density():
    rng, head = np.random.default_rng(0), Skewed(0.5).head()
    head.fit(torch.from_numpy(rng.lognormal(2, 0.7, 2000) * (rng.random(2000) < 0.7)))
    outcome = head(torch.from_numpy(0.3 * rng.normal(size=head.outputs)).float())
    grid = 0.5 * torch.linspace(-12, 12, 20_000, dtype=torch.float64).sinh()
    density, zeros = outcome.log_prob(grid).exp(), outcome.log_prob(torch.zeros(())).exp()
    assert zeros + torch.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert torch.trapezoid(grid * density, grid) == pytest.approx(outcome.mean.item(), rel=1e-3)
    assert torch.trapezoid(grid**2 * density, grid) == pytest.approx(
        (outcome.variance + outcome.mean**2).item(), rel=1e-2
    )


def test_a_wild_component_cannot_make_a_skewed_mean_absurd():
    head = Skewed(0.5).head()
    sales = torch.from_numpy(np.random.default_rng(0).lognormal(2, 0.7, 2000))
    head.fit(sales)
    means = head(20 * torch.randn(500, head.outputs, generator=torch.Generator().manual_seed(0))).mean
    assert means.min() > -sales.mean()
    assert means.max() < 25 * sales.max()


def test_tasks_whose_level_wanders_are_found_to_drift(monkeypatch):
    monkeypatch.setattr(fit, "_BATCH", 256)
    rng, (shop, day) = np.random.default_rng(0), np.divmod(np.arange(1200), 60)
    level = np.sin(day / 8 + rng.uniform(0, 6, 20)[shop])
    log = pd.DataFrame({"task": shop, "context": rng.random(1200), "action": rng.integers(2, size=1200)})
    assert mb.prior_from_logs(log.assign(reward=rng.normal(level, 0.1))).overrides("drift")


def test_an_imagined_path_that_runs_away_earns_only_what_the_log_did():
    prior = mb.prior_from_logs(generate("pendulum", tasks=6, horizon=10))
    decoder, rng = fit.new_decoder(prior.log, np.random.default_rng(0)), np.random.default_rng(0)
    decoder.networks["reward"].write.bias.data.fill_(30)
    rows = prior.log.rows
    imagined = decoder.draw(torch.zeros(60, decoder.code_size), rows.state, rows.action, rng).reward
    assert rows.reward.min() <= imagined.min() <= imagined.max() <= rows.reward.max()


class Levers(mb.Prior):
    """What wrote the log below, with the names as ids."""

    space = mb.Tabular(states=4, actions=2, payoffs=[[[1.0], [0]]])

    def sample_tasks(self, n, rng):
        return rng.choice([0.1, 0.9], n)

    def step(self, tasks, state, action, rng):
        return 1.0 - action, np.where(action, (state + (rng.random(len(state)) < tasks)) % 4, 3)


def test_a_finite_log_gives_tables_that_adapt_and_keep_to_what_was_tried(tmp_path):
    """A task's lever moves right with chance 0.9 or 0.1. Nobody ever jumped, except from state 0."""
    rng, rows = np.random.default_rng(0), []
    for task in range(60):
        state, chance = 0, (0.1, 0.9)[task % 2]
        for step in range(30):
            jump = state == 0 and rng.random() < 0.3
            later = 3 if jump else (state + (rng.random() < chance)) % 4
            rows.append((task, step, state, "jump" if jump else "lever", float(jump), later))
            state = later
    log = pd.DataFrame(rows, columns=["task", "step", "state", "action", "reward", "next_state"])
    model = mb.train(mb.prior_from_logs(log), steps=10, out=tmp_path, progress=False)
    assert "held-out tasks" in model.card["verdict"]
    assert not model.card["scores"]["drifts"]
    assert 1 <= model.network.decoder.active.sum() <= 2  # the tasks differ in one number
    blank = mb.load(tmp_path).belief()
    for task, chance in ((0, 0.1), (1, 0.9)):
        seen = log[log.task == task]
        belief = blank.update(state=seen, action=seen, reward=seen.reward, next_state=seen)
        assert belief.predict(state=1, action="lever").next_state.probs[0, 2] == pytest.approx(
            chance, abs=0.1
        )
    paid = mb.Problem(horizon=5, rewards=[[9.0, 0]] * 4)  # jumping would pay anywhere
    agent = mb.planner("greedy").start(paid, seed=0)
    assert agent.act(belief, state=0) == 0
    assert not blank.space.covered[2][0]
    assert agent.act(belief, state=2) == 1
    played = mb.plan(Levers(), model=model, planner="greedy", tasks=2, horizon=2)
    assert played.tables["tasks.csv"]["return"].tolist() == [1, 1]  # a jump from 0, and none from 3
