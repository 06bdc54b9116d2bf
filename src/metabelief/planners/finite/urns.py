"""A belief's mixture as Pólya urns: the one form in which compiled planners read any belief.

Given its component, an input's next outcome is a fresh draw from `chance`, or with odds n : strength a repeat
of one of the n outcomes imagined so far. That is exact for Dirichlets and for known distributions. Other families keep
their predictive, and the size of their first update.
"""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.mixture import Mixture
from metabelief.core.outcomes.dirichlet_process import DirichletProcess, DirichletProcessMixture
from metabelief.core.outcomes.families import CERTAIN, Conjugate, Dirichlet, Family, Known, NormalInverseGamma
from metabelief.core.rules import Rules
from metabelief.core.runtime.compiled import compiled
from metabelief.planners.finite import solve

_NEGLIGIBLE = 1e-14  # a component's weight


class Urns(NamedTuple):
    weight: np.ndarray  # [tasks, components]
    transition: np.ndarray  # [tasks or 1, inputs or 1, components or 1, successors] chances
    transition_strength: np.ndarray  # as `transition`, without its last axis
    reward: (
        np.ndarray
    )  # [tasks or 1, inputs or 1, components or 1, reward values] chances; if real, (mean, noise sd)
    reward_strength: np.ndarray


class Moments(NamedTuple):
    """Of a step's reward plus the discounted worth of where it leads, [tasks, inputs, components]."""

    mean: np.ndarray
    epistemic: np.ndarray  # the variance of that mean, given the component
    aleatoric: np.ndarray  # the variance that would be left if the task were known


class UrnReader:
    """Reads one mixture after another. Where the components stay, only the inputs with new outcomes cost time."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Tensor, np.ndarray, np.ndarray, np.ndarray]] = {}

    def read(self, mixture: Mixture) -> Urns:
        transitions = self._part("transitions", mixture.transitions, mixture.statistics.transitions)
        rewards = self._part("rewards", mixture.rewards, mixture.statistics.rewards)
        return Urns(np.ascontiguousarray(np.exp(mixture.log_weight.numpy())), *transitions, *rewards)

    def _part(self, name: str, distribution: Conjugate, seen: Tensor) -> tuple[np.ndarray, np.ndarray]:
        last = self._last.get(name)
        if last and last[0] is distribution.params and isinstance(distribution.family, Known):
            return last[2:]
        counts = seen.contiguous().numpy()
        if last is None or last[0] is not distribution.params or last[1].shape != counts.shape:
            params = distribution.family.condition(distribution.params, seen[:, :, None])
            chance, strength = (
                np.require(part.numpy(), np.float64, ["C", "W"]) for part in _urn(distribution.family, params)
            )
        else:
            _, before, chance, strength = last
            task, row = _changed(before, counts)
            if len(task):
                prior = np.broadcast_to(
                    distribution.params.numpy(), (*counts.shape[:2], *distribution.params.shape[2:])
                )
                params = distribution.family.condition(
                    *map(torch.from_numpy, (prior[task, row], counts[task, row, None]))
                )
                chance[task, row], strength[task, row] = (
                    part.numpy() for part in _urn(distribution.family, params)
                )
        self._last[name] = (distribution.params, counts, chance, strength)
        return chance, strength


@singledispatch
def _urn(family: Family, params: Tensor) -> tuple[Tensor, Tensor]:
    """Seeing the likeliest outcome again shrinks the others' chance by strength / (strength + 1)."""
    chance = family.predictive(params)
    again = torch.zeros_like(chance).scatter_(-1, chance.argmax(-1, keepdim=True), 1.0)
    before, after = (
        (p * (1 - again)).sum(-1) for p in (chance, family.predictive(family.condition(params, again)))
    )
    return chance, torch.where(before > after, after / (before - after), CERTAIN).clamp(1e-9, CERTAIN)


@_urn.register
def _(family: Known, params: Tensor) -> tuple[Tensor, Tensor]:
    return params, torch.full(params.shape[:-1], CERTAIN, dtype=torch.float64)


@_urn.register
def _(family: Dirichlet, params: Tensor) -> tuple[Tensor, Tensor]:
    strength = params.sum(-1)
    return params / strength[..., None], strength


@_urn.register
def _(family: NormalInverseGamma, params: Tensor) -> tuple[Tensor, Tensor]:
    mean, strength, shape, rate = params.unbind(-1)
    return torch.stack([mean, (rate / (shape - 1).maximum(shape / 2)).sqrt()], -1), strength.clone()


@_urn.register
def _(family: DirichletProcess | DirichletProcessMixture, params: Tensor) -> tuple[Tensor, Tensor]:
    mean, epistemic = family.moments(params, torch.zeros(()))
    noise = (family.predictive(params)[..., 1] - epistemic).maximum(1e-9 * epistemic)
    return torch.stack([mean, noise.sqrt()], -1), (noise / epistemic).clamp(max=CERTAIN)


@compiled
def _changed(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    differs = np.zeros(before.shape[:2], np.bool_)
    for task in range(len(before)):
        for row in range(before.shape[1]):
            unequal = 0
            for entry in range(before.shape[2]):
                unequal += before[task, row, entry] != after[task, row, entry]
            differs[task, row] = unequal > 0
    task_index, row_index = np.nonzero(differs)
    return task_index.copy(), row_index.copy()


@compiled
def of_task(urns: Urns, task: int) -> Urns:
    """One task's urns, still with a leading axis."""
    transitions, rewards = min(task, len(urns.transition) - 1), min(task, len(urns.reward) - 1)
    return Urns(
        urns.weight[task : task + 1],
        urns.transition[transitions : transitions + 1],
        urns.transition_strength[transitions : transitions + 1],
        urns.reward[rewards : rewards + 1],
        urns.reward_strength[rewards : rewards + 1],
    )


@compiled
def place(table: np.ndarray, task: int, row: int, component: int) -> tuple[int, int, int]:
    """An index into a table whose shared axes have length 1."""
    return min(task, table.shape[0] - 1), min(row, table.shape[1] - 1), min(component, table.shape[2] - 1)


@compiled
def reward_moments(rules: Rules, reward: np.ndarray, strength: float) -> tuple[float, float]:
    """The mean and variance of one urn's next reward."""
    if rules.real:
        return rules.unknown_share * reward[0], rules.unknown_share * reward[1] ** 2 * (1 + 1 / strength)
    mean = variance = 0.0
    for entry in range(len(reward)):
        mean += reward[entry] * rules.values[entry]
    for entry in range(len(reward)):
        variance += reward[entry] * (rules.values[entry] - mean) ** 2
    return rules.unknown_share * mean, rules.unknown_share * variance


def moments(urns: Urns, rules: Rules, ahead: np.ndarray | None = None) -> Moments:
    """`ahead`, [tasks, states], is what arriving in each state is worth; nothing by default."""
    tasks, components = urns.weight.shape
    table = np.zeros((3, tasks, len(rules.payoff), components))
    _moments(urns, rules, np.zeros((tasks, len(rules.terminal))) if ahead is None else ahead, table)
    return Moments(*table)


@compiled
def _moments(urns: Urns, rules: Rules, ahead: np.ndarray, table: np.ndarray) -> None:
    (inputs, transitions), chance = rules.payoff.shape, urns.transition
    worth = np.empty(transitions)
    for task in range(len(ahead)):
        for row in range(inputs):
            for transition in range(transitions):
                worth[transition] = (
                    rules.payoff[row, transition]
                    + rules.discount * ahead[task, rules.successor[row, transition]]
                )
            for component in range(urns.weight.shape[1]):
                if urns.weight[task, component] < _NEGLIGIBLE:
                    continue
                t, r, c = place(chance, task, row, component)
                first = second = 0.0
                for transition in range(transitions):
                    gap = worth[transition] - worth[0]
                    first += chance[t, r, c, transition] * gap
                    second += chance[t, r, c, transition] * gap * gap
                variance = max(second - first * first, 0.0)
                epistemic = variance / (urns.transition_strength[t, r, c] + 1)
                t, r, c = place(urns.reward, task, row, component)
                reward, reward_variance = reward_moments(
                    rules, urns.reward[t, r, c], urns.reward_strength[t, r, c]
                )
                epistemic += reward_variance / (urns.reward_strength[t, r, c] + 1)
                table[0, task, row, component] = worth[0] + first + reward
                table[1, task, row, component] = epistemic
                table[2, task, row, component] = variance + reward_variance - epistemic


def average(urns: Urns, table: np.ndarray) -> np.ndarray:
    """[tasks, inputs] the mean over components of [tasks, inputs, components]."""
    return table[..., 0] if table.shape[-1] == 1 else np.einsum("tic,tc->ti", table, urns.weight)


def mean_world(urns: Urns, rules: Rules) -> solve.KnownMDP:
    def mixed(table: np.ndarray) -> np.ndarray:
        mean = table[:, :, 0] if table.shape[2] == 1 else (urns.weight[:, None, None] @ table)[:, :, 0]
        shape = (len(urns.weight), len(rules.payoff), table.shape[-1])
        return mean if mean.shape == shape else np.array(np.broadcast_to(mean, shape), order="C")

    chance, reward = mixed(urns.transition), mixed(urns.reward)
    reward = reward[..., 0] if rules.real else reward @ rules.values
    return solve.KnownMDP(chance, solve.expected_payoff(chance, rules) + rules.unknown_share * reward)
