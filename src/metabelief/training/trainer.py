"""Where a run executes, and where its losses are logged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import lightning.pytorch as lightning
import torch
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from pydantic import NonNegativeInt, PositiveInt
from torch.nn.attention import SDPBackend, sdpa_kernel

from metabelief.core.runtime.cores import cores
from metabelief.core.runtime.processes import run_in_processes
from metabelief.core.runtime.torch_state import isolated
from metabelief.core.runtime.tracking import wandb_run
from metabelief.core.seeds import generator
from metabelief.training import cluster
from metabelief.training.display import ProgressBar, quiet_lightning
from metabelief.training.module import MetaTraining

# All but cuDNN's, which builds a plan for each new shape, and batches come in many.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Reporting:
    """What the leading process shows and logs."""

    logger: str
    settings: dict[str, Any]
    out: Path | None
    progress: bool

    @contextmanager
    def open(self, config: dict[str, Any]) -> Iterator[Logger | bool]:
        if self.logger == "wandb":
            with wandb_run(self.out, config, **self.settings) as (run, prefix):
                yield WandbLogger(experiment=run, prefix=prefix)
        else:
            yield CSVLogger(self.out, name="logs") if self.logger == "csv" and self.out else False


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The settings behind `trainer=`. `workers` are processes that make batches; `devices` is per node."""

    accelerator: Literal["cpu", "gpu", "auto"] = "cpu"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    mixed_precision: bool = False
    workers: NonNegativeInt = 0

    def _check_gpus(self) -> None:
        found = torch.cuda.device_count()
        if self.accelerator == "gpu" and not found:
            raise ValueError("trainer=gpu needs a GPU, and torch finds none; use trainer=cpu")
        if self._on_gpu and found < self.devices:
            raise ValueError(f"trainer.devices={self.devices} needs as many GPUs, and torch finds {found}")

    @property
    def _on_gpu(self) -> bool:
        return self.accelerator != "cpu" and torch.cuda.device_count() > 0

    @property
    def processes(self) -> int:
        return self.devices * self.nodes

    @property
    def leads(self) -> bool:
        """Whether this process is the one of its run that writes and prints."""
        return self._places()[0].leads

    def _places(self) -> list[cluster.Place]:
        """Those that this process must fill: its own, or one for each device of its node."""
        self._check_gpus()
        if self.processes == 1:
            return [cluster.Place()]
        started, place = cluster.launched()
        if place and started == self.processes and place.device < self.devices:
            return [place]
        if place and started == self.nodes > 1 and not place.device:
            first = place
        elif started == self.nodes == 1:
            first = cluster.alone()
        elif started == 1 and {"MASTER_ADDR", "NODE_RANK"} <= set(os.environ):
            first = cluster.among_nodes()
        else:
            raise ValueError(
                f"trainer.devices={self.devices} on trainer.nodes={self.nodes} does not fit the {started} "
                "processes that were launched: have srun or torchrun start one a device, or one a node"
            )
        return [replace(first, device=device) for device in range(self.devices)]

    def fit(self, module: MetaTraining, reporting: Reporting) -> None:
        """Train `module` to the end of its recipe."""
        jobs = [partial(self._fit, module, reporting, place) for place in self._places()]
        if len(jobs) == 1:
            jobs[0]()
        else:
            threads = os.environ.get("OMP_NUM_THREADS", str(max(1, cores() // len(jobs))))
            module.resume(run_in_processes(jobs, variables={"OMP_NUM_THREADS": threads})[0])

    def _fit(self, module: MetaTraining, reporting: Reporting, place: cluster.Place) -> dict[str, Any]:
        rank = place.node * self.devices + place.device
        reporting = reporting if place.leads else replace(reporting, logger="none")
        noise = generator(module.recipe["seed"], "dropout", rank, module.progress.step)
        with _as_rank(rank), quiet_lightning(), reporting.open(module.recipe) as logger:
            trainer = lightning.Trainer(
                accelerator="gpu" if self._on_gpu else "cpu",
                devices=self.devices,
                num_nodes=self.nodes,
                strategy="ddp_find_unused_parameters_true" if self.processes > 1 else "auto",
                plugins=[cluster.Environment(place)],
                precision="bf16-mixed" if self.mixed_precision and self._on_gpu else "32-true",
                max_epochs=1,
                logger=logger,
                callbacks=[ProgressBar()] if reporting.progress else [],
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                use_distributed_sampler=False,
                # Under Slurm, Lightning resumes from any hpc_ckpt file in this folder, by default the caller's.
                default_root_dir=Path(__file__).parent,
            )
            try:
                with isolated(noise), sdpa_kernel(_ATTENTION):
                    trainer.fit(module)
            except SystemExit:  # Lightning's answer to Ctrl-C, and to SIGTERM, for which it would exit with 0
                raise KeyboardInterrupt from None
        return module.state()


@contextmanager
def _as_rank(rank: int) -> Iterator[None]:
    """Lightning's loggers write only at rank 0, which it keeps in a global that the caller may be using too."""
    callers = rank_zero_only.rank  # type: ignore[attr-defined]
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    try:
        yield
    finally:
        rank_zero_only.rank = callers  # type: ignore[attr-defined]
