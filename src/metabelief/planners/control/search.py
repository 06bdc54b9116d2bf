"""Search over hyper-states by rollouts (Tesauro and Galperin, 1996) that end on the fitted value.

Each candidate action is tried with each of the belief's worlds as the truth. After every imagined outcome the worlds
are reweighted, and the fitted policy acts on those weights. So an action is credited with what it reveals. The
policy's own action is left only for a gain that stands out from the critic's error and from sampling noise.

Where the task is identified and the state travels as foreseen, rollouts are long, so that little rests on the critic.
The best one is then followed for a few steps, which spreads its cost.

A fitted policy can stall where neither the state nor the belief changes, and no single step shows a way out. There
the search looks further, at options that act for a while as if one world were true, as Thompson sampling does.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.simulators import Simulators
from metabelief.planners.control.decision import ControlDecision
from metabelief.planners.control.hyper_states import HyperStates
from metabelief.planners.control.networks import ActorCritic
from metabelief.planners.control.plans import LONGEST, KeptPlans
from metabelief.planners.control.rules import ControlRules
from metabelief.planners.control.worlds import nearest_if_plausible
from metabelief.planners.decision import Options

_WORLDS = 16  # for a task that is not yet identified
_CANDIDATES, _FINE = 11, 31  # at each gain; and with one world, where each costs little
_NEAREST, _FURTHEST = 0.03, 2.0  # distances of the candidates from the policy's own control
_GAINS = (1.0, 0.4, 0.0)  # a fitted policy tends to overshoot, so it is also tried damped, and switched off
_DEPTH = 4  # once the posterior is narrow, and a step costs few calls of a simulator
_LONG = 24  # once the world is known and has proved predictable
_CRITIC_ERROR = 0.1  # between two leaves, as a share of the spread of values
_TIE = 1e-5  # in the same unit, a gain too small to count
_AT_REST = 0.003  # the most that a state then moves in a step, in sds of each coordinate
_STALLED, _STILL = 5, 0.7  # steps in which no feature has moved by this much
_REFUTED = 0.01  # the weight below which an option gives up its world
_SUPPOSED = (1, 6, 9, 14)  # the worlds, in stratified order, that the options suppose
_OPTION, _OPTION_DEPTH = 8, 16  # steps for which one is followed, and judged


def search(
    decision: ControlDecision,
    networks: ActorCritic,
    *,
    depth: int | None = None,
    candidates: int | None = None,
    caution: float = 1.0,
) -> Options:
    """With no candidates, the policy acts alone."""
    plans = KeptPlans.of(decision, networks)
    on_course = plans.on_course(decision)
    follows = on_course & plans.unfinished(decision.step)
    parts = [plans.next_options(follows.nonzero()[:, 0], decision.step)] if follows.any() else []
    for tasks, worlds, long in _groups(decision, ~follows, on_course & plans.travels):
        root, narrow = _Root.of(decision, networks, tasks, worlds, caution), worlds.shape[1] < _WORLDS
        features = root.features(root.nodes)[:: root.count]
        own = networks.control(features)
        if candidates == 0:
            parts.append((tasks, own, networks.value(features)))
            continue
        steps = depth or (_LONG if long else _DEPTH if narrow else 1)
        breadth = candidates or (_FINE if root.count == 1 else _CANDIDATES)
        value, path = root.improved(own, breadth, steps, narrow=narrow, long=long)
        tried = path[0][1][:: root.count]
        if root.count == 1 and decision.rules.controls.ids is None:
            plans.keep(decision, tasks, value, path, long=long)
        if not narrow:
            following, control = _follow_options(root, tasks, worlds, features[:, 0])
            tried = torch.where(following[:, None, None], control, tried)
        parts.append((tasks, tried, value))
    return decision.weighed(parts)


def _groups(
    decision: ControlDecision, among: Tensor, under_way: Tensor
) -> Iterator[tuple[Tensor, Simulators, bool]]:
    """Tasks that are searched together, their worlds, and whether their rollouts are long."""
    if not among.any():
        return
    # One world is followed along its mean path. That would earn a share of an ending's reward, and not end.
    for tasks, worlds in decision.posterior.groups(_WORLDS, alone=not decision.posterior.worlds.ends):
        predictable = under_way[tasks] & (worlds.shape[1] == 1)
        for long in (False, True):
            if (chosen := among[tasks] & (predictable == long)).any():
                yield tasks[chosen], worlds[chosen.nonzero()[:, 0]], long


@dataclass(frozen=True)
class _Root:
    """Some tasks' hyper-states, each with `count` worlds."""

    decision: ControlDecision
    networks: ActorCritic
    nodes: HyperStates
    embedded: Tensor  # [runs, count, embedding]
    caution: float

    @classmethod
    def of(
        cls,
        decision: ControlDecision,
        networks: ActorCritic,
        tasks: Tensor,
        worlds: Simulators,
        caution: float,
    ) -> Self:
        nodes = HyperStates.roots(worlds, decision.here[tasks], decision.step)
        return cls(decision, networks, nodes, networks.embed(nodes.pool.code)[nodes.members], caution)

    @property
    def count(self) -> int:
        return self.nodes.members.shape[1]

    def features(self, nodes: HyperStates) -> Tensor:
        return self.networks.features(self.decision.rules.simplified, nodes, self.embedded)

    def improved(
        self, own: Tensor, candidates: int, depth: int, *, narrow: bool, long: bool
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The [tasks, n] values of changes to the policy's own control, and each run's first states and controls."""
        rules, held, path = self.decision.rules, LONGEST if long else 1, []
        shift, gain = _candidates(rules, own, candidates, _GAINS if narrow else _GAINS[:1], self.decision.rng)
        shift, first = shift.repeat_interleave(self.count, 0), own.repeat_interleave(self.count, 0)

        def policy(nodes: HyperStates, ahead: int) -> Tensor:
            control = (self.networks.control(self.features(nodes)) if ahead else first).clamp(-1, 1) * gain
            control = (control + shift).clamp(-1, 1) if ahead < held else control
            if ahead <= LONGEST:
                path.append((nodes.state, control))
            return control

        # The value's own discount would make a long rollout put off costs that it cannot avoid.
        discount = (rules if long else rules.simplified).problem.discount
        return self.values(policy, depth, rules.controls.place(own), discount), path

    def best_option(self) -> Tensor:
        """[tasks] the world to suppose, or −1 to keep to the policy."""
        supposed = torch.tensor([-1, *_SUPPOSED])
        certain = torch.eye(self.count).float()[supposed]

        def policy(nodes: HyperStates, ahead: int) -> Tensor:
            follows = (supposed >= 0) & ((nodes.weight * certain).sum(-1) > _REFUTED) & (ahead < _OPTION)
            weight, branches = torch.where(follows[..., None], certain, nodes.weight), follows.shape
            state = nodes.state.expand(*branches, *nodes.state.shape[2:])
            return self.networks.control(
                self.features(replace(nodes, weight=weight, state=state, step=nodes.step.expand(branches)))
            )

        usual = torch.zeros(len(self.nodes.truth) // self.count, 1, dtype=torch.long)
        return supposed[
            self.values(policy, _OPTION_DEPTH, usual, self.decision.rules.simplified.problem.discount).argmax(
                -1
            )
        ]

    def values(
        self, policy: Callable[[HyperStates, int], Tensor], depth: int, usual: Tensor, discount: float
    ) -> Tensor:
        """[tasks, branches] the mean returns of `policy`'s branches, less the doubt that they beat the `usual` one."""
        decision, nodes, count, earned = self.decision, self.nodes, self.count, torch.zeros(()).float()
        rules, left = decision.rules.simplified, decision.problem.horizon - decision.step
        for ahead in range(min(depth, left)):
            before, (reward, nodes) = (
                nodes,
                nodes.advance(rules, policy(nodes, ahead), decision.rng, nominal=count == 1),
            )
            earned = earned + discount**ahead * reward
        leaf = self.networks.value(self.features(nodes))
        if (
            count == 1
        ):  # a rollout that has come to rest can go on earning the same, which is surer than the critic
            resting = self.networks.distance(before.state, nodes.state, rules) < _AT_REST
            leaf = torch.where(
                resting, leaf.maximum(reward * rules.problem.weight(decision.step + depth)), leaf
            )
        leaf = leaf * discount**depth * (nodes.step < rules.problem.horizon) * (depth < left)
        value, leaf = (earned + leaf).view(len(usual), count, -1), leaf.view(len(usual), count, -1).mean(1)
        doubt = (leaf - leaf.gather(1, usual)).clamp(0, _CRITIC_ERROR * self.networks.spread)
        # Worlds come in stratified order, so the error of a mean shows in the differences between neighbours.
        gap = value - value.gather(2, usual[:, None].expand(-1, count, 1))
        doubt += self.caution * (gap.diff(dim=1).square().sum(1) / (2 * count * max(count - 1, 1))).sqrt()
        doubt += _TIE * self.networks.spread * (torch.arange(leaf.shape[1]) != usual)
        return value.mean(1) - doubt


def _candidates(
    rules: ControlRules, own: Tensor, count: int, gains: tuple[float, ...], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """[tasks, n, size] shifts of the policy's first control, and the [n, 1] gains on the policy.

    They lead to every id; or at each gain, they are no shift and mirrored pairs at all scales.
    """
    if rules.controls.ids is not None:
        return 3 * rules.controls.each_id().expand(len(own), -1, -1), torch.ones(1, 1).float()
    pairs = max(count // 2, 1)
    direction = rng.standard_normal((len(own), len(gains), pairs, own.shape[-1]))
    distance = _NEAREST * (_FURTHEST / _NEAREST) ** ((np.arange(pairs) + rng.random((len(gains), 1))) / pairs)
    shift = direction * distance[..., None] / np.linalg.norm(direction, axis=-1, keepdims=True)
    shifts = torch.from_numpy(np.concatenate([0 * shift[:, :, :1], shift, -shift], 2)).float()
    gain = torch.tensor(gains).float().repeat_interleave(2 * pairs + 1)[:, None]
    return shifts.flatten(1, 2), gain


@dataclass(frozen=True)
class _Progress:
    """What an agent keeps of each task."""

    features: Tensor  # [tasks, features] as they were at the step `since`
    since: Tensor
    supposed: (
        Tensor  # [tasks, dimensions] the code of the world that an option supposes, up to the step `until`
    )
    until: Tensor


def _follow_options(
    root: _Root, tasks: Tensor, worlds: Simulators, features: Tensor
) -> tuple[Tensor, Tensor]:
    """[tasks] flags on those that follow an option, and their [tasks, 1, size] controls."""
    decision = root.decision
    networks = root.networks
    step = root.decision.step
    size = root.decision.belief.size
    kept = decision.memory.get("progress")
    if kept is None or len(kept.since) != size or (kept.since > step).any():
        blank = (torch.zeros(size, part.shape[-1]).float() for part in (features, worlds.code))
        kept = _Progress(
            next(blank), torch.full((size,), step), next(blank), torch.zeros(size, dtype=torch.long)
        )
        decision.memory["progress"] = kept
    kept.until[tasks] *= nearest_if_plausible(kept.supposed[tasks], worlds)[1]
    moved = ((features - kept.features[tasks]).abs().amax(-1) > _STILL) | (kept.until[tasks] > step)
    kept.features[tasks[moved]], kept.since[tasks[moved]] = features[moved], step
    if len(stalled := (kept.since[tasks] <= step - _STALLED).nonzero()[:, 0]):
        best = _Root.of(decision, networks, tasks[stalled], worlds[stalled], root.caution).best_option()
        kept.supposed[tasks[stalled]] = worlds.code[stalled, best].float()
        kept.since[tasks[stalled]], kept.until[tasks[stalled]] = step, step + _OPTION * (best >= 0)
    certain = HyperStates.roots(worlds[:, :1], decision.here[tasks], step)
    embedded = networks.embed(kept.supposed[tasks, None])
    return kept.until[tasks] > step, networks.control(
        networks.features(decision.rules.simplified, certain, embedded)
    )
