import json

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.logs.encoding import Encoding
from metabelief.logs.held_out import Split
from metabelief.logs.log import read_log

CLICKS = pd.DataFrame(
    {"test": [1, 1, 2, 1], "arm": list("abaa"), "views": [10, 20, 30, 30], "clicks": [1, 2, 3, 7]}
)
COLUMNS = {"task": "test", "arm": "arm", "reward": "clicks", "count": "views"}


def test_rows_that_repeat_an_arm_are_pooled():
    log = read_log(CLICKS, **COLUMNS)
    assert log.description.startswith("2 tasks, 3 arms")
    assert log.sizes.tolist() == [2, 1]
    np.testing.assert_allclose(log.moments[:, [0, 2]], [[40, 0.2], [20, 0.1], [30, 0.1]])
    np.testing.assert_allclose(
        read_log(CLICKS, **COLUMNS, direction="minimize").moments[:, 2], [0.8, 0.9, 0.9]
    )


def test_a_sum_of_real_rewards_is_one_row():
    log = read_log(CLICKS, **COLUMNS, outcome="real")
    np.testing.assert_allclose(log.moments[0], [40, 2, 0.2, 10 * 0.1**2 + 30 * (7 / 30 - 0.2) ** 2])


@pytest.mark.parametrize("prior", ["hierarchical_bandit", "gaussian_bandit"])
def test_it_reads_what_generate_writes(prior):
    frame = mb.generate(prior, tasks=6, horizon=9)
    log = read_log(frame, task="task", action="action", reward="reward")
    assert log.layout.binary == (prior == "hierarchical_bandit")
    assert log.moments[:, 0] @ log.moments[:, 2] == pytest.approx(frame.reward.sum())


@pytest.mark.parametrize(
    ("frame", "changes", "message"),
    [
        (
            CLICKS.assign(clicks=[1, 21, 3, 7]),
            {},
            "row 2, column 'clicks': '21' is more than the row's 'views'",
        ),
        (CLICKS.assign(clicks=[1, -2, 3, 7]), {}, "row 2.*whole number"),
        (CLICKS.assign(clicks=[1, 2.5, 3, 7]), {"outcome": "successes"}, "row 2.*whole number"),
        (CLICKS.assign(clicks=[1, None, 3, 7]), {}, "row 2.*a blank"),
        (CLICKS.assign(clicks=CLICKS.clicks / CLICKS.views), {}, "looks like a rate"),
        (CLICKS.assign(test=[1, None, 2, 1]), {}, "row 2, column 'test'"),
        (CLICKS, {"action": "arm"}, "one of data.action"),
        (CLICKS, {"count": "clicks"}, "two roles"),
        (CLICKS, {"direction": "up"}, "maximize or minimize"),
        (CLICKS[:0], {}, "no rows"),
        (CLICKS, {}, "at least 5"),
    ],
)
def test_a_bad_log_is_refused(frame, changes, message):
    with pytest.raises(ValueError, match=message):
        mb.prior_from_logs(frame, **COLUMNS | changes)


def test_the_latest_tasks_are_held_out():
    days = np.random.default_rng(0).permutation(40)
    frame = pd.DataFrame({"test": days, "day": pd.to_datetime(days, unit="D"), "arm": "a", "y": 0.5})
    log = read_log(frame, task="test", arm="arm", reward="y", time="day")
    split = Split.of(log, np.random.default_rng(0), validate=True)
    parts = [log.names[part].astype(int) for part in (split.training, split.validation, split.assessment)]
    assert all(map(len, parts))
    assert np.concatenate(parts).tolist() == list(range(40))


def test_an_encoding_finds_scales_and_survives_json():
    frame = pd.DataFrame({"rate": [1e-4, 1e-3, 1e-2], "depth": [10, 60, 110], "kind": ["b", "007", "b"]})
    encoding = Encoding.from_json(json.loads(json.dumps(Encoding.fit(frame).to_json())))
    points = encoding.encode(frame)
    np.testing.assert_allclose(points, [[0, 0, 0], [0.5, 0.5, 1], [1, 1, 0]], atol=1e-12)
    pd.testing.assert_frame_equal(encoding.decode(points), frame, check_dtype=False)
    new = frame.assign(kind=["c", "b", "d"])
    assert encoding.declaring(new).encode(new)[:, 2].tolist() == [2, 0, 3]
    with pytest.raises(ValueError, match="unknown kind 'c'"):
        encoding.encode(new)


def test_a_large_task_sorted_by_result_is_sampled_fairly():
    frame = pd.DataFrame({"task": 0, "arm": range(5000), "y": np.linspace(0, 1, 5000)})
    _, moments = read_log(frame, task="task", arm="arm", reward="y").padded(np.array([0]), 200)
    assert moments[0, :, 2].mean() == pytest.approx(0.5, abs=3 / np.sqrt(12 * 200))


def test_several_columns_may_name_a_task():
    frame = CLICKS.assign(shop=["x", "x", "x", "y"])
    log = read_log(frame.assign(note=""), **COLUMNS | {"task": ["shop", "test"]})
    assert log.names.tolist() == ["x, 1", "x, 2", "y, 1"]
    assert log.description.endswith("Not used: note.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"test": ["Hero image", "Hero image", "hero image", "hero image"]},
            "row 3.*looks like 'Hero image'",
        ),
        ({"arm": ["Control", "B", "Control", "control"]}, "row 4.*looks like 'Control'"),
    ],
)
def test_another_spelling_splits_no_task_and_adds_no_arm(changes, message):
    with pytest.raises(ValueError, match=message):
        read_log(CLICKS.assign(**changes), **COLUMNS)


def test_labels_that_do_differ_in_case_alone_are_kept():
    frame = CLICKS.assign(
        test=["aB3", "aB3", "Ab3", "Ab3"], arm=["This is HUGE news", "This is huge news", "b", "C"]
    )
    assert read_log(frame, **COLUMNS).sizes.tolist() == [2, 2]


@pytest.mark.parametrize("form", ["${}.00", "{}.00", "{} €"])
def test_whole_amounts_of_money_are_not_successes(form):
    assert not read_log(CLICKS.assign(clicks=CLICKS.clicks.map(form.format)), **COLUMNS).layout.binary


def days(seed, tests=3):
    rng = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product(
        [range(tests), range(3), ["a", "b"]], names=["test", "day", "arm"]
    ).to_frame(False)
    views = rng.poisson(np.repeat(rng.uniform(900, 1100, 3 * tests), 2))
    return frame.assign(views=views, clicks=rng.binomial(views, 0.03))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("time", [None, "day"])
def test_running_totals_are_asked_about_and_then_read(order, time):
    own = days(0)
    running = own.assign(**own.groupby(["test", "arm"])[["views", "clicks"]].cumsum())[::order]
    with pytest.raises(ValueError, match="running total"):
        read_log(running, **COLUMNS, time=time)
    read, expected = (
        read_log(frame, **COLUMNS, time=time, outcome="real", cumulative=frame is running)
        for frame in (running, own[::order])
    )
    np.testing.assert_allclose(read.moments, expected.moments)
    assert read_log(running, **COLUMNS, cumulative=False).moments[:, 0].sum() == running.views.sum()


def test_daily_counts_are_not_taken_for_running_totals():
    for seed in range(20):
        frame = days(seed, tests=1)
        assert read_log(frame, **COLUMNS).moments[:, 0].sum() == frame.views.sum()
    with pytest.raises(ValueError, match="no running total"):
        read_log(days(0), **COLUMNS, time="day", cumulative=True)


def test_the_tasks_said_to_be_held_out_are_those_reported_on():
    rng, (task, action) = np.random.default_rng(0), np.divmod(np.arange(30 * 4), 4)
    frame = pd.DataFrame({"task": task, "action": action, "reward": rng.normal(action, 1)})
    prior = mb.prior_from_logs(frame, task="task", action="action", reward="reward")
    model = mb.train(prior, steps=1, progress=False)
    assert "Held out: a random 4 tasks" in prior.description  # 15% of 30
    assert "On 4 held-out tasks" in model.card["verdict"]
