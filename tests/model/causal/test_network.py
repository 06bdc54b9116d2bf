import pytest
import torch

import metabelief as mb


@pytest.fixture(scope="module")
def model():
    return mb.load("hierarchical_bandit_causal")


def means(belief):
    return belief.predict(action=range(5)).reward.mean


def test_it_has_learned_what_arms_share(model):
    rows = {"action": [0, 1, 2, 0, 1, 2], "reward": [1, 1, 1, 1, 1, 0]}
    exact = means(mb.prior("hierarchical_bandit").exact_belief().update(**rows))
    assert exact[4] > 0.7  # where independent arms would give 0.5
    assert torch.allclose(means(model.belief().update(**rows)), exact, atol=0.03)


def test_counts_become_single_pulls_and_padding_is_ignored(model):
    batch = model.belief(tasks=2).update(
        action=[[0, 1], [2, 0]], reward=[[2, 0], [1, 0]], count=[[4, 1], [1, 0]]
    )
    batch = batch.update(action=3, reward=1)
    first = model.belief().update(action=[0, 0, 0, 0, 1, 3], reward=[1, 0, 1, 0, 0, 1])
    second = model.belief().update(action=[2, 3], reward=[1, 1])
    assert torch.allclose(means(batch), torch.stack([means(first), means(second)]), atol=1e-5)


def test_its_worlds_tie_arms_together(model):
    rates = model.belief(actions=2).sample_worlds(500, seed=0).mean_reward[:, 0]
    assert rates.T.corrcoef()[0, 1] == pytest.approx(0.78, abs=0.12)


def test_its_limits_are_stated(model):
    with pytest.raises(ValueError, match="reads up to 256 observations"):
        model.belief().update(action=0, reward=5, count=10**6)
    with pytest.raises(ValueError, match="serves up to 10 arms"):
        model.belief(actions=11)


@pytest.mark.parametrize("name", ["hierarchical_mdp", "gaussian_bandit"])
def test_it_trains_on_next_states_and_real_rewards(name):
    small = {"width": 16, "depth": 1, "context": 16, "imagined": 1}
    belief = mb.train(
        name, network="causal", network_settings=small, steps=60, lr=0.02, progress=False
    ).belief()
    low, high = (belief.update(state=0, action=[0] * 8, reward=reward, next_state=0) for reward in (0, 1))
    assert high.predict(state=0, action=0).reward.mean > low.predict(state=0, action=0).reward.mean
    assert high.sample_worlds(3, seed=0).mean_reward.isfinite().all()
