"""Search over hyper-states by rollouts (Tesauro and Galperin, 1996) that end on the fitted value.

Each candidate action is tried with each of the belief's worlds as the truth. After every imagined outcome the worlds
are reweighted, and the fitted policy acts on those weights. So an action is credited with what it reveals.
"""

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.networks import ActorCritic, planning_discount
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.decision import Options

WORLDS = 16  # for a task that is not yet identified
_CANDIDATES, _CANDIDATES_KNOWN = (
    11,
    33,
)  # in an unidentified task each costs worlds² steps, in a known one just 1
_NEAREST, _FURTHEST = 0.04, 2.0  # distances of the candidates from the policy's own control
_DEPTH = 6


def search(
    decision: ControlDecision, networks: ActorCritic, depth: int | None, candidates: int | None
) -> Options:
    """By default the search is deepest where it is cheapest: in tasks that are already identified."""
    groups = decision.posterior.groups(WORLDS)
    return decision.weighed(
        [
            (tasks, *_rollouts(decision, networks, worlds, tasks, depth, candidates))
            for tasks, worlds in groups
        ]
    )


def _rollouts(
    decision: ControlDecision,
    networks: ActorCritic,
    worlds: Simulators,
    chosen: Tensor,
    depth: int | None,
    candidates: int | None,
) -> tuple[Tensor, Tensor]:
    """Candidate controls [tasks, candidates, size] and their values, for [tasks, n] equally likely worlds."""
    rules, state, step, rng = decision.rules, decision.here[chosen], decision.step, decision.rng
    (tasks, count), discount = worlds.shape, planning_discount(rules)
    nodes = HyperStates.roots(worlds, state, step)
    embedded = networks.embed(nodes.pool.code)[nodes.members]
    features = networks.features(rules, nodes, embedded)
    own = networks.control(features[::count])
    if candidates == 0:
        return own, networks.value(features)[::count]
    first = _candidates(rules, own, candidates or (_CANDIDATES_KNOWN if count == 1 else _CANDIDATES), rng)
    control, value = first.repeat_interleave(count, 0), torch.zeros(())
    steps = min(depth or max(_DEPTH // count, 1), rules.problem.horizon - step)
    for ahead in range(steps):
        reward, nodes = nodes.advance(rules, control, rng, nominal=count == 1)
        value, features = value + discount**ahead * reward, networks.features(rules, nodes, embedded)
        if ahead < steps - 1:
            control = networks.control(features)
    value = value + discount**steps * networks.value(features) * (nodes.step < rules.problem.horizon)
    return first, value.view(tasks, count, -1).mean(1)


def _candidates(rules: ControlRules, own: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Every id; or the policy's [tasks, 1, size] control, and mirrored pairs around it at all scales."""
    if rules.controls.ids is not None:
        return rules.controls.each_id().expand(len(own), -1, -1)
    direction = rng.standard_normal((len(own), count // 2, own.shape[-1]))
    distance = _NEAREST * (_FURTHEST / _NEAREST) ** ((np.arange(count // 2) + rng.random()) / (count // 2))
    shift = torch.from_numpy(
        direction * distance[:, None] / np.linalg.norm(direction, axis=-1, keepdims=True)
    )
    return (own.clamp(-1, 1) + torch.cat([torch.zeros_like(own), shift.float(), -shift.float()], 1)).clamp(
        -1, 1
    )
