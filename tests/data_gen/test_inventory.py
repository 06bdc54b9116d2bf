"""The inventory prior against a shop simulated unit by unit."""

from pathlib import Path

import numpy as np

import metabelief as mb
from metabelief.priors.particles import particle_belief

NAME = f"{Path(__file__).parents[2] / 'data_gen' / 'inventory.py'}:Inventory"


def test_its_distributions_match_a_simulated_shop():
    rng = np.random.default_rng(0)
    world = mb.prior(NAME).worlds({"mean": np.array([3.0]), "dispersion": np.array([2.0])})[0]
    demand = rng.poisson(rng.gamma(2.0, 3.0 / 2.0, 50_000))
    sold = np.minimum(demand, 2 + 3)
    profit = 4 * sold - 2 * 3 - 1 - 0.5 * (5 - sold)
    assert abs(world.mean_reward[2, 3] - profit.mean()) < 4 * profit.std() / np.sqrt(len(profit))
    left = np.bincount(5 - sold, minlength=9) / len(sold)
    np.testing.assert_allclose(world.transition[2, 3], left, atol=4 * 0.5 / np.sqrt(len(sold)))


def test_selling_out_tells_of_demand_that_was_not_seen():
    start = particle_belief(NAME, particles=2000)
    sold_out = start.update(state=0, action=2, next_state=0, reward=30, count=10)
    two_of_eight = start.update(state=8, action=0, next_state=6, reward=50, count=10)
    sales = [
        8 - belief.mean_world().transition[0, 8, 0].numpy() @ np.arange(9)
        for belief in (sold_out, two_of_eight)
    ]
    assert sales[0] > 4
    assert abs(sales[1] - 2) < 0.3


def test_orders_past_the_capacity_are_illegal():
    allowed = np.asarray(mb.prior(NAME).problem().allowed)
    assert allowed[5].tolist() == [True] * 4 + [False] * 5
