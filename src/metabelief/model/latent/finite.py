"""The latent belief on a bandit or an MDP, as the finite planners read it: a mixture of tables, one for each world.

Each table is the mean of a tight conjugate distribution. So an input's own counts take over where they outnumber the
decoder's precision, and at once where the task is outside the prior.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.category import Category
from metabelief.core.outcomes.families import (
    ABSENT,
    CERTAIN,
    SURE,
    Conjugate,
    Dirichlet,
    Known,
    NormalInverseGamma,
)
from metabelief.core.outcomes.normal import Normal
from metabelief.core.runtime.once import once
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.model.latent.belief import LatentBelief
from metabelief.model.tables import decode_tables

_WORLDS = (128, 256)  # the range of the number of worlds in a mixture
_ENTRIES = 2**23  # of a batch's tables, which set that number
_STRENGTH = 3000.0  # how many observations of an input a world's table is worth
_GROWTH = 1.5  # worlds are drawn afresh when the history has grown so, and reweighted until then
_CHUNK = 8192  # decoder calls at a time


@dataclass(frozen=True, eq=False)
class _Tables:
    """A belief over codes and, once it is asked for, its worlds' tables."""

    space: Tabular
    codes: LatentBelief
    statistics: Statistics

    @once
    @torch.no_grad()
    def mixture(self) -> Mixture:
        space, codes = self.space, self.codes
        code, log_weight = codes.thinned(int(np.clip(_ENTRIES // (codes.size * space.entries), *_WORLDS)))
        flat, size = codes.network.codes(code).flatten(0, 1), max(_CHUNK // space.inputs, 1)
        widening = codes.widening.repeat_interleave(code.shape[1], 0)
        pieces = [
            decode_tables(codes.network.decoder, space, *part)
            for part in zip(flat.split(size), widening.split(size), strict=True)
        ]
        parts = []
        for name in ("next_state", "reward"):
            if name not in pieces[0]:
                parts.append(SURE)
                continue
            table = torch.cat([piece[name] for piece in pieces]).unflatten(0, code.shape[:2]).transpose(1, 2)
            factor = codes.widening[:, codes.network.decoder.places[name], None, None].double()
            strength = (_STRENGTH / factor**3).clamp(min=2)
            parts.append(self._conjugate(name, table, None if codes.network.drift else strength))
        return Mixture(log_weight, parts[0], parts[1], self.statistics)

    def _conjugate(self, name: str, table: Tensor, strength: Tensor | None) -> Conjugate:
        """Without a `strength` counts move nothing, as suits a task that has drifted since they were made."""
        if name == "reward" and self.space.real:
            mean, sd = table.unbind(-1)
            worth = torch.full_like(mean, CERTAIN) if strength is None else strength[..., 0].expand_as(mean)
            return Conjugate(NormalInverseGamma(), torch.stack([mean, worth, worth, worth * sd**2], -1))
        if strength is None:
            return Conjugate(Known(), table.contiguous())
        return Conjugate(Dirichlet(), (table * strength).clamp(min=ABSENT).contiguous())


@dataclass(frozen=True, eq=False, repr=False)
class FiniteLatentBelief(TabularBelief):
    space: Tabular
    tasks: int | None
    tables: _Tables
    since: History  # the rows that `tables` has not seen

    @classmethod
    def over(cls, space: Tabular, codes: LatentBelief) -> Self:
        if type(space.reward) not in (Normal, Category, type(None)):
            raise ValueError(f"network=latent has no tables of {space.reward}: train network=tabular")
        tables = _Tables(space, codes.fork(1), space.empty_statistics(codes.size))
        return cls(space, codes.tasks, tables, space.empty_history(codes.size))

    def absorb(self, history: History) -> Self:
        later, codes = replace(self, since=self.since.extend(history)), self.tables.codes
        grown = later.statistics.count.sum(-1) > _GROWTH * self.tables.statistics.count.sum(-1)
        if not history.rows or not (
            codes.network.drift or grown.any() or later.since.rows > max(codes.steps, 8)
        ):
            return later
        tables = _Tables(self.space, codes.absorb(self.space.unknown_rows(later.since)), later.statistics)
        return replace(self, tables=tables, since=history[:, :0])

    @once
    def _news(self) -> Statistics:
        return self.space.pool(self.since)

    @once
    def statistics(self) -> Statistics:
        return self.tables.statistics + self._news

    @once
    def mixture(self) -> Mixture:
        return self.tables.mixture.update(self._news) if self.since.rows else self.tables.mixture

    @property
    def outside_prior(self) -> Tensor:
        """[*batch] flags on tasks that no world of the prior explains."""
        codes = self.tables.codes
        return self._public(
            (codes.absorb(self.space.unknown_rows(self.since)) if self.since.rows else codes).outside_prior
        )

    log_prob = PooledBelief.log_prob

    def _log_joint(self, new: Statistics) -> Tensor:
        return self.mixture.log_joint(new)

    @property
    def key(self) -> np.ndarray:
        if self.tables.codes.network.drift:
            return self._public(self.tables.codes.key)
        return self._public(
            torch.cat([self.statistics.transitions, self.statistics.rewards], -1).flatten(1).numpy()
        )

    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        mixture = self.mixture
        return Forecast(
            mixture.log_weight.exp()[:, None], *mixture.predictive(state * self.space.actions + action)
        )

    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        return self.mixture.draw(self.space, worlds, rng)

    def _select(self, index: Tensor, tasks: int | None) -> Self:
        tables = _Tables(self.space, self.tables.codes[index], self.tables.statistics[index])
        if "mixture" in vars(self.tables):
            vars(tables)["mixture"] = self.tables.mixture.select(index)
        return replace(self, tasks=tasks, tables=tables, since=self.since[index])
