import json
import shutil

import pytest
import torch

import metabelief as mb


@pytest.fixture
def folder(tmp_path, root):
    return shutil.copytree(root / "tests" / "model" / "format_1", tmp_path / "model")


def edit(folder, change):
    card = json.loads((folder / "model.json").read_text())
    change(card)
    (folder / "model.json").write_text(json.dumps(card))


def answer(model):
    return model.belief().update(action=[0, 0, 1], reward=[1, 1, 0]).predict(action=[0, 1, 2]).reward.mean


def test_a_model_of_format_1_gives_what_it_gave_when_saved(folder):
    expected = json.loads((folder / "answer.json").read_text())
    assert answer(mb.load(folder)).tolist() == pytest.approx(expected, abs=1e-5)


def test_saving_over_a_model_leaves_just_the_new_one(folder):
    shipped = mb.load("click_bandit")
    shipped.save(folder)
    assert torch.equal(answer(mb.load(folder)), answer(shipped))
    assert len(list(folder.glob("*.safetensors"))) == 1


def test_a_save_that_fails_half_way_leaves_the_old_model(folder, monkeypatch):
    before = answer(mb.load(folder))

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("metabelief.model.format.write_json", full)
    with pytest.raises(OSError, match="No space"):
        mb.load("click_bandit").save(folder)
    assert torch.equal(answer(mb.load(folder)), before)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda folder: (folder / "model.json").write_text('{"format": 1, "pri'),
            "not a readable model card",
        ),
        (lambda folder: (folder / "model.json").unlink(), "is not a model"),
        (lambda folder: next(folder.glob("*.safetensors")).write_bytes(b"\0" * 99), "truncated or altered"),
        (lambda folder: next(folder.glob("*.safetensors")).unlink(), "damaged.*No such file"),
        (lambda folder: edit(folder, lambda card: card.update(format=99)), "format 99, newer"),
        (lambda folder: edit(folder, lambda card: card.pop("space")), "lacks 'space'"),
        (lambda folder: edit(folder, lambda card: card["network"]["settings"].update(width=12)), "damaged"),
        (
            lambda folder: edit(folder, lambda card: card.update(weights="../other")),
            "not the name of a weights",
        ),
    ],
)
def test_damage_is_named(folder, damage, cause):
    damage(folder)
    with pytest.raises(ValueError, match=cause):
        mb.load(folder)


@pytest.mark.parametrize("part", ["network", "prior"])
def test_nothing_that_a_folder_names_is_run(folder, part):
    (folder / "code.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nclass Named: ...")
    edit(folder, lambda card: card[part].update(name=f"{folder}/code.py:Named"))
    for use in (mb.compare, lambda folder: mb.plan(model=folder)):
        with pytest.raises(ValueError, match="Named"):
            use(folder)
    assert not (folder / "ran").exists()


def test_a_setting_added_to_a_config_later_leaves_a_saved_model_as_it_was(tmp_path):
    settings = {"plain": False, "heads": 1, "layers": 0, "rows": 8}  # its config says plain: true
    mb.train("gp_rbf_1d", steps=1, batch_size=2, network_settings=settings, progress=False).save(tmp_path)
    edit(tmp_path, lambda card: card["network"]["settings"].pop("plain"))
    assert not mb.load(tmp_path).network.plain
