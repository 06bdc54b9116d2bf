"""`metabelief compare`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from metabelief.cli.output import finish
from metabelief.cli.settings import Choice, Command, UserPath


class Settings(Command):
    """Measure a learned belief against exact Bayes, and write a report.

    Example: metabelief compare model=hierarchical_bandit out=runs/compare
    """

    out: UserPath = Field(Path("runs/compare"), description="the output folder")
    model: str | None = Field(
        None, description="a folder that train wrote, or a shipped model; the prior's by default"
    )
    network: Choice | None = Field(None, description="file.py:Class, if the model's network is your own")
    prior: Choice | None = Field(
        None, description="the tasks' prior, a name or file.py:Class; the model's by default"
    )
    reference: Literal["auto", "exact", "particles", "none"] = Field(
        "auto", description="exact, particles or none"
    )
    particles: PositiveInt | None = Field(None, description="their number, for reference=particles")
    tasks: PositiveInt | None = Field(None, description="the number of fresh tasks; up to 256 by default")
    lengths: list[NonNegativeInt] | None = Field(None, description="history lengths, as [0,10,100]")
    behaviour: str = Field(
        "mixed",
        description="mixed, uniform, lopsided, greedy or optimistic; with vector states, mixed or a planner",
    )
    horizon: PositiveInt | None = Field(None, description="steps over which regret is measured")
    device: str = Field("cpu", description="where the network runs: cpu or cuda")


def run(settings: Settings) -> None:
    from metabelief.evaluation.compare import compare
    from metabelief.model.folder import load
    from metabelief.priors.base import prior

    source = prior(settings.prior.name, **settings.prior.settings) if settings.prior else None
    name = settings.model or (source and source.name)
    if not name:
        raise ValueError("model= is required")
    rest = settings.model_dump(
        include={"reference", "particles", "tasks", "lengths", "behaviour", "horizon", "seed"}
    )
    result = compare(
        load(name, device=settings.device, network=settings.network.name if settings.network else None),
        source,
        **rest,
    )
    if settings.reference == "auto" and result.metrics["reference"] == "none":
        print(
            "This prior has no exact belief. If it has a likelihood, reference=particles stands in for one."
        )
    finish(settings, result)
    print(
        "The table has means over history lengths, ± one standard error. The report explains and plots each."
    )
