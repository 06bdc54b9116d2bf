"""Thompson sampling (1933), and its form for MDPs, Bayesian dynamic programming (Strens, 2000)."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt

from metabelief.core.problem import Problem
from metabelief.core.tally import Tally
from metabelief.core.worlds import Worlds
from metabelief.planners.agent import OneStep, Turn
from metabelief.planners.finite.solve import known, solve, stationary
from metabelief.planners.scores.arms import Arms

_MOST_LAYERS = 64  # steps of a time-dependent policy that are solved and kept at once


@dataclass
class _Followed:
    worlds: Worlds  # [tasks]
    until: np.ndarray  # [tasks] the step at which each is drawn again
    q: np.ndarray  # [tasks, layers, states, actions], from step `solved` on
    solved: int
    step: int
    tally: Tally


@dataclass(frozen=True, kw_only=True)
class Thompson(OneStep):
    """Draw a world, solve it, and follow it for `stretch` steps or until it is refuted.

    Attributes:
        stretch: by default 1 in a bandit; else an episode, or else the lesser of 1 / (1 − discount) and
            twice the number of states.
        refuted_below: an outcome to which the world gave less than this chance refutes it. 0 never does.
    """

    stretch: PositiveInt | None = None
    refuted_below: Annotated[float, Field(ge=0, le=1)] = 1e-3

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        return arms.draw(1, rng)[:, 0]

    def values(self, turn: Turn) -> np.ndarray:
        return self.mdp_values(turn) if self.stretch else super().values(turn)

    def mdp_values(self, turn: Turn) -> np.ndarray:
        belief, step, rules = turn.belief, turn.step, turn.rules
        kept: _Followed | None = turn.memory.get("followed")
        if kept is None or kept.step != step - 1 or len(kept.until) != belief.size:
            stale = np.arange(belief.size)
            worlds = self._draw(turn, stale)
            worlds = Worlds(belief.space, worlds.moves.clone(), worlds.pays.clone())
            kept = _Followed(worlds, np.zeros_like(stale), np.empty((0, 0)), step, step, belief.tally)
        else:
            stale = np.flatnonzero((kept.until <= step) | self._refuted(kept, belief.tally))
            if len(stale):
                fresh = self._draw(turn, stale)
                kept.worlds.moves[stale], kept.worlds.pays[stale] = fresh.moves, fresh.pays
        kept.until[stale] = self._until(turn)
        settled = stationary(rules, step)
        layer = 0 if settled else step - kept.solved
        if layer >= kept.q.shape[1]:
            layers = (
                1 if settled else min(rules.episode_end(step) - step, self._until(turn) - step, _MOST_LAYERS)
            )
            kept.q, kept.solved, layer = (
                solve(known(kept.worlds[:], rules), rules, step, layers=layers).q,
                step,
                0,
            )
        elif len(stale):
            layers = kept.q.shape[1] - layer
            kept.q[stale, layer:] = solve(known(kept.worlds[stale], rules), rules, step, layers=layers).q
        kept.step, kept.tally, turn.memory["followed"] = step, belief.tally, kept
        return kept.q[np.arange(belief.size), layer, turn.state]

    def _draw(self, turn: Turn, tasks: np.ndarray) -> Worlds:
        belief = turn.belief if len(tasks) == turn.belief.size else turn.belief[tasks]
        worlds = belief.sample_worlds(1, seed=turn.rng)
        return worlds if belief.tasks is None else worlds[:, 0]

    def _until(self, turn: Turn) -> int:
        if self.stretch:
            return turn.step + self.stretch
        if turn.problem.episode:
            return turn.rules.episode_end(turn.step)
        patience = 1 / max(1 - turn.rules.discount, 1e-9)
        return turn.step + math.floor(min(patience, 2 * turn.belief.space.states) + 0.5)

    def _refuted(self, kept: _Followed, tally: Tally) -> np.ndarray:
        task, row = (tally.count > kept.tally.count).nonzero(as_tuple=True)
        moves, pays = (part.flatten(1, 2)[task, row] for part in (kept.worlds.moves, kept.worlds.pays))
        unlikely = (
            (tally.moves[task, row] > kept.tally.moves[task, row]) & (moves < self.refuted_below)
        ).any(-1)
        if not tally.real:
            unlikely |= (
                (tally.pays[task, row] > kept.tally.pays[task, row]) & (pays < self.refuted_below)
            ).any(-1)
        return torch.bincount(task[unlikely], minlength=len(kept.until)).numpy() > 0
