"""The command line: thin shells around the Python functions."""

from importlib import import_module
from types import ModuleType


def command_named(name: str) -> ModuleType:
    return import_module(f"metabelief.cli.{name}")
