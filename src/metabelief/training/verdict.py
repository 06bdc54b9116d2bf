"""What a model learned, judged on fresh tasks with no exact belief."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from metabelief.beliefs.base import Belief
from metabelief.core.history import History

LENGTHS = (2, 4, 8, 16, 24, 32)  # of the histories after which the next outcome is scored
_LEVEL = 0.9  # of the intervals
_FLOOR = -30.0  # on a log-probability, so that one outcome that is ruled out leaves the mean finite
_TIE = 1e-5  # relative; outcomes this close are one atom
_NOTABLE = 0.01  # the least fall in the loss, in nats, that is worth a longer run
_SLACK = 0.03  # of coverage, beyond its sampling error, before it is called wrong


@torch.no_grad()
def predictive_scores(blank: Belief, rows: History) -> dict[str, float]:
    """The nats that a history adds to the next outcome's log-probability, and how often its intervals hold it."""
    if blank.space.scale_free:  # it has nothing to say before it has a scale
        blank, rows = blank.absorb(rows[:, :2]), rows[:, 2:]
    belief, gains, covered = blank, [], []
    for seen, length in pairwise([0, *(n for n in LENGTHS if n < rows.rows)]):
        belief, row = belief.absorb(rows[:, seen:length]), rows[:, length, None]
        informed, ignorant = (list(_parts(each, row)) for each in (belief, blank))
        gains.append(_log_prob(informed) - _log_prob(ignorant))
        covered.append(torch.cat([_coverage(*part) for part in informed], 1).mean(1))
    if not gains:
        return {}
    return _mean("gain_over_prior", torch.stack(gains).mean(0)) | _mean(
        "coverage", torch.stack(covered).mean(0)
    )


def loss_scores(final: Tensor, earlier: Tensor | None) -> dict[str, float]:
    """From losses on the same fresh batches, with the last weights and with those before the last quarter."""
    return _mean("held_out_loss", final) | ({} if earlier is None else _mean("late_gain", earlier - final))


def in_words(network: str, scores: dict[str, Any], scale_free: bool) -> str:
    sentences = [f"Trained network={network} for {scores['steps']:,} steps."]
    if "gain_over_prior" in scores:
        gain, error = scores["gain_over_prior"], scores["gain_over_prior_se"]
        baseline = "its prediction from two outcomes" if scale_free else "the prior predictive"
        sentences.append(
            f"On fresh tasks, histories of up to {LENGTHS[-1]} steps gain {gain:.2f} ± {error:.2f} nats an outcome "
            f"over {baseline}" + ("." if gain > 2 * error else ": no clear gain.")
        )
        coverage, margin = scores["coverage"], _SLACK + 2 * scores["coverage_se"]
        fault = ": it is too sure" * (
            coverage < _LEVEL - margin
        )  # more is no fault where an outcome has no noise
        sentences.append(f"Its {_LEVEL:.0%} intervals hold {coverage:.0%} of outcomes{fault}.")
    if "late_gain" not in scores:
        sentences.append("The run was too short to tell whether it was still improving.")
    elif scores["late_gain"] > max(2 * scores["late_gain_se"], _NOTABLE):
        sentences.append(
            f"It was still improving: the loss fell by {scores['late_gain']:.2f} in the last quarter of the run, "
            "so a longer one should help."
        )
    else:
        sentences.append("The loss had levelled off.")
    return " ".join(sentences)


def _parts(belief: Belief, row: History) -> Iterator[tuple[Distribution, Tensor]]:
    prediction = belief._predict(row.state, row.action)
    for name in belief.space.outcomes:
        yield getattr(prediction, name), getattr(row, name)


def _log_prob(parts: list[tuple[Distribution, Tensor]]) -> Tensor:
    terms = torch.cat([distribution.log_prob(value).double() for distribution, value in parts], 1)
    return terms.nan_to_num(_FLOOR).clamp(min=_FLOOR).sum(1)


def _coverage(distribution: Distribution, value: Tensor) -> Tensor:
    """[tasks, coordinates] the chance that the randomised probability integral transform lies in the interval."""
    if isinstance(distribution, Bernoulli):
        distribution = Categorical(
            torch.stack([1 - distribution.probs, distribution.probs], -1), validate_args=False
        )
    if isinstance(distribution, Categorical):
        chances, index = distribution.probs, value.long()[..., None]
        high = chances.cumsum(-1).gather(-1, index)
        low = high - chances.gather(-1, index)
    else:
        step = _TIE * value.abs() + 1e-12
        low, high = distribution.cdf(value - step), distribution.cdf(value + step)
    low, high, tail = low.double().flatten(1), high.double().flatten(1) + 1e-12, (1 - _LEVEL) / 2
    return ((high.clamp(max=1 - tail) - low.clamp(min=tail)) / (high - low)).nan_to_num(0).clamp(0, 1)


def _mean(name: str, values: Tensor) -> dict[str, float]:
    return {name: values.mean().item(), f"{name}_se": values.std().item() / math.sqrt(len(values))}
