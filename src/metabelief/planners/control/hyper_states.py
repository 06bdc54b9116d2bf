"""Imagined play in the Bayes-adaptive MDP (Duff, 2002), with the belief held as weights on a fixed set of worlds.

In each run one of those worlds gives the outcomes. A policy sees the weights, and never which world that is.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.history import Step
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.control.worlds import flattened

_NEGLIGIBLE = 1e-3  # a world with less weight is dropped, which spares most steps of the simulators
_UNLIKELY, _IMPOSSIBLE = -1e3, -1e4  # log-weights: the least for a run's own world, and a dropped world's
_AT_ONCE = 4096  # likelihoods, which fit a core's cache
_WANDERED, _HELD = 50, 7  # steps of random play, and the mean for which an action is held


@dataclass(frozen=True)
class HyperStates:
    """[runs, branches]. A run's branches take different actions, with common random numbers."""

    pool: Simulators  # [pool]
    members: Tensor  # [runs, worlds] places in the pool
    truth: Tensor  # [runs] the member that gives the outcomes
    weight: Tensor  # [runs, branches, worlds]
    state: Tensor  # [runs, branches, *state shape]
    step: Tensor  # [runs, branches]

    @classmethod
    def roots(cls, worlds: Simulators, state: Tensor, step: int) -> Self:
        """For [tasks, n] equally likely worlds, tasks × n runs of one branch: each world is the truth in one."""
        tasks, count = worlds.shape
        return cls(
            flattened(worlds),
            torch.arange(tasks * count).view(tasks, count).repeat_interleave(count, 0),
            torch.arange(count).repeat(tasks),
            torch.full((tasks * count, 1, count), 1 / count).float(),
            state.repeat_interleave(count, 0)[:, None],
            torch.full((tasks * count, 1), step),
        )

    def merged(self) -> Self:
        """With the weight of equal worlds on the first of them, so that a prior with few tasks costs few steps."""
        code = self.pool.code[self.members]
        first = (code[:, :, None] == code[:, None]).all(-1).int().argmax(-1)
        weight = torch.zeros_like(self.weight).scatter_add(
            2, first[:, None].expand_as(self.weight), self.weight
        )
        return replace(self, weight=weight, truth=first.gather(1, self.truth[:, None])[:, 0])

    def first_branch(self) -> Self:
        return replace(self, weight=self.weight[:, :1], state=self.state[:, :1], step=self.step[:, :1])

    def advance(
        self, rules: ControlRules, control: Tensor, rng: np.random.Generator, *, nominal: bool = False
    ) -> tuple[Tensor, Self]:
        """The rewards of [runs, branches, size] controls, and the hyper-states that follow.

        `nominal` takes the mean outcome in place of a draw, and suits only runs that have nothing left to learn.
        """
        action = rules.controls.action(control)
        world = self.pool[self.members.gather(1, self.truth[:, None])[:, 0]]
        state = self.state.expand(*control.shape[:2], *self.state.shape[2:])
        outcome = world.mean(state, action) if nominal else world.draw_common(state, action, rng)
        reward = rules.reward(world, state, action, outcome) * (self.step < rules.problem.horizon)
        weight = self.weight.expand(*control.shape[:2], -1)
        if weight.shape[-1] > 1:
            weight = self._reweighted(weight, state, action, outcome)
        # An ending forfeits the rest of its episode.
        step = torch.where(
            outcome.terminated > 0.5, (self.step // rules.episode + 1) * rules.episode, self.step + 1
        )
        reached = state if rules.space.next_state is None else outcome.next_state.to(state.dtype)
        restart = (step % rules.episode == 0) | rules.space.contextual
        if restart.any():
            flags = restart.view(*restart.shape, *[1] * (state.ndim - 2))
            reached = torch.where(flags, world.reset(rng).to(state.dtype)[:, None], reached)
        return reward, replace(self, weight=weight, state=reached, step=step)

    def _reweighted(self, weight: Tensor, state: Tensor, action: Tensor, outcome: Step) -> Tensor:
        """Bayes' rule, on the worlds that still have both weight and a rival."""
        live = (self.weight > _NEGLIGIBLE).any(1)
        pairs = (live & (live.sum(-1, keepdim=True) > 1)).nonzero()
        logs = weight.new_full(weight.shape, _IMPOSSIBLE)
        together = max(_AT_ONCE // weight.shape[1], 1)
        for first in range(0, len(pairs), together):
            run, member = pairs[first : first + together].T
            seen = Step(*(part[run] for part in outcome))
            likelihood = self.pool[self.members[run, member]].log_prob(state[run], action[run], seen)
            logs[run, :, member] = (weight[run, :, member].log() + likelihood.float()).clamp(min=_IMPOSSIBLE)
        runs = torch.arange(len(logs))
        logs[runs, :, self.truth] = logs[runs, :, self.truth].clamp(min=_UNLIKELY)
        return logs.softmax(-1)


def wander(worlds: Simulators, rules: ControlRules, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The states and rewards of random play in each of [n] worlds. Actions are held a while, so as to travel."""
    nodes = HyperStates.roots(worlds[:, None], worlds.reset(rng), 0)
    control, states, rewards = torch.zeros(len(nodes.truth), 1, rules.controls.size).float(), [], []
    for step in range(min(rules.problem.horizon, _WANDERED)):
        change = torch.from_numpy(rng.random(len(control)) < (1 / _HELD if step else 1))
        control[change] = torch.from_numpy(rng.uniform(-1, 1, control[change].shape)).float()
        running = nodes.step < rules.problem.horizon
        states.append(nodes.state[running])
        reward, nodes = nodes.advance(rules, control, rng)
        rewards.append(reward[running])
    return torch.cat(states), torch.cat(rewards)
