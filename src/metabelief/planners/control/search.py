"""Search over hyper-states by rollouts (Tesauro and Galperin, 1996) that end on the fitted value.

Each candidate action is tried with each of the belief's worlds as the truth. After every imagined outcome the worlds
are reweighted, and the fitted policy acts on those weights. So an action is credited with what it reveals. The
policy's own action is left only for a gain that stands out from the critic's error and from sampling noise.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.networks import ActorCritic, planning_discount
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.decision import Options

_WORLDS = 16  # for a task that is not yet identified
_CANDIDATES = 11  # at each gain
_NEAREST, _FURTHEST = 0.03, 2.0  # distances of the candidates from the policy's own control
_GAINS = (1.0, 0.4, 0.0)  # a fitted policy tends to overshoot, so it is also tried damped, and switched off
_DEPTH = 4  # in an identified task, where a step costs 1 call of a simulator and not worlds²
_CRITIC_ERROR = 0.1  # between two leaves, as a share of the spread of values
_TIE = 1e-5  # in the same unit, a gain too small to count


class Candidates(NamedTuple):
    """Each starts with its `control`, and goes on with the policy's times its `gain`."""

    control: Tensor  # [tasks, candidates, size]
    gain: Tensor  # [candidates, 1]


def search(
    decision: ControlDecision,
    networks: ActorCritic,
    *,
    depth: int | None = None,
    candidates: int | None = None,
    caution: float = 1.0,
) -> Options:
    """With no candidates, the policy acts alone."""
    parts = []
    for tasks, worlds in decision.posterior.groups(_WORLDS):
        nodes, count = HyperStates.roots(worlds, decision.here[tasks], decision.step), worlds.shape[1]
        embedded = networks.embed(nodes.pool.code)[nodes.members]
        features = networks.features(decision.rules, nodes, embedded)[::count]
        own = networks.control(features)
        if candidates == 0:
            parts.append((tasks, own, networks.value(features)))
            continue
        gains = _GAINS if count < _WORLDS else _GAINS[:1]
        tried = _candidates(decision.rules, own, candidates or _CANDIDATES, gains, decision.rng)
        steps = min(depth or (_DEPTH if count < _WORLDS else 1), decision.problem.horizon - decision.step)
        earned, leaf = _rollouts(decision, networks, nodes, embedded, tried, steps)
        value, leaf = (earned + leaf).view(len(tasks), count, -1), leaf.view(len(tasks), count, -1).mean(1)
        usual = decision.rules.controls.place(own)
        doubt = (leaf - leaf.gather(1, usual)).clamp(0, _CRITIC_ERROR * networks.spread)
        # Worlds come in stratified order, so the error of a mean shows in the differences between neighbours.
        gap = value - value.gather(2, usual[:, None].expand(-1, count, 1))
        doubt += caution * (gap.diff(dim=1).square().sum(1) / (2 * count * max(count - 1, 1))).sqrt()
        doubt += _TIE * networks.spread * (torch.arange(leaf.shape[1]) != usual)
        parts.append((tasks, tried.control, value.mean(1) - doubt))
    return decision.weighed(parts)


def _rollouts(
    decision: ControlDecision,
    networks: ActorCritic,
    nodes: HyperStates,
    embedded: Tensor,
    tried: Candidates,
    steps: int,
) -> tuple[Tensor, Tensor]:
    """[runs, candidates] the discounted rewards on the way, and the discounted value at the end."""
    rules, count, discount = decision.rules, nodes.members.shape[1], planning_discount(decision.rules)
    control, earned = tried.control.repeat_interleave(count, 0), torch.zeros(()).float()
    for ahead in range(steps):
        reward, nodes = nodes.advance(rules, control, decision.rng, nominal=count == 1)
        earned, features = earned + discount**ahead * reward, networks.features(rules, nodes, embedded)
        if ahead < steps - 1:
            control = networks.control(features).clamp(-1, 1) * tried.gain
    return earned, discount**steps * networks.value(features) * (nodes.step < rules.problem.horizon)


def _candidates(
    rules: ControlRules, own: Tensor, count: int, gains: tuple[float, ...], rng: np.random.Generator
) -> Candidates:
    """Every id. Or at each gain, the policy's [tasks, 1, size] control and mirrored pairs around it at all scales."""
    if rules.controls.ids is not None:
        return Candidates(rules.controls.each_id().expand(len(own), -1, -1), torch.ones(1, 1).float())
    pairs = max(count // 2, 1)
    direction = rng.standard_normal((len(own), len(gains), pairs, own.shape[-1]))
    distance = _NEAREST * (_FURTHEST / _NEAREST) ** ((np.arange(pairs) + rng.random((len(gains), 1))) / pairs)
    shift = direction * distance[..., None] / np.linalg.norm(direction, axis=-1, keepdims=True)
    shifts = torch.from_numpy(np.concatenate([0 * shift[:, :, :1], shift, -shift], 2)).float()
    gain = torch.tensor(gains).float().repeat_interleave(2 * pairs + 1)[:, None]
    return Candidates((own.clamp(-1, 1) * gain + shifts.flatten(1, 2)).clamp(-1, 1), gain)
