"""Thompson sampling (1933), and its form for MDPs, Bayesian dynamic programming (Strens, 2000)."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt

from metabelief.core.problem import Problem
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.planners.agent import OneStep
from metabelief.planners.arms import Arms
from metabelief.planners.control import predictive
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.decision import Options
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import known, solve, stationary

_MOST_LAYERS = 64  # steps of a time-dependent policy that are solved and kept at once


@dataclass
class _Followed:
    worlds: Worlds  # [tasks]
    until: np.ndarray  # [tasks] the step at which each is drawn again
    q: np.ndarray  # [tasks, layers, states, actions], from step `solved` on
    solved: int
    step: int
    statistics: Statistics


@dataclass(frozen=True, kw_only=True)
class Thompson(OneStep):
    """Draw a world, solve it, and follow it for `stretch` steps or until it is refuted.

    Attributes:
        stretch: by default 1 in a bandit; else an episode, or else the lesser of 1 / (1 − discount) and
            twice the number of states.
        refuted_below: an outcome to which the world gave less than this chance refutes it. 0 never does.
        depth: with simulators, the steps in a plan; 30 by default. A stretch is then an episode, or else a plan.
    """

    stretch: PositiveInt | None = None
    refuted_below: Annotated[float, Field(ge=0, le=1)] = 1e-3
    depth: PositiveInt | None = None

    def control(self, decision: ControlDecision) -> Options:
        decision.need_rewards(self)
        return predictive.thompson(decision, self.depth, self.stretch, self.refuted_below > 0)

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        return arms.draw(1, rng)[:, 0]

    def values(self, decision: FiniteDecision) -> np.ndarray:
        return self.mdp_values(decision) if self.stretch else super().values(decision)

    def mdp_values(self, decision: FiniteDecision) -> np.ndarray:
        belief, step, rules = decision.belief, decision.step, decision.rules
        kept: _Followed | None = decision.memory.get("followed")
        if kept is None or kept.step != step - 1 or len(kept.until) != belief.size:
            stale = np.arange(belief.size)
            worlds = self._draw(decision, stale)
            worlds = Worlds(belief.space, worlds.transitions.clone(), worlds.rewards.clone())
            kept = _Followed(worlds, np.zeros_like(stale), np.empty((0, 0)), step, step, belief.statistics)
        else:
            stale = np.flatnonzero((kept.until <= step) | self._refuted(kept, belief.statistics))
            if len(stale):
                fresh = self._draw(decision, stale)
                kept.worlds.transitions[stale], kept.worlds.rewards[stale] = fresh.transitions, fresh.rewards
        kept.until[stale] = self._until(decision)
        settled = stationary(rules, step)
        layer = 0 if settled else step - kept.solved
        if layer >= kept.q.shape[1]:
            layers = (
                1
                if settled
                else min(rules.episode_end(step) - step, self._until(decision) - step, _MOST_LAYERS)
            )
            kept.q = solve(known(kept.worlds[:], rules), rules, step, layers=layers).q
            kept.solved = step
            layer = 0
        elif len(stale):
            layers = kept.q.shape[1] - layer
            kept.q[stale, layer:] = solve(known(kept.worlds[stale], rules), rules, step, layers=layers).q
        kept.step, kept.statistics, decision.memory["followed"] = step, belief.statistics, kept
        return kept.q[np.arange(belief.size), layer, decision.state]

    def _draw(self, decision: FiniteDecision, tasks: np.ndarray) -> Worlds:
        belief = decision.belief if len(tasks) == decision.belief.size else decision.belief[tasks]
        worlds = belief.sample_worlds(1, seed=decision.rng)
        return worlds if belief.tasks is None else worlds[:, 0]

    def _until(self, decision: FiniteDecision) -> int:
        if self.stretch:
            return decision.step + self.stretch
        if decision.problem.episode:
            return decision.rules.episode_end(decision.step)
        patience = 1 / max(1 - decision.rules.discount, 1e-9)
        return decision.step + math.floor(min(patience, 2 * decision.belief.space.states) + 0.5)

    def _refuted(self, kept: _Followed, statistics: Statistics) -> np.ndarray:
        task, row = (statistics.count > kept.statistics.count).nonzero(as_tuple=True)
        transitions, rewards = (
            part.flatten(1, 2)[task, row] for part in (kept.worlds.transitions, kept.worlds.rewards)
        )
        unlikely = (
            (statistics.transitions[task, row] > kept.statistics.transitions[task, row])
            & (transitions < self.refuted_below)
        ).any(-1)
        if statistics.kind.finite:
            unlikely |= (
                (statistics.rewards[task, row] > kept.statistics.rewards[task, row])
                & (rewards < self.refuted_below)
            ).any(-1)
        return torch.bincount(task[unlikely], minlength=len(kept.until)).numpy() > 0
