"""The decoder on a bandit or an MDP: it predicts only what is unknown, and its worlds are tables."""

import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import Distribution

from metabelief.core.history import History
from metabelief.core.outcomes.base import Head
from metabelief.core.outcomes.category import Category, Label
from metabelief.core.tabular import Tabular
from metabelief.model.decoder import Decoder


def unknown_space(space: Tabular) -> Tabular:
    """`space` as the decoder sees it: its next state is one of the listed successors."""
    seen = copy.copy(space)
    vars(seen).update(next_state=Label(space.branching) if space.branching > 1 else None)
    return seen


def unknown_rows(space: Tabular, rows: History) -> History:
    """`rows` in `unknown_space`, without their known payoffs. A reward is that of each of the row's pulls."""
    transition, total = space.split(rows)
    rows = replace(rows, next_state=transition, reward=total / rows.count.clamp(min=1))
    if space.real or len(space.values) != 2 or rows.count.max() <= 1:
        return rows
    counts = Category(tuple(space.values.tolist())).counts(total, rows.count).unbind(-1)
    parts = (
        replace(rows, count=n, reward=value.expand_as(n))
        for n, value in zip(counts, space.values, strict=True)
    )
    return History.extend(*parts)


def decode_tables(
    decoder: Decoder, space: Tabular, code: Tensor, widening: Tensor | None = None
) -> dict[str, Tensor]:
    """[worlds, inputs, x] chances, or a real reward's mean and sd."""
    row, tables = torch.arange(space.inputs), {}

    def keep(name: str, head: Head, outcome: Distribution) -> Tensor:
        real = name == "reward" and space.real
        tables[name] = torch.stack([outcome.mean, outcome.stddev], -1) if real else outcome.probs.double()  # type: ignore[attr-defined]
        return tables[name]

    state, action = row // space.actions, row % space.actions
    decoder.chain(code[:, None], state, action, keep, None if widening is None else widening[:, None])
    if "next_state" in tables and space.successors is not None:
        chances = space.merged(space.unflatten(tables["next_state"]) * (space.successor >= 0)).flatten(1, 2)
        tables["next_state"] = chances / chances.sum(-1, keepdim=True)
    return tables
