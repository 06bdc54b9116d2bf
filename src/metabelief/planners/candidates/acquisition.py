"""Acquisition functions, as in Bayesian optimisation, and their maximisation over the box."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.problem import Problem
from metabelief.planners.arms import Arms
from metabelief.planners.candidates.candidates import Candidates
from metabelief.planners.candidates.refine import Snap, distances, refine

_LEADERS = 8  # the best points of a search, which are always kept
_GATHERED = 384  # of the points that the search visited, those that a rule which compares them is given
_PROBES = 256  # random points whose best mean stands in for an incumbent, before there is one
# Random candidates, of which filling space takes the farthest from those tried; more would favour the corners.
_FILL_FROM = 12
_INITIAL_DESIGN = 5  # the most points that fill space, where outcomes have no known scale


class AcquisitionFunction(ABC):
    """A planner that can score any finite set of candidates."""

    separable: ClassVar[bool] = False  # a candidate's score is its own, whatever others there are
    uniform: ClassVar[bool] = False  # scores ignore the belief, so there is nothing to search for

    @abstractmethod
    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        """[tasks, candidates] the agent takes the highest."""

    def guide(self, candidates: Candidates, rng: np.random.Generator) -> Tensor:
        """[tasks, candidates] a separable score that steers the search of the box, where `score` is not one."""
        return candidates.log_improvement


@dataclass(frozen=True)
class Acquisition:
    """An acquisition function at one step of one problem."""

    function: AcquisitionFunction
    problem: Problem
    step: int
    rng: np.random.Generator

    def scores(self, view: Candidates, avoid: Tensor | None = None) -> np.ndarray:
        """[tasks, candidates]. While filling space, the points `avoid` count as tried."""
        filling = self.fills_space(view.belief)
        scores = np.zeros(view.action.shape[:2]) if filling.all() else self._score(view)
        if np.isnan(scores).any():
            raise ValueError("the belief gave a candidate a score that is not a number")
        if not filling.any():
            return scores
        tried, shown = view.belief.history.action, view.belief.history.count > 0
        if avoid is not None:
            tried = torch.cat([tried, avoid], 1)
            shown = torch.cat([shown, torch.ones(avoid.shape[:2]).bool()], 1)
        index = torch.from_numpy(self.rng.permutation(scores.shape[1])[:_FILL_FROM]).expand(len(scores), -1)
        apart = distances(view.belief.space, view.take(index).action, tried, shown).nan_to_num(posinf=0)
        return np.where(filling[:, None], view.spread(index, apart, -1.0), scores)

    def fills_space(self, belief: FeatureBelief) -> np.ndarray:
        """[tasks] whether outcomes with no known scale are still too few, or too alike, to say where to look."""
        seen, space = belief.history, belief.space
        if not space.scale_free or self.function.uniform:
            return np.zeros(belief.size, bool)
        shown, outcome = seen.count.numpy() > 0, (seen.reward / seen.count.clamp(min=1)).numpy()
        varies = outcome.max(1, where=shown, initial=-np.inf) > outcome.min(1, where=shown, initial=np.inf)
        return ~varies | (shown.sum(1) < min(space.inputs + 2, _INITIAL_DESIGN, self.problem.horizon // 3))

    def search(
        self,
        view: Candidates,
        snap: Snap | None = None,
        closed: Callable[[Tensor], Tensor] | None = None,
        varied: bool = False,
    ) -> Candidates:
        """Candidates from the whole box, the most promising first. `closed(points)` flags those that may not be chosen.

        For a separable score there are only the few best, which are near copies, unless `varied` ones are wanted.
        """
        belief, function, filling = view.belief, self.function, self.fills_space(view.belief)

        def guide(points: Tensor) -> Tensor:
            here = view.at(points)
            scores = (
                torch.from_numpy(self._score(here)) if function.separable else function.guide(here, self.rng)
            )
            return scores if closed is None else scores.masked_fill(closed(points), -torch.inf)

        unguided = function.uniform or filling.all()
        if not unguided and view.incumbent is None and not belief.space.classes:  # one level for every round
            probes = view.at(torch.from_numpy(belief.space.uniform((belief.size, _PROBES), self.rng)))
            view = replace(view, incumbent=torch.from_numpy(probes.mean).amax(1, keepdim=True))
        points, scores, even = refine(belief, None if unguided else guide, self.rng, snap)
        view = replace(view.at(points), targets=points[:, :even])
        if unguided:
            return view
        leaders = scores.topk(_LEADERS).indices
        if function.separable and not (varied or filling.any()):
            return view.take(leaders)
        local = even + self.rng.permutation(points.shape[1] - even)[: _GATHERED // 2]
        others = torch.from_numpy(np.r_[: min(even, _GATHERED // 2), local]).expand(belief.size, -1)
        return view.take(torch.cat([leaders, others], 1))

    def _score(self, view: Candidates) -> np.ndarray:
        return np.array(self.function.score(view, self.problem, self.step, self.rng))
