"""The properties that every belief over feature vectors has, and the accuracy of the shipped ones."""

from functools import cache

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.histories.features import draw_points
from metabelief.model.gp.transformer import HyperparameterTransformer

SIZES = {"functions": {"inputs": 3, "levels": (0, 0, 3)}, "classifiers": {"inputs": 4, "classes": 3}}
LEARNED = ["gp_rbf_1d", "steps", "linear_bandit", "functions", "classifiers"]
EVERY = [*LEARNED, "gp_rbf_1d exact", "linear_bandit exact"]


@cache
def case(name, tasks=3, rows=12):
    """The belief before anything, and a training batch from its prior."""
    name, *exact = name.split()
    prior = mb.prior(name, **SIZES.get(name, {}))
    start = prior.exact_belief() if exact else mb.load(name).belief(**SIZES.get(name, {}))
    return start, draw_points(prior, np.full(tasks, rows), 6, np.random.default_rng(1))


def summary(belief, state, action):
    if belief.space.classes:
        return belief.labels(state, action).concentration.log()
    distribution = belief.marginals(state, action).outcome()
    return torch.stack([distribution.mean, distribution.stddev], -1)


def same(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("name", EVERY)
def test_order_chunks_batches_and_padding_make_no_difference(name):
    start, drawn = case(name)
    seen, queries = drawn.seen, (drawn.state, drawn.action)
    first = start.fork(3).absorb(seen[:, :5])
    before = summary(first, *queries)
    whole, stepped = start.fork(3).absorb(seen), first.absorb(seen[:, 5:])
    expected = summary(whole, *queries)
    shuffled = start.fork(3).absorb(seen[:, np.random.default_rng(0).permutation(12)])
    padded = whole.absorb(mb.History(*(0 * part[:, :2] for part in vars(seen).values())))
    for other in (stepped, shuffled, padded):
        same(summary(other, *queries), expected)
        np.testing.assert_array_equal(other.key, whole.key)
    for member in (whole[1], start.absorb(seen[1:2])):
        same(summary(member, drawn.state[1:2], drawn.action[1:2]), expected[1:2])
    assert torch.equal(summary(first, *queries), before)
    assert (before - expected).abs().max() > 0.01
    assert not np.array_equal(first.key, whole.key)


@pytest.mark.parametrize("name", EVERY)
def test_worlds_have_the_beliefs_marginals_and_follow_the_seed(name):
    start, drawn = case(name)
    belief, queries, count = start.fork(3).absorb(drawn.seen), (drawn.state, drawn.action), 3000
    worlds = belief.draw(*queries, count, np.random.default_rng(0))
    assert torch.equal(*(belief.draw(*queries, 2, np.random.default_rng(5)) for _ in range(2)))
    if start.space.classes:
        same(worlds.sum(-1), torch.ones_like(worlds[..., 0]))
        assert (worlds.mean(1) - belief.labels(*queries).probs).abs().max() < 4 * 0.5 / np.sqrt(count)
    else:
        below = worlds < belief.marginals(*queries).value().icdf(0.7)[:, None]
        assert (below.double().mean(1) - 0.7).abs().max() < 4 * np.sqrt(0.21 / count)


@pytest.mark.parametrize("name", EVERY)
def test_a_rollout_feeds_each_outcome_back(name):
    start, _ = case(name)
    space = start.space
    twice = (
        {"action": [0, 0], "state": np.ones((2, 5))}
        if space.actions
        else {"action": np.zeros((2, space.inputs))}
    )
    if space.scale_free:
        start = start.update(action=np.eye(3), reward=[0, 1, 3])
    first, second = start.fork(200).rollout(**twice, seed=0).reward.T
    assert np.corrcoef(first, second)[0, 1] > 4 / np.sqrt(200)


@pytest.mark.parametrize("name", ["gp_rbf_1d", "linear_bandit"])
def test_a_shipped_model_is_close_to_exact_bayes(name):
    (learned, drawn), (exact, _) = case(name, 64, 20), case(f"{name} exact")
    ours, truth = (each.fork(64).absorb(drawn.seen) for each in (learned, exact))
    queries = drawn.state, drawn.action
    one, other = (each.marginals(*queries).value() for each in (ours, truth))
    assert ((one.mean - other.mean) / other.stddev).square().mean().sqrt() < 0.1
    assert (one.stddev / other.stddev).log().abs().median() < 0.05
    assert (ours.correlation(queries, queries) - truth.correlation(queries, queries)).abs().mean() < 0.02


def test_worlds_and_imagined_outcomes_agree_with_exact_bayes(monkeypatch):
    seen, line = (
        {"action": [-1.5, -1.2, -0.9, 0.9], "reward": [0.3, 0.5, 0.2, -0.4]},
        np.linspace(-0.5, 0.5, 6),
    )
    learned, exact = (case(name)[0].update(**seen) for name in ("gp_rbf_1d", "gp_rbf_1d exact"))
    drawn = [
        np.corrcoef(each.sample_worlds(8000, at=line, seed=0).mean_reward.T) for each in (learned, exact)
    ]
    assert np.abs(drawn[0] - drawn[1]).max() < 0.03 + 4 * np.sqrt(2 / 8000)
    monkeypatch.delattr(HyperparameterTransformer, "forward")
    ours, truth = (each.suppose(action=[0.0], reward=[0.4]).value(action=line) for each in (learned, exact))
    assert ((ours.mean - truth.mean) / truth.stddev).abs().max() < 0.2
    assert (ours.stddev / truth.stddev).log().abs().max() < 0.2


def test_the_step_model_expects_one_level_or_the_other():
    belief = case("steps")[0].update(action=[-1.5, -1, -0.2, 0.2, 1, 1.5], reward=[-1, -1, -1, 1, 1, 1])
    low, middle, high = belief.predict(action=[0.0]).reward.log_prob(torch.tensor([[-1.0], [0], [1]]))
    assert min(low, high) > middle + 2


@pytest.mark.parametrize("rows", [2, 12])
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e6), (0, 1e-19), (3, -1)])
def test_the_broad_model_ignores_the_outcomes_origin_unit_and_sign(shift, scale, rows):
    start, drawn = case("functions")
    action, reward = drawn.seen.action[0, :rows], drawn.seen.reward[0, :rows]
    plain, moved = (
        start.update(action=action, reward=y).value(action=drawn.action[0])
        for y in (reward, shift + scale * reward)
    )
    same((moved.mean - shift) / scale, plain.mean)
    same(moved.stddev / abs(scale), plain.stddev)


def test_relabelling_classes_arms_or_inputs_relabels_the_answers():
    start, drawn = case("classifiers")
    x, y, at = drawn.seen.action[0], drawn.seen.reward[0], drawn.action[0]
    plain = start.update(action=x, reward=y).predict(action=at).reward.probs
    other = start.update(action=x.flip(-1), reward=(y + 1) % 3).predict(action=at.flip(-1)).reward.probs
    same(other, plain.roll(1, -1))
    start, drawn = case("linear_bandit")
    seen = {"context": drawn.seen.state[0], "reward": drawn.seen.reward[0]}
    plain, other = (
        start.update(action=(drawn.seen.action[0, :, 0] + turn) % 5, **seen).value(
            context=np.ones(5), action=range(5)
        )
        for turn in (0, 1)
    )
    same(other.mean, plain.mean.roll(1))


def test_a_class_not_yet_seen_keeps_a_chance():
    belief = case("classifiers")[0].update(action=np.full((1, 4), 0.2), reward=[1])
    here, far = belief.predict(action=[[0.2] * 4, [0.9] * 4]).reward.probs.numpy()
    assert here.argmax() == 1
    assert far[0] == pytest.approx(far[2], abs=1e-6)
    assert far[0] > 0.1


@pytest.mark.parametrize("noise", [1, 30])  # the narrow priors say 0.02 and 0.05
@pytest.mark.parametrize("name", ["gp_rbf_1d", "steps", "functions"])
def test_data_from_outside_the_prior_wins_in_the_end(name, noise):
    rng, rows = np.random.default_rng(0), 600
    start = mb.load(name).belief(inputs=1)
    points = start.space.uniform((rows,), rng)
    belief = start.update(action=points, reward=noise * (3 + 2 * points[:, 0] + rng.normal(size=rows)))
    distribution = belief.predict(action=[0.5]).reward
    assert distribution.mean / noise == pytest.approx(4, abs=0.3)
    assert distribution.stddev / noise == pytest.approx(1, abs=4 / (2 * rows) ** 0.5)


def test_a_sum_of_pulls_is_one_observation_of_their_mean():
    start = case("linear_bandit")[0]
    here = {"context": np.full(5, 0.4), "action": 0}
    summed, apart = start.update(**here, reward=8, count=8), start.update(**here, reward=np.ones(8))
    assert summed.value(**here).mean == pytest.approx(apart.value(**here).mean, abs=0.03)
    assert summed.value(**here).stddev == pytest.approx(apart.value(**here).stddev, rel=0.1)


def test_too_many_observations_are_refused_at_once():
    with pytest.raises(ValueError, match="observations: 5,001 is past the limit"):
        case("gp_rbf_1d")[0].update(action=np.zeros(5001), reward=np.zeros(5001))


def test_one_pull_of_a_skewed_sum_has_the_same_mean_and_more_noise():
    rng = np.random.default_rng(0)
    points = rng.random((1, 30, 1)).repeat(2, 0)
    means, count = (
        np.exp(4 * points[..., 0] + 0.3 * rng.normal(size=30)),
        np.array([[1], [2000]]).repeat(30, 1),
    )
    belief = (
        mb.load("functions")
        .belief(inputs=1, tasks=2)
        .update(action=points, reward=means * count, count=count)
    )
    value, outcome = belief.value(action=[[0.1], [0.9]]), belief.predict(action=[[0.1], [0.9]]).reward
    np.testing.assert_allclose(outcome.mean[1], value.mean[1], rtol=1e-6)
    noise = outcome.variance - value.variance
    np.testing.assert_allclose(
        noise[1], 2000 * noise[0], rtol=0.05
    )  # a row's noise also moves its warped mean


def test_a_key_tells_a_supposed_outcome_from_an_observed_one():
    belief, row = (
        case("functions")[0].update(action=np.eye(3), reward=[0, 1, 3]),
        {"action": [0.5, 0, 1], "reward": 9},
    )
    supposed, observed = belief.suppose(**row), belief.update(**row)
    assert not np.array_equal(supposed.key, observed.key)
    np.testing.assert_array_equal(supposed.update(**row).key, observed.update(**row).key)


@pytest.mark.parametrize("rows", [1, 4])
def test_outcomes_that_never_differed_are_the_mean_everywhere(rows):
    belief = (
        mb.load("functions").belief(inputs=1).update(action=np.linspace(0.2, 0.9, rows), reward=[72] * rows)
    )
    value = belief.value(action=[0.2, 0.5, 1])
    assert value.mean.tolist() == pytest.approx([72] * 3)
    assert value.icdf(0.5).tolist() == pytest.approx([72] * 3)
    assert value.stddev[0] < value.stddev[2]


def test_rows_far_outside_the_box_inform_what_is_inside():
    x = np.linspace(-4, 5, 19)
    value = (
        mb.load("functions").belief(inputs=1).update(action=x, reward=np.sin(x)).value(action=[0.25, 0.75])
    )
    assert value.mean.tolist() == pytest.approx(np.sin([0.25, 0.75]), abs=0.01)
