"""`metabelief plan`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveInt

from metabelief.cli.output import finish
from metabelief.cli.settings import Choice, Command, Data, UserPath

if TYPE_CHECKING:
    from metabelief.evaluation.report import Result

_SIMULATION_ONLY = ("prior", "domain", "belief", "particles", "device", "horizon", "discount", "episode")


class Settings(Command):
    """Run a planner on tasks from a prior, on a published domain, or on held-out tasks from logs.

    Example: metabelief plan prior=hierarchical_bandit belief=learned planner=thompson horizon=100 tasks=1000
    """

    out: UserPath = Field(Path("runs/plan"), description="the output folder")
    prior: Choice | None = Field(None, description="where tasks come from: a built-in name or file.py:Class")
    domain: Choice | None = Field(
        None, description="instead of a prior, a fixed MDP, as in `metabelief list`"
    )
    belief: Literal["learned", "exact", "particles"] | None = Field(
        None, description="learned, exact or particles; by default learned where there is a model"
    )
    model: str | None = Field(None, description="a folder that train wrote, or a shipped model")
    network: Choice | None = Field(None, description="file.py:Class, if the model's network is your own")
    particles: PositiveInt | None = Field(None, description="how many, with belief=particles")
    device: str | None = Field(None, description="where the model runs: cpu or cuda")
    planner: Choice = Field(Choice(name="auto"), description="a built-in name or file.py:Class")
    horizon: PositiveInt | None = Field(None, description="steps in a task; by default the prior's")
    discount: Annotated[float, Field(ge=0, le=1)] | None = Field(None, description="by default the prior's")
    episode: PositiveInt | None = Field(None, description="steps after which the state returns to the start")
    objective: Literal["total", "best", "learn"] | None = Field(None, description="total, best or learn")
    tasks: PositiveInt | None = Field(
        None, description="tasks to play: by default 200, or 10 runs of a domain"
    )
    data: Data = Field(Data.model_validate({}), description="logs to replay")
    budget: PositiveInt | None = Field(None, description="in a replay, the pulls or trials of each task")
    batch: PositiveInt | None = Field(None, description="pulls or trials that are chosen at once")


def run(settings: Settings) -> None:
    result = _replay(settings, settings.data.path) if settings.data.path else _simulate(settings)
    if settings.data.path:
        print(result.metrics["about"].removesuffix(result.report.verdict).strip())
    finish(settings, result)


def _given(settings: Settings, *names: str) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in names if getattr(settings, name) is not None}


def _simulate(settings: Settings) -> "Result":
    from metabelief.evaluation.plan import plan
    from metabelief.planners.base import planner
    from metabelief.priors.base import prior
    from metabelief.priors.domains import domain

    if settings.data.model_dump(exclude_none=True) or settings.budget:
        raise ValueError(
            "budget and the data.* columns are for a replay, which needs data.path; else set horizon"
        )
    options = _given(settings, *_SIMULATION_ONLY, "model", "objective", "tasks", "seed")
    options["network"] = settings.network.name if settings.network else None
    for name, make in {"prior": prior, "domain": domain}.items():
        if name in options:
            options[name] = make(options[name].name, **options[name].settings)
    if settings.batch:
        options["block"] = settings.batch
    return plan(planner=planner(settings.planner.name, **settings.planner.settings), **options)


def _replay(settings: Settings, path: Path) -> "Result":
    from metabelief.evaluation.replay import replay
    from metabelief.model.folder import load

    unused = list(_given(settings, *_SIMULATION_ONLY))
    if unused or settings.planner.name != "auto":
        raise ValueError(f"{(unused or ['planner'])[0]} does not apply to a replay of data.path")
    if settings.model is None:
        raise ValueError("a replay needs model=, such as the folder that `train data.path=…` wrote")
    columns = settings.data.model_dump(exclude_none=True, exclude={"path"})
    options = _given(settings, "budget", "batch", "objective", "tasks", "seed")
    return replay(
        path,
        load(settings.model, network=settings.network.name if settings.network else None),
        **columns,
        **options,
    )
