"""A Problem's rules, as they apply in imagined play."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.arrays import indices, numbers
from metabelief.core.history import Step
from metabelief.core.limits import LIMITS
from metabelief.core.problem import Problem
from metabelief.core.runtime.once import once
from metabelief.core.spaces.parts import Ids, Vector
from metabelief.core.spaces.space import Space

_FORESIGHT = (30, 50)  # the least and the most steps for 1 / (1 − discount)
_FAR = 100  # steps


class Controls:
    """Planners search the cube [−1, 1]^size. It is stretched over a box, or its largest coordinate names an id."""

    def __init__(self, space: Space, allowed: object) -> None:
        part, self.ids = space.action, None
        if isinstance(part, Ids):
            given = np.ones(part.size) if allowed is None else allowed
            flags = indices("a flag of allowed", numbers("allowed", given), 2)
            if flags.shape != (part.size,) or not flags.any():
                raise ValueError(
                    f"allowed must hold a flag for each of the {part.size} actions, not all false"
                )
            self.ids = flags.nonzero()[:, 0]
            self.size = len(self.ids)
        elif allowed is not None:
            raise ValueError("allowed holds a flag for each action; continuous actions have none")
        else:
            assert isinstance(part, Vector)
            self._box, self.size = part, len(part.low)

    def action(self, control: Tensor) -> Tensor:
        """[..., *action shape] from [..., size]."""
        if self.ids is not None:
            return self.ids[control.argmax(-1)]
        return torch.from_numpy(self._box.from_unit(control.numpy().astype(float).clip(-1, 1) / 2 + 0.5))

    def place(self, control: Tensor) -> Tensor:
        """[...] where a control's id stands among `each_id`; 0 in a box."""
        return control.argmax(-1) * (self.ids is not None)

    def each_id(self) -> Tensor:
        """[size, size] a control for each allowed id."""
        return 2 * torch.eye(self.size).float() - 1


@dataclass(frozen=True)
class ControlRules:
    """`penalty` is what a step costs where the belief has no data to go on."""

    problem: Problem
    space: Space
    controls: Controls
    penalty: float = 0.0

    @classmethod
    def of(cls, problem: Problem, space: Space) -> "ControlRules":
        for rule in ("terminal", "start", "block"):
            if not np.array_equal(getattr(problem, rule), getattr(Problem, rule)):
                raise ValueError(
                    f"{rule} is for finite problems; a simulator says how episodes start and end"
                )
        if problem.objective == "best":
            raise ValueError("objective='best' is for bandits and functions; here it must be total or learn")
        if problem.rewards is not None and not callable(problem.rewards):
            raise ValueError("here rewards must be a function of (state, action, next_state), not a table")
        if problem.rewards is None and space.reward is None and problem.objective == "total":
            raise ValueError(
                "this belief learns no reward: give the Problem rewards=, a function of (state, action, next_state)"
            )
        return cls(problem, space, Controls(space, problem.allowed))

    @property
    def episode(self) -> int:
        return self.problem.episode or self.problem.horizon

    @once
    def simplified(self) -> "ControlRules":
        """The rules that a value is fitted for. Its errors grow with the steps summed, and with what it must learn.

        So the problem is discounted, even if short, or a small error would excuse delay; and a far end is ignored.
        """
        problem, foresight = self.problem, float(np.clip(self.problem.horizon, *_FORESIGHT))
        simpler = replace(
            problem,
            discount=min(problem.discount, 1 - 1 / foresight),
            horizon=problem.horizon if problem.horizon < _FAR else LIMITS["horizon"],
            episode=self.episode if self.episode < min(_FAR, problem.horizon) else None,
        )
        return replace(self, problem=simpler)

    def depth(self, step: int, most: int) -> int:
        """The steps, up to `most`, over which an action taken at `step` can change the state."""
        if self.space.next_state is None:
            return 1
        return min(most, self.episode - step % self.episode, self.problem.horizon - step)

    def reward(self, worlds: Simulators, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        """[*worlds, queries] what imagined steps earn, less a penalty beyond the data, as in MOPO (Yu et al., 2020)."""
        reward = outcome.reward
        if self.problem.rewards is not None:
            rows = [
                (state, self.space.state),
                (action, self.space.action),
                (outcome.next_state, self.space.state),
            ]
            flat = (
                x.expand(*reward.shape, *part.shape).flatten(0, reward.ndim - 1).numpy() for x, part in rows
            )
            reward = torch.from_numpy(self.problem.known_reward(*flat)).view(reward.shape)
        if self.penalty and (uncovered := worlds.uncovered(state, action)) is not None:
            reward = reward - self.penalty * uncovered
        return reward.float()
