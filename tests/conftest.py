import os
import shlex
from pathlib import Path

import pytest

# Tests run side by side, one a core. Set before torch loads, and inherited by subprocesses.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[1]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives what it printed."""
    from metabelief.cli.main import run

    monkeypatch.chdir(tmp_path)

    def call(line):
        run(shlex.split(line))
        return capsys.readouterr().out

    return call
