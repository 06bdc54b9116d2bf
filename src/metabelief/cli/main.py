"""The entry point."""

import inspect
import os
import sys
from importlib.metadata import version
from io import TextIOWrapper

from metabelief.cli import command_named
from metabelief.core.catalog import check_name

COMMANDS = ("list", "generate", "train", "compare", "plan", "suggest")
_HELP = {"-h", "--help"}
_MULTIRUN = {"-m", "--multirun"}


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a console's encoding may lack the letters of users' names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(sys.argv[1:])
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("interrupted" + "; the same command resumes" * ("train" in sys.argv[1:3]), file=sys.stderr)
        sys.exit(130)


def run(arguments: list[str]) -> None:
    """Run a command line, raising ValueError on bad input."""
    flags = {argument for argument in arguments if argument.startswith("-")}
    words = [argument for argument in arguments if argument not in flags]
    for flag in flags:
        check_name("option (settings are written key=value)", flag, sorted(_HELP | _MULTIRUN | {"--version"}))
    if "--version" in flags:
        print(f"metabelief {version('metabelief')}")
        return
    if not words or words == ["help"]:
        print(_overview())
        return
    name, *overrides = words
    check_name("command", name, COMMANDS)
    command = command_named(name)
    from metabelief.cli import arguments as parsing

    if flags & _HELP:
        print(parsing.describe(name, command.Settings))
    elif flags & _MULTIRUN:
        from metabelief.cli.sweep import sweep

        sweep(name, overrides)
    else:
        settings = parsing.parse(command.Settings, overrides)
        if name not in ("list", "generate"):  # the others write a folder
            from metabelief.cli.output import check_out

            check_out(settings)
        command.run(settings)


def _overview() -> str:
    lines = ["usage: metabelief COMMAND [key=value ...] [--multirun] [--help] [--version]", ""]
    for name in COMMANDS:
        summary, *rest = inspect.cleandoc(command_named(name).Settings.__doc__).splitlines()
        example = next(line.strip() for line in rest if f"metabelief {name}" in line)
        lines += [f"  {name:<9} {summary}", f"  {'':<9} {example[example.index('metabelief') :]}"]
    return "\n".join([*lines, "", "`metabelief COMMAND --help` lists a command's keys."])
