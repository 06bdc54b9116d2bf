"""Beliefs that learn nothing from other tasks, to compare a meta-trained one with."""

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.laws import ABSENT, Dirichlet
from metabelief.beliefs.mixture import SURE, Law, Mixture
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.core.tabular import Tabular
from metabelief.core.tally import Tally
from metabelief.core.worlds import Worlds
from metabelief.exact import conjugate

_MEMBERS, _HIDDEN, _STEPS, _RATE, _DECAY = 5, 16, 60, 0.05, 0.3


def independent(space: Tabular, tasks: int, units: tuple[float, float]) -> ConjugateBelief:
    """A flat conjugate prior on each input by itself. `units` are the mean and sd of real rewards."""
    flat = torch.where(space.successor >= 0, 1, torch.tensor(ABSENT, dtype=torch.float64))
    moves = Law(Dirichlet(), flat.flatten(0, 1)[None, :, None]) if space.moves > 1 else SURE
    pays = conjugate.dirichlet(torch.ones_like(space.values))
    if space.real:
        pays = conjugate.normal(units[0], units[1] / 2, units[1] / 2, shape=2.0)
    return ConjugateBelief.start(space, tasks, moves=moves, pays=pays)


def ensemble(
    space: Tabular, tally: Tally, units: tuple[float, float], rng: np.random.Generator
) -> ConjugateBelief:
    """A deep ensemble (Lakshminarayanan et al., 2017) for each task: networks from different starts, each
    fitted by penalised maximum likelihood to that task's history alone."""
    pays = 2 if space.real else len(space.values)
    shapes = ((space.inputs, _HIDDEN), (1, _HIDDEN), (_HIDDEN, space.moves + pays), (1, space.moves + pays))
    starts = (rng.normal(0, 0.3, (len(tally.count), _MEMBERS, *shape)) for shape in shapes)
    weights = [torch.from_numpy(start).float().requires_grad_() for start in starts]
    impossible = space.successor.flatten(0, 1) < 0

    def outputs() -> tuple[Tensor, Tensor]:
        first, first_bias, second, second_bias = weights  # inputs are one-hot, so the first layer is a table
        moves, paid = ((first + first_bias).tanh() @ second + second_bias).split([space.moves, pays], -1)
        return moves.masked_fill(impossible, -1e4), paid

    seen_moves, seen_pays = tally.moves[:, None].float(), tally.pays[:, None].float()
    pulls = tally.count.sum(-1, keepdim=True).float() + 1
    optimiser = torch.optim.Adam(weights, _RATE, fused=True)
    with torch.enable_grad():
        for step in range(_STEPS):
            moves, paid = outputs()
            fit = (seen_moves * moves.log_softmax(-1)).sum((2, 3))
            if space.real:
                count, _, mean, squares = seen_pays.unbind(-1)
                misfit = squares / units[1] ** 2 + count * ((mean - units[0]) / units[1] - paid[..., 0]) ** 2
                log_sd = paid[..., 1].clamp(min=-3)
                fit = fit - (misfit / 2 * (-2 * log_sd).exp() + count * log_sd).sum(2)
            else:
                fit = fit + (seen_pays * paid.log_softmax(-1)).sum((2, 3))
            penalty = _DECAY * sum(weight.square().sum((2, 3)) for weight in weights)
            optimiser.zero_grad()
            ((penalty - fit) / pulls).sum().backward()
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimiser.step()
    moves, paid = (part.detach().double() for part in outputs())
    if space.real:
        paid = torch.stack(
            [units[0] + units[1] * paid[..., 0], units[1] * paid[..., 1].clamp(min=-3).exp()], -1
        )
    worlds = Worlds(
        space, space.unflatten(moves.softmax(-1)), space.unflatten(paid if space.real else paid.softmax(-1))
    )
    return ConjugateBelief(space, len(moves), Mixture.of_worlds(worlds))
