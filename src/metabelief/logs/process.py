"""Past tasks over shared actions as draws from one Student-t process (Shah, Wilson and Ghahramani, 2014).

Its mean and a few directions in which tasks differ are learned functions; a Matérn kernel carries the rest.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from metabelief.core.numerics.gaussian import Conditioning, cholesky
from metabelief.core.numerics.similarity import distance, matern, same
from metabelief.logs.log import Log
from metabelief.logs.variational import TaskModel, Uncertain

_PARTS = {"level": 0.3, "tilt": 0.3, "smooth": 0.3, "own": 0.1, "noise": 0.02}  # starting variances
# Without repeats, noise cannot be told from an action's own effect: its share of both.
_UNREPEATED_NOISE = 0.03
# The most directions in which tasks differ, and the tasks needed to learn each.
_RANK, _TASKS_A_DIRECTION = 6, 10
_NOISE_DF = 4  # repeats that the process's noise level counts for, against one task's own


class Process(TaskModel):
    """`points` [actions, inputs] are the log's actions; learned functions are spanned by `anchors` of them."""

    most_cells = 400

    def __init__(
        self, log: Log, points: Tensor, anchors: Tensor, levels: list[int], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.points, self.anchors, self.levels = points, anchors, levels
        count, rows, _, squares = log.moments.T
        self.centre, self.spread = log.units()
        self.repeats = bool((rows > 1).any() or count.min() < count.max())
        pulls = log.unseen_noise()
        self.summed = pulls if pulls > 1 else 0.0
        self.recurring = len(log.action) > 1.5 * len(np.unique(log.action))  # whether tasks share actions
        # The starting weight of each input, with which opposite corners lie two lengthscales apart.
        self.usual = torch.full((len(levels),), 4.0 / len(levels), dtype=torch.float64)
        self.eigenvalues, vectors = torch.linalg.eigh(self._basis_kernel(anchors))
        self.projection = vectors / self.eigenvalues
        rank = min(_RANK, len(log) // _TASKS_A_DIRECTION)
        self.functions = Uncertain(rng.normal(0, 0.1, (len(anchors), 1 + rank)), 0.2)
        share = (log.usual_sd() / self.spread) ** 2
        start = {name: value * (1 if name == "level" else share) for name, value in _PARTS.items()}
        start["tilt"] = _PARTS["tilt"]
        if (rows > 1).any():
            start["noise"] = max(squares.sum() / (rows - 1).sum() / self.spread**2, 1e-6)
        elif self.repeats:
            start["noise"] *= 10 * float(np.median(count))
        self.log_parts = nn.Parameter(torch.tensor(list(start.values()), dtype=torch.float64).log())
        self.log_sizes = nn.Parameter(
            torch.full((1 + rank,), math.log(0.4 * share**0.5), dtype=torch.float64)
        )
        self.log_weight = nn.Parameter(self.usual.log())
        self.shape = nn.Parameter(torch.tensor([0.0, 1.0, 0.5], dtype=torch.float64))  # offset, log df, decay
        self._start = self.log_parts.detach().clone()

    def _basis_kernel(self, points: Tensor) -> Tensor:
        smooth = matern(distance(points, self.anchors, self.usual, self.levels))
        return smooth + (0.3 if self.recurring else 1e-3) * same(points, self.anchors)

    def penalty(self) -> Tensor:
        """With wide normal priors, of sd 4, 2.5 and 2, on the logarithms of the hyperparameters."""
        drift = (self.log_parts - self._start) / 4, (self.log_weight - self.usual.log()) / 2.5, self.shape / 2
        return super().penalty() + torch.cat(drift).square().sum() / 2

    @property
    def df(self) -> Tensor:
        return 1 + self.shape[1].exp()

    @property
    def variances(self) -> dict[str, Tensor]:
        parts = dict(zip(_PARTS, self.log_parts.exp(), strict=True))
        if not self.recurring:
            parts["own"] = 1e-4 * parts["smooth"]
        elif not self.repeats:
            parts["noise"] = _UNREPEATED_NOISE * parts["own"]
        # A mean over many pulls, seen once, is taken to be at least as much noise as the action's own effect.
        return parts | {"noise": parts["noise"] + self.summed * parts["own"] + 1e-6 * parts["smooth"]}

    def kernel(self, points: Tensor) -> Tensor:
        parts = self.variances
        smooth = matern(distance(points, points, self.log_weight.exp(), self.levels))
        return parts["smooth"] * smooth + parts["own"] * same(points, points)

    def distribution(self, points: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The mean [..., n] and the scale matrix [..., n, n] of a task's values at `points`."""
        coefficients = coefficients * self.log_sizes.exp() * self.eigenvalues[:, None] ** self.shape[2]
        functions = self._basis_kernel(points) @ (self.projection @ coefficients)
        mean, parts = functions[..., 0], self.variances
        factors = torch.cat([functions[..., :1] * parts["tilt"].sqrt(), functions[..., 1:]], -1)
        return self.shape[0] + mean, parts["level"] + factors @ factors.mT + self.kernel(points)

    def standard(self, moments: np.ndarray) -> Tensor:
        shift, scale = [0, 0, self.centre, 0], [1, 1, self.spread, self.spread**2]
        return torch.from_numpy((moments - shift) / scale)

    def log_likelihood(self, action: np.ndarray, moments: np.ndarray, rng: np.random.Generator) -> Tensor:
        coefficients = self.functions.draw(len(action), rng)
        distribution = self.distribution(self.points[action], coefficients)
        return student_evidence(*distribution, self.variances["noise"], self.df, self.standard(moments))

    def complete(
        self, action: np.ndarray, moments: np.ndarray, at: Tensor, draws: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, float]:
        """One task's values at the actions `at`, given its cells: their mean, [draws] of them, and its noise sd.

        Unlike its logged outcomes, such a draw holds no trace of how the task's actions were chosen.
        """
        ids, place = torch.cat([torch.from_numpy(action), at]).unique(return_inverse=True)
        seen, asked = place[: len(action)], place[len(action) :]
        mean, scale = self.distribution(self.points[ids], self.functions.draw(1, rng)[0])
        count, rows, average, squares = self.standard(moments).unbind(-1)
        noise, gap = self.variances["noise"], average - mean[seen]
        given = Conditioning.on(scale[seen][:, seen], noise / count)
        gain = given.solve(scale[seen][:, asked])
        residual = given.whiten(gap[:, None]).square().sum() + squares.sum() / noise
        chi_square = torch.from_numpy(rng.chisquare(float(self.df + rows.sum()), (draws, 1)))
        sizes = ((self.df + residual) / chi_square).sqrt()
        # Matheron's rule: a draw from the prior, corrected as the mean is.
        free = torch.from_numpy(rng.standard_normal((draws, len(ids)))) @ cholesky(scale).T
        errors = torch.from_numpy(rng.standard_normal((draws, len(seen)))) * (noise / count).sqrt()
        expected = mean[asked] + gap @ gain
        drawn = expected + sizes * (free[:, asked] - (free[:, seen] + errors) @ gain)
        own_noise = (squares.sum() + _NOISE_DF * noise * sizes.square().mean()) / (
            (rows - 1).sum() + _NOISE_DF
        )
        return expected, drawn, float(own_noise.sqrt())


def student_evidence(mean: Tensor, scale: Tensor, noise: Tensor, df: Tensor, moments: Tensor) -> Tensor:
    """[tasks] the log-density of cells' means and squares under a Student-t process whose noise scales with it."""
    count, rows, average, squares = moments.unbind(-1)
    observed, total = count > 0, rows.sum(-1)
    given = Conditioning.on(scale, noise / count.clamp(min=1), observed)
    residual = given.whiten((average - mean)[..., None]).square().sum((-2, -1)) + squares.sum(-1) / noise
    return (
        torch.lgamma((df + total) / 2)
        - torch.lgamma(df / 2)
        - total / 2 * torch.log(math.pi * df)
        - given.log_determinant / 2
        - (total - observed.sum(-1)) / 2 * noise.log()
        - (df + total) / 2 * torch.log1p(residual / df)
    )
