"""Past tasks as bandits whose arms share a task's level and spread.

A task draws its log spread, its log noise (if rewards are real) and its level from a mixture of normals, and then
each arm from a conjugate distribution. Named arms also have effects of their own, in logits, which differ by component.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.core.outcomes.families import Dirichlet, Family, NormalInverseGamma
from metabelief.core.seeds import choose
from metabelief.logs.log import Log
from metabelief.logs.variational import TaskModel, Uncertain

_NOISE_TO_SPREAD, _NOISE_DOUBT = 1.5, 0.6  # a ratio of sds, and the sd of its logarithm
_PARTICLES = 34  # a Fibonacci number, which spreads the lattice evenly
_LATTICE = torch.tensor([1, 21, 13], dtype=torch.float64) / _PARTICLES


def reward_statistics(moments: np.ndarray, binary: bool) -> Tensor:
    """Cells' moments as the statistics' pays."""
    if not binary:
        return torch.from_numpy(moments)
    successes = (moments[..., 0] * moments[..., 2]).round()
    return torch.from_numpy(np.stack([moments[..., 0] - successes, successes], -1))


class Hierarchy(TaskModel):
    """`effects` [arms, arms] is a factor of the covariance of named arms' effects; None for local arms."""

    most_cells = 200

    def __init__(self, log: Log, effects: Tensor | None, rng: np.random.Generator) -> None:
        super().__init__()
        self.binary, self.effects, self.unseen_noise = log.layout.binary, effects, log.unseen_noise()
        self.family: Family = Dirichlet() if self.binary else NormalInverseGamma()
        count, rows, mean, squares = log.moments.T
        if self.binary:
            rate = ((mean * count).sum() + 0.5) / (count.sum() + 1)
            centres, widths = [math.log(0.5), math.log(rate / (1 - rate))], [1.2, 1.5]
            self.plain = torch.ones(2, dtype=torch.float64)
        else:
            centre, spread = log.units()
            within = log.usual_sd() + 1e-4 * spread
            noise = (
                math.sqrt(squares.sum() / (rows - 1).sum())
                if (rows > 1).any()
                else within * np.median(count) ** 0.5
            )
            self.least_noise = 1e-3 * within
            centres = [math.log(within), math.log(noise + self.least_noise), centre]
            widths = [1.5, 1.5, spread]
            self.plain = torch.tensor(
                [centre, (noise / spread) ** 2 + 1e-6, 2, 2 * noise**2 + self.least_noise**2],
                dtype=torch.float64,
            )
        self.centres = torch.tensor(centres, dtype=torch.float64)
        self.widths = torch.tensor(widths, dtype=torch.float64)
        size = (int(np.clip(np.log2(len(log) / 8), 1 + (effects is not None), 6)), len(centres))
        self.logits = Uncertain(np.zeros(size[0]))
        self.locations = Uncertain(rng.normal(0, 0.4, size))
        self.scales = Uncertain(np.zeros(size))
        self.slopes = Uncertain(np.zeros((*size, size[1])))
        self.shape = Uncertain(np.zeros(1))
        if effects is not None:
            self.offsets = Uncertain(rng.normal(0, 0.3, (1 + size[0], len(effects))), 0.2)
            self.log_sizes = nn.Parameter(torch.tensor([-1.0, -1.0], dtype=torch.float64))

    def _parameters_drawn(self, n: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """[n, components, ...] log weights, locations, scales, slopes and arm effects; [n] the noise's shape."""
        offsets = torch.zeros(n, 1, 1, dtype=torch.float64)
        if self.effects is not None:
            white, sizes = self.offsets.draw(n, rng), self.log_sizes.exp()
            offsets = (sizes[0] * white[:, :1] + sizes[1] * white[:, 1:]) @ self.effects.T
        log_weight = (1.5 * self.logits.draw(n, rng)).log_softmax(-1)
        locations = self.centres + self.widths * self.locations.draw(n, rng)
        scales = self.widths * (self.scales.draw(n, rng) - 1).exp()
        slopes = 0.5 * self.widths[:, None] * self.slopes.draw(n, rng).tril(-1) / self.widths
        if self.unseen_noise:
            # Any split of the scatter into spread and noise fits alike, and one with little noise would crown
            # false winners. So a usual cell's noise is held near the spread, loosely, for repeats to settle.
            locations[..., 1] = locations[..., 0] + math.log(_NOISE_TO_SPREAD * math.sqrt(self.unseen_noise))
            scales[..., 1], slopes[..., 1, 0] = _NOISE_DOUBT, 1.0
        shape = 1.5 + (2.5 + 1.5 * self.shape.draw(n, rng)[:, 0]).exp()
        return log_weight, locations, scales, slopes, offsets, shape

    def _distribution(self, task: list[Tensor], offset: Tensor, shape: Tensor) -> Tensor:
        """An arm's conjugate parameters, given its task's log spread, perhaps log noise, and level."""
        if self.binary:
            logit, size = (task[1] + offset).clamp(-25, 25), (-2 * task[0]).clamp(-6, 14).exp()
            return torch.stack([size * (1 + (-logit).exp()), size * (1 + logit.exp())], -1)
        strength, rate = (2 * (task[1] - task[0])).exp(), shape * (2 * task[1]).exp()
        return torch.stack(torch.broadcast_tensors(task[2], strength, shape, rate), -1)

    def log_likelihood(self, action: np.ndarray, moments: np.ndarray, rng: np.random.Generator) -> Tensor:
        """By importance sampling, with particles [tasks, components, particles] placed where each task's data are."""
        tasks = len(action)
        log_weight, locations, scales, slopes, offsets, shape = self._parameters_drawn(tasks, rng)
        owner, place = np.nonzero(moments[..., 0])
        cells = torch.from_numpy(moments[owner, place])[:, None, None]
        if not self.binary:
            cells[..., 3] += (
                cells[..., 1] - 1
            ) * self.least_noise**2  # exact repeats would have no finite likelihood
        offset = offsets[owner, :, action[owner, place] * (self.effects is not None)][..., None]
        index, shape = torch.from_numpy(owner), shape[owner, None, None]

        def total(values: Tensor) -> Tensor:
            return values.new_zeros(tasks, *values.shape[1:]).index_add(0, index, values)

        shift = torch.from_numpy(rng.random((*locations.shape, 1)))
        uniform = ((torch.arange(_PARTICLES) * _LATTICE[: len(self.centres), None] + shift) % 1).clamp(
            1e-9, 1 - 1e-9
        )
        task: list[Tensor] = []
        score = log_weight[..., None] - math.log(_PARTICLES)
        for axis in range(len(self.centres)):
            mean, sd = locations[..., axis, None], scales[..., axis, None]
            for before, value in enumerate(task):
                mean = mean + slopes[..., axis, before, None] * (value - locations[..., before, None])
            with torch.no_grad():
                guess, precision = self._measure(
                    [value[owner] for value in task], cells, offset, shape, total, owner
                )
                reach = (precision + sd**-2) ** -0.5
                point = uniform[..., axis, :]
                task.append(reach**2 * (precision * guess + mean / sd**2) + 0.7 * reach * point.logit())
                log_proposal = (point * (1 - point) / (0.7 * reach)).log()
            score = (
                score - ((task[-1] - mean) / sd) ** 2 / 2 - (sd * math.sqrt(2 * math.pi)).log() - log_proposal
            )
        distribution = self._distribution([value[owner] for value in task], offset, shape)
        evidence = self.family.log_marginal(distribution, reward_statistics(cells.numpy(), self.binary))
        return (score + total(evidence)).logsumexp((1, 2))

    def _measure(
        self,
        task: list[Tensor],
        cells: Tensor,
        offset: Tensor,
        shape: Tensor,
        total: Callable[[Tensor], Tensor],
        owner: np.ndarray,
    ) -> tuple[Tensor, Tensor]:
        """A rough (estimate, precision) of a task's next unknown from its own cells. It only guides the particles."""
        count, rows, mean, squares = cells.unbind(-1)
        if not task:
            return torch.zeros(()), torch.zeros(())
        if self.binary:
            size = (-2 * task[0]).exp()
            rate = ((total(count * mean) + 0.5) / (total(count) + 1))[owner]
            weight = count / (1 + (count - 1) / (1 + size / (rate * (1 - rate))))
            level = ((total(weight * mean) + 0.25) / (total(weight) + 0.5)).logit() - total(
                weight * offset
            ) / total(weight)
            for _ in range(1 if self.effects is None else 3):
                chance = (level[owner] + offset).sigmoid()
                precision = total(weight * chance * (1 - chance))
                level = level + (total(weight * (mean - chance)) / (precision + 0.25)).clamp(-1, 1)
            return level, precision
        if len(task) == 1:
            weight = 2 * (rows - 1) / (1 + (rows - 1) / shape)
            variance = total(weight * squares / (rows - 1).clamp(min=1)) / (total(weight) + 1e-9)
            return (variance + self.least_noise**2).log() / 2, total(weight) / 2
        weight = 1 / ((2 * task[0]).exp() + (2 * task[1]).exp() / count)
        return total(weight * mean) / total(weight), total(weight)

    def sample_distributions(self, n: int, arms: int, wide: np.ndarray, rng: np.random.Generator) -> Tensor:
        """[n, arms, width] conjugate parameters for n new tasks. The `wide` ones stray well beyond the past."""
        log_weight, *parts, shape = self._parameters_drawn(n, rng)
        component = choose(log_weight.exp().numpy(), rng)
        locations, scales, slopes, offsets = (
            part.expand(-1, log_weight.shape[1], *part.shape[2:])[np.arange(n), component] for part in parts
        )
        stray = torch.from_numpy(wide)[:, None]
        gaps = (scales + stray * self.widths) * torch.from_numpy(rng.standard_normal(scales.shape))
        gaps = torch.linalg.solve(torch.eye(gaps.shape[1]) - slopes, gaps)
        if self.effects is not None:
            sd = (offsets.var(-1, correction=0, keepdim=True) + 0.25).sqrt()
            unknown = offsets.mean(-1, keepdim=True) + sd * torch.from_numpy(rng.standard_normal((n, arms)))
            offsets = torch.where(stray, unknown, torch.cat([offsets, unknown[:, offsets.shape[1] :]], 1))
        distribution = self._distribution(list((locations + gaps).T[..., None]), offsets, shape[:, None])
        return distribution.expand(-1, arms, -1)
