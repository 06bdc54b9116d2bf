"""What a command prints and leaves behind."""

import os
from typing import TYPE_CHECKING, Any

import yaml
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metabelief.cli.settings import Command

if TYPE_CHECKING:
    import pandas as pd

    from metabelief.evaluation.report import Result


def show(frame: "pd.DataFrame") -> None:
    """Print a table. Its cells are never read as markup, and never cut short."""
    from metabelief.evaluation.report import format_cell

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(frame.columns):
        table.add_column(_plain(str(name)), justify="right" if position else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(_plain(format_cell(cell)) for cell in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 1000).print(table)


def _plain(text: str) -> Text:
    return Text("".join(letter if letter.isprintable() else " " for letter in text))


def resolved(settings: Command) -> str:
    """The settings as YAML, which `config=FILE` reads back."""
    return _stamp(settings) + yaml.safe_dump(
        settings.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True
    )


def _stamp(settings: Command) -> str:
    return f"# metabelief {type(settings).__module__.rpartition('.')[2]}\n"


def check_out(settings: Command) -> None:
    """Before any work: refuse an output folder that can't be written, or whose files are not this command's."""
    out, config = settings.out, settings.out / "config.yaml"
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(
            f"cannot write to {out}: {nearest} is {'read-only' if nearest.is_dir() else 'a file'}"
        )
    ours = config.is_file() and config.read_bytes().startswith(_stamp(settings).strip().encode())
    taken = [name for name in ("config.yaml", "metrics.json", "report.html") if (out / name).exists()]
    if taken and not ours:
        raise ValueError(f"{out} has a {taken[0]} that this command did not write: choose another `out`")


def finish(settings: Command, result: "Result") -> None:
    from metabelief.evaluation.report import write_together

    write_together(settings.out, result.files() | {"config.yaml": resolved(settings)})
    if result.report.verdict:
        print(_plain(result.report.verdict).plain)
    show(result.summary)
    print(f"Report: {settings.out / 'report.html'}")
    log(settings, result.metrics)


def log(settings: Command, metrics: dict[str, Any]) -> None:
    if settings.logger.name == "wandb":
        from metabelief.core.runtime.tracking import wandb_run

        config = settings.model_dump(mode="json")
        with wandb_run(settings.out, config, **settings.logger.settings) as (run, _):
            run.log({name: value for name, value in metrics.items() if isinstance(value, int | float)})
