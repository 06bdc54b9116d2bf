"""One arm's index, by calibration against a sure reward. Its exploration bonus is given as (index − mean) / sd."""

import math

import numpy as np

from metabelief.core.runtime.compiled import compiled
from metabelief.planners.finite.solve import elapsed

DEEPEST = 1024  # pulls of a Beta arm that are followed one by one
_LEVELS = 256  # steps of the walk that stands for a normal arm's mean
_STEADY = 1e7  # a Beta this strong moves by even steps, as a normal does


@compiled
def beta_bonus(alpha: float, beta: float, steps: int, discount: float, block: int) -> float:
    levels = min(steps * block, DEEPEST)
    weight, may_stop = np.zeros(levels + 1), np.ones(levels + 1, np.bool_)
    for level in range(levels):
        weight[level], may_stop[level] = discount ** (level // block), level % block == 0
    # Pulls that teach nothing more.
    weight[levels] = max(block * elapsed(steps, discount) - weight.sum(), 0.0)
    if block > levels:  # the first block alone outlasts the tree
        weight[0], weight[levels] = weight[0] + block - levels, max(weight[levels] - block + levels, 0.0)
    mean = alpha / (alpha + beta)
    return (calibrate(alpha, beta, weight, may_stop) - mean) / math.sqrt(
        mean * (1 - mean) / (alpha + beta + 1)
    )


@compiled
def normal_bonus(strength: float, steps: int, discount: float) -> float:
    """Each level of the walk reveals an equal share of the variance that the pulls before the last can reveal."""
    revealed = (steps - 1) / (steps - 1 + strength)
    weight, may_stop = np.zeros(_LEVELS + 1), np.zeros(_LEVELS + 1, np.bool_)
    before = 0
    for level in range(_LEVELS + 1):
        # A pull is chosen at the level nearest to what is then known.
        share = revealed * (level + 0.5) / _LEVELS
        pulls = steps if level == _LEVELS else min(math.ceil(strength * share / (1 - share)), steps)
        pulls = max(pulls, 1)
        weight[level], may_stop[level] = (
            elapsed(pulls, discount) - elapsed(before, discount),
            pulls > before,
        )
        before = pulls
    sd = math.sqrt(_LEVELS) / (4 * _STEADY)
    return (calibrate(_STEADY, _STEADY, weight, may_stop) - 0.5) / sd * math.sqrt(revealed)


@compiled
def calibrate(alpha: float, beta: float, weight: np.ndarray, may_stop: np.ndarray) -> float:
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
