"""Weights & Biases, on request. Nothing else in the package touches the network."""

import os
from pathlib import Path
from typing import Any

from metabelief.core import catalog


def check_logger(name: str, settings: dict[str, Any]) -> None:
    known = [key for key in catalog.config("logger", name) if not key.startswith("_")]
    for key in settings:
        catalog.check_name("logger setting", key, known)


def start_wandb(out: Path | None, *, project: str | None = "metabelief", entity: str | None = None) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # asking for logs is not asking for crash reports
    import wandb

    private = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
    try:
        return wandb.init(project=project, entity=entity, dir=out, settings=private, reinit="finish_previous")
    except wandb.Error as error:
        raise ValueError(f"logger=wandb: {error} (run `wandb login`, or set WANDB_MODE=offline)") from None
