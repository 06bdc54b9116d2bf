"""Moves on a map of cells."""

from collections.abc import Sequence

import numpy as np

Cell = tuple[int, int]

COMPASS: tuple[Cell, ...] = ((0, 1), (1, 0), (0, -1), (-1, 0))  # each a right angle from the next


def square(side: int) -> list[Cell]:
    """The cells (x, y) of a square, where cell number x · side + y is at that index."""
    return [(x, y) for x in range(side) for y in range(side)]


def neighbours(cells: Sequence[Cell], steps: Sequence[Cell] = COMPASS) -> np.ndarray:
    """[cells, steps] the cell that each step leads to. A step off the map stays where it is."""
    number = {cell: index for index, cell in enumerate(cells)}
    return np.array([[number.get((x + dx, y + dy), number[x, y]) for dx, dy in steps] for x, y in cells])


def slippery(reached: np.ndarray, intended: float) -> np.ndarray:
    """[states, 4, states] chances, where a step of `reached`, [states, 4], may veer to either side."""
    certain = np.eye(len(reached))[reached]
    sideways = np.roll(certain, 1, axis=1) + np.roll(certain, -1, axis=1)
    return intended * certain + (1 - intended) / 2 * sideways
