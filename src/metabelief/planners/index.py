"""Index policies for bandits: Gittins's (1979), and its finite-horizon form (Bradt, Johnson and Karlin, 1956).

An arm's index is the sure reward at which one would as soon retire as pull it once more, free to retire later.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metabelief.core.arrays import whole
from metabelief.core.compiled import compiled
from metabelief.planners.agent import Turn, ValuePlanner
from metabelief.planners.solve import elapsed

_DEEPEST = 1024  # pulls of a Beta arm that are followed one by one
_LEVELS = 256  # steps of the walk that stands for a normal arm's mean
_STEADY = 1e7  # a Beta this strong moves by even steps, as a normal does
_LEAST, _MOST, _PER_DOUBLING = -12, 24, 2  # the tables' nodes, as powers of 2
_NODES = (_MOST - _LEAST) * _PER_DOUBLING + 2


@dataclass(frozen=True, kw_only=True)
class Index(ValuePlanner):
    """Each arm is matched to a Beta if it has two rewards, else to a normal, and its index read from a table.

    Attributes:
        gittins: ignore the horizon. With a discount below 1 and independent arms, that is optimal for a run
            without end.
    """

    gittins: bool = False

    def check(self, turn: Turn) -> None:
        self.need(turn, bandit=True, total=True)
        if self.gittins and turn.rules.discount == 1:
            self.refuse(
                "needs a discount below 1 for gittins=true", "the finite-horizon index, gittins=false"
            )

    def values(self, turn: Turn) -> np.ndarray:
        arms, rules, block = turn.arms, turn.rules, turn.problem.block
        steps = _steps(rules.discount, None if self.gittins else rules.horizon - turn.step)
        mean, variance = arms.mixture_mean, arms.own_variance
        strength = np.divide(arms.noise, variance, out=np.full_like(mean, np.inf), where=variance > 0)
        rate = np.full_like(mean, np.nan)
        if len(rules.values) == 2 and not rules.payoff.any():
            rate = (mean - rules.values.min()) / np.ptp(rules.values)
            rate[strength > (_DEEPEST * 8 if steps * block <= _DEEPEST else _DEEPEST / 4)] = np.nan
        lift = np.zeros_like(mean)
        for node, share in _between(steps):
            _read(
                rate,
                strength,
                node,
                rules.discount,
                block,
                share,
                *_tables(node, rules.discount, block),
                lift,
            )
        return turn.over_all_arms(mean + lift * np.sqrt(variance))


def beta_index(alpha: float, beta: float, *, discount: float = 1.0, horizon: int | None = None) -> float:
    """The exact index of a Beta(alpha, beta) arm; Gittins's if there is no `horizon`."""
    if not (alpha > 0 and beta > 0 and 0 <= discount <= 1) or (discount == 1 and horizon is None):
        raise ValueError("an index needs alpha and beta above 0, and a horizon or a discount below 1")
    steps = _steps(discount, horizon if horizon is None else whole("horizon", horizon), 1e-12)
    return _calibrate(
        float(alpha), float(beta), discount ** np.arange(steps, dtype=float), np.ones(steps, bool)
    )


def _steps(discount: float, horizon: int | None, neglected: float = 1e-6) -> int:
    felt = math.inf if discount == 1 else 1 + math.log(neglected) / math.log(max(discount, 1e-300))
    return int(min(felt, horizon or math.inf))


def _between(steps: int) -> list[tuple[int, float]]:
    """The horizons that have tables, on either side of `steps`, and their shares."""
    if steps <= 16:
        return [(steps, 1.0)]
    place = math.log2(steps) * _PER_DOUBLING
    low, high = (round(2 ** ((math.floor(place) + more) / _PER_DOUBLING)) for more in (0, 1))
    share = math.log(steps / low) / math.log(high / low)
    return [(node, part) for node, part in ((low, 1 - share), (high, share)) if part > 0]


@lru_cache(maxsize=512)
def _tables(steps: int, discount: float, block: int) -> tuple[np.ndarray, np.ndarray]:
    """(index − mean) / sd by (alpha, beta) and by a normal's strength. Entries are worked out on first use."""
    return np.full((_NODES, _NODES), np.nan), np.full(_NODES, np.nan)


@compiled
def _read(
    rate: np.ndarray,
    strength: np.ndarray,
    steps: int,
    discount: float,
    block: int,
    share: float,
    betas: np.ndarray,
    normals: np.ndarray,
    lift: np.ndarray,
) -> None:
    for task in range(len(rate)):
        for arm in range(rate.shape[1]):
            mean, worth = rate[task, arm], strength[task, arm]
            normal = not 0 < mean < 1
            row, down = _locate(worth / block if normal else worth * mean)
            column, across = (0, 0.0) if normal else _locate(worth * (1 - mean))
            for i in range(2):
                for j in range(2):
                    part = (down if i else 1 - down) * (across if j else 1 - across)
                    if part < 1e-9:
                        continue
                    if normal and np.isnan(normals[row + i]):
                        normals[row + i] = _normal_lift(_node(row + i), steps, discount)
                    if not normal and np.isnan(betas[row + i, column + j]):
                        betas[row + i, column + j] = _beta_lift(
                            _node(row + i), _node(column + j), steps, discount, block
                        )
                    lift[task, arm] += (
                        share * part * (normals[row + i] if normal else betas[row + i, column + j])
                    )


@compiled
def _locate(value: float) -> tuple[int, float]:
    place = (min(max(math.log2(max(value, 1e-300)), _LEAST), _MOST) - _LEAST) * _PER_DOUBLING
    return int(place), place - int(place)


@compiled
def _node(index: int) -> float:
    return 2.0 ** (_LEAST + index / _PER_DOUBLING)


@compiled
def _beta_lift(alpha: float, beta: float, steps: int, discount: float, block: int) -> float:
    levels = min(steps * block, _DEEPEST)
    weight, may_stop = np.zeros(levels + 1), np.ones(levels + 1, np.bool_)
    for level in range(levels):
        weight[level], may_stop[level] = discount ** (level // block), level % block == 0
    weight[levels] = max(
        block * elapsed(steps, discount) - weight.sum(), 0.0
    )  # pulls that teach nothing more
    if block > levels:  # the first block alone outlasts the tree
        weight[0], weight[levels] = weight[0] + block - levels, max(weight[levels] - block + levels, 0.0)
    mean = alpha / (alpha + beta)
    return (_calibrate(alpha, beta, weight, may_stop) - mean) / math.sqrt(
        mean * (1 - mean) / (alpha + beta + 1)
    )


@compiled
def _normal_lift(strength: float, steps: int, discount: float) -> float:
    """Each level of the walk reveals an equal share of the variance that the pulls before the last can reveal."""
    revealed = (steps - 1) / (steps - 1 + strength)
    weight, may_stop = np.zeros(_LEVELS + 1), np.zeros(_LEVELS + 1, np.bool_)
    before = 0
    for level in range(_LEVELS + 1):
        share = (
            revealed * (level + 0.5) / _LEVELS
        )  # a pull is chosen at the level nearest to what is then known
        pulls = steps if level == _LEVELS else min(math.ceil(strength * share / (1 - share)), steps)
        pulls = max(pulls, 1)
        weight[level], may_stop[level] = (
            elapsed(pulls, discount) - elapsed(before, discount),
            pulls > before,
        )
        before = pulls
    sd = math.sqrt(_LEVELS) / (4 * _STEADY)
    return (_calibrate(_STEADY, _STEADY, weight, may_stop) - 0.5) / sd * math.sqrt(revealed)


@compiled
def _calibrate(alpha: float, beta: float, weight: np.ndarray, may_stop: np.ndarray) -> float:
    """The most reward a unit of weight that any stopping rule earns, by Dinkelbach's iteration."""
    levels, total = len(weight), alpha + beta
    surplus, time = np.zeros(levels + 2), np.zeros(levels + 2)
    index = alpha / total
    for _ in range(100):
        low, high, left = 0, -1, 0.0
        for level in range(levels - 1, -1, -1):
            strength = total + level
            # Beyond this band of successes, the mean will all but surely never cross the index.
            band = 6 * math.sqrt(index * (1 - index) * strength * (levels - level) / (total + levels)) + 4
            first = max(0, min(level, int(index * strength - alpha - band))) if level else 0
            last = max(first, min(level, int(index * strength - alpha + band)))
            for wins in range(first, min(low, last + 2)):
                surplus[wins] = time[wins] = 0.0
            for wins in range(max(high + 1, first), last + 2):
                surplus[wins], time[wins] = ((alpha + wins) / (strength + 1) - index) * left, left
            for wins in range(first, last + 1):
                mean = (alpha + wins) / strength
                gain = (
                    weight[level] * (mean - index)
                    + surplus[wins]
                    + mean * (surplus[wins + 1] - surplus[wins])
                )
                spent = weight[level] + time[wins] + mean * (time[wins + 1] - time[wins])
                stop = level > 0 and may_stop[level] and gain <= 0
                surplus[wins], time[wins] = (0.0, 0.0) if stop else (gain, spent)
            low, high, left = first, last, left + weight[level]
        rise = surplus[0] / time[0]
        index += rise
        if rise < 1e-7 * math.sqrt(index * (1 - index) * levels) / (total + levels):
            break
    return index
