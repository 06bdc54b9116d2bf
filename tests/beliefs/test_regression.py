"""The general belief over vector states, against systems whose truth is known."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import metabelief as mb
from metabelief.beliefs.regression import RegressionBelief

SPACE = mb.Space(state=Box(-np.inf, np.inf, (2,)), action=Box(-1, 1, (1,)))


def rows(count, seed, unit):
    rng = np.random.default_rng(seed)
    state, action = rng.normal(size=(count, 2)), rng.uniform(-1, 1, (count, 1))
    reached = state + np.hstack([np.sin(state[:, 1:]), action]) / 2 + 0.05 * rng.normal(size=(count, 2))
    reward, ended = -(state[:, 0] ** 2) + 0.1 * rng.normal(size=count), abs(reached[:, 0]) > 1.5
    return {
        "state": state * unit,
        "action": action,
        "reward": reward * unit,
        "next_state": reached * unit,
    }, ended


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_it_predicts_a_smooth_system_to_within_its_noise_in_any_unit(unit):
    (seen, ended), (new, ends) = rows(300, 0, unit), rows(400, 1, unit)
    said = (
        RegressionBelief.start(SPACE)
        .update(**seen, terminated=ended)
        .predict(state=new["state"], action=new["action"])
    )
    error = said.next_state.mean.numpy() - new["next_state"]
    assert np.median(abs(error)) < 1.3 * 0.6745 * 0.05 * unit
    covered = abs(error) < 1.645 * said.next_state.stddev.numpy()
    assert abs(covered.mean() - 0.9) < 4 * np.sqrt(0.09 * (1 / 800 + 1 / 600))
    assert np.median(abs(said.reward.mean.numpy() - new["reward"])) < 1.5 * 0.6745 * 0.1 * unit
    assert ((said.terminated.mean.numpy() > 0.5) == ends).mean() > 0.93


def test_it_is_less_sure_away_from_its_rows():
    seen, ended = rows(100, 0, 1)
    belief = RegressionBelief.start(SPACE).update(**seen, terminated=ended)
    near, far = belief.predict(state=[[0, 0], [0, 8]], action=[[0], [0]]).next_state.stddev[:, 0]
    assert far > 3 * near
