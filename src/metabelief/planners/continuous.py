"""How any planner acts on continuous inputs: it scores candidates, which a local search supplies."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import FeatureBelief
from metabelief.core.arrays import whole
from metabelief.core.features import Features
from metabelief.core.problem import Problem
from metabelief.planners import base
from metabelief.planners.agent import OneStep, ValuePlanner
from metabelief.planners.auto import Auto
from metabelief.planners.base import Agent, Planner
from metabelief.planners.finite.lookahead import Lookahead
from metabelief.planners.scores.baselines import Greedy, Random
from metabelief.planners.scores.candidates import Candidates, best_tried
from metabelief.planners.scores.collection import Bald
from metabelief.planners.scores.improvement import PointRule, two_steps
from metabelief.planners.scores.refine import Snap, distances, refine

_GATHERED = 384  # of the points that the search visited, those that a rule which compares them is given
# Random candidates, of which filling space takes the loneliest; more would favour the corners.
_FILL_FROM = 12


def start(planner: Planner, problem: Problem, rng: np.random.Generator) -> "PointAgent":
    if isinstance(planner, ValuePlanner) and not isinstance(planner, OneStep | Lookahead | Auto):
        planner.refuse(
            "is for bandits and MDPs, not continuous inputs", "expected_improvement, thompson or epig"
        )
    return PointAgent(planner, problem, rng)


@dataclass
class PointAgent(Agent):
    """`act` takes a context as its `state`, or where there are none, perhaps a pool of points to pick from."""

    planner: Planner
    problem: Problem
    rng: np.random.Generator
    choice: str | None = None

    def act(self, belief: Belief, *, state: Any = None, step: int = 0) -> Any:
        assert isinstance(belief, FeatureBelief)
        space, size = belief.space, belief.size
        if whole("step", step, 0) >= self.problem.horizon:
            raise ValueError(f"step {step} is past the end: the horizon is {self.problem.horizon}")
        context, pool = torch.zeros(size, 1, 0).double(), None
        if space.contexts:
            shaped = state if state is None or np.ndim(state) != 2 else np.asarray(state)[:, None]
            context, _ = space.read_inputs(
                belief.tasks, state=shaped, action=0 if space.actions else np.zeros(space.inputs)
            )
            if context.shape[1] != 1:
                raise ValueError("state must hold one context for each task")
        elif state is not None:
            _, pool = space.read_inputs(belief.tasks, state=None, action=state)
        if space.actions:
            allowed = (
                np.ones(space.actions) if self.problem.allowed is None else np.ravel(self.problem.allowed)
            )
            if len(allowed) != space.actions or not allowed.any():
                raise ValueError(
                    f"allowed must hold a flag for each of the {space.actions} arms, and allow one"
                )
            pool = torch.from_numpy(np.flatnonzero(allowed)).double().expand(size, -1)[..., None]
        with torch.no_grad():
            view = Candidates(belief, context, context.new_zeros(size, 1, space.inputs), best_tried(belief))
            view = self.search(view) if pool is None else view.at(pool)
            point = view.take(self.best(self.scores(view, step))).action[:, 0].numpy()
        action = point[:, 0].astype(int) if space.actions else point
        return action if belief.tasks is not None else int(action[0]) if space.actions else action[0]

    def rule(self, space: Features) -> Planner:
        """The planner; for `auto`, the one that suits this problem."""
        if isinstance(self.planner, Auto):
            by_objective = {"best": "expected_improvement", "total": "value_of_information", "learn": "epig"}
            name = "epig" if space.classes else by_objective[self.problem.objective]
            self.choice = (
                "thompson"
                if space.contexts and self.problem.objective != "learn" and not space.classes
                else name
            )
            self.planner = base.planner(self.choice)
        return self.planner

    def best(self, scores: np.ndarray) -> Tensor:
        """[tasks, 1] where the scores are highest, with ties broken at random."""
        if np.isnan(scores).any():
            raise ValueError("the belief gave a candidate a score that is not a number")
        tied = scores == scores.max(-1, keepdims=True)
        return torch.from_numpy(np.where(tied, self.rng.random(scores.shape), -1).argmax(-1))[:, None]

    def scores(self, view: Candidates, step: int, avoid: Tensor | None = None) -> np.ndarray:
        """[tasks, candidates]. While filling space, the points `avoid` count as tried."""
        rule, seen = self.rule(view.belief.space), view.belief.history
        blind = self.blind(view.belief)
        scores = np.zeros(view.action.shape[:2]) if blind.all() else self._rule_scores(rule, view, step)
        if blind.any():
            tried, shown = seen.action, seen.count > 0
            if avoid is not None:
                tried, shown = (
                    torch.cat([tried, avoid], 1),
                    torch.cat([shown, torch.ones(avoid.shape[:2]).bool()], 1),
                )
            index = torch.from_numpy(self.rng.permutation(scores.shape[1])[:_FILL_FROM]).expand(
                len(scores), -1
            )
            apart = distances(view.belief.space, view.take(index).action, tried, shown)
            scores = np.where(blind[:, None], view.spread(index, apart, -1.0), scores)
        return scores

    def blind(self, belief: FeatureBelief) -> np.ndarray:
        """[tasks] whether outcomes with no known scale are still too few, or too alike, to say where to look."""
        seen, space = belief.history, belief.space
        if not space.scale_free or isinstance(self.planner, Random):
            return np.zeros(belief.size, bool)
        shown, outcome = seen.count.numpy() > 0, (seen.reward / seen.count.clamp(min=1)).numpy()
        varies = outcome.max(1, where=shown, initial=-np.inf) > outcome.min(1, where=shown, initial=np.inf)
        return ~varies | (shown.sum(1) < min(space.inputs + 2, 5, self.problem.horizon // 3))

    def _rule_scores(self, rule: Planner, view: Candidates, step: int) -> np.ndarray:
        if isinstance(rule, OneStep):
            return np.array(rule.score(view, self.problem, step, self.rng))
        if isinstance(rule, Lookahead):
            if rule.depth > 2:
                rule.refuse("looks at most two steps ahead on continuous inputs", "planner.depth=2")
            horizon = (
                min(self.problem.horizon, step + rule.depth) if rule.depth == 1 else self.problem.horizon
            )
            return np.array(two_steps(view, replace(self.problem, horizon=horizon), step, self.rng))
        pool = view.action if view.belief.tasks else view.action[0]  # a planner of the user's own
        point = rule.start(self.problem, seed=self.rng).act(view.belief, state=pool.numpy(), step=step)
        return (
            -(view.action - torch.as_tensor(point).reshape(len(view.action), 1, -1)).square().sum(-1).numpy()
        )

    def search(self, view: Candidates, snap: Snap | None = None, closed: Any = None) -> Candidates:
        """Candidates from the whole box. `closed(points)` flags those that may not be chosen."""
        belief, rule = view.belief, self.rule(view.belief.space)
        separable = isinstance(rule, Greedy) or (isinstance(rule, PointRule) and rule.separable)

        def promise(points: Tensor) -> Tensor:
            here = view.at(points)
            if separable:
                scores = torch.from_numpy(self._rule_scores(rule, here, 0))
            elif isinstance(rule, PointRule):
                scores = torch.from_numpy(Bald().rate(here, self.rng))
            else:
                scores = here.log_improvement
            return scores if closed is None else scores.masked_fill(closed(points), -torch.inf)

        aimless = isinstance(rule, Random) or self.blind(belief).all()
        if not aimless and view.incumbent is None and not belief.space.classes:  # one level for every round
            probes = view.at(torch.from_numpy(belief.space.uniform((belief.size, 256), self.rng)))
            view = replace(view, incumbent=torch.from_numpy(probes.mean).amax(1, keepdim=True))
        points, scores, even = refine(belief, None if aimless else promise, self.rng, snap)
        view = replace(view.at(points), targets=points[:, :even])
        if aimless:
            return view
        leaders = scores.topk(8).indices
        if separable and not self.blind(belief).any():
            return view.take(leaders)
        local = even + self.rng.permutation(points.shape[1] - even)[: _GATHERED // 2]
        others = torch.from_numpy(np.r_[: min(even, _GATHERED // 2), local]).expand(belief.size, -1)
        return view.take(torch.cat([leaders, others], 1))
