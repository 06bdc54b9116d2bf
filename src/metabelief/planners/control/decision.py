"""A decision on a belief whose worlds are simulators."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators, WeightedWorlds
from metabelief.core.problem import Problem
from metabelief.core.runtime.once import once
from metabelief.planners.base import Planner
from metabelief.planners.control.hyper_states import wander
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.control.worlds import Posterior, flattened
from metabelief.planners.decision import Decision, Options

_WORLDS = 256  # asked of the belief at each decision
_PROBES = 64  # worlds, and inputs, at which the dynamics are compared
_MATERIAL = 0.1  # a disagreement between worlds, as a share of a typical change of state


class ControlPlanner(Protocol):
    """`ValuePlanner` says what each method does."""

    def control(self, decision: "ControlDecision") -> Options: ...
    def work_out_control(self, decision: "ControlDecision") -> Any: ...


@dataclass(frozen=True)
class ControlDecision(Decision):
    needs = WeightedWorlds

    belief: Any  # a Belief that is WeightedWorlds
    rules: ControlRules

    @classmethod
    def read(
        cls,
        belief: Any,
        state: Any,
        step: int,
        problem: Problem,
        rng: np.random.Generator,
        memory: dict[str, Any],
    ) -> Self:
        if memory.get("space") is not belief.space:
            memory.update(rules=_rules(belief, problem), space=belief.space)
        return cls(belief, state, step, problem, rng, memory, memory["rules"])

    @once
    def here(self) -> Tensor:
        """[tasks, *state shape]"""
        part, tasks = self.belief.space.state, self.belief.size
        if self.state is None and not part.absent:
            raise ValueError("state is required")
        given = part.zeros() if self.state is None else part.read("state", self.state)
        if given.numel() not in (part.zeros().numel(), part.zeros(tasks).numel()):
            raise ValueError(f"state has shape {list(given.shape)}, but the belief has {tasks} task(s)")
        return (
            given.reshape(-1, *part.shape).expand(tasks, *part.shape) if given.numel() else part.zeros(tasks)
        )

    @once
    def posterior(self) -> Posterior:
        return Posterior.of(self.belief, _WORLDS, self.rng)

    @torch.no_grad()
    def unknown_dynamics(self) -> int:
        """The number of principal components in which the worlds' next states differ materially, under random play."""
        space, rng = self.belief.space, np.random.default_rng(0)
        if space.next_state is None or not space.state.shape:
            return 0
        worlds = flattened(Posterior.of(self.belief, _WORLDS, rng).resampled(_PROBES, torch.arange(1)))
        visited = wander(worlds, self.rules, rng)[0].nan_to_num()
        nearer = visited.norm(dim=-1).argsort()[: len(visited) // 2 + 1]  # the rest may have diverged
        state = visited[nearer[torch.from_numpy(rng.integers(len(nearer), size=_PROBES))]]
        control = torch.from_numpy(rng.uniform(-1, 1, (_PROBES, self.rules.controls.size))).float()
        reached = worlds.mean(state[None], self.rules.controls.action(control)[None]).next_state
        change = (reached - state).double().nan_to_num(0, 0, 0)  # [worlds, probes, coordinates]
        apart = (change - change.mean(0)) / change.square().mean((0, 1)).sqrt().clamp(min=1e-12)
        return int((torch.linalg.svdvals(apart.flatten(1)) > _MATERIAL * _PROBES).sum())

    @torch.no_grad()
    def options(self, planner: ControlPlanner, *, ranked: bool) -> Options:
        return planner.control(self)

    @torch.no_grad()
    def work_out(self, planner: ControlPlanner) -> Any:
        return planner.work_out_control(self)

    def need_rewards(self, planner: Planner) -> None:
        if self.problem.objective != "total":
            planner.refuse("serves only objective='total'", "value_of_information")

    def weighed(self, parts: list[tuple[Tensor, Tensor, Tensor]]) -> Options:
        """The options, from parts of the batch: (tasks, [tasks, n, size] controls, [tasks, n] values)."""
        controls, tasks = self.rules.controls, self.belief.size
        count = max(value.shape[1] for *_, value in parts)
        every = torch.zeros(tasks, count, controls.size).float()
        values = torch.full((tasks, count), -torch.inf).float()
        for chosen, control, value in parts:
            every[chosen, : value.shape[1]], values[chosen, : value.shape[1]] = control.float(), value.float()
        action = controls.action(every)
        if controls.ids is not None:  # an id is worth the most of the plans that start with it
            ids = torch.arange(self.belief.space.action.size).expand(tasks, -1)
            action, values = (
                ids,
                values.new_full(ids.shape, -torch.inf).scatter_reduce(1, action, values, "amax"),
            )
        return Options(action.numpy(), values.double().numpy())


def _rules(belief: Any, problem: Problem) -> ControlRules:
    """A step beyond the data costs the span of the rewards in random play, so it is no better than the worst."""
    rules, rng = ControlRules.of(problem, belief.space), np.random.default_rng(0)
    worlds: Simulators = flattened(Posterior.of(belief, _WORLDS, rng).resampled(_WORLDS, torch.arange(1)))
    action = rules.controls.action(torch.zeros(_WORLDS, 1, rules.controls.size, dtype=torch.float32))
    if worlds.uncovered(belief.space.state.zeros(_WORLDS, 1), action) is None:
        return rules
    _, rewards = wander(worlds, rules, rng)
    return replace(rules, penalty=float(rewards.max() - rewards.min()))
