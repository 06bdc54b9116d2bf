"""Build the wheel, install it alone in an empty folder, and run every command from there."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = [
    "--version",
    "list",
    "generate prior=hierarchical_bandit tasks=20 horizon=20 out=logs.csv",
    "train prior=hierarchical_bandit steps=5 out=model",
    "compare model=model tasks=8 lengths=[0,10] horizon=5 out=compare",
    "plan prior=hierarchical_mdp planner=thompson horizon=5 tasks=4 out=plan",
    "suggest model=click_bandit history=so_far.csv data.arm=arm data.reward=clicks data.count=views "
    "data.direction=maximize batch=1000 out=next",
]
LOAD_ALL = """
import metabelief as mb, os
from metabelief.core import catalog
assert mb.__file__.startswith(os.getcwd()), mb.__file__
for name in catalog.shipped_models():
    mb.load(name).belief()
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        source, site = folder / "source", folder / "site"
        subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
        install = ["pip", "install", "--quiet", "--no-deps", "--target", site, f"git+{source.as_uri()}"]
        subprocess.run([sys.executable, "-m", *install], check=True)

        homes = {"src/metabelief": "", "configs": "configs", "checkpoints": "checkpoints"}
        missing = [
            file.relative_to(source)
            for origin, home in homes.items()
            for file in (source / origin).rglob("*")
            if file.is_file()
            and not (site / "metabelief" / home / file.relative_to(source / origin)).exists()
        ]
        if missing:
            sys.exit(f"not in the wheel: {', '.join(map(str, missing))}")
        shutil.rmtree(source)

        (folder / "so_far.csv").write_text("arm,clicks,views\nA,31,2400\nB,45,2350\n")
        outside = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
        subprocess.run([sys.executable, "-c", LOAD_ALL], **outside)
        for command in COMMANDS:
            subprocess.run(
                [site / "bin" / "metabelief", *command.split()], stdout=subprocess.DEVNULL, **outside
            )
    print("The wheel holds every file, and every command runs from it.")


if __name__ == "__main__":
    main()
