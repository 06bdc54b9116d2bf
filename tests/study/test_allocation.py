"""The rule that splits a batch, against closed forms, brute force and Thompson sampling."""

import numpy as np
import pytest
from scipy.stats import norm

from metabelief.study.allocation import ArmMoments, allocate


def standing(mean, variance, noise):
    return ArmMoments(
        *(np.atleast_2d(part).astype(float) for part in np.broadcast_arrays(mean, variance, noise))
    )


def two_stage_gain(arms, split, later):
    """What two arms earn from `split`, and then from `later` pulls of the one that looks better."""
    mean, variance, noise = (part[0] for part in arms)
    spread = np.sqrt((variance**2 * split / (variance * split + noise)).sum(-1))
    gap = abs(mean[0] - mean[1])
    return split @ mean + later * (mean.max() + spread * norm.pdf(gap / spread) - gap * norm.sf(gap / spread))


@pytest.mark.parametrize(("gap", "variance"), [(0.1, (1, 1)), (0.3, (0.2, 2)), (0.3, (0.05, 1)), (4, (1, 1))])
def test_with_two_batches_left_the_split_is_the_optimum(gap, variance):
    arms = standing([gap, 0], variance, 100)
    every = np.stack([np.arange(1001), np.arange(1001)[::-1]], -1)
    gains = two_stage_gain(arms, every, 1000)
    [split] = allocate(arms, 1000, remaining=2000)
    assert gains.max() - gains[split[0]] < 0.005 * np.ptp(gains)


def test_to_find_the_best_of_two_vague_arms_pulls_go_by_noise_sd():
    [split] = allocate(standing([0.1, 0], 1e4, [1, 9]), 4000, remaining=4000, objective="best")
    assert split.tolist() == pytest.approx([1000, 3000], abs=2)  # Neyman's allocation


def test_the_last_batch_goes_to_the_leader_and_earlier_ones_explore_more():
    arms = standing([0.3, 0, -0.1], 1, 500)
    explored = [1000 - allocate(arms, 1000, remaining=left)[0, 0] for left in (1000, 4000, 100_000)]
    assert explored[0] == 0 < explored[1] < explored[2]


@pytest.mark.parametrize("objective", ["total", "best"])
@pytest.mark.parametrize("remaining", [1200, 6000, 10**9])
def test_arms_that_are_alike_share_evenly(objective, remaining):
    split = allocate(standing([0.02] * 4, 1e-4, 0.02), 1200, remaining=remaining, objective=objective)
    assert split.tolist() == [[300] * 4]


def test_pending_pulls_count_as_information_on_its_way():
    arms = standing([0, 0], 1, 1000)
    [split] = allocate(arms, 1000, remaining=1000, objective="best", pending=np.array([400, 0]))
    assert split.tolist() == pytest.approx([300, 700], abs=1)


@pytest.mark.parametrize("seed", range(20))
def test_any_split_sums_exactly_and_keeps_its_floor_in_any_units(seed):
    rng = np.random.default_rng(seed)
    shape, pulls = (3, rng.integers(1, 30)), int(10 ** rng.uniform(0, 9))
    arms = standing(rng.normal(size=shape), 10 ** rng.uniform(-8, 2, shape), 10 ** rng.uniform(-4, 6, shape))
    allowed = np.append(True, rng.random(shape[1] - 1) < 0.7)
    share = rng.choice([0, 0.5, 1]) / allowed.sum()
    rules = {"remaining": pulls * int(rng.integers(1, 50)), "objective": ["total", "best"][seed % 2]}
    rules |= {"minimum_share": share, "allowed": allowed, "seed": 0}
    split = allocate(arms, pulls, **rules)
    assert (split.sum(-1) == pulls).all()
    assert not split[:, ~allowed].any()
    assert (split[:, allowed] >= np.floor(share * pulls)).all()
    scaled = ArmMoments(arms.mean * 1e6 + 1e6, arms.own_variance * 1e12, arms.noise * 1e12)
    assert np.abs(allocate(scaled, pulls, **rules) - split).max() <= 1 + 1e-4 * pulls


def test_a_floor_that_cannot_be_met_is_refused():
    with pytest.raises(ValueError, match="1/3"):
        allocate(standing([0, 1, 2], 1, 1), 100, remaining=100, minimum_share=0.4)


def test_it_loses_clearly_less_than_thompson_sampling():
    def lost(rule):
        rng = np.random.default_rng(0)
        truth, noise = rng.normal(size=(400, 5)), rng.normal(size=(5, 400, 5))
        mean, variance, total = np.zeros_like(truth), np.ones_like(truth), 0
        for batch in range(5):
            pulls = rule(standing(mean, variance, 300), 1000 * (5 - batch))
            seen = (pulls * truth + np.sqrt(300 * pulls) * noise[batch]) / 300
            mean, variance = mean / variance + seen, 1 / (1 / variance + pulls / 300)
            mean, total = mean * variance, total + (pulls * (truth.max(-1, keepdims=True) - truth)).sum(-1)
        return total

    def thompson(arms, _):
        draws = arms.mean + arms.own_variance**0.5 * np.random.default_rng(1).normal(size=(500, 400, 5))
        return 1000 * (draws == draws.max(-1, keepdims=True)).mean(0)

    saved = 0.85 * lost(thompson) - lost(lambda arms, left: allocate(arms, 1000, remaining=left, seed=0))
    assert saved.mean() > 3 * saved.std() / np.sqrt(len(saved))
