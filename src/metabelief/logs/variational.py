"""Fitting a generative model to past tasks by whole-task likelihood.

However a task's actions were chosen, the chooser's probabilities don't involve the model, so this likelihood has
no selection bias. Parameters that few tasks cannot pin down keep a variational posterior, which widens the prior.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.logs.log import Log


class Uncertain(nn.Module):
    """Numbers with independent normal posteriors, under a standard normal prior."""

    def __init__(self, start: np.ndarray, sd: float = 0.1) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.tensor(start, dtype=torch.float64))
        self.log_sd = nn.Parameter(torch.full_like(self.mean, np.log(sd)))

    def draw(self, n: int, rng: np.random.Generator) -> Tensor:
        return self.mean + self.log_sd.exp() * torch.from_numpy(rng.standard_normal((n, *self.mean.shape)))

    def divergence(self) -> Tensor:
        return ((self.mean**2 + (2 * self.log_sd).exp() - 1) / 2 - self.log_sd).sum()


class TaskModel(nn.Module, ABC):
    most_cells: int  # of one task, beyond which the fit takes a sample

    @abstractmethod
    def log_likelihood(self, action: np.ndarray, moments: np.ndarray, rng: np.random.Generator) -> Tensor:
        """[tasks] of padded cells, with each task's own unknowns integrated out."""

    def penalty(self) -> Tensor:
        """What the parameters cost under their prior, in nats."""
        return torch.stack(
            [part.divergence() for part in self.modules() if isinstance(part, Uncertain)]
        ).sum()

    def fit(self, log: Log, rng: np.random.Generator, *, steps: int, batch: int, lr: float) -> None:
        optimiser = torch.optim.Adam(self.parameters(), lr, betas=(0.9, 0.98))
        with torch.enable_grad():
            for step in range(steps):
                tasks = rng.choice(len(log), min(batch, len(log)), replace=False)
                fit = self.log_likelihood(*log.padded(tasks, self.most_cells), rng).mean()
                optimiser.zero_grad()
                (self.penalty() / len(log) - fit).backward()
                optimiser.param_groups[0]["lr"] = lr * min(1, 1.5 * (1 - step / steps))
                if nn.utils.clip_grad_norm_(self.parameters(), 100.0).isfinite():
                    optimiser.step()
        self.requires_grad_(False)
