"""Model-predictive control by sampling, after the improved cross-entropy method (Pinneri et al., 2020).

The last decision's plan is perturbed by noise of many sizes and degrees of smoothness, so that one set of defaults
serves both coarse search and fine adjustment.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.planners.control.rules import ControlRules

DEPTH = 30
_PLANS, _ELITE = 128, 8
_PASSES, _FIRST_PASSES = 1, 4  # with a plan from the last step, and without
_SIZES = (0.05, 3.0)  # the range of the noise's sd
_CORRELATIONS = (0.0, 0.7, 0.9, 0.98)  # of the noise, from one step to the next


class Plans(NamedTuple):
    control: Tensor  # [tasks, plans, steps, size]
    returns: Tensor  # [tasks, worlds, plans]

    @property
    def best(self) -> Tensor:
        """[tasks, steps, size]"""
        return self.control[torch.arange(len(self.control)), self.returns.mean(1).argmax(-1)]


def optimise(
    rules: ControlRules,
    worlds: Simulators,
    state: Tensor,
    plan: Tensor,
    rng: np.random.Generator,
    *,
    warm: bool,
) -> Plans:
    """Plans near the best for the mean over [tasks, n] worlds, starting from a [tasks, steps, size] plan."""
    kept, tasks = plan[:, None], torch.arange(len(plan))[:, None]
    for _ in range(_PASSES if warm else _FIRST_PASSES):
        control = torch.cat([kept, perturbed(rules, kept[:, 0], _PLANS, rng)], 1)
        plans = Plans(control, returns(rules, worlds, state, control))
        elite = control[
            tasks, plans.returns.mean(1).argsort(dim=-1, descending=True, stable=True)[:, :_ELITE]
        ]
        kept = torch.stack([elite[:, 0], elite.mean(1)], 1)
    return plans


def perturbed(rules: ControlRules, plan: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """[tasks, at least `count`, steps, size] plans around `plan`. Among them, each id is some plan's first action."""
    tasks, steps, size = plan.shape
    noise = rng.standard_normal((len(_CORRELATIONS), tasks, count // len(_CORRELATIONS), steps, size))
    lag = np.abs(np.arange(steps)[:, None] - np.arange(steps))
    for white, correlation in zip(noise, _CORRELATIONS, strict=True):
        white[:, :, 1:] *= np.sqrt(1 - correlation**2)
        white[:] = np.tril(correlation**lag) @ white  # an AR(1) process
    noise *= np.exp(rng.uniform(np.log(_SIZES[0]), np.log(_SIZES[1]), (*noise.shape[:3], 1, 1)))
    plans = (plan[:, None] + torch.from_numpy(np.concatenate(noise, 1)).float()).clamp(-1, 1)
    if rules.controls.ids is None:
        return plans
    openings = plan[:, None].repeat(1, size, 1, 1)
    openings[:, :, 0] = rules.controls.each_id()
    return torch.cat([openings, plans], 1) if steps > 1 else openings


def returns(rules: ControlRules, worlds: Simulators, state: Tensor, control: Tensor) -> Tensor:
    """[tasks, worlds, plans] each plan's return along each world's mean path, weighted by its chance to go on."""
    state = state[:, None, None]
    total = torch.zeros(*worlds.shape, control.shape[1]).float()
    weight = torch.ones((), dtype=torch.float32)
    for action in rules.controls.action(control)[:, None].unbind(3):
        outcome = worlds.mean(state, action)
        total += weight * rules.reward(worlds, state, action, outcome)
        state, weight = outcome.next_state, weight * rules.problem.discount * (1 - outcome.terminated)
    return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)  # a plan that makes a simulator diverge loses
