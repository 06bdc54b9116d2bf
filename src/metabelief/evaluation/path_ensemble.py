"""A deep ensemble of dynamics models fitted to one task's history, as in PETS (Chua et al., 2018)."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.core.history import History
from metabelief.core.outcomes.base import Head
from metabelief.core.spaces.space import Space

_MEMBERS, _HIDDEN, _STEPS, _BATCH, _RATE = 10, 32, 150, 32, 0.02
_FARTHEST = 4.0  # sds of an input; with bounded units too, a path that strays does not blow up


def ensemble_paths(
    space: Space, seen: History, path: History, futures: int, rng: np.random.Generator
) -> History:
    """[tasks × futures, steps] under the actions of `path`, each imagined by one member.

    Members start at random, are pulled back to that start, and see their own bootstrap of `seen`. All that they
    know of the prior is the mean and sd of inputs and outcomes, taken over all the tasks' paths.
    """
    tasks, live = len(path.count), path.count > 0
    heads = {name: Head(kind) for name, kind in space.outcomes.items()}  # for a real outcome, one normal

    def origin(name: str, state: Tensor) -> Tensor | None:
        return state if name == "next_state" else None

    def encode(state: Tensor, action: Tensor) -> Tensor:
        return torch.cat([space.state.encode(state), space.action.encode(action)], -1)

    for name, head in heads.items():
        head.fit(getattr(path, name)[live], origin(name, path.state[live]))
    sd, centre = torch.std_mean(encode(path.state[live], path.action[live]), 0, correction=0)
    sizes = [head.outputs for head in heads.values()]
    widths = [len(centre), _HIDDEN, _HIDDEN, sum(sizes)]
    starts = [  # each layer's last row is its bias
        torch.from_numpy(
            rng.normal(0, 1 / math.sqrt(fan_in + 1), (tasks, _MEMBERS, fan_in + 1, fan_out))
        ).float()
        for fan_in, fan_out in pairwise(widths)
    ]
    weights = [start.clone().requires_grad_() for start in starts]

    def predict(rows: History) -> dict[str, torch.distributions.Distribution]:
        """At [tasks, members, rows] inputs."""
        hidden = ((encode(rows.state, rows.action) - centre) / sd.where(sd > 0, 1)).clamp(
            -_FARTHEST, _FARTHEST
        )
        for layer, weight in enumerate(weights):
            hidden = (hidden.tanh() if layer else hidden) @ weight[..., :-1, :] + weight[..., -1:, :]
        outputs = zip(heads.items(), hidden.split(sizes, -1), strict=True)
        return {name: head(raw, origin(name, rows.state)) for (name, head), raw in outputs}

    task, optimiser = torch.arange(tasks)[:, None, None], torch.optim.Adam(weights, _RATE, fused=True)
    bootstrap = rng.integers(max(seen.rows, 1), size=(tasks, _MEMBERS, seen.rows))
    for step in range(_STEPS if seen.rows else 0):
        rows = seen[task, torch.from_numpy(bootstrap[..., rng.permutation(seen.rows)[:_BATCH]])]
        with torch.enable_grad():
            fit: Any = sum(
                (said.log_prob(getattr(rows, name)) * rows.count).mean(2).sum()
                for name, said in predict(rows).items()
            )
            moved = sum((now - start).square().sum() for now, start in zip(weights, starts, strict=True))
            optimiser.zero_grad()
            (moved / (2 * seen.rows) - fit).backward()
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimiser.step()

    each, steps = math.ceil(futures / _MEMBERS), list[History]()
    for step in range(path.rows):
        row = path[task.expand(-1, _MEMBERS, each), step]
        if steps:
            state = row.state if space.next_state is None else steps[-1].next_state
            row = replace(row, state=state, count=steps[-1].count * (1 - steps[-1].terminated))
        drawn = {name: heads[name].draw(said, rng) for name, said in predict(row).items()}
        steps.append(replace(row, **drawn | {"reward": drawn.get("reward", row.reward) * row.count}))
    columns = (torch.stack(column, 3) for column in zip(*(vars(row).values() for row in steps), strict=True))
    return History(*(column.transpose(1, 2).flatten(1, 2)[:, :futures].flatten(0, 1) for column in columns))
