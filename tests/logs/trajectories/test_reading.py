"""Rows become the transitions that the log holds, and no others."""

import numpy as np
import pandas as pd
import pytest

from metabelief.core.spaces.space import restore_space
from metabelief.logs.trajectories.reading import read_trajectories
from metabelief.logs.trajectories.roles import Roles

TIMED = {"task": "unit", "state": "x", "action": "u", "reward": "r", "time": "t"}


def walk(times, unit="a", offset=0.5):
    """The state shows the task and the time, so that a transition shows which rows it joined."""
    t = np.array(times)
    return pd.DataFrame({"unit": unit, "t": t, "x": t + offset, "u": t % 2 - 0.5, "r": t * 0.1})


def read(frame, **roles):
    return read_trajectories(frame, Roles.of(**roles))


def pairs(log):
    return sorted(zip(log.rows.state[:, 0].tolist(), log.rows.next_state[:, 0].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_rows_with_gaps_give_exactly_the_true_transitions(seed):
    rng = np.random.default_rng(seed)
    kept = [
        np.flatnonzero(rng.random(30) < 0.7) + 30 * unit for unit in range(6)
    ]  # one ends as the next begins
    frame = pd.concat([walk(times, f"unit {unit}") for unit, times in enumerate(kept)])
    log = read(frame.sample(frac=1, random_state=seed), **TIMED)
    assert pairs(log) == [(t + 0.5, t + 1.5) for times in kept for t in times if t + 1 in times]
    assert np.allclose(log.rows.reward, (log.rows.state[:, 0] - 0.5) * 0.1)
    assert all(
        (log.rows.state[a:b, 0].diff() > 0).all() for a, b in zip(log.edges, log.edges[1:], strict=False)
    )
    assert f"{sum((np.diff(times) > 1).sum() for times in kept)} gap(s)" in log.description


def test_months_of_unequal_length_are_steps_and_a_missing_one_is_a_gap():
    frame = walk([0, 1, 2, 3, 5, 6])
    frame["t"] = [f"2024-{month + 1:02}-01" for month in frame.t]
    assert [state for state, _ in pairs(read(frame, **TIMED))] == [0.5, 1.5, 2.5, 5.5]


def test_a_task_of_one_row_is_named_and_a_last_row_may_be_blank():
    frame = pd.concat([walk(range(4)), walk([9], "b")], ignore_index=True).assign(note="")
    frame.loc[3, ["u", "r"]] = np.nan
    log = read(frame, **TIMED)
    assert (log.names.tolist(), len(log.first)) == (["a"], 3)
    assert "1 task(s) have no two rows" in log.description
    assert "Not used: note." in log.description
    frame.loc[1, "r"] = np.nan
    with pytest.raises(ValueError, match="column 'r': a blank"):
        read(frame, **TIMED)


def test_no_transition_crosses_an_ending_or_an_episode():
    log = read(walk(range(5)).assign(done=[0, 1, 0, 0, 0]), **TIMED, terminated="done")
    assert pairs(log) == [(0.5, 1.5), (1.5, 1.5), (2.5, 3.5), (3.5, 4.5)]
    assert (log.rows.terminated.tolist(), log.first.tolist()) == ([0, 1, 0, 0], [True, False, True, False])
    again = pd.concat([walk(range(3), offset=10.5).assign(run=2), walk(range(3)).assign(run=1)])
    assert read(again, **TIMED, episode="run").rows.state[:, 0].tolist() == [0.5, 1.5, 10.5, 11.5]
    with pytest.raises(ValueError, match=r"time of another row.*data\.episode"):
        read(again, **TIMED)


@pytest.mark.parametrize(
    ("frame", "roles", "message"),
    [
        (walk(np.random.default_rng(0).exponential(size=200).cumsum()), TIMED, "not evenly spaced"),
        (walk(range(9)).assign(unit=range(9)), TIMED, "no task has two rows"),
        (walk(range(9)).assign(unit=range(9)), TIMED | {"state": None, "context": "x"}, "a single row"),
        (walk(range(9)).assign(u=1), TIMED, "nothing to choose"),
        (walk(range(9)), TIMED | {"time": None}, "needs data.next_state, or data.time"),
        (walk(range(9)), TIMED | {"next_state": ["r", "t"]}, "one for each"),
        (walk(range(9)), TIMED | {"context": "t"}, "not both"),
        (walk(range(9)), TIMED | {"reward": "u"}, "two roles"),
    ],
)
def test_refusals_name_the_cause(frame, roles, message):
    with pytest.raises(ValueError, match=message):
        read(frame, **roles)


def test_the_columns_of_generate_need_no_naming_and_are_never_ignored():
    header = ["task", "step", "state_10", "state_2", "action", "reward", "next_state_2", "next_state_10"]
    found = Roles().completed(header)
    assert (list(found.state), list(found.next_state), found.time) == (header[3:1:-1], header[6:], "step")
    named = Roles.of(task="task", action="action", reward="reward")
    assert named.completed(header).state == found.state
    assert not named.completed(["task", "State", "action", "reward"]).state


def test_a_saved_space_reads_the_logs_own_columns_and_names():
    frame = pd.DataFrame({"shop": [1, 1, 2], "sky": ["sun", "rain", "sun"], "heat": [30, 12, 25.0]})
    frame = frame.assign(offer=["tea", "ice", "tea"], sales=[1.5, 2.5, 0.3])
    space = read(frame, task="shop", context=["sky", "heat"], action="offer", reward="sales").space
    space = restore_space(space.kind, space.to_json())
    for context, action in [
        (frame[frame.columns[::-1]], frame),
        (frame[["sky", "heat"]].to_numpy(), frame.offer),
        ([[1, 30], [0, 12], [1, 25]], [1, 0, 1]),
    ]:
        state, chosen = space.read_inputs(None, state=context, action=action)
        assert (state.tolist(), chosen.tolist()) == ([[[1, 30], [0, 12], [1, 25]]], [[1, 0, 1]])
    assert space.read_inputs(None, state=frame.iloc[1], action="ice")[0].tolist() == [[[0, 12]]]
    with pytest.raises(ValueError, match="snow"):
        space.read_inputs(None, state={"sky": "snow", "heat": 0}, action="ice")
    with pytest.raises(ValueError, match="lacks the column 'heat'"):
        space.read_inputs(None, state=frame[["sky"]], action=frame)
