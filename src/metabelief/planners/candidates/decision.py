"""A decision among candidates: the arms in a context, the points of a pool, or those found in the box."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.features import FeatureBelief
from metabelief.core.arrays import indices, numbers
from metabelief.core.problem import Problem
from metabelief.planners.base import Planner
from metabelief.planners.candidates.acquisition import Acquisition, AcquisitionFunction
from metabelief.planners.candidates.candidates import Candidates, best_tried
from metabelief.planners.decision import Decision, Options


@dataclass(frozen=True)
class CandidateDecision(Decision):
    """`state` is a context, or where there are none, perhaps a pool of points to pick from."""

    needs = FeatureBelief

    belief: FeatureBelief

    @classmethod
    def read(
        cls,
        belief: FeatureBelief,
        state: Any,
        step: int,
        problem: Problem,
        rng: np.random.Generator,
        memory: dict[str, Any],
    ) -> Self:
        for rule in ("rewards", "terminal", "episode", "start"):
            if not np.array_equal(getattr(problem, rule), getattr(Problem, rule)):
                raise ValueError(f"{rule} is for problems with states, not for continuous inputs or contexts")
        if belief.space.contexts and problem.objective == "best":
            raise ValueError(
                "the best action depends on the context, so the objective must be 'total' or 'learn'"
            )
        return cls(belief, state, step, problem, rng, memory)

    def acquisition(self, planner: Planner) -> Acquisition:
        if not isinstance(planner, AcquisitionFunction):
            planner.refuse(
                "is for bandits and MDPs, not continuous inputs", "expected_improvement, thompson or epig"
            )
        return Acquisition(planner, self.problem, self.step, self.rng)

    def work_out(self, planner: Planner) -> None:
        self.acquisition(planner)

    @torch.no_grad()
    def options(self, planner: Planner, *, ranked: bool) -> Options:
        belief, acquisition, pool = self.belief, self.acquisition(planner), self._pool()
        allowed = allowed_rows(self.problem, belief, pool)
        origin = torch.zeros(belief.size, 1, belief.space.inputs)
        view = Candidates(belief, self._context(), origin.double(), best_tried(belief))
        if pool is None:
            view = acquisition.search(view)
            return Options(view.action.numpy(), acquisition.scores(view))
        values = np.full(pool.shape[:2], -np.inf)
        values[:, allowed] = acquisition.scores(view.at(pool[:, allowed]))
        return Options((pool[..., 0].long() if belief.space.actions else pool).numpy(), values)

    def _context(self) -> Tensor:
        """[tasks, 1, contexts]"""
        space, state = self.belief.space, self.state
        if not space.contexts:
            return torch.zeros(self.belief.size, 1, 0).double()
        context, _ = space.read_inputs(
            self.belief.tasks,
            state=np.asarray(state)[:, None] if np.ndim(state) == 2 else state,
            action=0 if space.actions else np.zeros(space.inputs),
        )
        if context.shape[1] != 1:
            raise ValueError("state must hold one context for each task")
        return context

    def _pool(self) -> Tensor | None:
        """[tasks, candidates, inputs], unless the whole box is open."""
        space = self.belief.space
        if space.actions:
            return torch.arange(space.actions).double().expand(self.belief.size, -1)[..., None]
        if space.contexts or self.state is None:
            return None
        return space.read_inputs(self.belief.tasks, state=None, action=self.state)[1]


def allowed_rows(problem: Problem, belief: FeatureBelief, pool: Tensor | None) -> Any:
    """An index of the candidates in `pool` that the problem allows. It has a flag for each arm, or else each row."""
    if problem.allowed is None:
        return slice(None)
    if pool is None:
        raise ValueError(
            "allowed holds a flag for each arm, or each point of a pool; a whole box has neither"
        )
    count = belief.space.actions or pool.shape[1]
    flags = indices("a flag of allowed", numbers("allowed", problem.allowed), 2).numpy().ravel()
    if len(flags) != count:
        raise ValueError(f"allowed must hold a flag for each of the {count} candidates; got {len(flags)}")
    flags = flags[pool[0, :, 0].long().numpy()] if belief.space.actions else flags
    if not flags.any():
        raise ValueError("no action is allowed")
    return np.flatnonzero(flags)
