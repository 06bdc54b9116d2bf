"""A belief's mixture as Pólya urns: the one form in which compiled planners read any belief.

Given its component, an input's next outcome is a fresh draw from `chance`, or with odds n : strength a repeat
of one of the n outcomes imagined so far. That is exact for Dirichlets and for known laws. Other families keep
their predictive, and the size of their first update.
"""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.laws import CERTAIN, Dirichlet, Family, Known, NormalInverseGamma
from metabelief.beliefs.mixture import Law, Mixture
from metabelief.core.compiled import compiled
from metabelief.core.rules import Rules
from metabelief.planners.finite import solve

_NEGLIGIBLE = 1e-14  # a component's weight


class Urns(NamedTuple):
    weight: np.ndarray  # [tasks, components]
    move: np.ndarray  # [tasks or 1, inputs or 1, components or 1, moves] chances
    move_strength: np.ndarray  # as `move`, without its last axis
    pay: np.ndarray  # [tasks or 1, inputs or 1, components or 1, pays] chances; if real, (mean, noise sd)
    pay_strength: np.ndarray


class Moments(NamedTuple):
    """Of a step's reward plus the discounted worth of where it leads, [tasks, inputs, components]."""

    mean: np.ndarray
    doubt: np.ndarray  # the variance of that mean, given the component
    noise: np.ndarray  # the variance that would be left if the task were known


class UrnReader:
    """Reads one mixture after another. Where the prior's laws stay, only the inputs with news cost time."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Tensor, np.ndarray, np.ndarray, np.ndarray]] = {}

    def read(self, mixture: Mixture) -> Urns:
        moves = self._part("moves", mixture.moves, mixture.tally.moves)
        pays = self._part("pays", mixture.pays, mixture.tally.pays)
        return Urns(np.ascontiguousarray(np.exp(mixture.log_weight.numpy())), *moves, *pays)

    def _part(self, name: str, law: Law, seen: Tensor) -> tuple[np.ndarray, np.ndarray]:
        last = self._last.get(name)
        if last and last[0] is law.params and isinstance(law.family, Known):
            return last[2:]
        counts = seen.contiguous().numpy()
        if last is None or last[0] is not law.params or last[1].shape != counts.shape:
            params = law.family.condition(law.params, seen[:, :, None])
            chance, strength = (
                np.require(part.numpy(), np.float64, ["C", "W"]) for part in _urn(law.family, params)
            )
        else:
            _, before, chance, strength = last
            task, row = _changed(before, counts)
            if len(task):
                prior = np.broadcast_to(law.params.numpy(), (*counts.shape[:2], *law.params.shape[2:]))
                params = law.family.condition(
                    *map(torch.from_numpy, (prior[task, row], counts[task, row, None]))
                )
                chance[task, row], strength[task, row] = (part.numpy() for part in _urn(law.family, params))
        self._last[name] = (law.params, counts, chance, strength)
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
    moves, pays = min(task, len(urns.move) - 1), min(task, len(urns.pay) - 1)
    return Urns(
        urns.weight[task : task + 1],
        urns.move[moves : moves + 1],
        urns.move_strength[moves : moves + 1],
        urns.pay[pays : pays + 1],
        urns.pay_strength[pays : pays + 1],
    )


@compiled
def place(table: np.ndarray, task: int, row: int, component: int) -> tuple[int, int, int]:
    """An index into a table whose shared axes have length 1."""
    return min(task, table.shape[0] - 1), min(row, table.shape[1] - 1), min(component, table.shape[2] - 1)


@compiled
def pay_moments(rules: Rules, pay: np.ndarray, strength: float) -> tuple[float, float]:
    """The mean and variance of one urn's next pay."""
    if rules.real:
        return rules.pay_share * pay[0], rules.pay_share * pay[1] ** 2 * (1 + 1 / strength)
    mean = variance = 0.0
    for entry in range(len(pay)):
        mean += pay[entry] * rules.values[entry]
    for entry in range(len(pay)):
        variance += pay[entry] * (rules.values[entry] - mean) ** 2
    return rules.pay_share * mean, rules.pay_share * variance


def moments(urns: Urns, rules: Rules, ahead: np.ndarray | None = None) -> Moments:
    """`ahead`, [tasks, states], is what arriving in each state is worth; nothing by default."""
    tasks, components = urns.weight.shape
    table = np.zeros((3, tasks, len(rules.payoff), components))
    _moments(urns, rules, np.zeros((tasks, len(rules.terminal))) if ahead is None else ahead, table)
    return Moments(*table)


@compiled
def _moments(urns: Urns, rules: Rules, ahead: np.ndarray, table: np.ndarray) -> None:
    (inputs, moves), chance = rules.payoff.shape, urns.move
    worth = np.empty(moves)
    for task in range(len(ahead)):
        for row in range(inputs):
            for move in range(moves):
                worth[move] = (
                    rules.payoff[row, move] + rules.discount * ahead[task, rules.successor[row, move]]
                )
            for component in range(urns.weight.shape[1]):
                if urns.weight[task, component] < _NEGLIGIBLE:
                    continue
                t, r, c = place(chance, task, row, component)
                first = second = 0.0
                for move in range(moves):
                    gap = worth[move] - worth[0]
                    first += chance[t, r, c, move] * gap
                    second += chance[t, r, c, move] * gap * gap
                variance = max(second - first * first, 0.0)
                doubt = variance / (urns.move_strength[t, r, c] + 1)
                t, r, c = place(urns.pay, task, row, component)
                pay, pay_variance = pay_moments(rules, urns.pay[t, r, c], urns.pay_strength[t, r, c])
                doubt += pay_variance / (urns.pay_strength[t, r, c] + 1)
                table[0, task, row, component] = worth[0] + first + pay
                table[1, task, row, component] = doubt
                table[2, task, row, component] = variance + pay_variance - doubt


def average(urns: Urns, table: np.ndarray) -> np.ndarray:
    """[tasks, inputs] the mean over components of [tasks, inputs, components]."""
    return table[..., 0] if table.shape[-1] == 1 else np.einsum("tic,tc->ti", table, urns.weight)


def mean_world(urns: Urns, rules: Rules) -> solve.Known:
    def mixed(table: np.ndarray) -> np.ndarray:
        mean = table[:, :, 0] if table.shape[2] == 1 else (urns.weight[:, None, None] @ table)[:, :, 0]
        shape = (len(urns.weight), len(rules.payoff), table.shape[-1])
        return mean if mean.shape == shape else np.array(np.broadcast_to(mean, shape), order="C")

    chance, pay = mixed(urns.move), mixed(urns.pay)
    pay = pay[..., 0] if rules.real else pay @ rules.values
    return solve.Known(chance, solve.expected_payoff(chance, rules) + rules.pay_share * pay)
