"""Weights & Biases, on request. Nothing else in the package touches the network."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metabelief.core import catalog

_NAME = "metabelief"


def check_logger(name: str, settings: dict[str, Any]) -> None:
    known = [key for key in catalog.config("logger", name) if not key.startswith("_")]
    for key in settings:
        catalog.check_name("logger setting", key, known)


@contextmanager
def wandb_run(
    out: Path | None, config: dict[str, Any], *, project: str | None = None, entity: str | None = None
) -> Iterator[tuple[Any, str]]:
    """A run to log to, with `config` recorded, and the prefix that keeps these metrics apart from the caller's.

    A run that the caller has open is used, unless another project or entity is named, and stays open.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # asking for logs is not asking for crash reports
    import wandb

    callers = wandb.run
    if callers is not None and project in (None, callers.project) and entity in (None, callers.entity):
        callers.config.update({_NAME: config}, allow_val_change=True)
        yield callers, _NAME
        return
    try:
        run = wandb.init(
            project=project or os.environ.get("WANDB_PROJECT") or _NAME,
            entity=entity,
            dir=out,
            config=config,
            settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True),
            reinit="create_new",
        )
    except wandb.Error as error:
        raise ValueError(f"logger=wandb: {error} (run `wandb login`, or set WANDB_MODE=offline)") from None
    try:
        yield run, ""
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()
