import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from filelock import FileLock
from lightning.pytorch.utilities import rank_zero_only

import metabelief as mb
from metabelief.training import module
from metabelief.training.trainer import Hardware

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
    step, calls = module.Muon.step, []

    def interrupted(self):
        calls.append(1)
        if len(calls) in (14, 30):  # after the other optimiser has already moved
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(module.Muon, "step", interrupted)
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

def watched(self, batch):
    step(self, batch)
    total = sum(weight.double().sum().item() for weight in self.network.parameters())
    with open(f"rank{self.global_rank}.txt", "a") as log:
        print(hash(tuple(batch[1].rewards.flatten().tolist())), total, file=log)

MetaTraining.training_step = watched

class Spy(BernoulliBandit): ...
"""


def test_two_processes_see_different_tasks_and_keep_the_same_weights(tmp_path, monkeypatch):
    (tmp_path / "spy.py").write_text(SPY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        module.MetaTraining, "training_step", module.MetaTraining.training_step
    )  # to undo the spy
    for name, value in {"SLURM_NTASKS": "1", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    before, cpu = dict(os.environ), {"accelerator": "cpu"}
    model = mb.train("spy.py:Spy", steps=4, trainer="ddp", trainer_settings=cpu, out="model", **SMALL)
    assert os.environ == before
    (tasks, sums), (other_tasks, other_sums) = (
        zip(*map(str.split, (tmp_path / f"rank{rank}.txt").read_text().splitlines()), strict=True)
        for rank in (0, 1)
    )
    assert len({*tasks, *other_tasks}) == 8
    assert sums == other_sums
    assert float(sums[-1]) == sum(weight.double().sum().item() for weight in model.network.parameters())
    assert mb.load(tmp_path / "model").card["recipe"]["processes"] == 2


@pytest.mark.parametrize(("tasks", "rank"), [("2", "1"), ("4", "0")])
def test_one_process_trains_and_saves_whatever_its_slurm_rank(tmp_path, monkeypatch, tasks, rank):
    for name, value in {"SLURM_NTASKS": tasks, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", int(rank))  # as Lightning reads it on import
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another program's")
    mb.train("bernoulli_bandit", steps=2, out=tmp_path, **SMALL)
    assert mb.load(tmp_path).card["recipe"]["processes"] == 1
    assert "loss" in next(tmp_path.glob("logs/*/metrics.csv")).read_text()
    assert rank_zero_only.rank == int(rank)


@pytest.mark.parametrize(
    ("variables", "nodes", "places"),
    [
        ("", 1, [(0, 0), (0, 1)]),
        ("SLURM_NTASKS=2", 1, [(0, 0), (0, 1)]),  # an allocation's shell
        ("SLURM_NTASKS=2 SLURM_PROCID=0 ENVIRONMENT=BATCH", 1, [(0, 0), (0, 1)]),
        ("SLURM_NTASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_STEP_ID=0 ENVIRONMENT=BATCH", 1, [(0, 1)]),
        ("SLURM_NTASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NODEID=1", 2, [(1, 0), (1, 1)]),
        ("WORLD_SIZE=4 LOCAL_RANK=1 GROUP_RANK=1 SLURM_NTASKS=2 SLURM_PROCID=1", 2, [(1, 1)]),
        ("MASTER_ADDR=127.0.0.1 NODE_RANK=1", 2, [(1, 0), (1, 1)]),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", 1, None),
        ("", 2, None),
    ],
)
def test_each_device_gets_one_process_however_the_run_was_launched(monkeypatch, variables, nodes, places):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    hardware = Hardware(devices=2, nodes=nodes)
    if places is None:
        with pytest.raises(ValueError, match="does not fit"):
            hardware._places()
    else:
        assert [(place.node, place.device) for place in hardware._places()] == places


def test_spawned_workers_serve_a_prior_from_a_file(tmp_path, root):
    prior = f"{root / 'data_gen' / 'custom_prior.py'}:DoseResponse"
    mb.train(prior, steps=3, out=tmp_path / "alone", **SMALL)
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        mb.train(prior, steps=3, out=tmp_path / "fed", trainer_settings={"workers": 1}, **SMALL)
    finally:
        multiprocessing.set_start_method(usual, force=True)
    assert weights(tmp_path / "fed") == weights(tmp_path / "alone")


def test_training_leaves_the_callers_settings_and_ignores_their_dtype(tmp_path):
    def settings():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return streams, torch.get_default_dtype(), torch.get_num_threads(), dict(os.environ)

    mb.train("bernoulli_bandit", steps=2, out=tmp_path / "single", **SMALL)
    torch.set_default_dtype(torch.float64)
    try:
        before = settings()
        mb.train("bernoulli_bandit", steps=2, out=tmp_path / "double", **SMALL)
        assert settings() == before
    finally:
        torch.set_default_dtype(torch.float32)
    assert weights(tmp_path / "double") == weights(tmp_path / "single")


WANDB = """
import wandb
import metabelief as mb

small = dict(steps=2, logger="wandb", network_settings=dict(width=8, depth=1))
mb.train("bernoulli_bandit", out="own", **small)
assert wandb.run is None
quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
with wandb.init(dir="callers", settings=quiet) as run:
    mb.train("bernoulli_bandit", **small)
    assert wandb.run is run and run.config["metabelief"]["steps"] == 2
    run.log({"afterwards": 1})
"""


def test_wandb_gets_a_finished_run_of_its_own_or_shares_the_callers(tmp_path):
    variables = {"WANDB_MODE": "offline", "WANDB_PROJECT": "named-outside", "WANDB_ERROR_REPORTING": "false"}
    (tmp_path / "callers").mkdir()
    subprocess.run([sys.executable, "-c", WANDB], cwd=tmp_path, check=True, env=os.environ | variables)
    own, callers = (
        next(tmp_path.glob(f"{name}/wandb/*/*.wandb")).read_bytes() for name in ("own", "callers")
    )
    assert all(word in own for word in (b"loss", b"batch_size", b"named-outside"))
    assert all(word in callers for word in (b"metabelief-loss", b"afterwards"))
