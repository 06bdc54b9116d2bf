"""The decoder on a bandit or an MDP: its worlds are tables."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from metabelief.core.outcomes.base import Head
from metabelief.core.spaces.tabular import Tabular
from metabelief.model.decoder import Decoder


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
