"""The first steps of each task's best rollout, kept for as long as the state follows it: event-triggered replanning."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.networks import ActorCritic

LONGEST = 4  # steps
_NEAR = 0.03  # in sds of each coordinate: a state this near its plan is on course, and this near its start, settled


@dataclass(frozen=True)
class KeptPlans:
    networks: ActorCritic
    control: Tensor  # [tasks, LONGEST, size]
    reached: Tensor  # [tasks, LONGEST, *state shape] the state that each control should lead to
    value: Tensor  # [tasks], as are the rest
    travels: Tensor  # whether it leaves its start
    first: Tensor  # the step of the first control
    length: Tensor

    @classmethod
    def of(cls, decision: ControlDecision, networks: ActorCritic) -> Self:
        """The agent's own."""
        here, size = decision.here, decision.belief.size
        if "plans" not in decision.memory or len(decision.memory["plans"].first) != size:
            decision.memory["plans"] = cls(
                networks,
                torch.zeros(size, LONGEST, decision.rules.controls.size).float(),
                here.new_zeros(size, LONGEST, *here.shape[1:]),
                torch.zeros(size).float(),
                torch.zeros(size, dtype=torch.bool),
                *torch.zeros(2, size, dtype=torch.long),
            )
        return decision.memory["plans"]

    def on_course(self, decision: ControlDecision) -> Tensor:
        """[tasks] flags on those whose state is as their plan foresaw."""
        taken = decision.step - self.first
        foreseen = self.reached[torch.arange(len(taken)), (taken - 1).clamp(0, LONGEST - 1)]
        near = self.networks.distance(foreseen, decision.here, decision.rules) < _NEAR
        return near & (taken > 0) & (taken <= self.length)

    def unfinished(self, step: int) -> Tensor:
        return step < self.first + self.length

    def next_options(self, tasks: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        return tasks, self.control[tasks, step - self.first[tasks], None], self.value[tasks, None]

    def keep(
        self,
        decision: ControlDecision,
        tasks: Tensor,
        value: Tensor,
        path: list[tuple[Tensor, Tensor]],
        *,
        long: bool,
    ) -> None:
        """The best of [tasks, branches] rollouts, whose first states and controls `path` holds.

        A short rollout that travels is kept for one step only, which shows whether a long one can be trusted.
        """
        rows, (self.value[tasks], best) = torch.arange(len(tasks)), value.float().max(-1)
        reached, steps = decision.here[tasks], len(path) - 1
        for ahead in range(steps):
            reached = path[ahead + 1][0][rows, best]
            self.control[tasks, ahead], self.reached[tasks, ahead] = path[ahead][1][rows, best], reached
        travels = self.networks.distance(reached, decision.here[tasks], decision.rules) > _NEAR
        self.first[tasks], self.travels[tasks] = decision.step, travels
        self.length[tasks] = torch.where(travels & (not long), 1, steps)
