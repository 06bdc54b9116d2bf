"""What a command prints and leaves behind."""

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
    return yaml.safe_dump(
        settings.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True
    )


def finish(settings: Command, result: "Result") -> None:
    from metabelief.evaluation.report import write_together

    write_together(settings.out, result.files() | {"config.yaml": resolved(settings)})
    show(result.summary)
    print(f"Report: {settings.out / 'report.html'}")
    log(settings, result.metrics)


def log(settings: Command, metrics: dict[str, Any]) -> None:
    if settings.logger.name == "wandb":
        from metabelief.core.tracking import start_wandb

        with start_wandb(settings.out, **settings.logger.settings) as run:
            run.config.update(settings.model_dump(mode="json"))
            run.log({name: value for name, value in metrics.items() if isinstance(value, int | float)})
