"""Priors, planners and networks by name: a YAML file in configs/, or `file.py:Class`."""

import difflib
import importlib.util
import inspect
import pkgutil
import sys
import typing
import zlib
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

GROUPS = ("prior", "domain", "planner", "network", "trainer", "logger")
_USER_MODULE = "metabelief_user_"  # the start of the module name that a user's file gets


@cache
def names(group: str) -> tuple[str, ...]:
    """The built-in names of a config group."""
    entries = (files("metabelief.configs") / group).iterdir()
    return tuple(
        sorted(entry.name.removesuffix(".yaml") for entry in entries if entry.name.endswith(".yaml"))
    )


def shipped_models() -> list[str]:
    entries = files("metabelief.checkpoints").iterdir()
    return sorted(entry.name for entry in entries if (entry / "model.json").is_file())


@cache
def config(group: str, name: str) -> Mapping[str, Any]:
    """A built-in's YAML: `_target_`, `_about_` and any settings that differ from the class's defaults."""
    check_name(group, name, names(group))
    return yaml.safe_load((files("metabelief.configs") / group / f"{name}.yaml").read_text("utf-8"))


def check_name(what: str, name: str, known: Collection[str]) -> None:
    """Refuse an unknown name, pointing to the nearest known one."""
    if name not in known:
        nearest = difflib.get_close_matches(str(name), list(known), n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise ValueError(f"unknown {what} {name!r}.{hint} Known: {', '.join(known) or 'none'}")


def build(group: str, name: str | type, /, *arguments: Any, **settings: Any) -> Any:
    """Make the object that `name` stands for, with `settings` checked against its annotations.

    The object's `origin` records the name and the settings, which is enough to make it again.
    """
    if isinstance(name, type):
        return _made(group, name.__name__, name, arguments, settings)
    if name.endswith(".py"):
        raise ValueError(f"{group}={name} needs the name of a class too, as in {name}:MyClass")
    if ".py:" in name:
        file, attribute = name.rsplit(":", 1)
        target = _member(_import_file(file), attribute)
    else:
        entry = config(group, name)
        target = pkgutil.resolve_name(entry["_target_"])
        settings = {key: value for key, value in entry.items() if not key.startswith("_")} | settings
    return _made(group, name, target, arguments, settings)


def rebuild(group: str, origin: dict[str, Any], /, *arguments: Any) -> Any:
    """The built-in that `origin` records. A setting added since takes the class's default, never the YAML's."""
    target = pkgutil.resolve_name(config(group, origin["name"])["_target_"])
    return _made(group, origin["name"], target, arguments, origin["settings"])


def _made(group: str, name: str, target: Any, arguments: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    if inspect.isabstract(target):
        raise ValueError(f"{name} must define {', '.join(sorted(target.__abstractmethods__))}")
    if inspect.isclass(target) or inspect.isroutine(target):
        settings = _checked(group, target, len(arguments), settings)
        made = target(*arguments, **settings)
    elif settings:
        raise ValueError(
            f"{name} is made already, so it takes no settings: name a class or a function instead"
        )
    elif hasattr(target, "__dict__"):
        made = target
    else:
        raise ValueError(f"{name} is {target!r}, not a {group}")
    object.__setattr__(made, "origin", {"name": name, "settings": settings})
    return made


def origin(made: Any) -> dict[str, Any]:
    """The name and settings that `made` was built from; for an object made by hand, its class's name."""
    return getattr(made, "origin", None) or {"name": type(made).__name__, "settings": {}}


def resolve(group: str, kind: type, given: Any, settings: dict[str, Any]) -> Any:
    """`given` as an object of `kind`: a name is built, and an object passes through."""
    if isinstance(given, str):
        made = build(group, given, **settings)
    elif settings:
        raise ValueError(
            f"settings ({', '.join(settings)}) go with a {group}'s name, not with one already made"
        )
    else:
        made = given
    if not isinstance(made, kind):
        raise ValueError(f"{given} is not a {group}: it must be an instance of metabelief.{kind.__name__}")
    return made


def _checked(group: str, target: Any, skip: int, settings: dict[str, Any]) -> dict[str, Any]:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    listed = list(inspect.signature(target).parameters.values())[skip:]
    parameters = {
        part.name: part for part in listed if part.kind not in (part.VAR_POSITIONAL, part.VAR_KEYWORD)
    }
    annotated = target.__init__ if inspect.isclass(target) and not is_dataclass(target) else target
    hints = typing.get_type_hints(annotated, include_extras=True)
    rules = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    checked = {}
    for key, value in settings.items():
        check_name(f"{group} setting", key, parameters)
        try:
            checked[key] = TypeAdapter(hints.get(key, Any), config=rules).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{group}.{key}={value!r}: {error.errors()[0]['msg']}") from None
    for key, parameter in parameters.items():
        if key not in checked and parameter.default is parameter.empty:
            raise ValueError(f"{group}.{key} is required")
    # A dataclass shows a default factory as a marker, which is no value to pass on.
    defaults = {key: part.default for key, part in parameters.items() if repr(part.default) != "<factory>"}
    return defaults | checked


def _module_name(path: Path) -> str:
    return f"{_USER_MODULE}{zlib.crc32(bytes(path))}"


def _import_file(file: str) -> ModuleType:
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(_module_name(path), path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"no such file: {file}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _member(module: ModuleType, name: str) -> Any:
    """A class, a function, or an object that the file has made already."""
    members = [key for key, value in vars(module).items() if key[:2] != "__" and not inspect.ismodule(value)]
    check_name(f"class in {Path(str(module.__file__)).name}", name, members)
    return getattr(module, name)


def file_of(target: Any) -> str | None:
    """The path of the user's file that defines this class or function, if one does."""
    name = str(getattr(target, "__module__", ""))
    module = sys.modules.get(name) if name.startswith(_USER_MODULE) else None
    named = module and getattr(module, getattr(target, "__qualname__", ""), None) is target
    return module.__file__ if module and named else None


def from_file(file: str, name: str) -> Any:
    """The inverse of `file_of`, in another process. It runs the file at most once."""
    return _member(sys.modules.get(_module_name(Path(file))) or _import_file(file), name)
