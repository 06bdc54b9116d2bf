"""Beliefs over feature vectors, measured on the same tasks and histories at each of several history lengths."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief, Inputs, single_pulls
from metabelief.core.seeds import generator
from metabelief.evaluation.lengths import JOINT_STEPS
from metabelief.histories.features import PointBatch, draw_points
from metabelief.priors.features import FeaturePrior

_TOGETHER, _QUERIES, _WORLDS = 16, 16, 256
_GRID = torch.linspace(-6, 6, 49, dtype=torch.float64)  # the reference's sds, over which KL is summed


@torch.no_grad()
def measure_features(
    prior: FeaturePrior, beliefs: dict[str, FeatureBelief], tasks: int, lengths: list[int], seed: int
) -> pd.DataFrame:
    """One row for each (measure, belief, length, task). `beliefs` are single, and have seen nothing."""
    rows = []
    for length in lengths:
        for first in range(0, tasks, _TOGETHER):
            rng, size = generator(seed, "lengths", length, first), min(_TOGETHER, tasks - first)
            drawn = draw_points(prior, np.full(size, length), max(_QUERIES, JOINT_STEPS), rng)
            for measure, name, values in _measure(beliefs, drawn, rng):
                rows += [(measure, name, length, *pair) for pair in enumerate(values.tolist(), first)]
    return pd.DataFrame(rows, columns=["measure", "belief", "length", "task", "value"])


def _measure(
    starts: dict[str, FeatureBelief], drawn: PointBatch, rng: np.random.Generator
) -> Iterator[tuple[str, str, Tensor]]:
    """(measure, belief, a value for each task)."""
    size, inputs, classes = len(drawn.action), (drawn.state, drawn.action), starts["learned"].space.classes
    beliefs = {name: start.fork(size).absorb(drawn.seen) for name, start in starts.items()}
    blank = starts["learned"].fork(size)
    outcome = (
        torch.from_numpy(rng.multinomial(1, drawn.mean.numpy()).argmax(-1)).double()
        if classes
        else drawn.outcome
    )
    for name, belief in (beliefs | ({} if blank.space.scale_free else {"prior": blank})).items():
        yield "log_loss", name, -_distribution(belief, inputs).log_prob(outcome).mean(1)
    for name, belief in beliefs.items():
        steps, total = single_pulls(*inputs, outcome), torch.zeros(size).double()
        for step in (steps[:, index : index + 1] for index in range(JOINT_STEPS)):
            total -= _distribution(belief, (step.state, step.action)).log_prob(step.reward)[:, 0]
            belief = belief.assume(step)
        yield "joint_log_loss", name, total / JOINT_STEPS
    shuffled = blank.absorb(drawn.seen[:, rng.permutation(drawn.seen.rows)])
    yield (
        "order",
        "learned",
        _divergence(_distribution(beliefs["learned"], inputs), _distribution(shuffled, inputs)),
    )
    reference = next((name for name in beliefs if name != "learned"), None)
    if reference:
        yield (
            "kl",
            "learned",
            _divergence(_distribution(beliefs[reference], inputs), _distribution(beliefs["learned"], inputs)),
        )
        if hasattr(cloud := beliefs[reference], "effective_particles"):
            yield "effective_particles", reference, cloud.effective_particles
    if classes:
        return
    values = {name: belief.marginals(*inputs).value() for name, belief in beliefs.items()}
    for name, value in values.items():
        yield "coverage", name, ((value.cdf(drawn.mean) - 0.5).abs() < 0.45).double().mean(1)
    if reference:
        learned, exact = values["learned"], values[reference]
        yield "mean_error", "learned", ((learned.mean - exact.mean).square() / exact.variance).mean(1)
        yield "sd_ratio", "learned", (learned.stddev / exact.stddev).median(1).values
        truth = _chance_best(beliefs[reference], inputs, rng)
        for name, belief in beliefs.items():
            yield "best_arm_error", name, (_chance_best(belief, inputs, rng) - truth).abs().sum(1) / 2


def _distribution(belief: FeatureBelief, inputs: Inputs) -> Any:
    return belief._predict(*inputs).reward


def _divergence(truth: Any, other: Any) -> Tensor:
    """[tasks] KL(truth ‖ other), averaged over the queries."""
    if isinstance(truth, torch.distributions.Categorical):
        return torch.distributions.kl_divergence(truth, other).mean(1)
    mean, sd, total = truth.mean, truth.stddev, torch.zeros(())
    for score in _GRID:
        ours, theirs = truth.log_prob(mean + score * sd), other.log_prob(mean + score * sd)
        total = total + ours.exp() * (ours - theirs - 1) + theirs.exp()  # no term of this form is negative
    return (total * sd * (_GRID[1] - _GRID[0])).mean(1)


def _chance_best(belief: FeatureBelief, inputs: Inputs, rng: np.random.Generator) -> Tensor:
    """[tasks, queries] the chance that each has the highest mean reward."""
    worlds = belief.draw(*inputs, _WORLDS, rng)
    return torch.nn.functional.one_hot(worlds.argmax(-1), worlds.shape[-1]).double().mean(1)
