"""POMDPs, solved by the same dynamic programming as Bayes-adaptive MDPs."""

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.beliefs.filter import POMDP
from metabelief.exact.enumeration import EnumeratedBelief
from metabelief.planners.dynamic_programming import optimal_value
from metabelief.priors.pomdps import as_pomdp, tiger


@pytest.mark.parametrize(("horizon", "value"), [(3, 2.72), (4, 2.42125), (5, 3.60915), (10, 9.438168)])
def test_tiger(horizon, value):
    assert optimal_value(tiger().belief(), mb.Problem(horizon=horizon)) == pytest.approx(value, abs=1e-6)


def test_the_tiger_agent_listens_until_it_is_sure():
    agent = mb.planner("dynamic_programming").start(mb.Problem(horizon=3), seed=0)
    belief, taken = tiger().belief(), []
    for step in range(3):
        taken.append(agent.act(belief, state=int(step > 0), step=step))
        belief = belief.observe(action=taken[-1], observation=1)
    assert taken == [0, 0, 1]


def test_the_filter_takes_each_tasks_steps_in_order():
    belief = tiger().belief(tasks=2).observe(action=[[0, 0, 1], [1, 0, 0]], observation=[[0, 0, 0]] * 2)
    assert belief.hidden[:, 0].tolist() == pytest.approx([0.5, 0.85**2 / (0.85**2 + 0.15**2)])


@pytest.mark.parametrize("name", ["dirichlet_mdp", "tied_chain", "clue_bandit"])
def test_a_bamdp_has_the_value_of_its_pomdp(name):
    prior, rng = mb.prior(name), np.random.default_rng(0)
    worlds, weights = prior.worlds(prior.sample_tasks(3, rng)), rng.dirichlet(np.ones(3))
    problem = mb.Problem(horizon=4, discount=0.9)
    bamdp = optimal_value(EnumeratedBelief.over(worlds, None, torch.from_numpy(weights).log()), problem)
    assert optimal_value(as_pomdp(worlds, weights=weights).belief(), problem) == pytest.approx(
        bamdp, rel=1e-9
    )
    knowing = [optimal_value(EnumeratedBelief.over(worlds[[one]], None), problem) for one in range(3)]
    assert bamdp < weights @ knowing


def test_bad_tables_and_impossible_observations_are_refused():
    parts = {"transition": np.eye(2)[:, None], "observation": [np.eye(2)], "reward": [[0], [1]]}
    with pytest.raises(ValueError, match="observation must hold chances"):
        POMDP(**parts | {"observation": [np.ones((2, 2))]})
    with pytest.raises(ValueError, match="transition has shape"):
        POMDP(**parts | {"transition": np.eye(2)})
    with pytest.raises(ValueError, match="no hidden state explains"):
        POMDP(**parts).belief().observe(action=[0, 0], observation=[0, 1])
    with pytest.raises(ValueError, match="dynamic_programming"):
        mb.planner("thompson").start(mb.Problem(horizon=3)).act(tiger().belief())
