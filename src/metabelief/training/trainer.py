"""Where a run executes, and where its losses are logged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import lightning.pytorch as lightning
import torch
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from pydantic import NonNegativeInt, PositiveInt

from metabelief.core.tracking import start_wandb
from metabelief.training.display import ProgressBar


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The settings behind `trainer=`. `workers` are processes that make lessons; `devices` is per node."""

    accelerator: Literal["cpu", "gpu", "auto"] = "cpu"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    mixed_precision: bool = False
    workers: NonNegativeInt = 0

    def trainer(self, logger: Logger | bool, progress: bool) -> lightning.Trainer:
        if self.accelerator == "gpu" and not torch.cuda.is_available():
            raise ValueError("trainer=gpu needs a GPU, and torch finds none; use trainer=cpu")
        on_gpu = self.accelerator != "cpu" and torch.cuda.is_available()
        return lightning.Trainer(
            accelerator="gpu" if on_gpu else "cpu",
            devices=self.devices,
            num_nodes=self.nodes,
            strategy="ddp_find_unused_parameters_true" if self.devices * self.nodes > 1 else "auto",
            precision="bf16-mixed" if self.mixed_precision and on_gpu else "32-true",
            max_epochs=1,
            logger=logger,
            callbacks=[ProgressBar()] if progress else [],
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )


def make_logger(name: str, out: Path | None, **settings: str | None) -> Logger | bool:
    if name == "wandb":
        return WandbLogger(experiment=start_wandb(out, **settings))
    return CSVLogger(out, name="logs") if name == "csv" and out else False
