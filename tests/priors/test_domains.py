"""The domains and the BBRL priors against their published values."""

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.core import catalog
from metabelief.priors.domains import TableDomain, domain


def tables(worlds, problem):
    transition, rewards = worlds.transition.numpy(), worlds.mean_reward.numpy()
    if problem.rewards is not None:
        known = np.asarray(problem.rewards)
        rewards = known if known.ndim == 2 else (transition * known).sum(-1)
    return transition, rewards


def start_value(worlds, problem, discount, choose=np.max):
    transition, rewards = tables(worlds, problem)
    value = np.zeros(transition.shape[:2])
    for _ in range(problem.horizon):
        value = choose(rewards + discount * np.einsum("tsan,tn->tsa", transition, value), axis=-1)
    return value[:, 0]


@pytest.mark.parametrize(
    ("name", "settings", "optimum"),
    [
        ("chain", {}, 3665.83),
        ("chain", {"rows": "flat"}, 3665.83),
        ("double_loop", {}, 400),
        ("double_loop", {"known_rewards": False}, 400),
        ("grid5", {}, 92.10),
        ("grid5", {"known_rewards": False, "rows": "flat"}, 92.10),
        ("grid10", {}, 86.90),
    ],
)
def test_known_model_optimum(name, settings, optimum):
    chosen = domain(name, **settings)
    value = start_value(chosen.worlds(1), chosen.problem(), chosen.score_discount)
    assert value[0] == pytest.approx(optimum, abs=0.005)


@pytest.mark.parametrize(
    ("name", "random", "known", "digit"),
    [
        ("bbrl_chain", 31.7, 72.9, 0.1),
        ("bbrl_double_loop", 2.74, 3.52, 0.01),
        ("bbrl_grid", 0.20, 10.65, 0.01),
    ],
)
def test_bbrl_values(name, random, known, digit):
    prior = mb.prior(name)
    worlds = prior.worlds(prior.sample_tasks(1000, np.random.default_rng(0)))
    for choose, published in ((np.mean, random), (np.max, known)):
        values = start_value(worlds, prior.problem(horizon=150), prior.problem().discount, choose)
        assert abs(values.mean() - published) < 4 * values.std() / np.sqrt(len(values)) + digit


@pytest.mark.parametrize("name", catalog.names("domain"))
def test_the_truth_is_an_mdp_that_the_prior_allows(name):
    chosen = domain(name)
    truth = chosen.worlds(3)
    assert truth.space.to_json() == chosen.prior.space.to_json()
    torch.testing.assert_close(truth.transition.sum(-1), torch.ones_like(truth.transition[..., 0]))
    assert (chosen.prior.exact_belief().mean_world().transitions[truth.transitions[:1] > 0] > 0).all()


def test_a_walk_through_the_maze_collects_every_flag():
    transition, rewards = domain("maze").tables
    state, total = 0, 0.0
    for letter in "DDRRUU" + "DDDDDLL" + "URRRRRR" + "LLUURRUU" + "U":
        action = "URDL".index(letter)
        total += rewards[state, action]
        state = transition[state, action].argmax()
        if total:
            break
    assert transition.shape == (264, 4, 264)
    assert (state, total) == (0, 3)


def test_grid5_holds_the_named_sparse_prior():
    assert domain("grid5").prior == mb.prior("sparse_mdp")
    assert domain("grid5").prior.name == "sparse_mdp"


def test_unknown_names_are_refused():
    with pytest.raises(ValueError, match="Did you mean 'grid5'"):
        domain("grid")
    with pytest.raises(ValueError, match=r"domain\.rows"):
        domain("maze", rows="tied")


def test_a_users_tables_are_checked():
    class Leaky(TableDomain):
        tables = ([[[0.5, 0.4]], [[0, 1]]], [[0], [1]])

    with pytest.raises(ValueError, match="dynamics must hold chances"):
        Leaky().worlds(1)
