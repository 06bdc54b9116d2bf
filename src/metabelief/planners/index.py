"""Index policies for bandits: Gittins's (1979), and its finite-horizon form (Bradt, Johnson and Karlin, 1956).

An arm's index is the sure reward at which one would as soon retire as pull it once more, free to retire later.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from metabelief.core.arrays import whole
from metabelief.core.runtime.compiled import compiled
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.finite.calibration import DEEPEST, beta_bonus, calibrate, normal_bonus
from metabelief.planners.finite.decision import FiniteDecision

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

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, bandit=True, total=True)
        if self.gittins and decision.rules.discount == 1:
            self.refuse(
                "needs a discount below 1 for gittins=true", "the finite-horizon index, gittins=false"
            )

    def values(self, decision: FiniteDecision) -> np.ndarray:
        arms, rules, block = decision.arms, decision.rules, decision.problem.block
        steps = _steps(rules.discount, None if self.gittins else rules.horizon - decision.step)
        mean, variance = arms.mixture_mean, arms.own_variance
        strength = np.divide(arms.noise, variance, out=np.full_like(mean, np.inf), where=variance > 0)
        rate = np.full_like(mean, np.nan)
        if len(rules.values) == 2 and not rules.payoff.any():
            rate = (mean - rules.values.min()) / np.ptp(rules.values)
            rate[strength > (DEEPEST * 8 if steps * block <= DEEPEST else DEEPEST / 4)] = np.nan
        bonus = np.zeros_like(mean)
        for node, share in _between(steps):
            _read(
                rate,
                strength,
                node,
                rules.discount,
                block,
                share,
                *_tables(node, rules.discount, block),
                bonus,
            )
        return decision.over_all_arms(mean + bonus * np.sqrt(variance))


def beta_index(alpha: float, beta: float, *, discount: float = 1.0, horizon: int | None = None) -> float:
    """The exact index of a Beta(alpha, beta) arm; Gittins's if there is no `horizon`."""
    if not (alpha > 0 and beta > 0 and 0 <= discount <= 1) or (discount == 1 and horizon is None):
        raise ValueError("an index needs alpha and beta above 0, and a horizon or a discount below 1")
    steps = _steps(discount, horizon if horizon is None else whole("horizon", horizon), 1e-12)
    return calibrate(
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
    bonus: np.ndarray,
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
                        normals[row + i] = normal_bonus(_node(row + i), steps, discount)
                    if not normal and np.isnan(betas[row + i, column + j]):
                        betas[row + i, column + j] = beta_bonus(
                            _node(row + i), _node(column + j), steps, discount, block
                        )
                    bonus[task, arm] += (
                        share * part * (normals[row + i] if normal else betas[row + i, column + j])
                    )


@compiled
def _locate(value: float) -> tuple[int, float]:
    place = (min(max(math.log2(max(value, 1e-300)), _LEAST), _MOST) - _LEAST) * _PER_DOUBLING
    return int(place), place - int(place)


@compiled
def _node(index: int) -> float:
    return 2.0 ** (_LEAST + index / _PER_DOUBLING)
