import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.core.runtime import cores
from metabelief.planners.policy_value import policy_value

OWN = """
import numpy as np
import metabelief as mb

class Coins(mb.Prior):
    space = mb.Tabular(actions=2, rewards=(0, 1), exchangeable=True)

    def sample_tasks(self, n, rng):
        return rng.random((n, 2))

    def step(self, tasks, state, action, rng):
        return rng.random(len(tasks)) < tasks[np.arange(len(tasks)), action], state

class Same(mb.Agent):
    def __init__(self, arm):
        self.arm = arm

    def act(self, belief, *, state=None, step=0):
        return np.full(belief.tasks, self.arm)

class Stubborn(mb.Planner):
    def __init__(self, arm: int = 0):
        self.arm = arm

    def start(self, problem, *, seed=None):
        return Same(self.arm)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def agrees(metrics, name, value):
    return abs(metrics[f"{name}_mean"] - value) < 4 * metrics[f"{name}_se"]


@pytest.mark.parametrize(
    "rules", [{}, {"discount": 0.7}, {"episode": 3, "terminal": [0, 1]}, {"rewards": [[1, -1], [3, 0]]}]
)
def test_simulated_returns_agree_with_the_exact_value(rules):
    prior = mb.prior("dirichlet_mdp", states=2)
    found = mb.plan(prior, belief="exact", planner="greedy", horizon=6, tasks=6000, **rules).metrics
    value = policy_value("greedy", prior.exact_belief(), prior.problem(horizon=6, **rules))
    assert agrees(found, "return", value)
    assert not agrees(found, "return", 1.1 * value)
    assert agrees(found, "regret", found["expected_regret_mean"])


def test_regret_of_random_play_in_closed_form():
    prior = mb.prior("bernoulli_bandit", actions=2)
    found = mb.plan(prior, belief="exact", planner="random", horizon=6, block=5, tasks=4000).metrics
    assert agrees(found, "return", 15)
    assert agrees(found, "expected_regret", 30 * (2 / 3 - 1 / 2))


def test_the_best_arm_is_scored_at_its_true_mean():
    prior = mb.prior("bernoulli_bandit", actions=2)
    assert agrees(
        mb.plan(prior, belief="exact", horizon=1, objective="best", tasks=4000).metrics, "return", 7 / 12
    )


def test_a_seed_fixes_tasks_and_noise_whatever_the_planner_belief_or_cores(own, monkeypatch):
    def tasks(count=1, **settings):
        monkeypatch.setattr(cores, "cores", lambda: count)
        return mb.plan("hierarchical_bandit", horizon=4, tasks=600, **settings).tables["tasks.csv"]

    first, other = tasks(belief="exact", planner="thompson"), tasks(belief="learned", planner="greedy")
    np.testing.assert_allclose(first["return"] + first["regret"], other["return"] + other["regret"])
    assert first.equals(tasks(2, belief="exact", planner="thompson"))
    assert not first.equals(tasks(belief="exact", planner="thompson", seed=1))
    assert tasks(belief="exact", planner=f"{own}:Stubborn").equals(
        tasks(belief="learned", planner=f"{own}:Stubborn")
    )


def test_a_prior_with_only_a_step(own):
    result = mb.plan(f"{own}:Coins", model="bernoulli_bandit", planner="random", horizon=12, tasks=1000)
    assert result.metrics["regret_is_estimated"]
    assert agrees(result.metrics, "expected_regret", 2)


def test_a_domain_is_scored_without_its_planning_discount():
    result = mb.plan(domain="double_loop", planner="exploration_bonus", tasks=2)
    totals = result.tables["steps.csv"].groupby("task")["reward"].sum()
    assert result.metrics["return_mean"] == totals.mean() > 380
    assert result.metrics["return_mean"] + result.metrics["regret_mean"] == pytest.approx(400)


def test_the_command_writes_its_outputs(cli, own):
    printed = cli("plan prior=clue_bandit belief=exact horizon=9 tasks=5 out=run")
    assert "auto chose tree_search" in printed
    assert {"return_mean", "return_se", "regret_mean", "seconds_per_step"} <= json.loads(
        Path("run/metrics.json").read_text()
    ).keys()
    assert len(pd.read_csv("run/steps.csv")) == 45
    assert Path("run/report.html").exists()
    cli(f"plan prior=bernoulli_bandit planner={own}:Stubborn planner.arm=3 horizon=2 tasks=2 out=mine")
    assert set(pd.read_csv("mine/steps.csv")["action"]) == {3}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs a prior"),
        ({"prior": "clue_bandit", "domain": "chain"}, "not both"),
        ({"prior": "clue_bandit", "horizn": 3}, "Did you mean 'horizon'"),
        ({"prior": "clue_bandit", "belief": "exakt"}, "Did you mean 'exact'"),
        ({"prior": "clue_bandit", "model": "dirichlet_mdp"}, "does not fit"),
        ({"prior": mb.prior("bernoulli_bandit", alpha=9.0), "belief": "learned"}, "other settings"),
        ({"prior": "clue_bandit", "tasks": 1_000_000, "horizon": 1_000_000}, "past the limit"),
    ],
)
def test_bad_requests_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mb.plan(**settings)


@pytest.mark.parametrize(("arm", "message"), [(7, "out of range"), (1, "not allowed")])
def test_a_planner_that_breaks_the_rules_is_stopped(own, arm, message):
    planner = mb.planner(f"{own}:Stubborn", arm=arm)
    with pytest.raises(ValueError, match=message):
        mb.plan("bernoulli_bandit", belief="exact", planner=planner, allowed=[1, 0, 1, 1, 1])


def test_particles_are_the_default_where_there_is_neither_a_model_nor_an_exact_belief(root):
    result = mb.plan(
        f"{root}/data_gen/inventory.py:Inventory", particles=50, planner="greedy", horizon=2, tasks=2
    )
    assert result.metrics["belief"] == "particles"
