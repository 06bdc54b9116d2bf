"""The examples in the docs run: each page's blocks in order, in an empty folder."""

import inspect
import operator
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import metabelief as mb

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


# A tutorial's commands take minutes, so they run at a token size.
TOKEN_SIZES = {
    r"steps=\d+": "steps=2",
    "data.time=date": "data.time=date steps=2",
    r"tasks=\d+": "tasks=2",
    "planner=auto": "planner=thompson horizon=2",
}


def blocks(page):
    return re.findall(
        r"^```(python|console)( \S+)?\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data_gen", tmp_path / "data_gen")
    names = {"__name__": "__main__"}
    for language, file, text in blocks(page):
        for full, token in TOKEN_SIZES.items() if page.parent.name == "tutorials" else ():
            text = re.sub(full, token, text)
        if file:  # a block headed "python mine.py" is a file for later commands
            Path(file.strip()).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        for line in text.replace("\\\n", " ").splitlines() if language == "console" else ():
            program, *words = shlex.split(line.removeprefix("$ "), comments=True) or [""]
            if program == "metabelief":
                assert cli(shlex.join(words))
            elif program == "python":
                monkeypatch.setattr(sys, "argv", words)
                runpy.run_path(words[0], run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)",
        re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL),
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name_with_its_signature():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    listed = "".join(re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    for line in filter(None, listed.replace("\n    ", " ").splitlines()):
        name = line.split("(")[0]
        found = operator.attrgetter(name)(mb)
        arguments = inspect.signature(found.__init__ if inspect.isclass(found) else found).parameters.values()
        plain = [each.replace(annotation=each.empty) for each in arguments if each.name != "self"]
        assert line == f"{name}{inspect.Signature(plain)}"
    assert [name for name in mb.__all__ if not re.search(rf"(`|^){name}\b", page, re.MULTILINE)] == []
