import numpy as np
import pytest
import torch

import metabelief as mb


def bandit(**sizes):
    return mb.prior("bernoulli_bandit").exact_belief(actions=3, **sizes)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"action": 3, "reward": 1}, "action 3 is out of range"),
        ({"action": -1, "reward": 1}, "action -1 is out of range"),
        ({"action": 0.5, "reward": 1}, "whole number"),
        ({"action": "a", "reward": 1}, "action must be numbers"),
        ({"action": 0, "reward": float("nan")}, "reward contains NaN"),
        ({"action": 0, "reward": float("inf")}, "infinite"),
        ({"action": 0, "reward": 2}, "cannot produce reward 2"),
        ({"action": 0, "reward": 0.5}, "cannot produce reward 0.5"),
        ({"action": 0, "reward": 11, "count": 10}, "cannot produce reward 11 from 10"),
        ({"action": 0, "reward": 5_000_000.5, "count": 10**7}, "cannot produce"),
        ({"action": 0, "reward": 1, "count": -1}, "count must be"),
        ({"action": 0, "reward": 1, "count": 0}, "count 0"),
        ({"action": [0, 1], "reward": [1]}, "lengths differ: action has 2, reward has 1"),
        ({"action": [[0, 1]], "reward": [[1, 1]]}, r"takes \[observations\]"),
        ({"action": 0}, "reward is required"),
    ],
)
def test_bad_observations_name_their_cause(rows, cause):
    with pytest.raises(ValueError, match=cause):
        bandit().update(**rows)


def test_a_batch_refuses_one_list_that_could_mean_one_row_a_task():
    with pytest.raises(ValueError, match=r"\[2 tasks, observations\]"):
        bandit(tasks=2).update(action=[0, 1], reward=[1, 1])


def test_an_mdp_needs_its_states():
    with pytest.raises(ValueError, match="next_state is required"):
        mb.prior("dirichlet_mdp").exact_belief().update(state=0, action=0, reward=1)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda x: np.array(x[::-1])[::-1]])
def test_lists_arrays_and_tensors_agree(form):
    belief = bandit().update(action=form([0, 0, 2]), reward=form([True, True, False]))
    assert belief.predict(action=form([0, 1, 2])).reward.mean.tolist() == pytest.approx([3 / 4, 1 / 2, 1 / 3])


def test_no_rows_change_nothing():
    assert bandit().update(action=[], reward=[]).predict(action=0).reward.mean.item() == 0.5


def test_a_sum_of_three_valued_rewards_is_refused_as_ambiguous():
    space = mb.Tabular(actions=1, rewards=(0, 1, 2))
    with pytest.raises(ValueError, match="ambiguous"):
        space.pool(space.read_history(None, state=None, action=0, reward=2, next_state=None, count=2))


def test_real_rewards_far_from_zero_keep_their_spread():
    rewards = 1e9 + np.random.default_rng(0).normal(size=50)
    belief = mb.prior("gaussian_bandit").exact_belief(actions=1)
    for part in np.split(rewards, [1, 20]):
        belief = belief.update(action=0, reward=part)
    assert belief.statistics.rewards[0, 0, 3] == pytest.approx(50 * rewards.var(), rel=1e-5)


def test_sizes_past_a_limit_are_refused():
    with pytest.raises(ValueError, match="arms: 1,000,000,000 is past the limit"):
        mb.prior("bernoulli_bandit").exact_belief(actions=10**9)
    with pytest.raises(ValueError, match="world entries"):
        bandit().sample_worlds(10**10)


def test_a_sum_is_split_between_moves_that_share_a_next_state():
    start = mb.prior("clue_bandit").exact_belief()
    summed, single = (
        start.update(action=0, reward=3, count=10),
        start.update(action=0, reward=[1] * 3 + [0] * 7),
    )
    assert torch.equal(summed.statistics.transitions, single.statistics.transitions)
    with pytest.raises(ValueError, match="cannot produce"):
        start.update(action=0, reward=3.5, count=10)
    with pytest.raises(ValueError, match="cannot produce"):
        start.update(action=0, reward=11, count=10)


@pytest.mark.parametrize("rewards", [None, (0, 1)])
@pytest.mark.parametrize("count", [1, 3])
def test_moves_that_cannot_be_told_apart_count_as_one(rewards, count):
    class Wall(mb.FinitePrior):
        space = mb.Tabular(states=2, actions=1, rewards=rewards, successors=[0, 0, 1])
        chances = np.array([[0.1, 0.7, 0.2], [0.3, 0.1, 0.6]])[:, None, None].repeat(2, 1)
        reward_probs = None if rewards is None else np.full((2, 2, 1, 2), 0.5)
        candidates = mb.Worlds.of(space, moves=chances, pays=reward_probs)

    mb.check_prior(Wall())
    belief = Wall().exact_belief().update(state=0, action=0, next_state=0, reward=0, count=count)
    forward = np.average([0.2, 0.6], weights=[0.8**count, 0.4**count])
    assert belief.predict(state=1, action=0).next_state.probs[0, 1].item() == pytest.approx(forward)
