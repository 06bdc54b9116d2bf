"""Models trained on the example logs: their beliefs, and their replays."""

import copy
import runpy

import numpy as np
import pandas as pd
import pytest
import torch

import metabelief as mb
from metabelief.evaluation.replay import groups, model_player, replay
from metabelief.logs.layout import Layout
from metabelief.logs.log import read_log

LAB = {"task": "substrate", "reward": "yield", "action": ["ligand", "solvent"]}
AB = {"task": "test", "reward": "clicks", "count": "views"}


@pytest.fixture(scope="module")
def make(root):
    makers = runpy.run_path(str(root / "data_gen/example_logs.py"))
    return lambda kind, tasks, seed=0: makers[kind](tasks, np.random.default_rng(seed))


def trained(frame, steps, **columns):
    prior = mb.prior_from_logs(frame, **columns)
    return prior, mb.train(prior, steps=steps, progress=False, logger="none")


@pytest.fixture(scope="module")
def lab(make):
    return trained(make("lab", 15), 40, **LAB)


@pytest.fixture(scope="module")
def ab(make):
    return trained(make("ab", 60), 60, **AB, action="variant")[1]


def start(model, candidates=None, tasks=None):
    layout = Layout.of(model)
    return layout.start(model, layout.candidates if candidates is None else candidates, tasks)


def test_fifteen_tasks_beat_no_transfer_on_fresh_ones(lab, make):
    prior, model = lab
    scores = prior.log_scores(model, read_log(make("lab", 40, seed=1), **LAB))
    gain = scores["learned"] - scores["no transfer"]
    assert gain.mean() > 3 * gain.std() / np.sqrt(len(gain))
    assert "against no transfer" in prior.verdict(model)


def test_a_batch_never_recalls_its_own_task_or_a_held_out_one(lab):
    prior, model = lab
    batches = list(model.network.batches.draw(prior, 6, np.random.default_rng(0)))
    rng = np.random.default_rng(0)
    rng.random()  # whether actions are hidden, which with this seed they are not
    sources = prior.sample_tasks(6 * len(batches), rng)["sources"]
    usable = torch.cat([batch.usable for batch in batches]).numpy()
    assert not np.take_along_axis(usable, sources, 1).any()
    assert set(prior.remembered[usable.any(0)]) == set(prior.split.training)


def test_order_batching_and_saving_change_nothing(lab, tmp_path):
    belief, points = start(lab[1])
    action, reward = points[[3, 9, 3, 20]], np.array([40.0, 71, 44, 12])
    expected = belief.update(action=action, reward=reward).value(action=points).mean
    lab[1].save(tmp_path)
    backwards = start(mb.load(tmp_path))[0].update(action=action[::-1], reward=reward[::-1])
    count = np.array([[1, 1, 1, 1], [0, 1, 0, 0]])
    batch = belief.fork(2).update(action=[action, action], reward=reward * count, count=count)
    alone = belief.update(action=action[1:2], reward=reward[1:2]).value(action=points).mean
    torch.testing.assert_close(backwards.value(action=points).mean, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        batch.value(action=points).mean, torch.stack([expected, alone]), atol=1e-3, rtol=0
    )


def test_worlds_have_the_marginals_and_are_correlated(lab):
    belief, points = start(lab[1])
    belief = belief.update(action=points[:1], reward=[30])
    worlds, distribution = (
        belief.sample_worlds(4000, at=points, seed=0).mean_reward,
        belief.value(action=points),
    )
    ranks = distribution.cdf(worlds)
    for level in (0.1, 0.5, 0.9):
        assert ((ranks < level).double().mean(0) - level).abs().max() < 4.5 * np.sqrt(
            level * (1 - level) / 4000
        )
    assert torch.corrcoef(worlds.T)[21, 22] > 0.3  # one ligand in two solvents


def test_enough_data_wins_over_the_past(lab):
    belief, points = start(lab[1])
    truth = np.linspace(500, -300, len(points))
    seen = belief.update(action=points, reward=1e6 * truth, count=np.full(len(points), 10**6))
    np.testing.assert_allclose(seen.value(action=points).mean, truth, atol=0.1)


def test_unseen_levels_get_wide_priors_of_their_own(lab):
    candidates = pd.DataFrame({"ligand": ["dppf", "new", "newer"], "solvent": "THF"})
    belief, points = start(lab[1], candidates)
    known, new, _ = belief.update(action=[[1, 0], [1, 1]], reward=[40, 60]).value(action=points).stddev
    assert new > 1.5 * known
    _, tried, untried = belief.update(action=points[1:2], reward=[50]).value(action=points).stddev
    assert untried > 3 * tried


def test_after_one_result_few_past_tasks_point_to_what_complements_it():
    """Every past task likes A or B, and C is always a fair second: after a poor A, only B can be best."""
    rng, likes_a = np.random.default_rng(0), np.arange(9) % 3 > 0
    table = np.where(likes_a[:, None], [90, 10, 55, 20, 15], [40, 90, 55, 20, 15]) + rng.normal(0, 2, (9, 5))
    frame = pd.DataFrame(table, columns=list("ABCDE")).reset_index().melt("index")
    model = trained(frame, 2, task="index", action="variable", reward="value")[1]
    belief, points = start(model)
    at = torch.tensor(points)[None]
    after = belief.update(action=points[:1], reward=[40]).marginals(at[..., :0], at)
    chance, gain = after.log_weight[0, :, -2].exp(), after.mean[0, :, -2] - 40
    assert int((chance * gain).argmax()) == 1
    assert chance[[0, 3, 4]].max() < 0.05 < chance[1]
    assert after.log_weight.logsumexp(-1).abs().max() < 1e-9


def test_with_few_past_tasks_no_weight_of_the_layers_can_change_a_prediction(lab):
    model = copy.deepcopy(lab[1])
    for name, weight in model.network.named_parameters():
        if "log_values" not in name:
            weight.data += 1
    before, after = (
        belief.update(action=points[:2], reward=[30, 50]).value(action=points).mean
        for belief, points in map(start, (lab[1], model))
    )
    torch.testing.assert_close(before, after)


def test_new_named_arms_take_spare_places(ab):
    assert start(ab, pd.DataFrame({"variant": ["B", "Z", "A"]}))[1].tolist() == [1, 5, 0]
    with pytest.raises(ValueError, match="never seen in training"):
        start(ab, pd.DataFrame({"variant": range(50)}))


def test_a_replay_plays_only_held_out_tasks_and_forgets_them(lab, make, monkeypatch):
    prior, model = lab
    masks, recalling = [], type(model.network).recalling
    monkeypatch.setattr(
        type(model.network), "recalling", lambda *given: masks.append(given[1]) or recalling(*given)
    )
    result = replay(make("lab", 15).sample(frac=1, random_state=0), model, budget=30, batch=8)
    assert set(result.tables["tasks.csv"].task) == set(prior.log.names[prior.split.assessment])
    assert set(prior.remembered[~masks[0]]) == set(prior.split.assessment)
    assert result.metrics["regret_mean"] == 0  # the budget covers every action


def test_a_replay_of_new_tasks_shows_the_gain(lab, make):
    result = replay(make("lab", 30, seed=1), lab[1], budget=3)
    assert result.metrics["tasks"] == 30
    assert result.summary.set_index("method").loc["random order", "95% from"] > 0


def test_an_even_split_loses_what_arithmetic_says(ab, make):
    frame = make("ab", 12, seed=1)
    rates = (frame.clicks / frame.views).groupby(frame.test)
    lost = replay(frame, ab, budget=600, batch=300).tables["tasks.csv"]["even split"]
    np.testing.assert_allclose(lost, 600 * (rates.max() - rates.mean()))


def test_the_batched_replay_splits_traffic_as_a_study_does(ab):
    frame = pd.DataFrame({"test": 0, "variant": list("ABC"), "views": 900, "clicks": [20, 31, 26]})
    log, rng = read_log(frame, **AB, action="variant"), np.random.default_rng(0)
    [group] = groups(log, True, rng)
    player = model_player(ab, log.layout, group, 20_000, "total", rng)
    player.tell(np.full((1, 3), 900), (900 * group.truth).round())
    study = mb.Study(model=ab, candidates=group.candidates, objective="total", budget=20_000)
    study.tell(frame, "clicks", count="views")
    np.testing.assert_allclose(player.next(2000, 17_300)[0], study.allocate(2000), atol=1)
