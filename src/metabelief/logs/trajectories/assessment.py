"""How a model from trajectories predicts held-out tasks, beside linear peers.

It is scored by squared error, as the mean is what a planner earns, and as likelihoods with and without point masses
cannot be compared.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.core.spaces.parts import Part
from metabelief.logs.held_out import judged
from metabelief.logs.trajectories.linear import LinearMixedModel
from metabelief.logs.trajectories.reading import Trajectories

_TASKS, _SEEN, _AHEAD = 64, 32, 8  # the most tasks, rows given of each, and rows predicted
_PAST = (200, 128)  # the most tasks, and rows of each, that the peers are fitted to
_FEATURES, _TARGETS = 24, 8  # the most principal components of the inputs, and coordinates of a next state
_LEVEL = 0.9
_PEERS = ("one linear model of all tasks", "a linear mixed model")


def assess(
    model: Any, past: Trajectories, held: Trajectories, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """For the next state and the reward, given the first half of each held-out task, or as much as `_SEEN` allows."""
    tasks = np.arange(min(len(held), _TASKS))
    seen = np.minimum(held.sizes[tasks] // 2, _SEEN)[:, None]
    places = np.arange(seen.max())
    given = held.at(tasks, np.where(places < seen, places, len(held.first)))
    ahead = held.at(tasks, seen + np.arange(_AHEAD))
    prediction = model.belief(tasks=len(tasks)).absorb(given).predict(state=ahead.state, action=ahead.action)
    known = past.at(np.arange(min(len(past), _PAST[0])), np.arange(min(past.sizes.max(), _PAST[1])))
    features, live, scores = _features(past, known), ahead.count.numpy(), []
    for name in ("next_state", "reward"):
        if name not in past.space.outcomes:
            continue
        outcome, truth = getattr(prediction, name), getattr(ahead, name)
        target = _target(name, past.space.state, known)
        if name == "next_state" and not past.space.state.shape:
            ids = torch.arange(outcome.probs.shape[-1])
            mean = outcome.probs.double().numpy() @ target(ids, ids)
        else:
            mean = target(outcome.mean, ahead.state)
        fitted, shown, wanted = (
            target(getattr(rows, name), rows.state) * rows.count.numpy()[..., None]
            for rows in (known, given, ahead)
        )
        peers = []
        for column in range(wanted.shape[-1]):
            linear = LinearMixedModel(features(known), fitted[..., column])
            peers.append(
                [
                    features(ahead) @ linear.pooled,
                    linear.predict(features(given), shown[..., column], features(ahead))[0],
                ]
            )
        guesses = np.stack([mean, *np.moveaxis(np.array(peers), 0, -1)])  # [3, tasks, rows, coordinates]
        errors = np.sum(((guesses - wanted) / (fitted.std((0, 1)) + 1e-100)) ** 2 * live[..., None], (2, 3))
        ratios = {peer: _ratio(errors[0], theirs) for peer, theirs in zip(_PEERS, errors[1:], strict=True)}
        numeric = past.space.outcomes[name].shape or not hasattr(outcome, "probs")
        coverage = _coverage(outcome, truth, live, rng) if numeric else None
        scores.append({"outcome": name, "tasks": len(tasks), "error_ratio": ratios, "coverage": coverage})
    return scores


def _features(log: Trajectories, known: History) -> Callable[[History], np.ndarray]:
    """Whitened inputs. Each of a few named actions has coefficients of its own."""
    state, action = log.space.state, log.space.action

    def raw(rows: History) -> np.ndarray:
        here, chosen = _numbers(state, rows.state), action.encode(rows.action).double()
        own = not action.shape and here.shape[-1] * action.width < _FEATURES
        return torch.cat(
            [(here[..., None] * chosen[..., None, :]).flatten(-2) if own else here, chosen], -1
        ).numpy()

    sample = raw(known)[known.count > 0]
    centre, scale = sample.mean(0), np.where(np.ptp(sample, axis=0) > 0, sample.std(0), np.inf)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(((sample - centre) / scale).T)))
    kept = np.flatnonzero(variances > 1e-8)[-_FEATURES:]
    whiten = axes[:, kept] / variances[kept] ** 0.5 / scale[:, None]
    return lambda rows: (
        np.insert((raw(rows) - centre) @ whiten, 0, 1, axis=-1) * rows.count.numpy()[..., None]
    )


def _numbers(part: Any, values: Tensor) -> Tensor:
    """Ids that are numbers in the log are read as such, and names as flags."""
    return part.encode(values).double() if part.shape or part.labels else values[..., None].double()


def _target(name: str, part: Part, known: History) -> Callable[[Tensor, Tensor], np.ndarray]:
    """From (outcome, state), [..., coordinates]: a reward, a change, an id, or flags on the commonest names."""
    if name == "reward":
        return lambda reward, _: reward[..., None].numpy()
    if part.shape:
        return lambda later, state: (later - state)[..., :_TARGETS].numpy()
    common = _numbers(part, known.next_state).sum((0, 1)).argsort(descending=True)[:_TARGETS]
    return lambda later, _: _numbers(part, later)[..., common].numpy()


def _ratio(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The ratio of two means over tasks, and its standard error."""
    unit = theirs.mean() + 1e-12
    ratio = ours.mean() / unit
    return ratio, (ours - ratio * theirs).std(ddof=1) / unit / len(ours) ** 0.5


def _coverage(outcome: Any, truth: Tensor, live: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """How often central intervals hold the outcome, by the randomised probability integral transform."""
    below = outcome.cdf(truth - 1e-6 * (truth.abs() + outcome.stddev)).numpy()
    upto = outcome.cdf(truth).numpy()
    inside = np.abs(below + rng.random(below.shape) * (upto - below) - 0.5) < _LEVEL / 2
    return _ratio((inside.reshape(*live.shape, -1).mean(-1) * live).sum(1), live.sum(1))


def verdict(scores: list[dict[str, Any]]) -> str:
    """What `assess` gave, in words."""
    tasks = scores[0]["tasks"]
    lines = [f"On {tasks:,} held-out tasks, after their first rows (± one standard error):"]
    for score in scores:
        name = score["outcome"].replace("_", " ")
        for peer, (ratio, se) in score["error_ratio"].items():
            word = judged(1 - ratio, se, tasks)
            times = " ± ".join(
                np.format_float_positional(x, 2, fractional=False, trim="-") for x in (ratio, se)
            )
            lines.append(f"  {name}: squared error {times} times that of {peer} ({word})")
        if score["coverage"]:
            lines.append(
                "  {}: {:.0%} intervals cover {:.0%} ± {:.0%}".format(name, _LEVEL, *score["coverage"])
            )
    return "\n".join(lines)
