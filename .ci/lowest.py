"""Run the tests with the lowest version of every dependency that pyproject.toml allows.

    python .ci/lowest.py [--pinned-torch] [pytest's arguments]

The lowest torch on Linux comes with gigabytes of CUDA libraries; --pinned-torch takes that of constraints.txt.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / ".venv-lowest"
EXTRAS = ("botorch", "optuna", "slurm")
TEST_TOOLS = ("hypothesis", "pytest", "pytest-xdist", "scikit-learn")


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--pinned-torch", action="store_true")
    options, for_pytest = parser.parse_known_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + [
        one for extra in EXTRAS for one in project["optional-dependencies"][extra]
    ]
    pins = [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in declared]
    if options.pinned_torch:
        pins = [pin for pin in pins if not pin.startswith("torch==")] + ["-c", "constraints.txt"]
    venv.create(FOLDER, with_pip=True)
    python = FOLDER / ("Scripts" if os.name == "nt" else "bin") / "python"
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "-e", ".", *pins, *TEST_TOOLS]
    subprocess.run(install, cwd=ROOT, check=True)
    return subprocess.run([python, "-m", "pytest", *for_pytest], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
