"""Measures of a belief over a bandit or an MDP. Each gives one number a task, [tasks]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.category import Category
from metabelief.core.outcomes.distributions import student_mixture
from metabelief.core.statistics import Statistics
from metabelief.core.tabular import Tabular
from metabelief.histories.sampler import draw_block

_COVERAGE_WORLDS = 39  # the truth's rank among these is uniform on 40 places, of which 36 are the middle 90%
_BEST_WORLDS = 1000
# A posterior sd this small, relative to the outcomes' range, leaves no error to express in sds.
_SETTLED = 1e-6


def valuation(space: Tabular) -> tuple[Tensor, Tensor]:
    """What each outcome is worth: its reward, or where rewards are not modelled, the next state's number."""
    worth = (
        space.payoff if space.rewards is not None or space.payoffs is not None else space.successor.double()
    )
    return worth.flatten(0, 1), space.values


@dataclass(frozen=True, eq=False)
class Probe:
    """A batch of beliefs, asked about the inputs `rows`."""

    belief: TabularBelief
    rows: Tensor

    @cached_property
    def forecast(self) -> Forecast:
        state, action = self.belief.every_input()
        return self.belief.forecast(state[:, self.rows], action[:, self.rows])

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """[tasks, rows] the posterior mean and sd of each input's mean outcome."""
        _, variance = self.belief.moments(*valuation(self.belief.space))
        return expected(self.belief)[:, self.rows], variance[:, self.rows].sqrt()

    def chance_best(self, rng: np.random.Generator) -> Tensor:
        """[tasks, rows] P(the input has the highest mean reward), with ties shared."""
        means = self.belief.sample_worlds(_BEST_WORLDS, seed=rng).mean_reward.flatten(2)[..., self.rows]
        best = (means == means.amax(-1, keepdim=True)).double()
        return (best / best.sum(-1, keepdim=True)).mean(1)


def expected(belief: TabularBelief) -> Tensor:
    """[tasks, inputs] the predictive mean outcome."""
    world = belief.mean_world()
    return world.mean_unknown_reward.flatten(1) + (
        world.transitions.flatten(1, 2) * valuation(belief.space)[0]
    ).sum(-1)


def _divergence(first: Tensor, second: Tensor) -> Tensor:
    return (torch.xlogy(first, first) - torch.xlogy(first, second.clamp(min=1e-300))).sum(-1).clamp(min=0)


def kl_transitions(reference: Probe, probe: Probe) -> Tensor:
    """KL from the reference's next-state predictive to the probe's, averaged over inputs."""
    return _divergence(reference.forecast.transition_probs(), probe.forecast.transition_probs()).mean(-1)


def kl(reference: Probe, probe: Probe) -> Tensor:
    """The same for the whole outcome. For real rewards: the next state's, plus the reward's by quadrature."""
    if not probe.belief.space.real:
        return _divergence(*(side.forecast.outcome_probs().flatten(-2) for side in (reference, probe))).mean(
            -1
        )
    first, second = (
        student_mixture(side.forecast.weight, *side.forecast.rewards.unbind(-1))
        for side in (reference, probe)
    )
    points, chances = _grid(reference.forecast, 61)
    gap = torch.stack([second.log_prob(point) - first.log_prob(point) for point in points])
    return kl_transitions(reference, probe) + (chances * (gap.clamp(max=50).expm1() - gap)).sum(0).mean(-1)


def _grid(forecast: Forecast, nodes: int) -> tuple[Tensor, Tensor]:
    """[nodes, tasks, queries] points and chances that integrate over a real reward, heavy tails included."""
    distribution = student_mixture(forecast.weight, *forecast.rewards.unbind(-1))
    _, loc, scale = forecast.rewards.unbind(-1)
    centre = (forecast.weight * loc).sum(-1)
    width = (forecast.weight * (scale**2 + (loc - centre[..., None]) ** 2)).sum(-1).sqrt()
    steps = torch.linspace(-3.5, 3.5, nodes, dtype=torch.float64)[:, None, None]
    points = centre + width * steps.sinh()
    return points, (
        torch.stack([distribution.log_prob(point) for point in points]) + steps.cosh().log()
    ).softmax(0)


def scaled_errors(reference: Probe, probe: Probe) -> tuple[Tensor, Tensor]:
    """[tasks, rows] the mean's error in the reference's sds, and the ratio of sds. NaN where nothing is unknown."""
    (true_mean, true_sd), (mean, sd) = reference.moments, probe.moments
    true_sd = true_sd.masked_fill(
        true_sd <= _SETTLED * (true_mean.max() - true_mean.min() + true_sd.max()), torch.nan
    )
    return (mean - true_mean) / true_sd, sd / true_sd


def log_chance(belief: TabularBelief, rows: History) -> Tensor:
    """[tasks, rows] the log-probability of each single outcome, by itself."""
    space, forecast = belief.space, belief.forecast(rows.state, rows.action)
    transition, unknown_reward = space.split(rows)
    weight = forecast.weight * forecast.transitions.take_along_dim(transition[..., None, None], -1)[..., 0]
    if space.real:
        return (
            student_mixture(weight, *forecast.rewards.unbind(-1)).log_prob(unknown_reward)
            + weight.sum(-1).log()
        )
    earned = (
        forecast.rewards
        * Category(space.unknown_reward.support).counts(unknown_reward, rows.count)[:, :, None]
    ).sum(-1)
    return (weight * earned).sum(-1).clamp(min=1e-300).log()


def joint_loss(belief: TabularBelief, rows: History) -> Tensor:
    """The log-loss of several steps together, each fed back before the next, per step."""
    total = -log_chance(belief, rows[:, :1])[:, 0]
    for step in range(1, rows.rows):
        belief = belief.absorb(rows[:, step - 1 : step])
        total -= log_chance(belief, rows[:, step : step + 1])[:, 0]
    return total / rows.rows


def coverage(probe: Probe, future: Statistics, rng: np.random.Generator) -> Tensor:
    """How often the total of a long run of `future` outcomes falls in the belief's central 90% interval."""
    values = valuation(probe.belief.space)
    count = future.count[:, None].expand(-1, _COVERAGE_WORLDS, -1).long().numpy()
    imagined = draw_block(probe.belief.sample_worlds(_COVERAGE_WORLDS, seed=rng), count, rng).total(*values)
    truth = future.total(*values)[:, None]
    below, ties = (imagined < truth).sum(1), (imagined == truth).sum(1)
    place = (below + torch.from_numpy(rng.random(below.shape)) * (ties + 1)) / (_COVERAGE_WORLDS + 1)
    return ((place - 0.5).abs() < 0.45)[:, probe.rows].double().mean(-1)


def drift(probe: Probe, rng: np.random.Generator) -> Tensor:
    """The RMS change in the predictive mean that the belief itself expects from one more observation.

    A Bayesian belief is a martingale, so its drift is zero.
    """
    belief, space = probe.belief, probe.belief.space
    row = probe.rows[torch.from_numpy(rng.integers(len(probe.rows), size=(belief.size, 1)))]
    state, action = row // space.actions, row % space.actions
    forecast = belief.forecast(state, action)
    if space.real:
        points, chances = (part[..., 0].T[:, None] for part in _grid(forecast, 31))
        chances = chances * forecast.transition_probs()[:, 0, :, None]
    else:
        points, chances = space.values, forecast.outcome_probs()[:, 0]
    task, transition, unknown_reward = (chances > 1e-9).nonzero(as_tuple=True)
    state, action, transition = state[task], action[task], transition[:, None]
    reward = (
        space.payoff[state, action, transition]
        + points.expand_as(chances)[task, transition[:, 0], unknown_reward][:, None]
    )
    after = belief[task].absorb(
        History(state, action, reward, space.successor[state, action, transition], torch.ones_like(reward))
    )
    now = expected(belief)
    change = torch.zeros_like(now).index_add(
        0, task, chances[task, transition[:, 0], unknown_reward, None] * (expected(after) - now[task])
    )
    return change[:, probe.rows].square().mean(-1).sqrt()
