"""`metabelief list`."""

from metabelief.cli.settings import Schema
from metabelief.core import catalog


class Settings(Schema):
    """Show the built-in priors, domains, planners, networks and shipped models.

    Example: metabelief list
    """


def run(settings: Settings) -> None:
    for group in catalog.GROUPS:
        print(f"{group}=")
        for name in catalog.names(group):
            print(f"  {name:<34}{catalog.config(group, name)['_about_']}")
    print("model=", *catalog.shipped_models(), sep="\n  ")
