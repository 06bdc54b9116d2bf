"""`metabelief generate`."""

from pathlib import Path

from pydantic import Field, PositiveInt

from metabelief.cli.settings import Choice, Command, UserPath


class Settings(Command):
    """Write histories drawn from a prior, as CSV or Parquet.

    Example: metabelief generate prior=hierarchical_bandit tasks=100 horizon=50 out=logs.csv
    """

    prior: Choice = Field(description="a built-in name or file.py:Class; prior.KEY=VALUE changes a setting")
    tasks: PositiveInt = Field(100, description="the number of tasks")
    horizon: PositiveInt = Field(100, description="steps in each task")
    behaviour: str = Field("mixed", description="mixed, uniform, lopsided, greedy or optimistic")
    out: UserPath = Field(Path("logs.csv"), description="a .csv or .parquet file")
    overwrite: bool = Field(False, description="replace the file if it exists with other content")


def run(settings: Settings) -> None:
    from metabelief.core.sheets import check_suffix, write_table
    from metabelief.histories.table import generate
    from metabelief.priors.base import prior

    check_suffix(settings.out)
    source = prior(settings.prior.name, **settings.prior.settings)
    sizes = {"tasks": settings.tasks, "horizon": settings.horizon}
    frame = generate(source, **sizes, behaviour=settings.behaviour, seed=settings.seed)
    write_table(frame, settings.out, overwrite=settings.overwrite)
    print(f"Wrote {len(frame):,} rows of {settings.tasks:,} tasks to {settings.out}")
