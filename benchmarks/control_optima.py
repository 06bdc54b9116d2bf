"""Optimal control by dynamic programming on grids, against which the other control benchmarks measure."""

import numpy as np
from numba import njit
from scipy.special import ndtri

NOISE, EFFORT, STEPS = 0.5, 0.1, 12  # of unknown_gain
X, MEAN, SD = (
    16 * np.linspace(0, 1, 41) ** 2,
    4.5 * np.linspace(0, 1, 37) ** 1.7,
    np.linspace(0, 1, 19) ** 1.7,
)
SCORES, WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
ANGLES, SPEEDS, TORQUES = 240, 161, np.linspace(-2, 2, 5)


@njit
def _cell(nodes, point):
    """The node below `point`, and how far the next is passed, in squares: values are nearly quadratic."""
    place = min(np.searchsorted(nodes, point, side="right") - 1, len(nodes) - 2)
    return place, (point**2 - nodes[place] ** 2) / (nodes[place + 1] ** 2 - nodes[place] ** 2)


@njit
def _gain_value(values, x, mean, sd):
    i, a = _cell(X, abs(x))
    j, b = _cell(MEAN, min(abs(mean), MEAN[-1]))
    k, c = _cell(SD, sd)
    total = 0.0
    for corner in range(8):
        p, q, r = corner & 1, corner >> 1 & 1, corner >> 2
        total += (a if p else 1 - a) * (b if q else 1 - b) * (c if r else 1 - c) * values[i + p, j + q, k + r]
    return total


@njit
def _gain_backup(later, x, mean, sd, u, scores, weights):
    spread = np.hypot(sd * u, NOISE)
    total = -EFFORT * u**2 - (x + mean * u) ** 2 - spread**2
    for place in range(len(scores)):
        reached, moved = x + mean * u + spread * scores[place], mean + sd**2 * u / spread * scores[place]
        total += weights[place] * _gain_value(later, reached, moved, sd * NOISE / spread)
    return total


@njit
def _gain_best(later, x, mean, sd):
    best, reach, value = 0.0, 3.0, 0.0
    for points in (13, 5, 5, 5):
        tried = np.minimum(np.maximum(best + np.linspace(-reach, reach, points), -3.0), 3.0)
        worth = np.empty(points)
        for place in range(points):
            worth[place] = _gain_backup(later, x, mean, sd, tried[place], SCORES, WEIGHTS)
        best, value, reach = tried[worth.argmax()], worth.max(), 4 / 3 * reach / (points - 1)
    return value


@njit
def gain_values():
    """[step, |x|, |mean|, sd] the Bayes-optimal value in unknown_gain."""
    values = np.zeros((STEPS + 1, len(X), len(MEAN), len(SD)))
    for step in range(STEPS - 1, -1, -1):
        for i, j, k in np.ndindex(values[0].shape):
            values[step, i, j, k] = _gain_best(values[step + 1], X[i], MEAN[j], SD[k])
    return values


def gain_return(values: np.ndarray, states: np.ndarray, actions: np.ndarray) -> float:
    """One run's return less a control variate: the sum of each backup's realised value less its expectation.

    That has mean 0 however coarse the grid, and takes away most of the noise.
    """
    mean, precision, total = 0.0, 1.0, 0.0
    scores = ndtri((np.arange(4000) + 0.5) / 4000)
    for step, (x, u, reached) in enumerate(zip(states[:-1], actions, states[1:], strict=True)):
        here, sharper = (values[step + 1], x, mean, precision**-0.5), precision + (u / NOISE) ** 2
        mean, precision = (mean * precision + u * (reached - x) / NOISE**2) / sharper, sharper
        expected = _gain_backup(*here, u, scores, np.full(len(scores), 1 / len(scores)))
        total += expected - _gain_value(values[step + 1], reached, mean, precision**-0.5)
    return total


@njit
def _swing(mass, length, angle, speed, torque):
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = min(max(speed + 0.05 * (15 / length * np.sin(angle) + 3 * torque / (mass * length**2)), -8), 8)
    return -cost, angle + 0.05 * speed, speed


@njit
def _place(angle, speed):
    row, column = angle / (2 * np.pi) % 1 * ANGLES, min((speed + 8) / 16 * (SPEEDS - 1), SPEEDS - 1.000001)
    return int(row) % ANGLES, int(column), row % 1, column % 1


@njit(inline="always")
def _read(values, i, j, a, b):
    after = i + 1 if i + 1 < ANGLES else 0
    near, far = (
        values[i, j] * (1 - b) + values[i, j + 1] * b,
        values[after, j] * (1 - b) + values[after, j + 1] * b,
    )
    return near * (1 - a) + far * a


@njit
def pendulum_optimum(mass, length, angle, speed, steps=200):
    """The return of a policy that knows the task, played in the true dynamics: so a little below the optimum."""
    moves = np.empty((ANGLES, SPEEDS, len(TORQUES), 5), np.float32)
    for i, j, k in np.ndindex(moves.shape[:3]):
        reward, turned, faster = _swing(
            mass, length, 2 * np.pi * i / ANGLES, 16 * j / (SPEEDS - 1) - 8, TORQUES[k]
        )
        row, column, a, b = _place(turned, faster)
        moves[i, j, k] = reward, float(row), float(column), a, b
    values = np.zeros((steps + 1, ANGLES, SPEEDS), np.float32)
    for step in range(steps - 1, -1, -1):
        later = values[step + 1]
        for i, j in np.ndindex(ANGLES, SPEEDS):
            best = -np.inf
            for k in range(len(TORQUES)):
                cell = _read(
                    later,
                    int(moves[i, j, k, 1]),
                    int(moves[i, j, k, 2]),
                    moves[i, j, k, 3],
                    moves[i, j, k, 4],
                )
                best = max(best, moves[i, j, k, 0] + cell)
            values[step, i, j] = best
    total = 0.0
    for step in range(steps):
        best, taken = -np.inf, 0.0
        for torque in np.linspace(-2, 2, 41):
            reward, turned, faster = _swing(mass, length, angle, speed, torque)
            row, column, a, b = _place(turned, faster)
            worth = reward + _read(values[step + 1], row, column, a, b)
            if worth > best:
                best, taken = worth, torque
        reward, angle, speed = _swing(mass, length, angle, speed, taken)
        total += reward
    return total


def pendulum_optima(tasks: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """[tasks] from (mass, length, ...) and (cos, sin, speed). Which way a known motor is wired makes no difference."""
    angles = np.arctan2(starts[:, 1], starts[:, 0])
    return np.array([pendulum_optimum(*row) for row in np.column_stack([tasks[:, :2], angles, starts[:, 2]])])


def semicircle_optima(tasks: np.ndarray) -> np.ndarray:
    """[tasks] three episodes of 100 steps, each straight to the goal with both coordinates at full speed."""
    left = (abs(np.hstack([np.cos(tasks), np.sin(tasks)]))[:, None] - 0.1 * np.arange(1, 101)[:, None]).clip(
        0
    )
    distance = np.linalg.norm(left, axis=-1)
    return 3 * np.where(distance <= 0.2, 1 - distance, 0).sum(1)


def known_task(name: str, tasks: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """[tasks] the best return with the task known; 0 where that is not known, so that regret is then the cost."""
    if name == "pendulum":
        return pendulum_optima(tasks, starts)
    return semicircle_optima(tasks) if name == "semicircle" else np.zeros(len(starts))
