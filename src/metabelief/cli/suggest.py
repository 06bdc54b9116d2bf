"""`metabelief suggest`: the results so far go in, and the next batch comes out."""

from typing import Literal

from pydantic import Field, PositiveInt

from metabelief.cli.settings import Choice, Command, Data, UserPath

_SHOWN = 15  # rows of a table that are printed


class Columns(Data):
    """The history's columns."""

    sd: str | None = Field(None, description="with data.count, the standard deviation of a row's pulls")
    time: str | None = Field(None, description="the date or period; by default, a column that looks like one")


class Settings(Command):
    """Suggest the next trials, or how to split the next batch of traffic, from the results so far.

    It writes next.csv, in the history's own columns, and summary.csv. In the history, a blank result is
    pending and `failed` is failed. A model trained on logs remembers its columns; a shipped one needs data.*.

    Example: metabelief suggest model=runs/model history=so_far.csv budget=20 batch=4 out=runs/next
    """

    out: UserPath = Field(UserPath("runs/suggest"), description="the output folder")
    model: str | None = Field(
        None,
        description="a folder that train wrote, or a shipped model; by default, the one that suits the history",
    )
    history: UserPath | None = Field(None, description="a table of the results so far, if there are any")
    candidates: UserPath | None = Field(
        None,
        description="a table of the actions to choose from; by default, those of training or the history",
    )
    context: UserPath | None = Field(
        None, description="for a model trained with data.context: today's, as a table of one row"
    )
    objective: Literal["best", "total"] = Field(
        "best", description="best: find the best action; total: earn the most on the way"
    )
    budget: PositiveInt | None = Field(None, description="all pulls, those in the history included")
    bounds: list[float | None] | None = Field(None, description="of one outcome, such as [0,100] or [0,null]")
    batch: PositiveInt | None = Field(None, description="trials (default 1); with counts, the pulls to split")
    minimum_share: float = Field(0.0, ge=0, le=1, description="the least share of a batch that an arm gets")
    repeat: bool | None = Field(None, description="whether a candidate may be tried again")
    planner: Choice | None = Field(None, description="a planner, in place of the one that suits the problem")
    data: Columns = Field(Columns.model_validate({}), description="the history's columns")


def run(settings: Settings) -> None:
    from metabelief.cli.output import log, resolved, show
    from metabelief.core.sheets import to_csv
    from metabelief.evaluation.report import write_together
    from metabelief.planners.base import planner
    from metabelief.study.campaign import Campaign

    chosen = settings.planner
    campaign = Campaign(
        settings.model,
        settings.history,
        settings.candidates,
        settings.data.model_dump(exclude_none=True),
        settings.context,
        objective=settings.objective,
        budget=settings.budget,
        bounds=settings.bounds,
        repeat=settings.repeat,
        planner=chosen and planner(chosen.name, **chosen.settings),
        seed=settings.seed,
    )
    for given in filter(None, (settings.history, settings.candidates, settings.context)):
        for name in ("next.csv", "summary.csv"):
            if (settings.out / name).exists() and given.samefile(settings.out / name):
                raise ValueError(f"{given} would be overwritten: move it, or choose another `out`")
    description, summary, (best, loss) = campaign.describe(), campaign.summary(), campaign.verdict()
    batch, note = campaign.next(settings.batch, settings.minimum_share)
    files = {"next.csv": to_csv(batch), "summary.csv": to_csv(summary), "config.yaml": resolved(settings)}
    with campaign.keeping(settings.out / "next.csv") as kept:
        write_together(settings.out, files)
    print(description, end="\n\n")
    for frame, name in ((summary, "summary.csv"), (campaign.readable(batch), "next.csv")):
        if len(frame):
            show(frame.head(_SHOWN))
        if len(frame) > _SHOWN:
            print(f"... and {len(frame) - _SHOWN:,} more in {name}")
        print(f"\n{best}\n\n{note}" if name == "summary.csv" else "")
    if kept:
        print(f"The earlier next.csv may hold results, and is kept as {kept}")
    print(f"Written: {settings.out / 'next.csv'} and {settings.out / 'summary.csv'}")
    log(settings, {"expected_loss": loss})
