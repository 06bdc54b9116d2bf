"""A belief as a one-step rule sees it: finitely many actions, each with an unknown mean reward."""

import math
from abc import ABC, abstractmethod

import numpy as np

from metabelief.core.runtime.compiled import compiled

_UNDERFLOW = 38.0  # sds past which the normal's tail is zero in float64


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
                    corner, steeper, following = _UNDERFLOW, 0.0, -1
                    for other in range(mean.shape[1]):
                        more = side * (slopes[task, pulled, other] - slopes[task, pulled, line])
                        if more > 0 and mean[task, line] - mean[task, other] < corner * more:
                            corner = (mean[task, line] - mean[task, other]) / more
                            steeper = more
                            following = other
                    density = math.exp(-(corner**2) / 2) / math.sqrt(2 * math.pi)
                    rise[task, pulled] += steeper * max(
                        density - corner * math.erfc(corner / 2**0.5) / 2, 0.0
                    )
                    line = following
    return rise
