"""The schemas that commands' arguments are checked against."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from metabelief.core.runtime.tracking import check_logger

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Choice(Schema):
    """An option of a config group, as `prior=NAME`, with its settings, as `prior.KEY=VALUE`."""

    name: str
    settings: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


def _names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [name.strip() for name in inner.split(",")]


def _one_or_more(value: Any) -> Any:
    names = _names(value)
    return names[0] if isinstance(names, list) and len(names) == 1 else names


class Data(Schema):
    """A log, and which of its columns mean what."""

    path: UserPath | None = Field(None, description="a CSV, TSV, Parquet or xlsx table of past tasks")
    task: Annotated[str | list[str] | None, BeforeValidator(_one_or_more)] = Field(
        None, description="the column, or columns as a,b, that say which task a row belongs to"
    )
    reward: str | None = Field(None, description="the outcome; with data.count, its sum over that many pulls")
    action: Annotated[list[str] | None, BeforeValidator(_names)] = Field(
        None, description="columns, as a,b,c, that mean the same in every task"
    )
    context: Annotated[list[str] | None, BeforeValidator(_names)] = Field(
        None, description="columns that are known before an action, and that it does not change"
    )
    state: Annotated[list[str] | None, BeforeValidator(_names)] = Field(
        None, description="columns that actions change; it needs data.next_state or data.time"
    )
    next_state: Annotated[list[str] | None, BeforeValidator(_names)] = Field(
        None, description="the state after the action, a column for each of data.state"
    )
    terminated: str | None = Field(None, description="with data.state: whether the action ended the episode")
    episode: str | None = Field(
        None, description="with data.state: which episode of its task a row belongs to"
    )
    arm: str | None = Field(None, description="a label that is local to one task")
    features: Annotated[list[str] | None, BeforeValidator(_names)] = Field(
        None, description="with data.arm: columns of numbers, categories or text that describe an arm"
    )
    encoder: str | None = Field(
        None, description="for text: a sentence encoder's name on the hub, or a folder"
    )
    count: str | None = Field(None, description="the number of pulls in a row")
    time: str | None = Field(None, description="when a row was logged; the latest tasks are held out")
    direction: Literal["maximize", "minimize"] | None = Field(None, description="maximize or minimize")
    outcome: Literal["successes", "real"] | None = Field(
        None, description="successes or real: what a reward is, where the numbers leave it in doubt"
    )
    cumulative: bool | None = Field(
        None, description="whether data.reward and data.count are running totals, where they look like them"
    )


class Command(Schema):
    out: UserPath = Field(description="the output folder")
    seed: NonNegativeInt = Field(0, description="the seed of all randomness")
    logger: Choice = Field(Choice(name="csv"), description="csv, wandb or none")

    @field_validator("logger")
    @classmethod
    def _known_logger(cls, logger: Choice) -> Choice:
        check_logger(logger.name, logger.settings)
        return logger
