import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.histories.behaviours import BEHAVIOURS, Behaviours
from metabelief.histories.pooled import contexts, targets
from metabelief.histories.sampler import Sampler


def near_zero(samples):
    return abs(samples.mean()) < 4 * samples.std() / len(samples) ** 0.5


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_behaviour_knows_no_more_than_the_history(behaviour):
    """If θ leaked into the choices, the chosen arm would beat its posterior mean."""
    rng = np.random.default_rng(0)
    sampler = Sampler(mb.prior("bernoulli_bandit", actions=3), 6000, rng)
    history = sampler.trajectories(6, Behaviours(behaviour, 6000, 3, rng))
    for step in (0, 5):
        wins = sampler.space.pool(history[:, :step]).rewards[np.arange(6000), history.action[:, step]]
        posterior_mean = ((wins[:, 1] + 1) / (wins.sum(-1) + 2)).numpy()
        assert near_zero(sampler.tasks[np.arange(6000), history.action[:, step]] - posterior_mean)


def test_training_contexts_and_targets_say_nothing_of_the_task_through_their_sizes():
    sampler = Sampler(mb.prior("bernoulli_bandit", actions=3), 20_000, np.random.default_rng(0))
    context, target = contexts(sampler), targets(sampler)
    surprise = torch.from_numpy(sampler.tasks) - (context.rewards[..., 1] + 1) / (context.count + 2)
    for size in (context.count, target.count):
        assert near_zero((surprise * size.log1p())[:, 0])
    assert context.count.sum(-1).min() == 0
    assert ((context.count.amax(-1) > 1e6) & (context.count.amin(-1) == 0)).any()


def test_greedy_behaviour_earns_more_than_uniform():
    frames = (
        mb.generate("bernoulli_bandit", tasks=300, horizon=30, behaviour=name)
        for name in ("greedy", "uniform")
    )
    greedy, uniform = (frame.groupby("task")["reward"].mean() for frame in frames)
    assert greedy.mean() - uniform.mean() > 4 * np.hypot(greedy.sem(), uniform.sem())


def test_a_block_of_real_rewards_has_the_statistics_of_single_pulls():
    sampler = Sampler(mb.prior("gaussian_bandit", actions=1, noise=2), 8000, np.random.default_rng(0))
    _, _, mean, squares = sampler.block(np.full((8000, 1), 5)).rewards[:, 0].numpy().T
    assert near_zero(squares - 4 * 4)
    assert near_zero((mean - sampler.tasks[:, 0, 0]) ** 2 - 4 / 5)


def test_a_step_only_prior_gives_blocks_of_its_own_tasks(root):
    sampler = Sampler(
        mb.prior(f"{root}/data_gen/custom_prior.py:DoseResponse"), 200, np.random.default_rng(0)
    )
    count = np.random.default_rng(1).integers(100, 200, (200, 7))
    block, tasks = sampler.block(count), {name: part[:, None] for name, part in sampler.tasks.items()}
    chance = tasks["height"] * np.exp(-(((np.arange(7) - tasks["peak"]) / tasks["width"]) ** 2))
    assert np.array_equal(block.count, count)
    assert near_zero(
        ((block.rewards[..., 1].numpy() - count * chance) ** 2 - count * chance * (1 - chance)).ravel()
    )


def test_generated_mdp_rows_chain_and_episodes_restart():
    frame = mb.generate("hidden_goal", tasks=4, horizon=30)
    assert list(frame) == ["task", "step", "state", "action", "reward", "next_state", "behaviour"]
    assert frame["state"].equals(frame["next_state"].shift(fill_value=0).mask(frame["step"] % 15 == 0, 0))


def test_generated_rewards_are_the_problems_known_ones():
    frame = mb.generate("flat_mdp", tasks=50, horizon=30)
    assert frame["reward"].any()
    assert (
        frame["reward"].tolist()
        == np.asarray(mb.prior("flat_mdp").problem().rewards)[frame["state"], frame["action"]].tolist()
    )


def test_generated_vector_states_chain_and_follow_the_simulator():
    frame = mb.generate("signpost", tasks=40, horizon=30)
    states, reached = (
        frame[[f"{name}_{axis}" for axis in (0, 1)]].to_numpy() for name in ("state", "next_state")
    )
    assert np.allclose(reached, (states + 0.1 * frame[["action_0", "action_1"]].to_numpy()).clip(-1, 1))
    starts = ((frame.step == 0) | (frame.terminated.shift() == 1)).to_numpy()
    assert frame.terminated.any()
    assert (states[starts] == 0).all()
    assert (states[~starts] == np.roll(reached, 1, 0)[~starts]).all()
