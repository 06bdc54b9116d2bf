"""A study's file: it resumes exactly, it is only data, and no failed or rival write loses trials."""

import errno
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import metabelief as mb

TABLE = pd.DataFrame(
    {"t": range(30), "dose": [0.1, 0.2, 0.7] * 10, "s": ["007", "NA", None] * 10, "on": True}
)
SPACE = {"t": mb.Integer(1, 99), "dose": mb.Real(1e-19, 1e-14, log=True), "s": ["é", None, 3], "h": [1, 2.5]}
KINDS = {
    "space": {"space": SPACE, "direction": "minimize", "budget": 40},
    "finite": {"space": {"t": mb.Integer(1, 9), "s": [True, False]}, "direction": "maximize"},
    "table": {"candidates": TABLE, "direction": "maximize", "planner": "thompson"},
    "arms": {"candidates": ["A", "007", "NA"], "model": "click_bandit", "objective": "total"},
    "real arms": {"candidates": [1, 2, 3], "model": "gaussian_bandit", "planner": "thompson"},
}


@pytest.fixture
def path(tmp_path):
    study = mb.Study(**KINDS["arms"])
    study.tell("A", 3, count=100)
    study.save(tmp_path / "study.json")
    return tmp_path / "study.json"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_study_suggests_what_an_unbroken_one_does(kind, tmp_path):
    unbroken, resumed = mb.Study(**KINDS[kind], seed=5), mb.Study(**KINDS[kind], seed=5)
    for step in range(3):
        resumed.save(tmp_path / "study.json")
        resumed = mb.Study.load(tmp_path / "study.json")
        trials = unbroken.ask(3)
        assert resumed.ask(3) == trials
        for study in (unbroken, resumed):
            study.tell(trials[:2], [step % 2, 1], failed=[False, step == 1])
    pd.testing.assert_frame_equal(resumed.summary(), unbroken.summary())
    pd.testing.assert_frame_equal(resumed.trials(), unbroken.trials())


@pytest.mark.filterwarnings("ignore:the shipped model")
def test_format_1_still_opens():
    study = mb.Study.load(Path(__file__).parent / "data" / "format_1.json")
    assert study.trials()["state"].tolist() == ["done", "done", "failed", "pending"]
    assert (study.direction, study.budget) == ("minimize", 10)
    assert study.best().params == {"dose": 0.01, "washes": 2, "solvent": "THF"}
    assert study.ask()[0].id == 4


def test_a_truncated_or_newer_file_is_refused_by_name(path):
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match=r"study\.json is not a readable study file"):
        mb.Study.load(path)
    path.write_text(whole)
    edit(path, format=3)
    for act in (mb.Study.load, mb.Study(**KINDS["arms"]).save):
        with pytest.raises(ValueError, match=r"study\.json.*format 3"):
            act(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"offered": [True]},
        {"seed": "x"},
        {"space": {"arm": {"low": 1}}},
        {"trials": {"row": [7], "state": ["done"], "value": [1.0], "count": [1]}},
        {"trials": {"row": [0], "state": ["done"], "value": [None], "count": [1]}},
        {"trials": {"row": [0], "state": ["done"], "value": [5.0], "count": [1]}},
    ],
)
def test_a_damaged_file_is_refused_by_name(path, changes):
    edit(path, **changes)
    with pytest.raises(ValueError, match=r"study\.json"):
        mb.Study.load(path)


def test_opening_a_file_runs_nothing_that_it_names(path):
    code, mark = path.with_name("mine.py"), path.with_name("ran")
    code.write_text(f"open({str(mark)!r}, 'w').close()\nclass Mine: ...\n")
    edit(path, planner={"name": f"{code}:Mine", "settings": {}})
    with pytest.raises(ValueError, match="pass it as planner="):
        mb.Study.load(path)
    assert mb.Study.load(path, planner="greedy").spent == 100
    edit(path, planner=None, model={"source": f"{code}:Mine", "relative": None, "fingerprint": ""})
    with pytest.raises(ValueError, match="model="):
        mb.Study.load(path)
    assert not mark.exists()


def test_a_study_moves_with_its_model_and_notices_another(tmp_path):
    mb.load("click_bandit").save(tmp_path / "old" / "model")
    mb.Study(model=tmp_path / "old" / "model", candidates=["A"]).save(tmp_path / "old" / "study.json")
    new = Path(shutil.move(tmp_path / "old", tmp_path / "new"))
    assert mb.Study.load(new / "study.json").ask()[0].params == {"arm": "A"}
    mb.load("bernoulli_bandit").save(new / "model")
    with pytest.raises(ValueError, match="no longer in"):
        mb.Study.load(new / "study.json")


def test_a_full_disk_leaves_the_last_good_file(path, monkeypatch):
    def fill_up(file, text, **_):
        file.write_bytes(text[:50].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    study, before = mb.Study.load(path), path.read_bytes()
    study.tell("NA", 1, count=10)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fill_up)
        with pytest.raises(OSError, match="No space"):
            study.save(path)
    assert path.read_bytes() == before
    study.save(path)
    assert mb.Study.load(path).spent == 110


def test_a_fresh_study_replaces_results_only_when_asked(path):
    fresh = mb.Study(**KINDS["arms"])
    with pytest.raises(ValueError, match="would lose"):
        fresh.save(path)
    fresh.save(path, overwrite=True)
    assert mb.Study.load(path).spent == 0
