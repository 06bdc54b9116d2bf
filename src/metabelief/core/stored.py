"""Parts of a space as plain data."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from metabelief.core.catalog import check_name


@dataclass(frozen=True)
class Stored:
    """A dataclass that a model folder stores by its class's name. Restoring one imports nothing."""

    _classes: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        Stored._classes[cls.__name__] = cls

    def to_json(self) -> dict[str, Any]:
        return {"class": type(self).__name__} | {name: _plain(value) for name, value in asdict(self).items()}


def restored(content: dict[str, Any] | None) -> Any:
    """The inverse of `to_json`."""
    if content is None:
        return None
    check_name("part of a space (import the module that defines it)", content["class"], Stored._classes)
    return Stored._classes[content["class"]](
        **{name: _tupled(value) for name, value in content.items() if name != "class"}
    )


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _tupled(value: Any) -> Any:
    return tuple(_tupled(item) for item in value) if isinstance(value, list) else value
