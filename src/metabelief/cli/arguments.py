"""From `key=value` words to checked settings, through Hydra.

Hydra's grammar rejects many ordinary paths and column names, and lets `+key=` swallow a typo. So every key is
checked against the command's schema first, and text is quoted before Hydra sees it.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from metabelief.cli.settings import Choice
from metabelief.core.catalog import GROUPS, check_name, names

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override

Settings = TypeVar("Settings", bound=BaseModel)
CONFIGS = "metabelief.configs"


def parse(schema: type[Settings], words: list[str]) -> Settings:
    if not words:
        return validate(schema, {})
    from hydra import compose, initialize_config_module

    overrides = translate(schema, words, sweeping=False)
    with initialize_config_module(CONFIGS, version_base="1.3"):
        return validate(schema, compose("command", overrides))


def translate(schema: type[BaseModel], words: list[str], *, sweeping: bool) -> list[str]:
    """Overrides that Hydra parses as the user meant them."""
    keys, overrides = dict(_keys(schema)), []
    for word in words:
        key, equals, value = word.partition("=")
        key = key.lstrip("+")
        if not equals:
            raise ValueError(f"{word!r} is not key=value (put quotes around a value that has spaces)")
        if key.startswith(("hydra.", "hydra/")):
            if not sweeping:
                raise ValueError(f"{key} applies only with --multirun; `out=` sets the output folder")
            overrides.append(word)
            continue
        group, _, setting = key.partition(".")
        if setting and group in keys and Choice in _types(keys[group].annotation):
            if not setting.isidentifier():
                raise ValueError(f"unknown key {key!r}")
            overrides.append(f"++{group}.settings.{setting}={_literal(key, value, sweeping)}")
            continue
        check_name("key", key, [*keys, "config"])
        types = _types(keys[key].annotation) if key in keys else {Path}
        if not value:
            raise ValueError(f"{key}= has no value")
        if not types & {str, Path, Choice}:
            overrides.append(f"++{key}={_literal(key, value, sweeping)}")
            continue
        swept = sweeping and key != "out" and list not in types and not Path(value).exists()
        text = ",".join(map(_quoted, _swept_texts(key, value) if swept else [value]))
        overrides.append(f"++{key}{'.name' * (Choice in types)}={text}")
    return overrides


def _parsed(value: str) -> "Override | None":
    """`value` in Hydra's grammar, where it fits."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def alternatives(value: str) -> list[str]:
    """Each value that a sweep such as `1,2`, `choice(a,b)` or `range(3)` stands for; otherwise, `value` itself."""
    parsed = _parsed(value)
    if parsed is None or not parsed.is_sweep_override():
        return [value]
    if not parsed.is_discrete_sweep() or value.startswith("glob("):
        raise ValueError(f"{value} cannot be swept: list the values, or use choice(…) or range(…)")
    return list(parsed.sweep_string_iterator())


def _swept_texts(key: str, value: str) -> list[str]:
    """Plain commas part the texts as typed; only quotes and functions need Hydra, which would read 007 as 7."""
    from hydra.core.override_parser.types import Glob

    if not re.match(r"['\"]|\w+\(.*\)$", value):
        return value.split(",")
    parsed = _parsed(value)
    if parsed is None:
        return [value] if _has_quotes(value) else value.split(",")
    if isinstance(pattern := parsed.value(), Glob) and key in GROUPS:
        return pattern.filter(list(names(key)))
    return alternatives(value)


def _literal(key: str, value: str, sweeping: bool) -> str:
    """A number, list, flag or sweep stays as it is; what Hydra cannot parse is text."""
    parsed = _parsed(value)
    if parsed is None:
        return _quoted(value)
    if parsed.is_sweep_override() and not sweeping:
        raise ValueError(f"{key}={value} is several values: write [{value}] for a list, or add --multirun")
    return value


def _has_quotes(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _quoted(text: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    if text == "null":
        return text
    # "$" would start an interpolation; _unescaped puts it back.
    bare = text[1:-1] if _has_quotes(text) else text
    return QuotedString(bare.replace("$", "$ "), Quote.single).with_quotes()


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unescaped(item) for key, item in value.items()}
    return value.replace("$ ", "$") if isinstance(value, str) else value


def validate(schema: type[Settings], config: Any) -> Settings:
    """Settings from Hydra's config, laid over the file that `config=` names."""
    from omegaconf import OmegaConf

    given = _unescaped(OmegaConf.to_container(OmegaConf.create(config), resolve=False))
    if file := given.pop("config", None):
        given = _overlay(_read_config(Path(file).expanduser()), given)
    for key, field in schema.model_fields.items():
        if Choice in _types(field.annotation) and isinstance(choice := given.get(key), dict):
            if "name" in choice and choice["name"] is None:
                del given[key]
            elif "name" not in choice and isinstance(field.default, Choice):
                choice["name"] = field.default.name
            elif "name" not in choice:
                raise ValueError(f"{key}.{next(iter(choice.get('settings', choice)))} needs {key}=NAME")
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    if first["type"] == "extra_forbidden":
        check_name("key", key, dict(_keys(schema)))
    if first["type"] == "missing":
        raise ValueError(f"{key}= is required")
    if first["type"] == "value_error":
        raise ValueError(first["msg"].removeprefix("Value error, "))
    raise ValueError(f"{key}={first['input']}: {first['msg']}")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold `key: value` lines")
    return content


def _overlay(under: Any, over: Any) -> Any:
    under = {"name": under} if isinstance(under, str) else under
    if (
        not isinstance(under, dict)
        or not isinstance(over, dict)
        or over.get("name") not in (None, under.get("name"))
    ):
        return over  # another option of a group keeps none of the old one's settings
    return under | {key: _overlay(under.get(key), value) for key, value in over.items()}


def _keys(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        kinds = _types(field.annotation) - {Choice}
        nested = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]
        yield from _keys(nested[0], f"{prefix}{name}.") if nested else [(prefix + name, field)]


def _types(annotation: Any) -> set[Any]:
    """Every type that an annotation mentions."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return {annotation}
    return {origin}.union(*map(_types, arguments[:1] if origin is Annotated else arguments))


def describe(name: str, schema: type[BaseModel]) -> str:
    """A command's help."""
    lines = [f"usage: metabelief {name} [key=value ...]", "", inspect.cleandoc(schema.__doc__ or ""), ""]
    for key, field in _keys(schema):
        default = field.default.name if isinstance(field.default, Choice) else field.default
        shown = " (required)" if field.is_required() else "" if default is None else f" (default: {default})"
        lines.append(f"  {key:<16}{field.description or ''}{shown}")
    return "\n".join(lines).rstrip()
