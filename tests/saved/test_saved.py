"""Models and studies that earlier releases saved open whole, and give the answers that they gave then.

The files of format_1/ were written by release 0.1, and must never be written again. Each model is tiny, and has
random noise added to its weights so that every one of them bears on the answers.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metabelief as mb

FOLDER = Path(__file__).parent / "format_1"
MODELS, STUDIES = (json.loads((FOLDER / f"{kind}.json").read_text()) for kind in ("models", "studies"))


def check_model(model, saved):
    prediction = model.belief(**saved["sizes"]).update(**saved["update"]).predict(**saved["predict"])
    for outcome, statistics in saved["answer"].items():
        for name, expected in statistics.items():
            found = getattr(getattr(prediction, outcome), name)
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6, err_msg=f"{outcome}.{name}")


def check_study(study, saved, tolerance):
    """`tolerance` is how far a mean may move, as a share of the width that its interval had."""
    for setting in ("direction", "objective", "budget"):
        assert getattr(study, setting) == saved[setting]
    trials = study.trials().reset_index()[list(saved["trials"])]
    assert trials.astype(object).where(pd.notna(trials), None).to_dict("list") == saved["trials"]
    assert study.best().params == saved["best"]
    assert (abs(study.summary()["mean"] - saved["mean"]) < tolerance * np.array(saved["width"])).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_answers_and_again_once_saved_anew(name, tmp_path):
    model = mb.load(FOLDER / name)
    check_model(model, MODELS[name])
    model.save(tmp_path)
    check_model(mb.load(tmp_path), MODELS[name])


@pytest.mark.filterwarnings("ignore:the shipped model")
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_keeps_its_trials_and_answers_and_goes_on(name, tmp_path):
    path = FOLDER / "studies" / f"{name}.json"
    shipped = json.loads(path.read_text())["model"]["relative"] is None
    tolerance = 0.5 if shipped else 1e-3  # a shipped model may improve, within what it then thought plausible
    study = mb.Study.load(path)
    check_study(study, STUDIES[name], tolerance)
    study.save(tmp_path / "study.json")
    again = mb.Study.load(tmp_path / "study.json")
    check_study(again, STUDIES[name], tolerance)
    assert again.ask() == study.ask()
