"""`metabelief train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat, PositiveInt

from metabelief.cli.output import resolved
from metabelief.cli.settings import Choice, Command, Data, UserPath
from metabelief.core import catalog

if TYPE_CHECKING:
    from metabelief.priors.base import Prior


class Settings(Command):
    """Meta-train a model on a prior, or on a log of past tasks.

    Run the same command again to resume.

    Example: metabelief train prior=hierarchical_bandit minutes=1 out=runs/bandit
    Example: metabelief train data.path=tests.csv data.task=test data.arm=arm data.reward=clicks data.count=views
    """

    out: UserPath = Field(Path("runs/model"), description="the model's folder")
    prior: Choice | None = Field(
        None, description="a built-in name or file.py:Class; prior.KEY=VALUE changes a setting"
    )
    data: Data = Data()
    minutes: PositiveFloat | None = Field(
        None, description="how long to train; two minutes unless steps is given"
    )
    steps: PositiveInt | None = Field(None, description="how many steps to train; unlike minutes, repeatable")
    network: Choice = Field(
        Choice(name="auto"), description="a built-in name or file.py:Class; network.width=128 sets a size"
    )
    init: str | None = Field(None, description="a model to start from")
    batch_size: PositiveInt | None = Field(None, description="tasks a step; the network has a default")
    lr: PositiveFloat | None = Field(None, description="the peak learning rate; the network has a default")
    trainer: Choice = Field(
        Choice(name="cpu"), description="cpu, gpu or ddp; trainer.devices=4 sets a number"
    )
    overwrite: bool = Field(False, description="replace a model in `out` that has another recipe")


def run(settings: Settings) -> None:
    source = _prior(settings)

    from metabelief.evaluation.report import metrics_json, write_together
    from metabelief.training.run import train

    chosen: dict[str, Any] = settings.model_dump(
        include={"minutes", "steps", "init", "batch_size", "lr"}, exclude_none=True
    )
    if settings.network.name != "auto":
        chosen["network"] = settings.network.name
    model = train(
        source,
        **chosen,
        network_settings=settings.network.settings,
        out=settings.out,
        seed=settings.seed,
        trainer=settings.trainer.name,
        trainer_settings=settings.trainer.settings,
        logger=settings.logger.name,
        logger_settings=settings.logger.settings,
        overwrite=settings.overwrite,
    )
    if catalog.build("trainer", settings.trainer.name, **settings.trainer.settings).leads:
        scores = model.card["scores"]
        write_together(
            settings.out, {"metrics.json": metrics_json(scores), "config.yaml": resolved(settings)}
        )
        print(f"Model: {settings.out}")


def _prior(settings: Settings) -> "Prior":
    data = settings.data
    if settings.prior and data == Data():
        from metabelief.priors.base import prior

        return prior(settings.prior.name, **settings.prior.settings)
    if settings.prior or data.path is None:
        raise ValueError("give either prior=NAME, or data.path=FILE with its data.* columns")
    from metabelief.logs.prior import prior_from_logs

    source = prior_from_logs(
        data.path, **data.model_dump(exclude={"path"}, exclude_none=True), seed=settings.seed
    )
    print(source.description)
    return source
