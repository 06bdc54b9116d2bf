"""An ensemble of Gaussian processes whose hyperparameters a transformer infers, and a small read-out of each query.

Conditioning on the history is built in, and exact. What is learned is the hyperparameters' posterior, and the
corrections that make the ensemble's predictive that of the prior.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from metabelief.beliefs.base import Belief, batch_size
from metabelief.core.history import History
from metabelief.core.spaces.features import Features
from metabelief.core.spaces.space import Space
from metabelief.histories.features import LABELS, PointBatch, PointBatches, draw_points
from metabelief.model.gp.belief import Ensemble, EnsembleBelief
from metabelief.model.gp.processes import GaussianProcesses
from metabelief.model.gp.readouts import LabelReadout, RealReadout
from metabelief.model.gp.scaling import Scaling
from metabelief.model.gp.transformer import HyperparameterTransformer, describe_design
from metabelief.model.network import Network
from metabelief.priors.base import Prior
from metabelief.priors.features import feature_prior

TUNED_ROWS = 256  # hyperparameters are inferred from at most this many rows
ENSEMBLE_ROWS = 512  # past this many, only the likeliest process is kept
EXACT_ROWS = 1024  # past this many, it is conditioned through as many inducing points
LABEL_INDUCING = 384  # labels are noisy, and need fewer
_SUMMARY = 32  # the width of what the transformer tells the read-out
_OUTLIER = 8.0  # nats, past which a loss grows only as its logarithm
_VALUE_SHARE = 0.25  # of the loss, for the noise-free value


class FeatureNetwork(Network):
    """Settings:

    heads: Gaussian processes, each a component of the predictive.
    layers: of the transformer, each of which takes a Newton step on the hyperparameters.
    neighbours: rows that further components may copy from; not for classes or scale-free outcomes.
    rows, targets: the longest training history, and the queries that score each.
    adaptive: the share of training histories whose inputs follow the outcomes.
    strays: prior contamination: the share of training tasks that are distorted, so that data can overrule the prior.
    plain: kernels have only the RBF term.
    shortcut: differentiate only the last conditioning. A step takes half as long, but is biased.
    """

    batch_size, lr = 32, 4e-3

    batches: PointBatches

    def __init__(
        self,
        space: Space,
        heads: PositiveInt = 4,
        layers: NonNegativeInt = 2,
        width: PositiveInt = 32,
        neighbours: NonNegativeInt = 6,
        rows: Annotated[int, Field(ge=4)] = 64,
        targets: PositiveInt = 32,
        adaptive: Annotated[float, Field(ge=0, le=1)] = 0.5,
        strays: Annotated[float, Field(ge=0, le=1)] = 0.02,
        plain: bool = False,
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        space = space.require(Features, "network=features")
        self.space, self.plain, self.shortcut = space, plain, shortcut
        self.batches = PointBatches(rows, targets, adaptive, contamination=strays)
        named = space.max_inputs is None  # whether each input has a fixed meaning
        inputs, numbers = (named * (space.contexts + size) for size in (space.inputs, space.levels.count(0)))
        self.transformer = HyperparameterTransformer(heads, layers, width, _SUMMARY, inputs, plain)
        neighbours = 0 if space.scale_free else neighbours
        self.readout = (
            LabelReadout(_SUMMARY)
            if space.classes
            else RealReadout(_SUMMARY, neighbours, numbers, space.scale_free)
        )
        self.evidence_power = nn.Parameter(
            torch.tensor(0.4)
        )  # tempers the evidence in the processes' weights
        self.register_buffer("outcome_scale", torch.tensor([0.0, 1.0], dtype=torch.float64))
        self.register_buffer("context_scale", torch.tensor([[0.0], [1.0]]).double().repeat(1, space.contexts))

    def prepare(self, prior: Prior, rng: np.random.Generator) -> None:
        seen = draw_points(feature_prior(prior), np.full(256, 8), 1, rng, adaptive=0).seen
        for name, sample in {"outcome_scale": seen.reward, "context_scale": seen.state}.items():
            if sample.numel():
                sd = sample.std((0, 1))
                self.get_buffer(name).copy_(torch.stack([sample.mean((0, 1)), torch.where(sd > 0, sd, 1)]))

    def tables(self) -> list[nn.Parameter]:
        free = (".start", ".offsets", ".noise", "evidence_power")
        return [value for name, value in self.named_parameters() if name.endswith(free)]

    def read_outs(self) -> list[Tensor]:
        return [self.get_parameter("transformer.output.4.weight")]

    def loss(self, batch: PointBatch) -> Tensor:
        classes, levels = batch.outcome.shape[-1] if self.space.classes else 0, tuple(batch.levels.tolist())
        arms = levels[0] * bool(self.space.actions)
        space = replace(self.space, inputs=len(levels), levels=levels, classes=classes, actions=arms)
        with torch.autocast(self.device.type, enabled=False):
            predicted = self.encode(space, batch.seen).predict(batch.state, batch.action)
        if (
            classes
        ):  # a Dirichlet-multinomial for each target's labels, and the cross-entropy with their chances
            alpha, total = predicted.concentration, predicted.concentration.sum(-1)
            labels = ((alpha + batch.outcome).lgamma() - alpha.lgamma()).sum(-1) - (total + LABELS).lgamma()
            return (
                -((labels + total.lgamma()) / LABELS + (batch.mean * predicted.probs.log()).sum(-1)).mean()
                / 2
            )
        # The noise-free value is scored too, or aleatoric and epistemic variance could stand in for each other.
        losses = -torch.stack(
            [predicted.outcome().log_prob(batch.outcome), predicted.value().log_prob(batch.mean)]
        )
        losses = losses.clamp(max=_OUTLIER) + _OUTLIER * (losses.clamp(min=_OUTLIER) / _OUTLIER).log()
        return losses[0].mean().lerp(losses[1].mean(), _VALUE_SHARE)

    def belief(self, space: Space, tasks: int | None) -> Belief:
        space = space.require(Features, "network=features")
        return EnsembleBelief(self.encode, space, tasks, space.empty_history(batch_size(tasks)))

    def encode(self, space: Features, history: History, warped: bool = True) -> Ensemble:
        scales = self.get_buffer("outcome_scale"), self.get_buffer("context_scale")
        scaling = Scaling.of(space, history, *scales, self.plain)
        scaling = scaling if warped else replace(scaling, extent=None)
        seen = scaling.observations(history)
        sample, exact = seen.thinned(TUNED_ROWS), history.rows <= EXACT_ROWS
        design = describe_design(sample, (2 * space.scale_free, self.batches.rows), space.classes)
        kernel, log_prior, summary = self.transformer(sample, design, self.shortcut)
        if history.rows > ENSEMBLE_ROWS:
            best = (log_prior + self.evidence_power * GaussianProcesses.fit(kernel, sample).evidence).argmax(
                1
            )
            place = torch.arange(len(best), device=self.device)[:, None], best[:, None]
            kernel, log_prior, summary = kernel[place], log_prior[place], summary[place]
        # A few Newton steps cannot leave the prior far behind, so a long history sets the kernel's scale itself.
        rescale = sample is not seen and not (space.scale_free or space.classes)
        if exact or rescale:
            fit = GaussianProcesses.fit(kernel, seen.thinned(EXACT_ROWS))
            fit = fit.rescaled(seen.observed.sum((1, 2)) > TUNED_ROWS) if rescale else fit
            kernel = fit.kernel
        if not exact:
            inducing = (
                seen.thinned(LABEL_INDUCING) if space.classes else seen.thinned(EXACT_ROWS, EXACT_ROWS // 8)
            )
            fit = GaussianProcesses.fit_sparse(kernel, seen, inducing)
        log_weight = (log_prior + self.evidence_power * fit.evidence).log_softmax(-1)
        return Ensemble(scaling, fit, log_weight, summary, self.readout)
