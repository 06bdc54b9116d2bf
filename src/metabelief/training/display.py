"""What a run shows while it trains."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from metabelief.training.module import MetaTraining


class ProgressBar(Callback):
    """A bar with the time left; where output goes to a file, a line at every tenth of the run."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        console = Console(stderr=True, quiet=not trainer.is_global_zero)
        columns = (
            TextColumn("training"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
        )
        self._bar = Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_terminal)
        self._task, self._tenths = self._bar.add_task("", total=1), int(module.done * 10)
        self._bar.start()

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        done = min(module.done, 1)
        self._bar.update(self._task, completed=done, description=_status(module))
        if self._bar.disable and int(done * 10) > self._tenths:
            self._tenths = int(done * 10)
            self._bar.console.print(f"training {done:4.0%} {_status(module)}", highlight=False)

    def on_train_end(self, *_: Any) -> None:
        if hasattr(self, "_bar") and not self._bar.disable:
            self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


def _status(module: MetaTraining) -> str:
    left = round(module.progress.seconds * max(1 - module.done, 0) / max(module.done, 1e-9))
    loss = "" if math.isnan(module.recent_loss) else f", loss {module.recent_loss:.4f}"
    return f"step {module.progress.step:,}{loss}, {left // 60}:{left % 60:02} left"


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without Lightning's adverts, and its tips about settings that are not the user's to change."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
