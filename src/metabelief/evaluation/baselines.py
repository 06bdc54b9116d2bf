"""Beliefs that learn nothing from other tasks, to compare a meta-trained one with."""

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.outcomes.families import ABSENT, SURE, Conjugate, Dirichlet
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.exact import conjugate

_MEMBERS, _HIDDEN, _STEPS, _RATE = 10, 12, 60, 0.08
_SPREAD = 0.5  # the prior sd of a weight
_LEAST_LOG_SD = -3  # of a real reward, in its sds under the prior


def independent(space: Tabular, tasks: int, units: tuple[float, float]) -> ConjugateBelief:
    """A flat conjugate prior on each input by itself. `units` are the mean and sd of real rewards."""
    flat = torch.where(space.successor >= 0, 1, torch.tensor(ABSENT, dtype=torch.float64))
    transitions = Conjugate(Dirichlet(), flat.flatten(0, 1)[None, :, None]) if space.branching > 1 else SURE
    rewards = conjugate.dirichlet(torch.ones_like(space.values))
    if space.real:
        rewards = conjugate.normal(units[0], units[1] / 2, units[1] / 2, shape=2.0)
    return ConjugateBelief.start(space, tasks, transitions=transitions, rewards=rewards)


def ensemble(
    space: Tabular, statistics: Statistics, units: tuple[float, float], rng: np.random.Generator
) -> ConjugateBelief:
    """A deep ensemble for each task, fitted to that task's history alone.

    Each network is pulled back to its own random start and sees its own bootstrap of the outcomes. Without both,
    the members agree on so small a problem, and the baseline would be far weaker.
    """
    rewards = 2 if space.real else len(space.values)
    shapes = (
        (space.inputs, _HIDDEN),
        (1, _HIDDEN),
        (_HIDDEN, space.branching + rewards),
        (1, space.branching + rewards),
    )
    starts = [
        torch.from_numpy(rng.normal(0, _SPREAD, (len(statistics.count), _MEMBERS, *shape))).float()
        for shape in shapes
    ]
    weights = [start.clone().requires_grad_() for start in starts]
    impossible = space.successor.flatten(0, 1) < 0

    def outputs() -> tuple[Tensor, Tensor]:
        first, first_bias, second, second_bias = weights  # inputs are one-hot, so the first layer is a table
        transitions, earned = ((first + first_bias).tanh() @ second + second_bias).split(
            [space.branching, rewards], -1
        )
        return transitions.masked_fill(impossible, -1e4), earned

    seen_transitions, seen_rewards = (
        _bootstrap(seen, real, rng)
        for seen, real in ((statistics.transitions, False), (statistics.rewards, space.real))
    )
    pulls = statistics.count.sum(-1, keepdim=True).float() + 1
    optimiser = torch.optim.Adam(weights, _RATE, fused=True)
    with torch.enable_grad():
        for step in range(_STEPS):
            transitions, earned = outputs()
            fit = (seen_transitions * transitions.log_softmax(-1)).sum((2, 3))
            if space.real:
                count, _, mean, squares = seen_rewards.unbind(-1)
                misfit = (
                    squares / units[1] ** 2 + count * ((mean - units[0]) / units[1] - earned[..., 0]) ** 2
                )
                log_sd = earned[..., 1].clamp(min=_LEAST_LOG_SD)
                fit = fit - (misfit / 2 * (-2 * log_sd).exp() + count * log_sd).sum(2)
            else:
                fit = fit + (seen_rewards * earned.log_softmax(-1)).sum((2, 3))
            moved = sum(
                (weight - start).square().sum((2, 3)) for weight, start in zip(weights, starts, strict=True)
            )
            penalty = moved / (2 * _SPREAD**2)
            optimiser.zero_grad()
            ((penalty - fit) / pulls).sum().backward()
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimiser.step()
    transitions, earned = (part.detach().double() for part in outputs())
    if space.real:
        earned = torch.stack(
            [units[0] + units[1] * earned[..., 0], units[1] * earned[..., 1].clamp(min=_LEAST_LOG_SD).exp()],
            -1,
        )
    worlds = Worlds(
        space,
        space.unflatten(transitions.softmax(-1)),
        space.unflatten(earned if space.real else earned.softmax(-1)),
    )
    return ConjugateBelief(space, len(transitions), Mixture.of_worlds(worlds))


def _bootstrap(seen: Tensor, real: bool, rng: np.random.Generator) -> Tensor:
    """[tasks, members, inputs, statistics] the statistics under random weights on the observations."""
    copies = seen[:, None].repeat(1, _MEMBERS, 1, 1).numpy()
    if not real:
        return torch.from_numpy(rng.standard_gamma(copies)).float()
    count, squares = np.maximum(copies[..., 0], 1), copies[..., 3]
    copies[..., 2] += rng.normal(0, np.sqrt(squares) / count)
    return torch.from_numpy(copies).float()
