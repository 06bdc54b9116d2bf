"""A linear mixed model, fitted by EM (Laird and Ware 1982): the simple peer of a model from trajectories."""

import numpy as np

_ITERATIONS = 100


class LinearMixedModel:
    """Each task's coefficients are normal about shared ones, with a full covariance.

    Inputs are [tasks, rows, features] and targets [tasks, rows]. A row of zeros is padding; a feature of ones gives
    an intercept.
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        gram, moment, rows = *_statistics(inputs, targets), inputs.any(-1).sum()
        self.pooled = np.linalg.lstsq(gram.sum(0), moment.sum(0), rcond=1e-10)[0]
        self._floor = 1e-10 * np.mean(targets**2) + 1e-100
        self.noise = np.sum((targets - inputs @ self.pooled) ** 2) / rows + self._floor
        self.mean, self.covariance = self.pooled, self.noise * np.eye(len(self.pooled))
        for _ in range(_ITERATIONS):
            mean, covariance = self._posterior(gram, moment)
            residuals = np.sum((targets - (inputs @ mean[..., None])[..., 0]) ** 2)
            self.noise = (residuals + np.sum(covariance * gram)) / rows + self._floor
            self.mean = mean.mean(0)
            self.covariance = covariance.mean(0) + (mean - self.mean).T @ (mean - self.mean) / len(mean)

    def _posterior(self, gram: np.ndarray, moment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        covariance = np.linalg.solve(
            np.eye(len(self.mean)) + self.covariance @ gram / self.noise, self.covariance[None]
        )
        return self.mean + (covariance @ (moment - gram @ self.mean)[..., None])[
            ..., 0
        ] / self.noise, covariance

    def predict(
        self, inputs: np.ndarray, targets: np.ndarray, queries: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of the target at `queries`, [tasks, queries], for new tasks of which those rows are known."""
        mean, covariance = self._posterior(*_statistics(inputs, targets))
        variance = np.sum(queries @ covariance * queries, -1).clip(0) + self.noise
        return (queries @ mean[..., None])[..., 0], variance**0.5


def _statistics(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return inputs.swapaxes(1, 2) @ inputs, np.sum(inputs * targets[..., None], 1)
