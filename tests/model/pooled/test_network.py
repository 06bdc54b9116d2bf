import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.core import catalog
from metabelief.evaluation.questions.finite import Probe, kl
from metabelief.histories.behaviours import Behaviours
from metabelief.histories.sampler import Sampler


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("bernoulli_bandit", 1e-4),
        ("gaussian_bandit", 1e-4),
        ("gaussian_bandit_unknown_variance", 1e-4),
        ("dirichlet_mdp", 1e-4),
        ("hierarchical_bandit", 2e-4),
        ("click_bandit", 2e-4),
        ("hierarchical_mdp", 1e-3),
    ],
)
def test_shipped_models_are_close_to_exact_bayes(name, bound):
    prior, rng = mb.prior(name), np.random.default_rng(11)
    history = Sampler(prior, 64, rng).trajectories(100, Behaviours("mixed", 64, prior.space.inputs, rng))
    for length in (0, 3, 25, 100):
        exact, learned = (
            Probe(belief.absorb(history[:, :length]), torch.arange(prior.space.inputs))
            for belief in (prior.exact_belief(tasks=64), mb.load(name).belief(tasks=64))
        )
        assert kl(exact, learned).mean() < bound


def test_worlds_tie_arms_together_as_the_prior_does():
    level_variance, spread = 0.9**2 / 12, np.log((100 / 101) / (2 / 3)) / np.log(50)  # E[1 / (c + 1)]
    truth = level_variance / (level_variance + (0.25 - level_variance) * spread)
    for belief in (mb.load("hierarchical_bandit").belief(), mb.prior("hierarchical_bandit").exact_belief()):
        rates = belief.sample_worlds(20_000, seed=0).mean_reward[:, 0]
        assert rates.T.corrcoef()[0, 1] == pytest.approx(truth, abs=0.02)


def test_an_unpulled_arm_changes_nothing_about_the_others():
    few, many = (
        mb.load("hierarchical_bandit").belief(actions=arms).update(action=[0, 1], reward=[3, 1], count=4)
        for arms in (3, 300)
    )
    assert torch.allclose(
        *(belief.predict(action=[0, 1, 2]).reward.mean for belief in (few, many)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "means"),
    [
        ("click_bandit", [0.99, 0.5, 0.0]),
        ("hierarchical_bandit", [1.0, 0.0, 0.5]),
        ("gaussian_bandit", [500, -80, 0]),
    ],
)
def test_data_from_outside_the_prior_wins_in_the_end(name, means):
    belief = (
        mb.load(name).belief(actions=3).update(action=[0, 1, 2], reward=np.multiply(means, 1e7), count=1e7)
    )
    assert belief.predict(action=[0, 1, 2]).reward.mean.tolist() == pytest.approx(means, abs=2e-3, rel=1e-4)


def test_a_sharply_tied_model_yields_to_a_world_with_two_goals():
    belief = (
        mb.load("hidden_goal")
        .belief()
        .update(state=[24, 20], action=0, reward=1e4, next_state=[24, 20], count=1e4)
    )
    assert belief.predict(state=[24, 20], action=0).reward.mean.tolist() == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize("name", catalog.shipped_models())
def test_shipped_models_are_small(name, root):
    assert sum(file.stat().st_size for file in (root / "checkpoints" / name).iterdir()) <= 3_000_000


def test_the_diffuse_component_takes_over_when_every_learned_one_is_refuted():
    """Every step pays, at every cell: no task of the prior comes near that."""
    start = mb.load("hidden_goal").belief()
    state, action = (part[0] for part in start.every_input())
    belief = start.update(
        state=state, action=action, reward=1, next_state=start.space.successor[state, action, 0]
    )
    assert belief.predict(state=state, action=action).reward.probs[:, 1].tolist() == pytest.approx(
        [0.75] * 125, abs=0.01
    )
