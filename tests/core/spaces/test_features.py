import numpy as np
import pytest

from metabelief.core.spaces.features import Features

MIXED = Features(inputs=2, levels=(0, 3), max_inputs=5)
CONTEXTUAL = Features(contexts=2, actions=3)
LABELS = Features(inputs=2, classes=3)


def read(space, tasks=None, **given):
    blank = dict.fromkeys(["state", "action", "reward", "next_state", "count"])
    return space.read_history(tasks, **blank | given)


@pytest.mark.parametrize(
    ("space", "given", "shape"),
    [
        (Features(), {"action": [0.1, 0.2], "reward": [1, 2]}, (1, 2, 1)),
        (Features(), {"action": [0.1], "reward": [1]}, (1, 1, 1)),
        (Features(), {"action": 0.1, "reward": 1}, (1, 1, 1)),
        (MIXED, {"action": [0.1, 2], "reward": 1}, (1, 1, 2)),
        (MIXED, {"action": [], "reward": []}, (1, 0, 2)),
        (MIXED, {"tasks": 3, "action": np.zeros((3, 4, 2)), "reward": np.ones((3, 4))}, (3, 4, 2)),
        (CONTEXTUAL, {"state": [0.5, 0.5], "action": 2, "reward": 1}, (1, 1, 1)),
    ],
)
def test_rows_are_read_as_people_give_them(space, given, shape):
    history = read(space, **given)
    assert history.action.shape == shape
    assert history.state.shape == (*shape[:2], space.contexts)


@pytest.mark.parametrize(
    ("space", "given", "cause"),
    [
        (MIXED, {"action": [[0.1, 3]], "reward": [1]}, "category 3 is out of range"),
        (MIXED, {"action": [[0.1, 1, 1]], "reward": [1]}, "must hold 2 features"),
        (MIXED, {"action": [[0.1, 1]] * 2, "reward": [1, 2, 3]}, "lengths differ"),
        (MIXED, {"action": [[np.nan, 1]], "reward": [1]}, "NaN"),
        (MIXED, {"action": [[0.1, 1]]}, "reward is required"),
        (MIXED, {"action": [[0.1, 1]], "reward": [1], "count": [0]}, "count 0"),
        (CONTEXTUAL, {"action": [1], "reward": [1]}, "context is required"),
        (CONTEXTUAL, {"state": [[0, 0]], "action": [3], "reward": [1]}, "action 3 is out of range"),
        (LABELS, {"action": [[0, 0]], "reward": [0.5]}, "label 0.5 is out of range"),
    ],
)
def test_bad_rows_are_refused_by_cause(space, given, cause):
    with pytest.raises(ValueError, match=cause):
        read(space, **given)


def test_only_the_sizes_that_a_model_serves_can_change():
    assert MIXED.resized(inputs=4).levels == (0, 0, 0, 0)
    assert CONTEXTUAL.resized(actions=7).levels == (7,)
    assert Features(**MIXED.to_json()) == MIXED
    with pytest.raises(ValueError, match="limit of 5"):
        MIXED.resized(inputs=6)
    with pytest.raises(ValueError, match="made for inputs=2"):
        LABELS.resized(inputs=3)
