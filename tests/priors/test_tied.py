"""The tied priors' exact beliefs against closed forms."""

import numpy as np
import pytest
import torch
from scipy.special import betaln

import metabelief as mb


def test_the_clue_names_the_good_arm():
    belief = mb.prior("clue_bandit").exact_belief()
    assert belief.predict(action=range(6)).reward.mean.tolist() == pytest.approx([0.38] * 5 + [0.03])
    told = belief.update(action=5, reward=0.03)
    assert told.predict(action=range(6)).reward.mean.tolist() == pytest.approx(
        [0.3, 0.3, 0.7, 0.3, 0.3, 0.03]
    )
    with pytest.raises(ValueError, match="cannot produce"):
        told.update(action=5, reward=0.04)


def test_histories_with_one_posterior_merge():
    belief = mb.prior("clue_bandit").exact_belief()
    assert belief.update(action=[0, 0], reward=[1, 0]).key.tobytes() == belief.key.tobytes()
    assert belief.update(action=0, reward=1).key.tobytes() != belief.update(action=1, reward=1).key.tobytes()


@pytest.mark.parametrize(
    ("slips", "others"), [(0, 0), (3, 1), (0, 10**7), (2 * 10**6, 8 * 10**6), (10**9, 0)]
)
def test_the_chain_posterior_is_a_beta_at_any_count(slips, others):
    start = mb.prior("tied_chain").exact_belief()
    belief = start.update(
        state=[1, 3], action=0, next_state=[0, 4], reward=[2 * slips, 0], count=[slips, others]
    )
    mean = (slips + 1) / (slips + others + 2)
    assert belief.predict(state=2, action=1).next_state.probs[0, 3].item() == pytest.approx(mean, rel=1e-9)

    later = start.update(state=[0, 0], action=1, next_state=[1, 0], reward=[0, 6], count=[2, 3]).statistics
    expected = betaln(slips + 3, others + 4) - betaln(slips + 1, others + 1)
    assert belief.mixture.log_joint(later).logsumexp(-1).item() == pytest.approx(expected, abs=1e-4)

    slip = belief.sample_worlds(4000, seed=0).transitions[..., 1].flatten(1)
    assert (slip == slip[:, :1]).all()
    assert abs(slip.mean() - mean) < 4 * np.sqrt(mean * (1 - mean) / (slips + others + 3) / 4000)


def test_a_cell_without_the_goal_is_ruled_out_from_every_side():
    belief = mb.prior("hidden_goal").exact_belief().update(state=1, action=1, reward=-0.1, next_state=2)
    chance = (belief.predict(state=[3, 7, 3, 0], action=[3, 4, 0, 0]).reward.mean + 0.1) / 1.1
    torch.testing.assert_close(chance, torch.tensor([0, 0, 1 / 20, 0], dtype=torch.float64))


def test_every_hidden_goal_task_has_one_goal_outside_the_corner():
    prior = mb.prior("hidden_goal")
    staying = prior.worlds(prior.sample_tasks(500, np.random.default_rng(0))).mean_reward[:, :, 0]
    assert ((staying == 1).sum(-1) == 1).all()
    assert set(staying.argmax(-1).tolist()) == set(range(25)) - {0, 1, 5, 6}
    assert (prior.problem().horizon, prior.problem().episode) == (60, 15)
