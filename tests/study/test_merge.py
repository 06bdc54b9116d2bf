"""Nothing that was told is lost, whoever else holds the study."""

import errno
import pickle
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.cli.main import run
from metabelief.core.runtime.files import replacing

MODEL = mb.load("click_bandit")


@pytest.fixture
def path(tmp_path):
    study = mb.Study(model=MODEL, candidates=["A", "B"], budget=10_000)
    study.tell("A", 3, count=100)
    study.tell("B", count=50, pending=True)
    study.save(tmp_path / "study.json")
    return tmp_path / "study.json"


def load(path):
    return mb.Study.load(path, model=MODEL)


def results(study):
    return Counter(study.trials().query("state == 'done'")[["arm", "value", "count"]].itertuples(False, None))


@pytest.mark.parametrize("seed", range(4))
def test_any_interleaving_of_two_holders_loses_nothing(path, seed):
    rng, holders, unsaved = np.random.default_rng(seed), [load(path), load(path)], [[], []]
    saved = results(holders[0])
    for who, act in zip(
        rng.integers(2, size=40), rng.choice(["tell", "tell", "save", "load"], 40), strict=True
    ):
        if act == "tell":  # few distinct results, so that the two often tell the very same
            unsaved[who].append(("A", int(rng.integers(2)), 1))
            holders[who].tell(*unsaved[who][-1][:2])
            continue
        if act == "save":
            holders[who].save(path)
            saved.update(unsaved[who])
        else:
            holders[who] = load(path)
        unsaved[who] = []
        assert results(holders[who]) == results(load(path)) == saved


def test_holders_that_save_at_once_keep_every_result(path):
    studies = [load(path) for _ in range(4)]
    for study in studies:
        study.tell("A", 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda study: study.save(path), studies))
    assert results(load(path))["A", 0, 1] == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda study: study.cancel(1),
        lambda study: study.reopen(0),
        lambda study: study.add_arms(["C"]),
        lambda study: setattr(study, "budget", 500),
    ],
)
def test_a_stale_save_undoes_nothing(path, change):
    first, stale = load(path), load(path)
    change(first)
    first.save(path)
    stale.save(path)
    assert (load(path).budget, load(path).allocate(10).index.tolist()) == (
        first.budget,
        [*first.allocate(10).index],
    )
    pd.testing.assert_frame_equal(load(path).trials(), first.trials())


def test_results_stay_with_their_arms_when_both_add_some(path):
    first, second = load(path), load(path)
    for study, arms, clicks in ((first, ["C", "D"], [1, 2]), (second, ["E", "C"], [3, 4])):
        study.add_arms(arms)
        study.tell(arms, clicks, count=9)
        study.save(path)
    assert results(load(path)) == Counter([("A", 3, 100), ("C", 1, 9), ("D", 2, 9), ("E", 3, 9), ("C", 4, 9)])
    with pytest.raises(ValueError, match="either of two"):
        second.reopen(2)


def test_points_are_merged_into_a_widened_space(tmp_path):
    first, path = mb.Study(space={"x": mb.Real(0, 1)}, direction="maximize"), tmp_path / "study.json"
    first.tell({"x": 0.5}, 1.0)
    first.save(path)
    second = mb.Study.load(path)
    first.space = {"x": mb.Real(0, 4)}
    for study, x in ((first, 3.0), (second, 0.25)):
        study.tell({"x": x}, 2 * x)
        study.save(path)
    assert mb.Study.load(path).trials()[["x", "value"]].to_numpy().tolist() == [[0.5, 1], [3, 6], [0.25, 0.5]]


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda study: study.tell(1, 2), "trial 1 was changed"), (lambda study: study.ask(), "pending ones")],
)
def test_a_conflict_is_refused_and_changes_nothing(path, change, message):
    first, second = load(path), load(path)
    change(first)
    change(second)
    first.save(path)
    before, held = path.read_bytes(), second.trials()
    with pytest.raises(ValueError, match=message):
        second.save(path)
    assert path.read_bytes() == before
    pd.testing.assert_frame_equal(second.trials(), held)


def test_threads_that_tell_one_study_keep_every_result(path):
    study = load(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: study.tell("A", 0), range(100)))
    assert results(study)["A", 0, 1] == 100
    assert pickle.loads(pickle.dumps(study)).spent == study.spent


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_the_mode_and_clears_what_a_killed_save_left(path, mode):
    path.chmod(mode)
    killed = replacing(path)
    left = killed.__enter__()
    assert stat.S_IMODE(left.stat().st_mode) == 0o600
    load(path).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert not left.exists()


def test_suggest_on_a_full_disk_leaves_a_filled_in_batch_alone(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "arms.csv").write_text("arm\nA\nB\n")
    (tmp_path / "next.csv").write_text("arm,clicks\nA,1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        run(["suggest", "model=click_bandit", "candidates=arms.csv", "data.reward=clicks", "out=."])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["arms.csv", "next.csv"]
    assert (tmp_path / "next.csv").read_text() == "arm,clicks\nA,1\n"
