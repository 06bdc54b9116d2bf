"""Active learning over a pool."""

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.study.study import Exhausted

CENTRES = np.array([[0, 0], [6, 0], [0, 6]])


def blobs(size, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=size)
    return CENTRES[labels] + rng.normal(size=(size, 2)), labels


@pytest.mark.parametrize("planner", [None, "entropy", "bald", "epig", "random"])
def test_a_few_labels_separate_clear_classes(planner):
    (pool, labels), (test, truth) = blobs(200), blobs(200, seed=1)
    learner = mb.ActiveLearner(pool, classes=range(3), planner=planner)
    for _ in range(4):
        ids = learner.ask(5)
        learner.tell(ids, labels[ids])
    assert len(learner.labels()) == 20
    assert (learner.predict(test) == truth).mean() > 0.9


def test_a_frames_ids_and_labels_are_its_own():
    pool, labels = blobs(60)
    frame = pd.DataFrame(pool, [f"row {i}" for i in range(60)], ["a", "b"]).assign(
        kind=["x", "y"] * 30, same=1
    )
    names = pd.Series(np.array(["cat", "ant", "bee"])[labels], frame.index)
    learner = mb.ActiveLearner(frame, classes=["cat", "ant", "bee"])
    ids = learner.ask(20)
    learner.tell(ids, names[ids])
    assert learner.labels().to_dict() == names[ids].to_dict()
    assert (learner.predict(frame[frame.columns[::-1]]) == names).mean() > 0.85


def test_a_class_not_yet_seen_keeps_a_chance():
    pool, labels = blobs(100)
    learner = mb.ActiveLearner(pool, classes=range(3))
    assert learner.predict_proba(pool[:4]) == pytest.approx(np.full((4, 3), 1 / 3), abs=0.02)
    ids = np.flatnonzero(labels < 2)[:6]
    learner.tell(ids, labels[ids])
    chances = learner.predict_proba()
    assert chances.sum(-1) == pytest.approx(1)
    assert chances[labels == 2, 2].mean() > max(chances[labels < 2, 2].mean(), 0.02)


def test_no_row_is_asked_twice_even_if_identical_and_the_pool_runs_out():
    learner = mb.ActiveLearner(np.ones((7, 3)), classes=[0, 1])
    first = learner.ask(4)
    learner.tell(first[0], 1)
    learner.tell(first[1], failed=True)
    with pytest.warns(UserWarning, match="only 3"):
        assert sorted([*first, *learner.ask(5)]) == list(range(7))
    with pytest.raises(Exhausted):
        learner.ask()
    assert learner.predict().tolist() == [1] * 7


def test_the_features_units_do_not_matter():
    pool, labels = blobs(80)
    learners = [mb.ActiveLearner(rows, classes=range(3)) for rows in (pool, pool * [1e6, 1e-6] + [1e6, 0])]
    for learner in learners:
        learner.tell(range(8), labels[:8])
    assert learners[0].predict_proba() == pytest.approx(learners[1].predict_proba(), abs=1e-4)
    assert learners[0].ask(3).tolist() == learners[1].ask(3).tolist()


def test_two_thousand_labels_and_a_pool_of_a_hundred_thousand():
    pool, labels = blobs(100_000)
    learner = mb.ActiveLearner(pool, classes=range(3))
    learner.tell(np.arange(2000), labels[:2000])
    assert learner.ask()[0] >= 2000
    assert (learner.predict(pool[-500:]) == labels[-500:]).mean() > 0.97


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        ([0, 10], [0, 1], "id 10 is not in the pool"),
        ([-1], [0], "id -1"),
        ([0, 1], [0, 3], "label 3 is not among"),
        ([0, 1], [0], "2 id"),
        ([0, 0], [0, 1], "two different labels"),
        ([0], None, "either the labels"),
    ],
)
def test_bad_labels_are_refused_and_none_is_recorded(ids, labels, message):
    learner = mb.ActiveLearner(blobs(10)[0], classes=range(3))
    with pytest.raises(ValueError, match=message):
        learner.tell(ids, labels)
    assert learner.labels().empty


@pytest.mark.parametrize(
    ("pool", "classes", "message"),
    [
        (np.zeros((5, 101)), [0, 1], "limit of 100"),
        (np.zeros((5, 2)), range(11), "limit of 10"),
        (np.zeros((5, 2)), 3, "must list the labels"),
        (np.zeros((0, 2)), [0, 1], "empty"),
        ([[0, np.nan]], [0, 1], "NaN"),
        (pd.DataFrame({"a": [1, 2]}, [0, 0]), [0, 1], "repeats an id"),
    ],
)
def test_a_bad_pool_is_refused(pool, classes, message):
    with pytest.raises(ValueError, match=message):
        mb.ActiveLearner(pool, classes=classes)


@pytest.mark.parametrize("damage", ["one cell", "one negative cell", "heavy tails", "a flag with one cell"])
def test_a_stray_cell_or_heavy_tails_do_no_harm(damage):
    pool = np.random.default_rng(0).normal(size=(300, 2))
    if damage == "a flag with one cell":
        pool[:, 0] = np.sign(pool[:, 0])
    labels = (pool[:, 0] > pool[:, 1]).astype(int)
    if damage == "heavy tails":
        pool = np.exp(3 * pool)
    else:
        pool[-1, 0] = -1e30 if "negative" in damage else 9999
    learner = mb.ActiveLearner(pool, classes=[0, 1])
    learner.tell(range(60), labels[:60])
    assert (learner.predict() == labels).mean() > 0.94
