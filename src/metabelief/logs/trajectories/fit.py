"""Fit a decoder and a free code for each past task by the evidence lower bound (an auto-decoder: Zadeh et al. 2019).

The bound is on each task's whole likelihood, from which the rule that chose its actions cancels.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.core.numerics.muon import Muon
from metabelief.logs.trajectories.codes import DRIFTING, FIXED, TaskCodes
from metabelief.logs.trajectories.reading import Trajectories
from metabelief.model.decoder import Decoder

_BATCH, _RUN = 1024, 16  # rows a step, and the most of one task
_STEPS, _EPOCHS = (400, 4000), 80
_VISITS = 60  # the steps that a task's code needs; a log with more tasks than allow that is sampled
_UNITS = 2**15  # rows that units are taken from
_RATE, _CODE_STEP, _DECAY = 8e-3, 0.12, 0.05  # `_CODE_STEP` is how far a code can move on a visit
_MOMENTS = (16, 8)  # random features of an input, and principal components of an outcome
_FOURIER = 64  # frequencies over all inputs
_HELD, _CHECKS = 0.05, 20  # this share of the rows is held back, to keep the best weights of this many checks
_DRAWS, _PATIENCE = 16, 0.25  # of a code in a check; the share of the steps for which none may improve
_WORSE = 1.5  # standard errors by which a check must fall short of the best
_DRIFTS = 2.5  # and by which held rows must fit their own time's code better than another time's
_AVERAGED = 0.06  # the share of the steps so far that the average of the weights spans


@dataclass(frozen=True)
class Budget:
    steps: int
    tasks: int  # a step
    run: int  # rows of each
    waiting: int = 0  # steps for which codes stay fixed, or their prior would erase what is not yet read

    @classmethod
    def of(cls, log: Trajectories, steps: int | None = None) -> "Budget":
        rows, run = int(log.sizes.sum()), int(min(_RUN, np.median(log.sizes)))
        return cls(steps or int(np.clip(_EPOCHS * rows / _BATCH, *_STEPS)), min(_BATCH, rows) // run, run)

    @property
    def most_tasks(self) -> int:
        return _STEPS[1] * self.tasks // _VISITS


def new_decoder(log: Trajectories, rng: np.random.Generator) -> Decoder:
    space = log.space
    # Contexts recur from task to task, with effects of any shape. Dynamics are fed their own output, and stay smooth.
    frequencies = min(_FOURIER // (space.state.width + space.action.width), 16) * space.contextual
    decoder = Decoder(space, FIXED + DRIFTING, frequencies=frequencies, coverage=True)
    decoder.fit(log.rows[torch.from_numpy(rng.permutation(len(log.first))[:_UNITS])])
    decoder.ends |= log.rows.terminated.any()
    decoder.rewards.copy_(torch.stack(log.rows.reward.aminmax()))
    return decoder


@torch.no_grad()
def task_moments(log: Trajectories, decoder: Decoder, rng: np.random.Generator) -> Tensor:
    """[tasks, moments] how each task's outcomes depart from one regression for all, on random features of the input."""
    chosen = rng.permutation(len(log.first))[:_UNITS]
    rows = log.rows[torch.from_numpy(chosen)]
    owner = torch.from_numpy(np.searchsorted(log.edges, chosen, "right") - 1)
    size = decoder.scores(rows.state[:1], rows.action[:1]).shape[-1]
    features = decoder.features(rows).double()
    inputs, outcomes = features[:, :size], features[:, size:]
    bent = (inputs @ torch.randn(size, _MOMENTS[0]).double() / size**0.5 + torch.randn(_MOMENTS[0])).relu()
    basis, strength, _ = torch.linalg.svd(nn.functional.pad(bent, (0, 1), value=1), full_matrices=False)
    basis = basis[:, strength > 1e-6 * strength[0]]
    residuals = outcomes - basis @ (basis.T @ outcomes)
    residuals = residuals @ torch.linalg.eigh(residuals.T @ residuals).eigenvectors[:, -_MOMENTS[1] :]
    products = (basis[:, :, None] * residuals[:, None]).flatten(1)
    sums = products.new_zeros(len(log), products.shape[1]).index_add_(0, owner, products)
    return sums / owner.bincount(minlength=len(log)).clamp(min=1)[:, None]


def fit(
    log: Trajectories, decoder: Decoder, codes: TaskCodes, budget: Budget, rng: np.random.Generator
) -> tuple[int, bool]:
    """Train whichever of the two are not frozen. It gives the number of steps taken, and whether tasks drift."""
    rows, sizes, both = len(log.first), log.sizes, nn.ModuleList([decoder, codes])
    held = rng.choice(rows, int(np.clip(_HELD * rows, 2, 2 * _BATCH)), replace=False)
    owner, fitted = np.searchsorted(log.edges, held, "right") - 1, torch.ones(rows)
    fitted[held] = 0
    optimisers = _optimisers(decoder, codes, min(budget.tasks / len(log), 1))
    average = copy.deepcopy(both)

    @torch.no_grad()
    def check(parts: Any, at: np.ndarray) -> Tensor:
        """[held] log-likelihoods, under the codes `at` those places of the rows' tasks."""
        tasks, places = torch.from_numpy(owner).repeat(_DRAWS), torch.from_numpy(at).repeat(_DRAWS)[:, None]
        code = parts[1].draw(tasks, places).view(_DRAWS, len(held), -1)
        return parts[0].log_prob(code, log.rows[torch.from_numpy(held)]).logsumexp(0)

    kept, best, best_step = average, None, 0
    schedule = rng.choice(len(log), (budget.steps, budget.tasks), p=sizes / sizes.sum())
    for step, tasks in enumerate(schedule, 1):
        places = (rng.random((budget.tasks, budget.run)) * sizes[tasks, None]).astype(int)
        divergence = codes.divergence(torch.from_numpy(tasks)).sum(-1) / torch.from_numpy(sizes[tasks])
        index = torch.from_numpy(log.edges[tasks, None] + places)
        code = codes.draw(torch.from_numpy(tasks), torch.from_numpy(places))
        likelihood = decoder.log_prob(code, log.rows[index]) * fitted[index]
        loss = divergence.mean() - likelihood.mean()
        both.zero_grad()
        loss.backward()
        if step <= budget.waiting:
            codes.zero_grad()
        descend(optimisers, decoder, step / budget.steps)
        with torch.no_grad():
            # The running average of the weights is what a fit that ended now, at a rate of zero, would give.
            for mean, weight in zip(average.parameters(), both.parameters(), strict=True):
                mean.lerp_(weight, min(1, 1 / (_AVERAGED * step)))
        if step % max(budget.steps // _CHECKS, 1):
            continue
        # Few rows are held back, so later weights are kept unless they are clearly worse than the best.
        scores = check(average, held - log.edges[owner])
        lost = torch.zeros_like(scores) if best is None else best - scores
        best = scores if lost.mean() <= 0 else best
        if not _exceeds_zero(lost, _WORSE):
            kept, best_step = copy.deepcopy(average), step
        elif step - max(best_step, budget.waiting) > _PATIENCE * budget.steps:
            break
    both.load_state_dict(kept.state_dict())
    gain = check(both, held - log.edges[owner]) - check(both, rng.integers(sizes[owner]))
    return step, _exceeds_zero(gain, _DRIFTS)


def _exceeds_zero(values: Tensor, errors: float) -> bool:
    return bool(values.mean() > errors * values.std() / len(values) ** 0.5)


def optimisers_of(network: nn.Module, *others: dict[str, object]) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers, and Adam for the rest."""
    named = dict(network.named_parameters())
    hidden = [
        named.pop(name)
        for name in list(named)
        if named[name].ndim == 2 and ("gates" in name or "merges" in name or "read_inputs" in name)
    ]
    rest = {"params": list(named.values()), "peak": _RATE}
    return [
        torch.optim.AdamW([rest, *others], fused=True),
        Muon([{"params": hidden, "peak": _RATE}], weight_decay=_DECAY),
    ]


def _optimisers(decoder: Decoder, codes: TaskCodes, visited: float) -> list[torch.optim.Optimizer]:
    """Adam moves a weight that has a gradient in this share of the steps by its rate ÷ √share on each."""
    tables = {"params": [codes.mean, codes.log_sd], "peak": _CODE_STEP * visited**0.5, "weight_decay": 0}
    return optimisers_of(
        decoder, tables, {"params": [codes.log_memory], "peak": 2 * _RATE, "weight_decay": 0}
    )


def descend(optimisers: list[torch.optim.Optimizer], network: nn.Module, done: float) -> None:
    """One step, at a rate that warms up, holds and falls to zero. A gradient that is not finite is skipped."""
    if nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * min(0.05 + 50 * done, 1, 1.3 * (1 - done))
            optimiser.step()
