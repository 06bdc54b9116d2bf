import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock

import metabelief as mb
from metabelief.training import module

SMALL = {"network_settings": {"width": 16, "depth": 1, "components": 8, "arms": 6}, "progress": False}
COMMAND = [
    sys.executable,
    "-m",
    "metabelief",
    "train",
    "network.width=16",
    "network.depth=1",
    "network.components=8",
]


def weights(folder):
    [file] = folder.glob("*.safetensors")
    return file.read_bytes()


def test_a_short_run_learns_what_arms_share():
    rows = {"action": [0, 1, 2], "reward": [17, 19, 16], "count": 20}
    learned = mb.train("hierarchical_bandit", steps=200, **SMALL).belief().update(**rows).predict(action=4)
    exact = mb.prior("hierarchical_bandit").exact_belief().update(**rows).predict(action=4)
    assert exact.reward.mean > 0.8
    assert learned.reward.mean.item() == pytest.approx(exact.reward.mean.item(), abs=0.04)


def test_training_never_asks_for_an_exact_belief(monkeypatch):
    prior = mb.prior("hierarchical_mdp")
    monkeypatch.setattr(type(prior), "_exact", lambda *_: pytest.fail("the exact posterior was consulted"))
    assert mb.train(prior, steps=2, **SMALL).card["scores"]["steps"] == 2


def test_a_run_broken_in_mid_step_resumes_to_the_same_weights(tmp_path, monkeypatch):
    mb.train("hierarchical_bandit", steps=40, out=tmp_path / "whole", **SMALL)
    monkeypatch.setattr(module, "_SAVE_EVERY", 0)
    step, calls = torch.optim.Muon.step, []

    def interrupted(self):
        calls.append(1)
        if len(calls) in (14, 30):  # after the other optimiser has already moved
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(torch.optim.Muon, "step", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            mb.train("hierarchical_bandit", steps=40, out=tmp_path / "broken", **SMALL)
    mb.train("hierarchical_bandit", steps=40, out=tmp_path / "broken", **SMALL)
    assert len(calls) == 42  # only the two broken steps were repeated
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_sigterm_exits_non_zero_and_leaves_no_model(tmp_path):
    process = subprocess.Popen(
        [*COMMAND, "prior=bernoulli_bandit", "minutes=5", f"out={tmp_path}"], stderr=subprocess.PIPE
    )
    deadline = time.monotonic() + 120
    while not (tmp_path / "logs").exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    assert b"the same command resumes" in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert not (tmp_path / "model.json").exists()


def test_a_finished_model_is_kept_unless_overwrite_is_asked(tmp_path):
    mb.train("bernoulli_bandit", steps=2, out=tmp_path, **SMALL)
    first, written = weights(tmp_path), (tmp_path / "model.json").stat().st_mtime_ns
    mb.train("bernoulli_bandit", steps=2, out=tmp_path, **SMALL)
    with pytest.raises(ValueError, match=r"different recipe \(steps\)"):
        mb.train("bernoulli_bandit", steps=3, out=tmp_path, **SMALL)
    with pytest.raises(ValueError, match=r"different recipe \(prior\)"):
        mb.train(mb.prior("bernoulli_bandit", alpha=2), steps=2, out=tmp_path, **SMALL)
    assert (tmp_path / "model.json").stat().st_mtime_ns == written
    mb.train("bernoulli_bandit", steps=3, out=tmp_path, overwrite=True, **SMALL)
    assert weights(tmp_path) != first


def test_divergence_and_a_second_run_leave_the_last_good_model(tmp_path):
    mb.train("gaussian_bandit", steps=2, out=tmp_path, **SMALL)
    good = weights(tmp_path)
    with pytest.raises(ValueError, match="diverged"):
        mb.train("gaussian_bandit", steps=60, lr=1e30, out=tmp_path, overwrite=True, **SMALL)
    with FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another run is training"):
        mb.train("gaussian_bandit", steps=3, out=tmp_path, overwrite=True, **SMALL)
    assert weights(tmp_path) == good


def test_an_unwritable_folder_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="cannot write to"):
        mb.train("bernoulli_bandit", minutes=60, out=tmp_path / "file" / "model", **SMALL)


SPY = """
import os, pathlib
from metabelief.priors.bandits import BernoulliBandit
from metabelief.training.module import MetaTraining

step = MetaTraining.training_step

def watched(self, lesson):
    step(self, lesson)
    total = sum(weight.double().sum().item() for weight in self.network.parameters())
    with open(f"rank{self.global_rank}.txt", "a") as log:
        print(hash(tuple(lesson[1].pays.flatten().tolist())), total, file=log)

MetaTraining.training_step = watched

class Spy(BernoulliBandit): ...
"""


def test_two_processes_see_different_tasks_and_keep_the_same_weights(tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    arguments = ["prior=spy.py:Spy", "steps=4", "trainer=ddp", "trainer.accelerator=cpu", "out=model"]
    subprocess.run([*COMMAND, *arguments], cwd=tmp_path, check=True, timeout=200)
    (tasks, sums), (other_tasks, other_sums) = (
        zip(*map(str.split, (tmp_path / f"rank{rank}.txt").read_text().splitlines()), strict=True)
        for rank in (0, 1)
    )
    assert len({*tasks, *other_tasks}) == 8
    assert sums == other_sums
    assert mb.load(tmp_path / "model").card["recipe"]["processes"] == 2


def test_wandb_logs_offline_when_asked(tmp_path):
    arguments = ["prior=bernoulli_bandit", "steps=2", "logger=wandb", "out=model"]
    subprocess.run(
        [*COMMAND, *arguments], cwd=tmp_path, check=True, env=os.environ | {"WANDB_MODE": "offline"}
    )
    [log] = tmp_path.glob("model/wandb/offline-run-*/*.wandb")
    assert b"loss" in log.read_bytes()
    assert json.loads((tmp_path / "model" / "metrics.json").read_text())["steps"] == 2
