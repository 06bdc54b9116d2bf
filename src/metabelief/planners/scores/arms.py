"""A belief as a bandit sees it: finitely many actions, each with an unknown mean reward."""

import math
from abc import ABC, abstractmethod

import numpy as np

from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.compiled import compiled
from metabelief.core.limits import check_limit
from metabelief.core.once import once
from metabelief.core.rules import Rules
from metabelief.planners.finite.solve import known
from metabelief.planners.finite.urns import Moments, UrnReader, Urns, average, moments


class Arms(ABC):
    """One-step rules see only this, so they serve bandits and candidate points alike. Arrays are float64."""

    @property
    @abstractmethod
    def mean(self) -> np.ndarray:
        """[tasks, actions] posterior mean rewards."""

    @property
    @abstractmethod
    def covariance(self) -> np.ndarray:
        """[tasks, actions, actions] of the mean rewards."""

    @property
    @abstractmethod
    def noise(self) -> np.ndarray:
        """[tasks, actions] the variance of one pull about its arm's mean."""

    @abstractmethod
    def draw(self, worlds: int, rng: np.random.Generator) -> np.ndarray:
        """[tasks, worlds, actions] joint draws of the mean rewards."""

    def slopes(self, pulls: float) -> np.ndarray:
        """[tasks, pulled, actions] how each mean moves with the standardised result of `pulls` pulls."""
        covariance = self.covariance
        sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2) + self.noise / pulls)[..., None]
        return np.divide(covariance, sd, out=np.zeros_like(covariance), where=sd > 0)

    def gain(self, pulls: float) -> np.ndarray:
        """[tasks, actions] the knowledge gradient: how far `pulls` pulls of each should raise the best mean."""
        return expected_rise(self.mean, self.slopes(pulls))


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
        return average(self.urns, self.parts.noise)

    @once
    def covariance(self) -> np.ndarray:
        check_limit("world entries", self.belief.size * len(self.open) ** 2, "Use fewer tasks at a time.")
        gap, arm = self.parts.mean - self.mixture_mean[..., None], np.arange(len(self.open))
        covariance = (gap * self.urns.weight[:, None]) @ gap.transpose(0, 2, 1)
        covariance[:, arm, arm] += average(self.urns, self.parts.doubt)
        return covariance

    @once
    def own_variance(self) -> np.ndarray:
        """[tasks, actions] each mean's variance, less what it shares with the others and so cannot rank it."""
        urns, others = self.urns, max(len(self.open) - 1, 1)
        if urns.weight.shape[1] == 1:
            return self.parts.doubt[..., 0]
        gap = self.parts.mean - self.mixture_mean[..., None]
        each = self.parts.doubt + gap * (gap - (gap.sum(1, keepdims=True) - gap) / others)
        # Information's value grows with the sd, so a rare wide component must not count by its variance.
        cap = (2 * average(urns, np.sqrt(np.abs(each))))[..., None] ** 2
        return np.maximum(
            average(urns, each.clip(-cap, cap)), average(urns, np.minimum(self.parts.doubt, cap))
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


def expected_rise(mean: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """[tasks, pulled] E max(mean + slopes · z) − max(mean) for a normal z; slopes are [tasks, pulled, actions].

    The upper envelope of the lines gives it in closed form (Frazier, Powell and Dayanik, 2009).
    """
    return _envelope(np.require(mean, np.float64, ["C", "W"]), np.require(slopes, np.float64, ["C", "W"]))


@compiled
def _envelope(mean: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    rise = np.zeros(slopes.shape[:2])
    for task in range(len(mean)):
        for pulled in range(slopes.shape[1]):
            for side in (-1.0, 1.0):  # walk out from z = 0, from one corner of the envelope to the next
                line = mean[task].argmax()
                while line >= 0:
                    corner, steeper, following = 38.0, 0.0, -1  # past 38 sd the normal's tail underflows
                    for other in range(mean.shape[1]):
                        more = side * (slopes[task, pulled, other] - slopes[task, pulled, line])
                        if more > 0 and mean[task, line] - mean[task, other] < corner * more:
                            corner, steeper, following = (
                                (mean[task, line] - mean[task, other]) / more,
                                more,
                                other,
                            )
                    density = math.exp(-(corner**2) / 2) / math.sqrt(2 * math.pi)
                    rise[task, pulled] += steeper * max(
                        density - corner * math.erfc(corner / 2**0.5) / 2, 0.0
                    )
                    line = following
    return rise
