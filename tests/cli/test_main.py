import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from metabelief.cli import arguments, plan, train
from metabelief.cli.main import COMMANDS

TINY = "steps=2 network.width=8 network.depth=1"


@pytest.mark.parametrize(
    "text", ["a,b", "x=1 [2]", "résumé 中", "${HOME}", "a$ b", "007", "1e3", "it's", "b\\", "true"]
)
def test_paths_and_column_names_arrive_as_typed(text):
    settings = arguments.parse(
        train.Settings, [f"out={text}", f"data.reward={text}", "data.action=base, ligand"]
    )
    assert (settings.out, settings.data.reward) == (Path(text), text)
    assert settings.data.action == ["base", "ligand"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "Did you mean 'train'"),
        ("train prior=bernoulli_bandit minuts=1", "Did you mean 'minutes'"),
        ("train prior=bernoulli_bandit +minuts=1", "Did you mean 'minutes'"),
        ("train prior=bernoulli_bandit lr=abc", "lr=abc"),
        ("train prior=bernoulli_bandit steps=0", "steps=0"),
        ("train prior=bernoulli_bandit steps=1,2", "add --multirun"),
        ("train prior=bernoulli_bandit network.wdth=8", "Did you mean 'width'"),
        ("train prior=bernoulli_bandit logger=wnadb", "Did you mean 'wandb'"),
        ("train prior=bernoulli_bandit logger.projct=x", "unknown logger setting"),
        ("train prior=bernoulli_bandit --steps 5", "key=value"),
        ("train prior.actions=3", "needs prior=NAME"),
        ("train", "give either prior"),
        ("generate", "prior= is required"),
        ("generate prior=bernoulli_bandit out=logs.txt", ".csv or .parquet"),
        ("generate prior=bernoulli_bandit tasks=1000000 horizon=1000000", "past the limit"),
        ("compare model=nowhere", "unknown model"),
        ("compare model=click_bandit behaviour=random", "behaviour must be mixed or"),
        ("train -m prior=bernoulli_bandit steps=1,0", "steps=0"),
        ("train -m prior=bernoulli_bandit lr=interval(0,1)", "cannot be swept"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(cli, tmp_path, line, cause):
    with pytest.raises(ValueError, match=cause):
        cli(line)
    assert not list(tmp_path.iterdir())


def test_an_error_is_one_line_and_a_non_zero_exit():
    done = subprocess.run(
        [sys.executable, "-m", "metabelief", "train", "stps=1"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_help_and_list_do_not_import_torch():
    script = f"""
import sys
from metabelief.cli.main import run
for line in [["--help"], ["--version"], ["list"], *([name, "--help"] for name in {COMMANDS})]:
    run(line)
assert "torch" not in sys.modules
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(printed.count(f"metabelief {name}") >= 3 for name in COMMANDS)  # usage, and two examples
    assert "hierarchical_bandit_causal" in printed


def test_generate_writes_the_same_rows_in_both_formats_and_keeps_other_files(cli):
    for suffix in ("csv", "parquet", "csv"):
        cli(f"generate prior=hierarchical_mdp tasks=3 horizon=4 out=logs.{suffix}")
    assert pd.read_csv("logs.csv").astype(str).equals(pd.read_parquet("logs.parquet").astype(str))
    with pytest.raises(ValueError, match="exists, with other content"):
        cli("generate prior=hierarchical_mdp tasks=5 horizon=4 out=logs.csv")
    assert len(pd.read_csv("logs.csv")) == 12


def test_a_prior_of_ones_own_trains_compares_and_plans(cli, root, tmp_path):
    (tmp_path / "mine.py").write_text((root / "data_gen" / "custom_prior.py").read_text())
    prior = "prior=mine.py:DoseResponse prior.doses=4"
    cli(f"train {prior} {TINY} out=model")
    assert "coverage" in cli(f"compare {prior} model=model tasks=4 lengths=[3] horizon=3 out=compare").lower()
    cli(f"plan {prior} model=model planner=greedy tasks=4 horizon=3 out=plan")
    assert len(pd.read_csv("plan/steps.csv")) == 12
    assert "loss" in pd.read_csv(next(tmp_path.glob("model/logs/*/metrics.csv")))
    cli("plan config=plan/config.yaml horizon=5 out=again")
    assert len(pd.read_csv("again/steps.csv")) == 20
    assert {path.name for path in tmp_path.iterdir()} <= {
        "mine.py",
        "model",
        "compare",
        "plan",
        "again",
        "__pycache__",
    }


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_a_sweep_gives_each_job_a_folder_and_one_report(cli, tmp_path, launcher):
    line = "plan --multirun prior=bernoulli_bandit belief=exact planner=random tasks=5 horizon=2,3 out=a,b"
    cli(f"{line} hydra/launcher={launcher}")
    table = pd.read_csv("a,b/sweep.csv")
    assert table["horizon"].tolist() == [2, 3]
    assert table["return_mean"][1] == pytest.approx(
        json.loads(Path("a,b/1/metrics.json").read_text())["return_mean"]
    )
    assert "data:image/png" in Path("a,b/report.html").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["a,b"]


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("greedy,007", ["greedy", "007"]),
        ("choice(greedy,thompson)", ["greedy", "thompson"]),
        ("sort(thompson, greedy)", ["greedy", "thompson"]),
        ("'a,b.py:C','d (1).py:E'", ["a,b.py:C", "d (1).py:E"]),
        ("glob(gree*)", ["greedy"]),
        ("old(2).py:Mine", ["old(2).py:Mine"]),
    ],
)
def test_each_way_to_write_a_sweep_gives_its_names(value, names):
    [override] = arguments.translate(plan.Settings, [f"planner={value}"], sweeping=True)
    assert arguments.alternatives(override.partition("=")[2]) == [f"'{name}'" for name in names]


def test_a_job_that_dies_is_an_error_that_names_its_log(cli, tmp_path):
    # submitit waits 15 seconds for a result that is missing, and none for one that reports a failure.
    (tmp_path / "dies.py").write_text(
        "import submitit\nraise submitit.core.utils.UncompletedJobError('killed')"
    )
    with pytest.raises(ValueError, match=r"a job died.*\.submitit"):
        cli("plan -m prior=dies.py:Prior hydra/launcher=submitit_local")


def test_a_console_without_a_letter_prints_its_code(tmp_path):
    line = [
        sys.executable,
        "-m",
        "metabelief",
        "generate",
        "prior=bernoulli_bandit",
        "tasks=1",
        "out=標題.csv",
    ]
    done = subprocess.run(
        line, cwd=tmp_path, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, rb"\u6a19\u984c.csv")


def test_a_sweep_sets_a_model_beside_exact_bayes(cli):
    cli(
        "plan --multirun model=bernoulli_bandit belief=learned,exact planner=greedy tasks=5 horizon=2 out=both"
    )
    table = pd.read_csv("both/sweep.csv")
    assert table["belief"].tolist() == ["learned", "exact"]
    assert table["expected_regret_mean"].notna().all()


def test_a_command_never_overwrites_what_it_did_not_write(cli):
    cli(f"train prior=bernoulli_bandit {TINY} out=model")
    kept = Path("model/metrics.json").read_text()
    Path("config.yaml").write_text("mine: 1")
    for out, cause in (("model", "did not write"), (".", "did not write"), ("config.yaml/x", "is a file")):
        with pytest.raises(ValueError, match=cause):
            cli(f"plan model=model out={out}")
    assert (Path("model/metrics.json").read_text(), Path("config.yaml").read_text()) == (kept, "mine: 1")
