"""The planners that need no offline work: each optimises a sequence of actions, takes the first, and plans again."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.core.seeds import choose
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.shooting import DEPTH, Plans, optimise, perturbed
from metabelief.planners.control.worlds import nearest_if_plausible
from metabelief.planners.decision import Options

_WORLDS = 12  # over which a plan is averaged, until the task is identified
_DRAWS = 64  # against which Thompson's world is tested
_EXPERIMENTS, _EXPERIMENT_STEPS = 16, 8  # plans that are weighed for what they reveal, and their length


def random(decision: ControlDecision) -> Options:
    controls, tasks = decision.rules.controls, decision.belief.size
    drawn = torch.from_numpy(decision.rng.uniform(-1, 1, (tasks, 1, controls.size))).float()
    control = drawn if controls.ids is None else controls.each_id().expand(tasks, -1, -1)
    return decision.weighed(
        [(torch.arange(tasks), control, torch.zeros(control.shape[:2], dtype=torch.float32))]
    )


def greedy(decision: ControlDecision, depth: int | None) -> Options:
    """The best sequence for the mean over worlds, as if nothing more would be learned."""
    groups = _planned(decision, decision.posterior.groups(_WORLDS), depth)
    return decision.weighed(
        [(tasks, plans.control[:, :, 0], plans.returns.mean(1)) for tasks, _, plans in groups]
    )


@dataclass
class _Followed:
    code: Tensor  # [tasks, dimensions]
    until: Tensor  # [tasks] the step at which each is drawn again
    step: int


def thompson(decision: ControlDecision, depth: int | None, stretch: int | None, refutable: bool) -> Options:
    """The best sequence in one drawn world, which is kept for a stretch or until the belief has left it behind."""
    posterior, rules, step = decision.posterior, decision.rules, decision.step
    tasks = torch.arange(decision.belief.size)
    chances = np.broadcast_to(
        posterior.weight.numpy()[:, None], (len(tasks), _DRAWS, posterior.weight.shape[1])
    )
    draws = posterior.worlds[tasks[:, None], torch.from_numpy(choose(chances, decision.rng))]
    code, kept = draws.code.float(), decision.memory.get("followed")
    if kept is None or kept.step != step - 1 or len(kept.code) != len(tasks):
        kept = _Followed(code[:, 0].clone(), torch.zeros_like(tasks), step)
    nearest, plausible = nearest_if_plausible(kept.code, draws)
    stale = (kept.until <= step) | (~plausible & refutable)
    length = stretch or rules.depth(step, rules.problem.episode or depth or DEPTH)
    kept.code[stale], kept.until[stale], nearest[stale], kept.step = code[stale, 0], step + length, 0, step
    decision.memory["followed"] = kept
    [(_, _, plans)] = _planned(decision, [(tasks, draws[tasks[:, None], nearest[:, None]])], depth)
    return decision.weighed([(tasks, plans.control[:, :, 0], plans.returns[:, 0])])


def knowledge_gradient(decision: ControlDecision, depth: int | None) -> Options:
    """A plan's return, plus the gain from choosing later plans on the weights that it leaves (Ryzhov et al., 2012).

    The plans weighed are the best for the mean over worlds, and the best for each world.
    """
    problem, parts = decision.problem, []
    for tasks, worlds, plans in _planned(decision, decision.posterior.groups(_WORLDS), depth):
        rows, steps = torch.arange(len(tasks))[:, None], plans.control.shape[2]
        listed = torch.cat([plans.returns.mean(1).argmax(-1, keepdim=True), plans.returns.argmax(-1)], 1)
        control, returns = plans.control[rows, listed], plans.returns.mT[rows, listed].mT
        value = returns.mean(1)
        if worlds.shape[1] > 1:
            weight = _weights_after(decision, tasks, worlds, control)
            gain = (weight @ returns[:, None]).amax(-1).mean(1) - value.amax(-1, keepdim=True)
            this_plan = problem.weight(decision.step) - problem.discount**steps * problem.weight(
                decision.step + steps
            )
            value = value + gain * (problem.weight(decision.step) / this_plan - 1)
        parts.append((tasks, control[:, :, 0], value))
    return decision.weighed(parts)


def information_gain(decision: ControlDecision, depth: int | None) -> Options:
    """The sequence whose outcomes say most about which world is true: Bayesian experimental design (Lindley, 1956)."""
    plan, _ = _last_plan(decision, depth or _EXPERIMENT_STEPS)
    control = torch.cat([plan[:, None], perturbed(decision.rules, plan, _EXPERIMENTS, decision.rng)], 1)
    tasks = torch.arange(len(plan))
    weight = _weights_after(decision, tasks, decision.posterior.resampled(_WORLDS), control)
    gain = np.log(_WORLDS) - torch.special.entr(weight).sum(-1).mean(1)
    decision.memory["plan"] = decision.step, control[tasks, gain.argmax(-1)]
    return decision.weighed([(tasks, control[:, :, 0], gain)])


def _weights_after(decision: ControlDecision, tasks: Tensor, worlds: Simulators, control: Tensor) -> Tensor:
    """[tasks, true world, plans, worlds] the weights once each of [tasks, plans, steps, size] has been played."""
    nodes, count = HyperStates.roots(worlds, decision.here[tasks], decision.step), worlds.shape[1]
    weight = nodes.weight
    for step, now in enumerate(control.repeat_interleave(count, 0).unbind(2), decision.step):
        running = nodes.step == step  # a run that ended has skipped ahead, and sees no more
        _, nodes = nodes.advance(decision.rules, now, decision.rng)
        weight = torch.where(running[..., None], nodes.weight, weight)
    return weight.view(len(tasks), count, -1, count)


def _planned(
    decision: ControlDecision, groups: list[tuple[Tensor, Simulators]], depth: int | None
) -> list[tuple[Tensor, Simulators, Plans]]:
    plan, warm = _last_plan(decision, depth or DEPTH)
    found = []
    for tasks, worlds in groups:
        plans = optimise(decision.rules, worlds, decision.here[tasks], plan[tasks], decision.rng, warm=warm)
        plan[tasks] = plans.best
        found.append((tasks, worlds, plans))
    decision.memory["plan"] = decision.step, plan
    return found


def _last_plan(decision: ControlDecision, depth: int) -> tuple[Tensor, bool]:
    """[tasks, steps, size] the last step's plan moved on by one, or a random one; and whether there was one."""
    steps, tasks = decision.rules.depth(decision.step, depth), decision.belief.size
    made, plan = decision.memory.get("plan", (None, ()))
    if made == decision.step - 1 and len(plan) == tasks and plan.shape[1] > 1:
        return plan[:, torch.arange(1, steps + 1).clamp(max=plan.shape[1] - 1)], True
    held = decision.rng.uniform(-1, 1, (tasks, 1, decision.rules.controls.size))
    return torch.from_numpy(held).float().repeat(1, steps, 1), False
