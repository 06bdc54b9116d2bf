"""Questions on a bandit or a finite MDP. They cover every input, and sum over outcomes where others sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from metabelief.beliefs.base import Belief
from metabelief.beliefs.pooled import PooledBelief
from metabelief.beliefs.tabular import Forecast, TabularBelief
from metabelief.core.history import History
from metabelief.core.outcomes.category import Category
from metabelief.core.outcomes.normal import Normal
from metabelief.core.spaces.tabular import Tabular
from metabelief.evaluation import baselines
from metabelief.evaluation.questions.base import FUTURES, JOINT_STEPS, Defaults, Questions
from metabelief.histories.behaviours import BEHAVIOURS, Behaviours
from metabelief.histories.sampler import Sampler, draw_block
from metabelief.priors.base import Prior

_LENGTHS = (0, 1, 3, 10, 25, 100, 1_000, 100_000, 10_000_000)
_LONGEST_WALK = 256  # longer histories are drawn in blocks
_LONGEST_FIT = 1_000  # past this, an ensemble would show its optimiser's error rather than its own
_LONGEST_STEPPED = 10_000  # where each outcome is a call of `step`
_INPUTS, _TASKS = 2_560, (24, 256)  # by default: tasks × inputs, within these bounds on the tasks
_ENTRIES, _TOGETHER = 10_000_000, 128  # the most numbers in a table, and tasks, that are asked about at once
_COSTLY_TASKS = 32  # of those, for questions that fork a belief or imagine many worlds
_FRESH, _LONG_RUN = 32, 100_000  # outcomes that are scored, and of each input that stand for its mean
_WORLDS = 1000
_IMAGINING_TASKS, _IMAGINED_WORLDS = 6, 200  # for those questions, where a belief imagines its worlds
_KL_NODES, _DRIFT_NODES = 61, 31  # that stand for a real reward


class FiniteQuestions(Questions):
    behaviours = ("mixed", *BEHAVIOURS)
    takes_planners = False
    space: Tabular

    def __init__(
        self, prior: Prior, size: int, behaviour: str, longest: int, rng: np.random.Generator
    ) -> None:
        super().__init__(prior, size, behaviour, longest, rng)
        self._imagined = False  # whether any belief imagines its worlds
        self._sampler = sampler = Sampler(prior, size, rng)
        self._behaviours = Behaviours(behaviour, size, self.space.inputs, rng)
        self._drifts = prior.overrides("drift")
        self._walk = sampler.trajectories(min(longest, _LONGEST_WALK), self._behaviours)
        self._rows = rows = np.flatnonzero(sampler.playable)
        self.fresh = sampler.singles(np.tile(rows, (size, max(1, _FRESH // len(rows)))))
        self.ahead = sampler.singles(rng.choice(rows, (size, JOINT_STEPS)))
        self._future = sampler.block(np.full((size, self.space.inputs), min(sampler.most_pulls, _LONG_RUN)))
        self._units = (self.fresh.reward.mean().item(), self.fresh.reward.std().item() or 1.0)

    @staticmethod
    def defaults(prior: Prior, model: Any, learned: Belief, reference: str) -> Defaults:
        pooled, longest = isinstance(learned, PooledBelief), _LONGEST_WALK
        if prior.overrides("drift"):
            longest = _LONGEST_FIT
        elif context := model.card["network"]["settings"].get("context"):
            longest = max(0, min(longest, context - JOINT_STEPS))
        elif pooled:
            longest = 10**9 if prior.overrides("stated_worlds") else _LONGEST_STEPPED
        lengths = tuple(
            n for n in _LENGTHS if n <= min(longest, _LONGEST_FIT if reference == "particles" else longest)
        )
        tasks = int(np.clip(_INPUTS // prior.space.inputs, *_TASKS))  # type: ignore[attr-defined]
        return Defaults(
            tasks,
            lengths,
            longest,
            min(prior.problem().horizon, 100, longest),
            10**9 if pooled else _COSTLY_TASKS,
        )

    @staticmethod
    def together(beliefs: dict[str, Any]) -> int:
        space, components = beliefs["learned"].space, [*beliefs.values()][-1].mixture.log_weight.shape[1]
        return int(
            np.clip(_ENTRIES // (space.inputs * (space.branching + 2) * max(components, 64)), 1, _TOGETHER)
        )

    def advance(self, length: int) -> None:
        self._length, self._probes = length, dict[int, Probe]()
        if self._drifts:
            super().advance(length)
        else:
            self.seen = self._walk[:, :length]
        in_blocks = length > self.seen.rows
        self._statistics = (
            self._sampler.statistics(np.full(self.size, length), self._behaviours)
            if in_blocks
            else self.space.pool(self.seen)
        )

    def inform(self, blank: Any) -> Belief:
        self._imagined |= blank.imagines_worlds
        return blank.add(self._statistics) if self._length > self.seen.rows else blank.absorb(self.seen)

    def baselines(self) -> dict[str, Belief]:
        space, seen = self.space, self._statistics
        if space.real:  # they take any real reward for a normal one
            space = replace(space, rewards=Normal())
            seen = replace(seen, rewards=seen.rewards[..., : Normal().statistics], kind=Normal())
        made: dict[str, Belief] = {
            "independent": baselines.independent(space, self.size, self._units).add(seen)
        }
        if self._length <= _LONGEST_FIT:
            made["ensemble"] = baselines.ensemble(space, seen, self._units, self.rng)
        return made

    def log_prob(self, belief: Any, rows: History) -> Tensor:
        space, forecast = self.space, belief.forecast(rows.state, rows.action)
        transition, reward = space.split(rows)
        weight = (
            forecast.weight * forecast.transitions.take_along_dim(transition[..., None, None], -1)[..., 0]
        )
        if space.real:
            total = weight.sum(-1)
            reward_given = _real(belief).marginal(weight / total[..., None], forecast.rewards)
            return reward_given.log_prob(reward) + total.log()
        chance = (
            forecast.rewards * Category(space.unknown_reward.support).counts(reward, rows.count)[:, :, None]
        ).sum(-1)
        return (weight * chance).sum(-1).clamp(min=1e-300).log()

    def divergences(self, reference: Belief, belief: Belief) -> dict[str, Tensor]:
        pair = self._probe(reference), self._probe(belief)
        return {"kl": kl(*pair)} | ({"kl_next_state": kl_transitions(*pair)} if self.space.states > 1 else {})

    def moments(self, belief: Any) -> tuple[Tensor, Tensor]:
        return Probe(
            belief[:_IMAGINING_TASKS] if self._imagined else belief, torch.from_numpy(self._rows)
        ).moments

    def draw_means(self, belief: Belief) -> Tensor | None:
        if self.space.states > 1 or self.space.actions == 1:
            return None
        tasks, worlds = (_IMAGINING_TASKS, _IMAGINED_WORLDS) if self._imagined else (_COSTLY_TASKS, _WORLDS)
        return belief[:tasks].sample_worlds(worlds, seed=self.rng).mean_reward[:, :, 0, self._rows]

    def futures(self, belief: Any) -> tuple[Tensor, Tensor] | None:
        """The total of a long run of each input's outcomes."""
        if self._drifts:
            return None
        belief = belief[:_COSTLY_TASKS] if belief.imagines_worlds else belief
        future, values = self._future[: belief.size], valuation(self.space)
        count = future.count[:, None].expand(-1, FUTURES, -1).long().numpy()
        imagined = draw_block(belief.sample_worlds(FUTURES, seed=self.rng), count, self.rng)
        return imagined.total(*values)[..., self._rows], future.total(*values)[:, self._rows]

    def paths(self, beliefs: dict[str, Belief]) -> None:
        return None

    def martingale_drift(self, belief: Any) -> Tensor:
        return drift(Probe(belief[:_COSTLY_TASKS], torch.from_numpy(self._rows)), self.rng)

    def _probe(self, belief: Any) -> "Probe":
        return self._probes.setdefault(id(belief), Probe(belief, torch.from_numpy(self._rows)))


def valuation(space: Tabular) -> tuple[Tensor, Tensor]:
    """What each outcome is worth: its reward, or where rewards are not modelled, the next state's number."""
    worth = (
        space.payoff if space.rewards is not None or space.payoffs is not None else space.successor.double()
    )
    return worth.flatten(0, 1), space.values


@dataclass(frozen=True, eq=False)
class Probe:
    """A batch of beliefs, asked about the inputs `rows`."""

    belief: TabularBelief
    rows: Tensor

    @cached_property
    def forecast(self) -> Forecast:
        state, action = self.belief.every_input()
        return self.belief.forecast(state[:, self.rows], action[:, self.rows])

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """[tasks, rows] the posterior mean and sd of each input's mean outcome."""
        _, variance = self.belief.moments(*valuation(self.belief.space))
        return expected(self.belief)[:, self.rows], variance[:, self.rows].sqrt()


def expected(belief: TabularBelief) -> Tensor:
    """[tasks, inputs] the predictive mean outcome."""
    world = belief.mean_world()
    return world.mean_unknown_reward.flatten(1) + (
        world.transitions.flatten(1, 2) * valuation(belief.space)[0]
    ).sum(-1)


def _divergence(first: Tensor, second: Tensor) -> Tensor:
    return (torch.xlogy(first, first) - torch.xlogy(first, second.clamp(min=1e-300))).sum(-1).clamp(min=0)


def kl_transitions(reference: Probe, probe: Probe) -> Tensor:
    """KL from the reference's next-state predictive to the probe's, averaged over inputs."""
    return _divergence(reference.forecast.transition_probs(), probe.forecast.transition_probs()).mean(-1)


def kl(reference: Probe, probe: Probe) -> Tensor:
    """The same for the whole outcome. For real rewards: the next state's, plus the reward's by quadrature."""
    if not probe.belief.space.real:
        return _divergence(*(side.forecast.outcome_probs().flatten(-2) for side in (reference, probe))).mean(
            -1
        )
    first, second = (
        _real(side.belief).marginal(side.forecast.weight, side.forecast.rewards)
        for side in (reference, probe)
    )
    forecast = reference.forecast  # the form below has no negative term
    points, chances = _real(reference.belief).quadrature(forecast.weight, forecast.rewards, _KL_NODES)
    gap = torch.stack([second.log_prob(point) - first.log_prob(point) for point in points])
    return kl_transitions(reference, probe) + (chances * (gap.clamp(max=50).expm1() - gap)).sum(0).mean(-1)


def _real(belief: TabularBelief) -> Normal:
    return cast(Normal, belief.space.unknown_reward)


def drift(probe: Probe, rng: np.random.Generator) -> Tensor:
    """The RMS change in the predictive mean that the belief itself expects from one more observation.

    A Bayesian belief is a martingale, so its drift is zero.
    """
    belief, space = probe.belief, probe.belief.space
    row = probe.rows[torch.from_numpy(rng.integers(len(probe.rows), size=(belief.size, 1)))]
    state, action = row // space.actions, row % space.actions
    forecast = belief.forecast(state, action)
    if space.real:
        nodes = _real(belief).quadrature(forecast.weight, forecast.rewards, _DRIFT_NODES)
        points, chances = (part[..., 0].T[:, None] for part in nodes)
        chances = chances * forecast.transition_probs()[:, 0, :, None]
    else:
        points, chances = space.values, forecast.outcome_probs()[:, 0]
    task, transition, level = (chances > 1e-9).nonzero(as_tuple=True)
    state, action, transition = state[task], action[task], transition[:, None]
    reward = (
        space.payoff[state, action, transition]
        + points.expand_as(chances)[task, transition[:, 0], level][:, None]
    )
    after = belief[task].absorb(
        History(state, action, reward, space.successor[state, action, transition], torch.ones_like(reward))
    )
    now = expected(belief)
    change = torch.zeros_like(now).index_add(
        0, task, chances[task, transition[:, 0], level, None] * (expected(after) - now[task])
    )
    return change[:, probe.rows].square().mean(-1).sqrt()
