"""A belief as a BoTorch model. It needs the `botorch` extra."""

from typing import Any, NamedTuple

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.arrays import numbers

_JITTER = 1e-8  # of each variance, so that a point may be in a batch twice


class _KnownNoise(NamedTuple):
    """Observations that come with their own noise variance."""

    points: Tensor  # [n, inputs]
    outcomes: Tensor  # [n]
    variances: Tensor  # [n]


class BeliefModel(Model):
    """Gives BoTorch's acquisition functions the normal with the belief's means, variances and correlations.

    Inputs are the belief's own: for the shipped `functions`, points in the unit cube. The posterior is
    differentiable in them, so `optimize_acqf` works.
    """

    def __init__(self, belief: FeatureBelief, *, known: _KnownNoise | None = None) -> None:
        super().__init__()
        if not isinstance(belief, FeatureBelief) or belief.space.classes or belief.space.contexts:
            raise ValueError(
                "BeliefModel needs a belief over a function, such as mb.load('functions').belief(inputs=2)"
            )
        if belief.tasks is not None:
            raise ValueError("BeliefModel takes one belief, not a batch; index the batch first")
        self.belief, self._known = belief, known

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """The joint normal of the mean reward at X, [..., q, inputs]; with `observation_noise`, of new outcomes."""
        if X.ndim < 2 or X.shape[-1] != self.belief.space.inputs:
            raise ValueError(f"X has shape {list(X.shape)}, but must be [..., q, {self.belief.space.inputs}]")
        if output_indices not in (None, [0]):
            raise ValueError(f"this model has one output; got output_indices={output_indices}")
        points = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        marginals = self.belief.marginals(*_inputs(points))
        distribution = marginals.value()
        mean, variance = (
            part.reshape(points.shape[:2]) for part in (distribution.mean, distribution.variance)
        )
        sd, noise = variance.sqrt(), _JITTER * variance
        if isinstance(observation_noise, Tensor):
            noise = noise + observation_noise.to(noise).expand(*X.shape[:-1], 1).reshape_as(noise)
        elif observation_noise:
            noise = noise + (marginals.outcome().variance.reshape_as(noise) - variance).clamp(min=0)
        covariance = self._correlation(points) * sd[..., None] * sd[:, None] + noise.diag_embed()
        if self._known is not None:
            mean, covariance = self._conditioned(points, mean, sd, covariance, self._known)
        mean, covariance = mean.reshape(X.shape[:-1]), covariance.reshape(*X.shape[:-1], -1)
        posterior = GPyTorchPosterior(MultivariateNormal(mean.to(X), DenseLinearOperator(covariance.to(X))))
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)

    def _correlation(self, points: Tensor) -> Tensor:
        """[batches, q, q]. Batches go through the belief a few at a time, and the blocks between them are dropped."""
        size = points.shape[1]
        if size == 1:
            return points.new_ones(len(points), 1, 1)
        blocks = []
        for some in points.split(max(256 // size, 1)):
            inputs = _inputs(some)
            every = self.belief.correlation(inputs, inputs).reshape(len(some), size, len(some), size)
            blocks.append(every.diagonal(dim1=0, dim2=2).movedim(-1, 0))
        return torch.cat(blocks)

    def _conditioned(
        self, points: Tensor, mean: Tensor, sd: Tensor, covariance: Tensor, known: _KnownNoise
    ) -> tuple[Tensor, Tensor]:
        """The joint normal at `points`, given the observations whose noise is known."""
        seen = _inputs(known.points)
        there = self.belief.marginals(*seen).value()
        their_sd = there.stddev[0]
        among = self.belief.correlation(seen, seen)[0] * their_sd * their_sd[:, None]
        among = among + (known.variances + _JITTER * their_sd**2).diag()
        across = (
            self.belief.correlation(_inputs(points), seen).reshape(*sd.shape, -1) * sd[..., None] * their_sd
        )
        gain = torch.linalg.solve(among, across.flatten(0, 1), left=False).view_as(across)
        return mean + gain @ (known.outcomes - there.mean[0]), covariance - gain @ across.mT

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **others: Any
    ) -> "BeliefModel":
        """The model after the outcomes Y, [n, 1], at X, [n, inputs].

        `noise`, [n, 1], is each outcome's known variance. Such rows condition the joint normal, as they would
        a Gaussian process whose hyperparameters stay fixed. Without it the belief is updated, and infers the noise.
        """
        if others:
            raise ValueError(f"condition_on_observations takes X, Y and noise; got {', '.join(others)}")
        if X.ndim != 2 or Y.shape != (len(X), 1):
            raise ValueError(f"X must be [n, inputs] and Y [n, 1]; got {list(X.shape)} and {list(Y.shape)}")
        if noise is None:
            return type(self)(self.belief.update(action=X, reward=Y[:, 0]), known=self._known)
        variances = numbers("noise", noise)
        if variances.shape != Y.shape or (variances < 0).any():
            raise ValueError(f"noise must be variances, 0 or more, of Y's shape, {list(Y.shape)}")
        points = self.belief.space.read_inputs(None, state=None, action=X)[1][0]
        rows = [points, numbers("Y", Y)[:, 0], variances[:, 0]]
        if self._known is not None:
            rows = [torch.cat(pair) for pair in zip(self._known, rows, strict=True)]
        return type(self)(self.belief, known=_KnownNoise(*rows))


def _inputs(points: Tensor) -> tuple[Tensor, Tensor]:
    """Every point as one task's queries, with no context."""
    flat = points.reshape(1, -1, points.shape[-1])
    return flat[..., :0], flat
