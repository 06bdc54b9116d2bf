from functools import cache

import numpy as np
import pytest
import torch
from scipy.stats import entropy

import metabelief as mb
from metabelief.planners.candidates.candidates import Candidates, best_tried
from metabelief.planners.points import choose, propose
from metabelief.planners.scores.collection import label_information

OPTIMISERS = ["auto", "thompson", "expected_improvement", "value_of_information", "lookahead", "greedy"]
COLLECTORS = ["entropy", "bald", "epig"]
BEST = mb.Problem(horizon=30, objective="best")
POINTS = np.random.default_rng(0).random((10, 2))


def bowl(points):
    return -np.square(points - [0.3, 0.6]).sum(-1)


@cache
def blank(name="functions", **sizes):
    return mb.load(name).belief(**sizes)


def view(belief, points):
    return Candidates(belief, *belief.space.read_inputs(None, state=None, action=points), best_tried(belief))


@pytest.mark.parametrize("planner", OPTIMISERS)
def test_every_optimiser_closes_in_on_a_peak(planner):
    belief, tried = blank().update(action=POINTS, reward=bowl(POINTS)), []
    for step in range(10, 14):
        tried.append(propose(planner, belief, problem=BEST, step=step, seed=step)[0])
        belief = belief.update(action=tried[-1], reward=bowl(tried[-1]))
    assert bowl(np.array(tried)).max() > -4e-3 > bowl(POINTS).max()


@pytest.mark.parametrize("planner", [*OPTIMISERS, *COLLECTORS, "random"])
def test_a_seed_fixes_the_batch_whatever_the_outcomes_origin_and_unit(planner):
    outcomes = np.sin(5 * POINTS).sum(1)
    plain, shifted, scaled = (
        propose(planner, blank().update(action=POINTS, reward=each), 2, problem=BEST, seed=0)
        for each in (outcomes, outcomes + 1e6, outcomes * 1e6)
    )
    np.testing.assert_array_equal(shifted, plain)
    np.testing.assert_array_equal(scaled, plain)
    assert not np.array_equal(*plain)


@pytest.mark.parametrize("seen", [0, 1, 8])
def test_with_nothing_to_go_on_a_batch_fills_the_space(seen):
    belief = blank().update(action=np.tile([0.5, 0.5], (seen, 1)), reward=np.full(seen, 7.0))
    batch = propose(None, belief, 6, problem=BEST, seed=0)
    gaps = np.linalg.norm(batch[:, None] - batch, axis=-1) + np.eye(6)
    assert gaps.min() > 0.2  # six random points manage this one time in five


def test_an_input_that_has_been_constant_is_explored():
    points = POINTS * [1, 0] + [0, 0.5]
    batch = propose(None, blank().update(action=points, reward=bowl(points)), 3, problem=BEST, seed=0)
    assert np.abs(batch[:, 1] - 0.5).max() > 0.2


@pytest.mark.parametrize("planner", [*OPTIMISERS, *COLLECTORS])
def test_no_row_comes_twice_even_among_identical_rows(planner):
    belief = blank().update(action=POINTS, reward=bowl(POINTS))
    assert sorted(choose(planner, belief, np.full((4, 2), 0.5), 4, problem=BEST, seed=0)) == [0, 1, 2, 3]


def test_pending_points_and_failures_are_steered_away_from():
    belief = blank().update(action=POINTS, reward=np.sin(5 * POINTS).sum(1))
    first = propose(None, belief, problem=BEST, seed=0)
    assert np.linalg.norm(propose(None, belief, problem=BEST, seed=1) - first) < 0.02
    for kind in ("pending", "failed"):
        assert np.linalg.norm(propose(None, belief, problem=BEST, seed=1, **{kind: first}) - first) > 0.02


def test_a_space_that_runs_out_says_so():
    belief = blank(inputs=1, levels=(3,))
    assert sorted(propose(None, belief, 3, problem=BEST, seed=0)[:, 0]) == [0, 1, 2]
    with pytest.raises(ValueError, match="no point is left"):
        propose(None, belief, 4, problem=BEST, seed=0)


def test_a_large_table_is_searched_in_part_and_still_yields_a_near_best_row(monkeypatch):
    monkeypatch.setattr("metabelief.planners.points._WORK", 1e8)
    table = np.random.default_rng(1).random((30_000, 2))
    belief = blank().update(action=POINTS, reward=bowl(POINTS))
    [row] = choose("greedy", belief, table, problem=BEST, seed=0)
    means = belief.value(action=table).mean
    assert (means > means[row]).sum() < 10


def test_improvement_and_knowledge_gradient_match_simulation():
    start = mb.prior("gp_rbf_1d", lengthscale=(0.5, 0.5), signal=(0.5, 0.5), noise_sd=0.3).exact_belief()
    belief, line, count = (
        start.update(action=[-1, 0.2], reward=[0.3, 0.1]),
        np.array([-1, -0.5, 0.2, 1.5]),
        2000,
    )
    here = view(belief, line)
    gains = (belief.sample_worlds(count, at=line, seed=0).mean_reward - here.incumbent).clamp(min=0)
    assert ((gains.mean(0) - here.log_improvement.exp()).abs() < 4 * gains.std(0) / np.sqrt(count)).all()

    distribution = belief.predict(action=[-0.5]).reward
    outcomes = distribution.icdf((torch.arange(200)[:, None] + 0.5) / 200)
    later = belief.fork(200).update(action=np.full((200, 1, 1), -0.5), reward=outcomes)
    rise = later.value(action=line).mean.amax(1).mean() - here.mean.max()
    assert here.gain(1)[0, 1] == pytest.approx(rise.item(), rel=0.01)


def test_lookahead_adds_the_second_steps_improvement_to_the_first():
    from metabelief.planners.scores.improvement import two_steps

    start = mb.prior("gp_rbf_1d", lengthscale=(0.5, 0.5), signal=(0.5, 0.5)).exact_belief()
    belief, line = start.update(action=[-1, 0.2], reward=[0.3, 0.1]), np.array([-1.5, -0.5, 1.5])
    outcomes = belief.predict(action=[-0.5]).reward.icdf((torch.arange(100)[:, None] + 0.5) / 100)
    later = belief.fork(100).update(action=np.full((100, 1, 1), -0.5), reward=outcomes)
    second = later.value(action=line).log_improvement(best_tried(later)).exp().amax(1).mean()
    value = two_steps(view(belief, line), BEST, 0, np.random.default_rng(0))[0, 1]
    assert value == pytest.approx((view(belief, line).log_improvement[0, 1].exp() + second).item(), rel=0.05)


def test_label_scores_match_the_worlds():
    belief = blank("classifiers", inputs=2, classes=3).update(
        action=POINTS, reward=(3 * POINTS[:, 0]).astype(int)
    )
    points, rng, count = np.random.default_rng(1).random((5, 2)), np.random.default_rng(0), 4000
    here, worlds = view(belief, points), belief.sample_worlds(count, at=points, seed=0).mean_reward.numpy()
    spread, left = mb.planner("entropy").rate(here, rng)[0], entropy(worlds, axis=-1)
    np.testing.assert_allclose(spread, entropy(here.labels.probs[0], axis=-1))
    assert (
        np.abs(mb.planner("bald").rate(here, rng)[0] - spread + left.mean(0))
        < 4 * left.std(0) / np.sqrt(count)
    ).all()

    alpha = torch.tensor([[[0.5, 1.0, 2.0]]]).double()
    probs = alpha[0, 0] / 3.5
    joint = probs[:, None] * (alpha[0] + torch.eye(3)) / 4.5  # two draws from one Pólya urn
    due = entropy(joint.flatten(), torch.outer(probs, probs).flatten())
    assert label_information(alpha, alpha, torch.ones(1, 1, 1)).item() == pytest.approx(due, rel=1e-4)
    assert label_information(alpha, alpha, torch.zeros(1, 1, 1)).item() == pytest.approx(0, abs=1e-6)


def test_epig_prefers_the_crowd_and_bald_the_outlier():
    belief = blank("gp_rbf_1d").update(action=[-1.5, -0.8], reward=[0.2, 0.1])
    table, learn = np.r_[2.0, np.linspace(-1.2, -1.1, 20)], mb.Problem(objective="learn")
    assert choose("bald", belief, table, problem=learn, seed=0)[0] == 0
    assert choose("epig", belief, table, problem=learn, seed=0)[0] > 0


def test_a_contextual_agent_takes_the_best_allowed_arm_for_each_task():
    context = np.ones((2, 3, 5)) / 2
    belief = (
        blank("linear_bandit", actions=3)
        .fork(2)
        .update(context=context, action=[[0, 1, 2]] * 2, reward=[[0, 2, 1], [2, 0, 1]])
    )
    assert mb.planner("greedy").start(mb.Problem()).act(belief, state=context[:, 0]).tolist() == [1, 0]
    assert mb.planner("greedy").start(mb.Problem(allowed=[1, 0, 1])).act(belief[0], state=context[0, 0]) == 2


def test_planners_that_cannot_serve_name_one_that_can():
    with pytest.raises(ValueError, match="not continuous inputs; use expected_improvement"):
        mb.planner("tree_search").start(BEST).act(blank())
    with pytest.raises(ValueError, match="plan with entropy, bald or epig"):
        choose("thompson", blank("classifiers", inputs=2), POINTS, problem=BEST)
    with pytest.raises(ValueError, match="is for continuous inputs"):
        mb.planner("epig").start(BEST).act(mb.prior("bernoulli_bandit").exact_belief())


@pytest.mark.parametrize("table", [False, True])
def test_a_large_batch_is_promising_and_holds_no_near_copies(table):
    rng = np.random.default_rng(0)
    seen, pool = rng.random((12, 3)), rng.random((1500, 3))
    belief = mb.load("functions").belief(inputs=3).update(action=seen, reward=np.sin(5 * seen).sum(1))
    given = {"problem": mb.Problem(horizon=100, objective="best"), "seed": 0}
    batch = pool[choose(None, belief, pool, 36, **given)] if table else propose(None, belief, 36, **given)
    nearest = np.sort(np.linalg.norm(batch[:, None] - batch, axis=-1))[:, 1]
    assert np.median(nearest) > 0.1
    assert np.sin(5 * batch).sum(1).max() > 2.7  # of 3
