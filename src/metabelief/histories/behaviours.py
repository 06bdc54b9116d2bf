"""Ways of choosing what to try. They see what was observed and never the task."""

from collections.abc import Sequence

import numpy as np

from metabelief.core.catalog import check_name

BEHAVIOURS = ("uniform", "lopsided", "greedy", "optimistic")


class Behaviours:
    """One behaviour for each task, over [tasks, inputs]. `name` may be "mixed", in the given `shares`."""

    def __init__(
        self,
        name: str,
        tasks: int,
        inputs: int,
        rng: np.random.Generator,
        shares: Sequence[float] | None = None,
    ) -> None:
        check_name("behaviour", name, ("mixed", *BEHAVIOURS))
        mixed = rng.choice(len(BEHAVIOURS), tasks, p=shares)
        self.kind = mixed if name == "mixed" else np.full(tasks, BEHAVIOURS.index(name))
        lopsided, greedy, optimistic = (self.kind[:, None] == kind for kind in (1, 2, 3))
        taste = rng.normal(size=(tasks, inputs)) * rng.uniform(0.5, 4, (tasks, 1))
        shunned = rng.random((tasks, inputs)) < rng.uniform(-0.4, 0.8, (tasks, 1))
        self._taste = np.where(lopsided, taste - 50 * shunned, 0)
        self._sharpness = np.where(greedy | optimistic, np.exp(rng.uniform(1, 5, (tasks, 1))), 0)
        self._bonus = np.where(optimistic, rng.uniform(0.5, 3, (tasks, 1)), 0)

    def weights(
        self, count: np.ndarray, total: np.ndarray, among: np.ndarray, allowed: np.ndarray
    ) -> np.ndarray:
        """[tasks, choices] chances of the inputs `among`, from each one's pulls and summed reward so far."""
        average = total.sum(-1, keepdims=True) / np.maximum(count.sum(-1, keepdims=True), 1)
        gap = (total + average) / (count + 1) - average
        gap /= np.maximum(np.abs(gap).max(-1, keepdims=True), 1e-300)
        score = self._sharpness * (gap + self._bonus / np.sqrt(count + 1))
        score = np.where(allowed, score + np.take_along_axis(self._taste, among, -1), -1e9)
        weights = np.exp(score - score.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)
