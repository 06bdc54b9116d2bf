"""The Lightning module: optimisers, the schedule, early stopping and the state that a run resumes from."""

import copy
import math
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from metabelief.core.numerics.muon import Muon
from metabelief.core.runtime.files import replacing
from metabelief.core.runtime.processes import pack
from metabelief.core.seeds import generator
from metabelief.model.network import Network
from metabelief.priors.base import Prior
from metabelief.training.stream import BatchStream, map_tensors

_TABLE_RATE = 20  # free tables learn this many times faster than the layers
_WARM_UP = 0.02
_SAVE_EVERY = 10.0  # seconds
_LOG_EVERY = 50  # steps
_CHECKS, _PATIENCE = 20, 5  # validations in a run, and how many in a row may fail to improve
_LATE = 0.75  # the share of the run after which weights are kept, to see what the rest of it gained
_BAD_STEPS = 10  # steps in a row whose loss may be non-finite


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    checks: int = 0
    best_check: int = 0
    best_loss: float = math.inf
    bad_steps: int = 0


class MetaTraining(LightningModule):
    """Runs until the recipe's `steps` or `minutes` are used. With a `state_file`, it saves there and resumes."""

    def __init__(
        self, network: Network, prior: Prior, recipe: dict[str, Any], state_file: Path | None, workers: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.prior, self.recipe = network, prior, recipe
        self.state_file, self.workers = state_file, workers
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] | None = None
        self.late_weights: dict[str, Tensor] | None = None
        self.recent_loss = math.nan
        self.objective: Callable[[Any], Tensor] = network.loss
        self._optimiser_states: list[dict[str, Any]] = []
        self._losses: list[float] = []

    def resume(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["weights"])
        self.progress = Progress(**state["progress"])
        self.best_weights, self._optimiser_states = state["best_weights"], state["optimisers"]
        self.late_weights = state.get("late_weights")

    def state(self) -> dict[str, Any]:
        """What `resume` takes."""
        return {
            "recipe": self.recipe,
            "weights": self.network.state_dict(),
            "progress": asdict(self.progress),
            "best_weights": self.best_weights,
            "late_weights": self.late_weights,
            "optimisers": [optimiser.state_dict() for optimiser in self.trainer.optimizers],
        }

    def _save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(self.state(), file)

    @property
    def done(self) -> float:
        """The share of the budget used."""
        steps, minutes = self.recipe["steps"] or math.inf, self.recipe["minutes"] or math.inf
        return max(self.progress.step / steps, self.progress.seconds / (60 * minutes))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        lr, tables = self.recipe["lr"], self.network.tables()
        layers = [layer.weight for layer in self.network.modules() if isinstance(layer, nn.Linear)]
        outer = {id(weight) for weight in (*tables, *self.network.read_outs())}
        hidden = [weight for weight in layers if min(weight.shape) >= 16 and id(weight) not in outer]
        taken = {id(weight) for weight in (*hidden, *tables)}
        rest = [weight for weight in self.network.parameters() if id(weight) not in taken]
        groups = [{"params": rest, "peak": lr}, {"params": tables, "peak": lr * _TABLE_RATE}]
        optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
        ]
        if hidden:
            group = {"params": hidden, "peak": lr}
            optimisers.append(Muon([group], weight_decay=0.01))
        for optimiser, state in zip(optimisers, self._optimiser_states, strict=False):
            optimiser.load_state_dict(state)
        return optimisers

    def train_dataloader(self) -> DataLoader:
        batches = BatchStream(
            self.network.batches, self.prior, self.recipe["batch_size"], self.recipe["seed"], self.global_rank
        )
        return DataLoader(
            _Portable(batches),
            batch_size=None,
            sampler=range(self.progress.step, sys.maxsize),
            collate_fn=_detached_views if self.workers else _unchanged,
            num_workers=self.workers,
            prefetch_factor=8 if self.workers else None,
        )

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch if device.type == "cpu" else map_tensors(lambda tensor: tensor.to(device), batch)

    def on_train_start(self) -> None:
        self._clock = self._saved = time.monotonic()
        self._validate()

    def training_step(self, batch: Any) -> None:
        progress, done = self.progress, self.done
        rng = generator(self.recipe["seed"], "rounds", self.global_rank, progress.step)
        self.network.collect(self.prior, done, rng)
        loss = self.objective(batch)
        self.network.zero_grad()
        self.manual_backward(loss)
        if (
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True).isfinite()
            and loss.isfinite()
        ):
            progress.bad_steps = 0
            self._losses.append(loss.item())
            for optimiser in self.trainer.optimizers:
                for group in optimiser.param_groups:
                    group["lr"] = group["peak"] * max(0.0, min(0.05 + done / _WARM_UP, 1 - done))
                optimiser.step()
        else:
            progress.bad_steps += 1
            if progress.bad_steps >= _BAD_STEPS:
                raise ValueError(
                    f"training diverged at step {progress.step}: the loss is not finite. Lower lr"
                )
        progress.step += 1

    def on_train_batch_end(self, *_: Any) -> None:
        progress, now = self.progress, time.monotonic()
        progress.seconds = self.trainer.strategy.broadcast(progress.seconds + now - self._clock)
        self._clock = now
        self._validate()
        if self.late_weights is None and _LATE <= self.done < 1:
            self.late_weights = copy.deepcopy(self.network.state_dict())
        finished = self.done >= 1 or progress.checks - progress.best_check > _PATIENCE
        if self._losses and (finished or progress.step % _LOG_EVERY == 0):
            self.recent_loss, self._losses = sum(self._losses) / len(self._losses), []
            for logger in self.loggers:
                logger.log_metrics({"loss": self.recent_loss, "seconds": progress.seconds}, progress.step)
                logger.save()  # so that the log can be watched, and outlives a kill
        if finished:
            self.trainer.should_stop = True
        elif self.state_file and now - self._saved > _SAVE_EVERY and self.trainer.is_global_zero:
            self._save(self.state_file)
            self._saved = now

    def _validate(self) -> None:
        """Where the prior has real held-out tasks, keep the weights that do best on them."""
        progress = self.progress
        if not self.prior.overrides("validation_loss") or self.done * _CHECKS < progress.checks:
            return
        with torch.no_grad():
            loss = self.trainer.strategy.broadcast(float(self.prior.validation_loss(self.network)))
        progress.checks += 1
        if loss < progress.best_loss:
            progress.best_loss, progress.best_check = loss, progress.checks
            self.best_weights = copy.deepcopy(self.network.state_dict())


class _Portable(Dataset):
    """A dataset that reaches workers which are spawned, as on Windows and macOS, whatever prior it holds."""

    def __init__(self, batches: Dataset) -> None:
        self._batches = batches

    def __getitem__(self, step: int) -> Any:
        return self._batches[step]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pack(self._batches),)


def _unchanged(batch: Any) -> Any:
    return batch


def _detached_views(batch: Any) -> Any:
    """A view would send its whole draw between processes."""
    return map_tensors(Tensor.clone, batch)
