"""Every kind of space trains, saves and updates. Accuracy is in test_belief.py, on the shipped models."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import metabelief as mb
from metabelief.histories.trajectories import sample_trajectories
from metabelief.model.latent import network as module
from metabelief.model.latent.default import default_network


class Demand(mb.FeaturePrior):
    space = mb.Features(inputs=1)

    def sample_tasks(self, n, rng):
        return rng.uniform([5, 1], [30, 4], (n, 2))

    def mean_reward(self, tasks, state, action):
        return action[..., 0] * tasks[:, :1] * np.exp(-tasks[:, 1:] * action[..., 0])

    def noise(self, tasks, mean):
        return 0.5


class Drifting(mb.Prior):
    """A level that wanders, a gain that stays, and an ending."""

    space = mb.Space(state=Box(-np.inf, np.inf, (1,)), action=Box(-1, 1, (1,)))

    def sample_tasks(self, n, rng):
        return rng.standard_normal((n, 2))

    def reset(self, tasks, rng):
        return np.zeros((len(tasks), 1))

    def drift(self, tasks, rng):
        return rng.normal(tasks * [0.8, 1], [0.6, 0])

    def step(self, tasks, state, action, rng):
        reached = rng.normal(state + tasks[:, 1:] * action, 0.1)
        return rng.normal(tasks[:, 0], 0.1), reached, abs(reached[:, 0]) > 2


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    for name, size in {"_TASKS": 1024, "_ROWS": 1024, "_PATHS": 4, "_PATH_STEPS": 8, "_PLAYED": 24}.items():
        monkeypatch.setattr(module, name, size)


def started(prior, **settings):
    rng = np.random.default_rng(0)
    network = module.LatentNetwork(prior.space, particles=64, width=16, decoder_width=16, **settings)
    network.prepare(prior, rng)
    return network, rng


@pytest.mark.parametrize(
    "prior",
    [Demand(), Drifting(), "tied_chain", "gaussian_bandit", "dirichlet_mdp", "linear_bandit"],
    ids=lambda prior: mb.prior(prior).name,
)
def test_any_space_learns_and_gives_a_belief_that_its_weights_restore(prior):
    prior = mb.prior(prior)
    network, rng = started(prior)
    batch, optimiser = next(network.batches.draw(prior, 2, rng)), torch.optim.Adam(network.parameters(), 1e-3)
    losses = []
    for _ in range(3):
        losses.append(network.loss(batch))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    network.requires_grad_(False).calibrate(prior, rng)
    again = module.LatentNetwork(prior.space, particles=64, width=16)
    again.load_state_dict(network.state_dict())
    rows = sample_trajectories(prior, 2, 6, rng, anywhere=False).rows
    one, other = (each.belief(prior.space, 2).absorb(rows) for each in (network, again.requires_grad_(False)))
    means = [belief._predict(rows.state, rows.action).reward.mean for belief in (one, other)]
    assert means[0].shape == (2, 6)
    assert torch.equal(*means)
    assert one[1].imagine(rows.state[:1], rows.action[:1], rng).reward.isfinite().all()


def test_a_function_of_few_unknowns_serves_the_planners_of_points():
    network, _ = started(Demand())
    belief = (
        network.requires_grad_(False).belief(Demand.space, None).update(action=[[0.2], [0.7]], reward=[2, 3])
    )
    assert belief.sample_worlds(3, seed=0, at=[[0.1], [0.5]]).mean_reward.shape == (3, 2)
    assert 0 <= mb.planner("expected_improvement").start(Demand().problem(), seed=0).act(belief)[0] <= 1


def test_a_round_adds_the_planners_own_steps_to_the_decoders():
    prior = mb.prior("unknown_gain")
    network, rng = started(prior, rounds=1, planner="greedy")
    batch = next(network.batches.draw(prior, 2, rng))
    before = network.loss(batch)
    network.collect(prior, 0.4, rng)
    assert network.loss(batch) == before
    network.collect(prior, 0.5, rng)
    assert network.loss(batch) != before


def test_it_is_the_default_for_drift_and_for_few_unknowns():
    names = ["pendulum", "drifting_bandit", "machine_wear", "hidden_goal", "tied_chain", "gp_rbf_1d"]
    chosen = [default_network(prior, {}) for prior in (Demand(), *map(mb.prior, names))]
    assert chosen == [*["latent"] * 4, "tabular", "tabular", "features_smooth"]
    assert default_network(mb.prior("machine_wear"), {"marginal": 8}) == "tabular"
