"""A bandit's arms, read from the belief's mixture."""

import numpy as np

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.limits import check_limit
from metabelief.core.rules import Rules
from metabelief.core.runtime.once import once
from metabelief.planners.arms import Arms
from metabelief.planners.finite.solve import known
from metabelief.planners.finite.urns import Moments, UrnReader, Urns, average, moments


class BanditArms(Arms):
    """The allowed arms of a belief with one state."""

    def __init__(self, belief: TabularBelief, rules: Rules, reader: UrnReader | None = None) -> None:
        self.belief, self.rules, self._reader = belief, rules, reader or UrnReader()
        self.open = np.flatnonzero(rules.allowed[0])

    @once
    def urns(self) -> Urns:
        return self._reader.read(self.belief.mixture)

    @once
    def parts(self) -> Moments:
        whole = moments(self.urns, self.rules)
        return whole if self.rules.allowed.all() else Moments(*(part[:, self.open] for part in whole))

    @once
    def mean(self) -> np.ndarray:
        return known(self.belief.mean_world(), self.rules).reward[:, self.open]

    @once
    def mixture_mean(self) -> np.ndarray:
        """`mean` by way of the mixture: much the cheaper of the two once `parts` are needed."""
        return average(self.urns, self.parts.mean)

    @once
    def noise(self) -> np.ndarray:
        return average(self.urns, self.parts.aleatoric)

    @once
    def covariance(self) -> np.ndarray:
        check_limit("world entries", self.belief.size * len(self.open) ** 2, "Use fewer tasks at a time.")
        gap, arm = self.parts.mean - self.mixture_mean[..., None], np.arange(len(self.open))
        covariance = (gap * self.urns.weight[:, None]) @ gap.transpose(0, 2, 1)
        covariance[:, arm, arm] += average(self.urns, self.parts.epistemic)
        return covariance

    @once
    def own_variance(self) -> np.ndarray:
        """[tasks, actions] each mean's variance, less what it shares with the others and so cannot rank it."""
        urns, others = self.urns, max(len(self.open) - 1, 1)
        if urns.weight.shape[1] == 1:
            return self.parts.epistemic[..., 0]
        gap = self.parts.mean - self.mixture_mean[..., None]
        each = self.parts.epistemic + gap * (gap - (gap.sum(1, keepdims=True) - gap) / others)
        # Information's value grows with the sd, so a rare wide component must not count by its variance.
        cap = (2 * average(urns, np.sqrt(np.abs(each))))[..., None] ** 2
        return np.maximum(
            average(urns, each.clip(-cap, cap)), average(urns, np.minimum(self.parts.epistemic, cap))
        )

    def draw(self, worlds: int, rng: np.random.Generator) -> np.ndarray:
        reward = known(self.belief.sample_worlds(worlds, seed=rng), self.rules).reward
        return reward.reshape(self.belief.size, worlds, -1)[..., self.open]

    def gain(self, pulls: float) -> np.ndarray:
        if pulls > 1 or self.rules.real:
            return super().gain(pulls)
        chance, shift = self.preview()
        gap = self.mixture_mean - self.mixture_mean.max(-1, keepdims=True)
        leader = np.take_along_axis(shift, gap.argmax(-1)[:, None, None, None], -1)
        # The leader's own shifts average to nothing; leaving them out keeps a gain of zero exactly zero.
        return (chance * (gap[:, None, None] + shift - leader).max(-1)).sum(-1)

    def preview(self) -> tuple[np.ndarray, np.ndarray]:
        """One pull's outcomes: chances, [tasks, pulled, outcomes], and how each mean then moves, [..., actions]."""
        if self.rules.real:
            slopes = self.slopes(1)
            return np.full((*slopes.shape[:2], 2), 0.5), np.stack([-slopes, slopes], 2)
        urns, rules, arm = self.urns, self.rules, np.arange(len(self.open))
        outcomes = urns.transition.shape[-1] * urns.reward.shape[-1]
        check_limit(
            "world entries", self.belief.size * len(arm) ** 2 * outcomes, "Use fewer tasks at a time."
        )
        transition, transition_strength, reward, reward_strength = (
            part if part.shape[1] == 1 else part[:, self.open] for part in urns[1:]
        )
        payoff, values = rules.payoff[self.open][:, None], rules.unknown_share * rules.values
        joint = urns.weight[:, None, :, None, None] * transition[..., None] * reward[..., None, :]
        by_transition = (payoff - (transition * payoff).sum(-1, keepdims=True)) / (
            transition_strength[..., None] + 1
        )
        by_reward = (values - (reward @ values)[..., None]) / (reward_strength[..., None] + 1)
        own = joint * (by_transition[..., None] + by_reward[..., None, :])
        joint = np.broadcast_to(joint, own.shape).reshape(*own.shape[:3], outcomes)
        shift = np.einsum(
            "taco,tjc->taoj", joint, self.parts.mean - self.mixture_mean[..., None], optimize=True
        )
        shift[:, arm, :, arm] += own.sum(2).reshape(*own.shape[:2], outcomes).swapaxes(0, 1)
        chance = joint.sum(2)
        return chance, shift / chance.clip(1e-300)[..., None]
