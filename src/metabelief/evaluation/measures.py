"""The measures of `compare`, taken on the same tasks and histories for every belief, at several history lengths."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.core.runtime.cores import spread_batches
from metabelief.core.seeds import generator
from metabelief.evaluation.questions.base import Questions
from metabelief.priors.base import Prior

LEVEL = 0.9  # of the intervals whose coverage is measured
# A posterior sd this small, relative to the outcomes' range, leaves no error to express in sds.
_SETTLED = 1e-6


def measure(
    kind: type[Questions],
    prior: Prior,
    starts: dict[str, Belief],
    tasks: int,
    lengths: Sequence[int],
    behaviour: Any,
    seed: int,
) -> pd.DataFrame:
    """One row for each (measure, belief, length, task).

    `starts` are single beliefs that have seen nothing: "learned", and then the reference, if there is one.
    """
    together = kind.together(starts)

    @torch.no_grad()
    def batch(first: int) -> pd.DataFrame:
        size, frames = min(together, tasks - first), []
        asked = kind(prior, size, behaviour, max(lengths), generator(seed, "compare", first))
        blanks = {name: start.fork(size) for name, start in starts.items()}
        for length in lengths:
            asked.advance(length)
            for name, belief, values in _measures(asked, blanks, length):
                place = {"measure": name, "belief": belief, "length": length}
                frames.append(
                    pd.DataFrame({**place, "task": first + np.arange(len(values)), "value": values})
                )
        return pd.concat(frames)

    return pd.concat(spread_batches(batch, range(0, tasks, together)), ignore_index=True).dropna()


def _measures(asked: Questions, blanks: dict[str, Belief], length: int) -> Iterator[tuple[str, str, Tensor]]:
    """(measure, belief, a value for each task, or for each of the first few where it is costly)."""
    informed = {name: asked.inform(blank) for name, blank in blanks.items()}
    beliefs, learned, reference = informed | asked.baselines(), informed["learned"], [*blanks][-1]
    # A belief that has no scale has nothing to say before its first outcomes.
    ignorant = {} if getattr(asked.space, "scale_free", False) else {"prior": blanks[reference]}
    for name, belief in (beliefs | ignorant).items():
        yield "log_loss", name, -asked.log_prob(belief, asked.fresh).mean(1)
    for name, belief in beliefs.items():
        yield "joint_log_loss", name, joint_loss(asked, belief)
        if future := asked.futures(belief):
            yield "coverage", name, coverage(*future, asked.rng)
    if paths := asked.paths(informed | ignorant):
        yield from _path_measures(*paths, asked.rng)
    if not asked.prior.overrides("drift"):  # with drift, Bayes too heeds order and expects to change its mind
        if (drift := asked.martingale_drift(learned)) is not None:
            yield "drift", "learned", drift
        if 2 <= length == asked.seen.rows:
            shuffled = blanks["learned"].absorb(
                asked.seen[:, torch.from_numpy(asked.rng.permutation(length))]
            )
            yield "order", "learned", asked.divergences(learned, shuffled)["kl"]
    if reference != "learned":
        yield from _against(asked, reference, beliefs, ignorant)


def _against(
    asked: Questions, reference: str, beliefs: dict[str, Belief], ignorant: dict[str, Belief]
) -> Iterator[tuple[str, str, Tensor]]:
    truth = beliefs[reference]
    true_moments, true_means = asked.moments(truth), asked.draw_means(truth)
    for name, belief in (beliefs | ignorant).items():
        if name != reference:
            yield from ((part, name, values) for part, values in asked.divergences(truth, belief).items())
            if true_moments and (moments := asked.moments(belief)):
                error, ratio = scaled_errors(true_moments, moments)
                yield "mean_error", name, error.square().nanmean(1)
                yield "sd_ratio", name, ratio.nanmedian(1).values
        if true_means is not None and name in beliefs:
            yield (
                "best_arm_error",
                name,
                (chance_best(asked.draw_means(belief)) - chance_best(true_means)).abs().sum(1) / 2,
            )
    if reference == "particles":
        yield "effective_particles", reference, truth.effective_particles  # type: ignore[attr-defined]


def _path_measures(
    paths: dict[str, Tensor], truth: Tensor, rng: np.random.Generator
) -> Iterator[tuple[str, str, Tensor]]:
    scored = standardised(truth, truth)
    varies = scored.any(1).any(0)
    for name, imagined in paths.items():
        scores = standardised(imagined, truth)
        yield "path_error", name, crps(scores, scored)[..., varies].mean((1, 2))
        yield "path_spread", name, scores.std(1)[..., varies].mean((1, 2))
        if name != "prior":
            yield "coverage", name, coverage(imagined[:, :, -1], truth[:, -1], rng)


def standardised(paths: Tensor, truth: Tensor) -> Tensor:
    """In units of the true paths' mean deviation, and beyond that on a log scale, as some systems are unstable."""
    centre = truth.flatten(0, 1).median(0).values
    unit = (truth - centre).abs().mean((0, 1))
    return ((paths - centre) / unit.where(unit > 0, 1)).asinh()


def joint_loss(asked: Questions, belief: Belief) -> Tensor:
    """The log-loss of several steps together, each fed back before the next, per step."""
    rows, total = asked.ahead, torch.zeros(asked.size, dtype=torch.float64)
    for step in range(rows.rows):
        belief = belief.assume(rows[:, step - 1 : step]) if step else belief
        total -= asked.log_prob(belief, rows[:, step : step + 1])[:, 0].where(rows.count[:, step] > 0, 0)
    return total / rows.count.sum(1)


def coverage(imagined: Tensor, truth: Tensor, rng: np.random.Generator) -> Tensor:
    """The share of `truth`, [tasks, numbers], in the central interval of [tasks, draws, numbers]. Ties are split."""
    below, ties = (imagined < truth[:, None]).sum(1), (imagined == truth[:, None]).sum(1)
    place = (below + torch.from_numpy(rng.random(below.shape)) * (ties + 1)) / (imagined.shape[1] + 1)
    return ((place - 0.5).abs() < LEVEL / 2).double().mean(1)


def crps(imagined: Tensor, truth: Tensor) -> Tensor:
    """The continuous ranked probability score, without bias, of the draws along the second axis."""
    draws, ordered = imagined.shape[1], imagined.movedim(1, -1).sort().values
    half_gap = ordered @ torch.arange(1.0 - draws, draws, 2).to(ordered) / (draws * (draws - 1))
    return (ordered - truth[..., None]).abs().mean(-1) - half_gap


def scaled_errors(reference: tuple[Tensor, Tensor], moments: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """From (mean, sd): the mean's error in the reference's sds, and the ratio of sds. NaN where nothing is unknown."""
    (true_mean, true_sd), (mean, sd) = reference, moments
    true_sd = true_sd.masked_fill(
        true_sd <= _SETTLED * (true_mean.max() - true_mean.min() + true_sd.max()), torch.nan
    )
    return (mean - true_mean) / true_sd, sd / true_sd


def chance_best(means: Any) -> Tensor:
    """[tasks, arms] P(the arm has the highest mean reward) in [tasks, worlds, arms], with ties shared."""
    best = (means == means.amax(-1, keepdim=True)).double()
    return (best / best.sum(-1, keepdim=True)).mean(1)
