"""Properties that every belief over a bandit or an MDP must have."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import metabelief as mb
from metabelief.core import catalog
from metabelief.evaluation.questions.finite import valuation
from metabelief.histories.behaviours import Behaviours
from metabelief.histories.sampler import Sampler

PRIORS = [name for name in catalog.names("prior") if mb.prior(name).space.kind == "tabular"]
PRIORS.remove("drifting_bandit")  # there the order of a history matters
POOLED = [("exact", name) for name in PRIORS if mb.prior(name).has_exact_belief]
POOLED += [("learned", name) for name in PRIORS if name in catalog.shipped_models()]
POOLED += [("particles", "hierarchical_mdp"), ("particles", "gaussian_bandit")]
EVERY = [*POOLED, ("causal", "hierarchical_bandit"), ("exact", "drifting_bandit")]
CLOSE = {"atol": 2e-5, "rtol": 1e-4}  # networks work in float32


@cache
def case(kind, name):
    """A single belief that has seen nothing, and three histories of its prior."""
    prior = mb.prior(name)
    if kind == "particles":
        belief = mb.particle_belief(prior, particles=256)
    else:
        belief = (
            prior.exact_belief()
            if kind == "exact"
            else mb.load(name + "_causal" * (kind == "causal")).belief()
        )
    rng = np.random.default_rng(1)
    return belief, Sampler(prior, 3, rng).trajectories(12, Behaviours("mixed", 3, prior.space.inputs, rng))


def seen(belief, history):
    return belief.update(**vars(history))


def answers(belief):
    world = belief.mean_world()
    return torch.cat([world.transitions, world.rewards], -1)


@pytest.mark.parametrize(("kind", "name"), EVERY)
def test_chances_sum_to_one(kind, name):
    belief, history = case(kind, name)
    belief = seen(belief, history[0])
    worlds, prediction = belief.sample_worlds(4, seed=0), belief.predict(state=0, action=[0, 1])
    space = belief.space
    assert worlds.transition.shape == (4, space.states, space.actions, space.states)
    assert worlds.mean_reward.shape == (4, space.states, space.actions)
    for chances in (worlds.transition, belief.mean_world().transition, prediction.next_state.probs):
        assert chances.min() >= 0
        assert_close(chances.sum(-1), torch.ones_like(chances[..., 0]))
    assert_close(
        prediction.reward.cdf(torch.tensor(1e9))
        if space.real
        else prediction.reward.log_prob(
            (space.payoff[0, :2, :, None] + space.values).unique()[:, None].expand(-1, 2)
        )
        .exp()
        .sum(0),
        torch.ones(2, dtype=torch.float64),
    )


@pytest.mark.parametrize(("kind", "name"), EVERY)
def test_one_update_equals_several_and_leaves_the_old_belief_alone(kind, name):
    start, history = case(kind, name)
    middle = seen(start, history[0, :5])
    before = answers(middle).clone()
    end = seen(seen(middle, history[0, 5:6]), history[0, 6:])
    assert_close(answers(end), answers(seen(start, history[0])), **CLOSE)
    assert torch.equal(answers(middle), before)


@pytest.mark.parametrize(("kind", "name"), POOLED)
def test_order_does_not_matter(kind, name):
    start, history = case(kind, name)
    forward, backward = seen(start, history[0]), seen(start, history[0, torch.arange(11, -1, -1)])
    assert_close(answers(forward), answers(backward), **CLOSE)
    assert forward.key == pytest.approx(backward.key)


@pytest.mark.parametrize(("kind", "name"), EVERY)
def test_a_batch_equals_its_members(kind, name):
    start, history = case(kind, name)
    batch = seen(start.fork(3), history)
    for task in range(3):
        alone = answers(seen(start, history[task]))
        assert_close(answers(batch)[task], alone[0], **CLOSE)
        assert_close(answers(batch[task]), alone, **CLOSE)


@pytest.mark.parametrize(("kind", "name"), EVERY)
def test_a_seed_fixes_worlds_and_rollouts(kind, name):
    belief, _ = case(kind, name)

    def drawn(seed):
        worlds, path = (
            belief.sample_worlds(6, seed=seed),
            belief.rollout(state=0, action=[0, 1, 0], seed=seed),
        )
        assert torch.equal(path.state[1:], path.next_state[:-1])
        return torch.cat(
            [part.flatten() for part in (worlds.transitions, worlds.rewards, path.reward, path.next_state)]
        )

    assert torch.equal(drawn(3), drawn(3))
    assert not torch.equal(drawn(3), drawn(4))


@pytest.mark.parametrize(("kind", "name"), [pair for pair in POOLED if mb.prior(pair[1]).space.inputs <= 20])
def test_worlds_have_the_posteriors_mean_and_variance(kind, name):
    start, history = case(kind, name)
    belief = seen(start, history[0, :3])
    transition_values, reward_values = valuation(belief.space)
    worlds = belief.sample_worlds(4000, seed=0)
    draws = worlds.mean_unknown_reward.flatten(1) + (
        worlds.transitions.flatten(1, 2) * transition_values
    ).sum(-1)
    [mean], [variance] = belief.moments(transition_values, reward_values)
    for sample, truth in ((draws, mean), ((draws - mean) ** 2, variance)):
        assert ((sample.mean(0) - truth).abs() <= 5 * sample.std(0) / 4000**0.5 + 2e-4).all()


@pytest.mark.parametrize(
    ("kind", "name"),
    [pair for pair in POOLED if mb.prior(pair[1]).space.exchangeable and pair[0] != "particles"],
)
def test_relabelling_arms_relabels_answers(kind, name):
    start, history = case(kind, name)
    label, rows = torch.tensor([3, 0, 4, 1, 2]), history[0]
    relabelled = start.update(action=label[rows.action], reward=rows.reward)
    assert_close(answers(relabelled)[:, :, label], answers(seen(start, rows)), **CLOSE)


def test_a_rollout_feeds_each_outcome_back():
    rewards = mb.prior("bernoulli_bandit").exact_belief(tasks=4000).rollout(action=[0, 0], seed=0).reward
    agree = (rewards[:, 0] == rewards[:, 1]).double().mean()  # 2/3 by Laplace's rule; 1/2 without feedback
    assert agree == pytest.approx(2 / 3, abs=4 * (2 / 9 / 4000) ** 0.5)
