"""A belief as a BoTorch model. It needs the `botorch` extra."""

from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief

_JITTER = 1e-8  # of each variance, so that a point may be in a batch twice


class BeliefModel(Model):
    """Gives BoTorch's acquisition functions the normal with the belief's means, variances and correlations.

    Inputs are the belief's own: for the shipped `functions`, points in the unit cube. The posterior is
    differentiable in them, so `optimize_acqf` works.
    """

    def __init__(self, belief: FeatureBelief) -> None:
        super().__init__()
        if not isinstance(belief, FeatureBelief) or belief.space.classes or belief.space.contexts:
            raise ValueError(
                "BeliefModel needs a belief over a function, such as mb.load('functions').belief(inputs=2)"
            )
        if belief.tasks is not None:
            raise ValueError("BeliefModel takes one belief, not a batch; index the batch first")
        self.belief = belief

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

    def condition_on_observations(self, X: Tensor, Y: Tensor, **kwargs: Any) -> "BeliefModel":
        """The model after the outcomes Y, [n, 1], at X, [n, inputs]."""
        if X.ndim != 2 or Y.shape != (len(X), 1):
            raise ValueError(f"X must be [n, inputs] and Y [n, 1]; got {list(X.shape)} and {list(Y.shape)}")
        return type(self)(self.belief.update(action=X, reward=Y[:, 0]))


def _inputs(points: Tensor) -> tuple[Tensor, Tensor]:
    """Every point as one task's queries, with no context."""
    flat = points.reshape(1, -1, points.shape[-1])
    return flat[..., :0], flat
