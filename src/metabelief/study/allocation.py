"""How to split a batch of pulls between arms, given how many pulls are still to come.

A plan explores for some batches with one split, and then commits the rest to the arm that looks best. Under
a normal approximation its value is known: the pulls' means, plus the pulls left times the expected best
posterior mean. The rule takes the first batch of the best plan, and plans again after it. To find the best
arm, the plan explores to the end, as in Che and Namkoong's residual horizon optimisation.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from metabelief.core.seeds import Seed, generator
from metabelief.planners.finite.arms import BanditArms

_GRID = 6 * np.sinh(np.linspace(-4, 4, 41)) / np.sinh(4)  # in sds; dense where a well-known leader lies
_SWEEPS = 8
_TIED = 1e-4  # in sds; a network's answers for arms that are alike differ by rounding


class ArmMoments(NamedTuple):
    """All that the rule needs to know of the arms. Fields are [tasks, arms]."""

    mean: np.ndarray
    own_variance: np.ndarray  # of the mean reward, less what all arms share
    noise: np.ndarray  # the variance of one pull


def allocate(
    arms: BanditArms | ArmMoments,
    pulls: int,
    *,
    remaining: int,
    objective: str = "total",
    minimum_share: float = 0.0,
    allowed: np.ndarray | None = None,
    pending: np.ndarray | None = None,
    seed: Seed = None,
) -> np.ndarray:
    """[tasks, arms] whole numbers that sum to `pulls`.

    Args:
        remaining: the pulls left, this batch included. Later batches are taken to be as large as this one.
        allowed: [arms] flags. Each allowed arm gets at least `minimum_share` of the batch.
        pending: [arms] pulls that are made but not yet seen.
    """
    chosen = np.arange(arms.mean.shape[-1]) if allowed is None else np.flatnonzero(allowed)
    if not 0 <= minimum_share * len(chosen) <= 1 + 1e-9:
        raise ValueError(
            f"minimum_share must be from 0 to 1/{len(chosen)}, for {len(chosen)} arms; got {minimum_share}"
        )
    waiting = 0.0 if pending is None else pending[..., chosen]
    contest = _Contest(arms.mean[:, chosen], arms.own_variance[:, chosen], arms.noise[:, chosen], waiting)
    floor = min(np.ceil(minimum_share * pulls - 1e-9), pulls // len(chosen))
    if objective == "best":
        shares = contest.split(remaining, floor / pulls, later=np.inf)
    else:
        shares = contest.first_batch(pulls, remaining, floor / pulls)
    split = np.zeros(arms.mean.shape, np.int64)
    above = (shares - floor / pulls).clip(1e-300)
    split[:, chosen] = floor + _apportion(above, int(pulls - floor * len(chosen)), generator(seed))
    return split


class _Contest:
    """Independent normal arms, [tasks, arms], in units of each task's largest sd."""

    def __init__(
        self, mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, pending: np.ndarray | float
    ) -> None:
        unit = variance.max(-1, keepdims=True).clip(1e-200)
        gap = (mean.max(-1, keepdims=True) - mean) / np.sqrt(unit)
        self.variance, self.noise = (variance / unit).clip(1e-18), (noise / unit).clip(1e-12, 1e100)
        self.gap = np.where(gap < _TIED * np.sqrt(self.variance), 0, gap)
        self.pending = pending

    def first_batch(self, pulls: int, remaining: int, floor: float) -> np.ndarray:
        """The shares with which the best plan starts. Plans explore for 0, 1, 2, 4... batches."""
        leaders, free = self.gap == 0, 1 - floor * self.gap.shape[-1]
        greedy = floor + free * leaders / leaders.sum(-1, keepdims=True)
        if remaining <= pulls or free <= 0:
            return greedy
        size = pulls * 2.0 ** np.arange(np.log2(remaining / pulls))[:, None, None]  # [plans, 1, 1]
        shares = np.concatenate([self.split(size, floor, free * (remaining - size)), greedy[None]])
        size = np.concatenate([size, size[:1]])
        # What each plan gains over staying with today's leader. The floor is paid in every batch of any plan.
        gain = free * (remaining - size[..., 0]) * self._outlook(shares * size)[0]
        gain -= (size * (shares - floor) * self.gap).sum(-1)
        return shares[gain.argmax(0), np.arange(len(greedy))]

    def split(self, size: np.ndarray | int, floor: float, later: np.ndarray | float) -> np.ndarray:
        """The shares of `size` pulls that best serve the `later` pulls of whichever arm then leads.

        At the optimum every arm's last pull is worth the same. With the ties held fixed, that gives each
        arm's pulls in closed form; the two are updated in turn.
        """
        cost = self.gap / later
        pulls = settled = np.ones_like(cost) * size / cost.shape[-1]
        for _ in range(_SWEEPS):
            settled = self._fill(self._outlook(pulls)[1] * self.noise / 2, cost, size, floor * size)
            pulls = 0.3 * pulls + 0.7 * settled  # damped, since an arm left with no pulls has no ties
        return settled / size

    def _outlook(self, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """After `pulls`: the best posterior mean's expected rise, and each arm's density of a tie for best."""
        learned = (pulls + self.pending) * self.variance
        spread = np.sqrt(self.variance * learned / (learned + self.noise)).clip(1e-15)[..., None]
        level = spread.max(-2, keepdims=True) * _GRID
        below = ndtr((level + self.gap[..., None]) / spread).clip(1e-30)  # [..., arms, levels]
        every = below.prod(-2, keepdims=True)
        rise = (np.diff(every) * (level[..., 1:] + level[..., :-1]) / 2).sum((-2, -1))
        ties = (np.diff(below) * np.diff(every / below) / np.diff(level)).sum(-1)
        return rise, ties.clip(1e-100)

    def _fill(
        self, worth: np.ndarray, cost: np.ndarray, size: np.ndarray | int, floor: np.ndarray | float
    ) -> np.ndarray:
        """Pulls that sum to `size`, where an arm that rests on n pulls earns worth / n² − cost for another."""
        held = self.noise / self.variance + self.pending

        def wanted(log_price: np.ndarray) -> np.ndarray:
            return np.maximum(np.sqrt(worth / (np.exp(log_price) + cost)) - held - floor, 0)

        spare = np.maximum(size - floor * cost.shape[-1], 0)
        high = np.log(worth / (held + floor) ** 2).max(-1, keepdims=True)
        low = np.log(np.where(cost == 0, worth / (held + size) ** 2, 0).max(-1, keepdims=True).clip(1e-300))
        for _ in range(24):
            middle = (low + high) / 2
            excess = wanted(middle).sum(-1, keepdims=True) > spare
            low, high = np.where(excess, middle, low), np.where(excess, high, middle)
        pulls = wanted(low) + 1e-9 * (self.gap == 0)
        return floor + spare * pulls / pulls.sum(-1, keepdims=True)


def _apportion(weights: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers in proportion to `weights`, by largest remainder, with ties broken at random."""
    exact = total * weights / weights.sum(-1, keepdims=True)
    whole = np.floor(exact).astype(np.int64)
    order = np.argsort(whole - exact - 1e-6 * rng.random(exact.shape), axis=-1)
    return whole + (order.argsort(-1) < total - whole.sum(-1, keepdims=True))
