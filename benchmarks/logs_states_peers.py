"""The peers of logs_states.py. Each is fitted to past tasks, and gives log-densities of a new task's later rows."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.mixture import GaussianMixture

HALF_LIVES = (1, 4, 16, 1000)  # in rows, of the running means of residuals


class Boosting:
    """One model over all tasks, and a second that corrects it from the task's running residuals.

    `log_density` is normal with one variance. With `spread`, a third model gives each row a scale, and the errors
    are Student's t. Scales come from past tasks that the second model did not see.
    """

    def __init__(self, x, y, task, ahead, rng):
        self.pooled = HistGradientBoostingRegressor(max_iter=200, random_state=0).fit(x, y)
        place, lag = pd.Series(task).groupby(task).cumcount().to_numpy(), rng.integers(1, ahead + 1, len(y))
        rows = np.flatnonzero(place >= lag)
        features = self._features(x, y, task, rows, lag[rows])
        target, fold = (y - self.pooled.predict(x))[rows], task[rows] % 3
        errors = np.zeros(len(rows))
        for held in (fold == index for index in range(3)):
            errors[held] = target[held] - self._fit(features[~held], target[~held]).predict(features[held])
        self.correction, self.sd = self._fit(features, target), errors.std()
        self.scale = HistGradientBoostingRegressor(loss="gamma", random_state=0).fit(
            features, abs(errors) + 1e-4
        )
        self.df, _, self.factor = stats.t.fit((errors / self.scale.predict(features))[::10], floc=0)

    def _fit(self, features, target):
        return HistGradientBoostingRegressor(max_iter=400, random_state=0).fit(features, target)

    def _features(self, x, y, task, rows, lag):
        pooled = self.pooled.predict(x)
        residuals = pd.Series(y - pooled).groupby(task)
        running = [residuals.ewm(halflife=life).mean() for life in HALF_LIVES] + [residuals.expanding().std()]
        running += [pd.Series(column).groupby(task).expanding().mean() for column in (y, x[:, 0])]
        running = np.stack([*running, residuals.cumcount()], -1)
        return np.c_[x[rows], pooled[rows], running[rows - lag], lag]

    def log_density(self, x, y, seen, spread=False):
        tasks, size = y.shape
        task, place = np.divmod(np.arange(tasks * size), size)
        x, y, rows = x.reshape(tasks * size, -1), y.ravel(), np.flatnonzero(place >= seen)
        features = self._features(x, y, task, rows, place[rows] - seen + 1)
        errors = y[rows] - self.pooled.predict(x[rows]) - self.correction.predict(features)
        law = (
            stats.t(self.df, 0, self.factor * self.scale.predict(features))
            if spread
            else stats.norm(0, self.sd)
        )
        return law.logpdf(errors).reshape(tasks, -1)


class Pooled:
    """One distribution for all tasks: a share of exact zeros, and the mixture of normals with the best BIC."""

    def __init__(self, y):
        self.zeros, values = np.mean(y == 0), y[y != 0, None]
        fits = [GaussianMixture(size, random_state=0).fit(values) for size in range(1, 7)]
        self.mixture = min(fits, key=lambda fit: fit.bic(values))

    def predict(self, y):
        """The log-probability and the predicted mean of each of one task's outcomes, given those before it."""
        mean = (1 - self.zeros) * self.mixture.weights_ @ self.mixture.means_[:, 0]
        density = np.log1p(-self.zeros) + self.mixture.score_samples(y[:, None])
        return np.where(y == 0, np.log(self.zeros), density), np.full(len(y), mean)


class NormalHierarchy:
    """Each task has a mean and a variance, Normal-inverse-gamma, and a chance of an exact zero, Beta.

    The hyperparameters maximise the marginal likelihood. With `forgetting`, so does a discount on older rows.
    """

    def __init__(self, tasks, forgetting=False):
        values = np.concatenate(tasks)
        self.unit, self.forgetting = values.std(), forgetting
        start = [values.mean() / self.unit, 0, 1, 0, -1, 2, 2]
        padded = np.stack(
            [np.pad(y, (0, max(map(len, tasks)) - len(y)), constant_values=np.nan) for y in tasks]
        )
        loss = lambda guess: -np.nansum(self._predict(padded, guess)[0]) / len(values)  # noqa: E731
        self.fitted = optimize.minimize(loss, start, method="L-BFGS-B").x

    def predict(self, y):
        return self._predict(y, self.fitted)

    def _predict(self, y, hyperparameters):
        centre, (strength, shape, rate, zero, other) = hyperparameters[0], np.exp(hyperparameters[1:6])
        keep = special.expit(hyperparameters[6]) if self.forgetting else 1.0
        age = np.arange(y.shape[-1]) - np.arange(y.shape[-1])[:, None] - 1
        before = np.where(age >= 0, keep ** age.clip(0), 0)
        moved, gap = np.nan_to_num(y) != 0, np.nan_to_num(y / self.unit - centre)
        zeros, n, total, squares = (part @ before for part in (y == 0, moved, moved * gap, moved * gap**2))
        mean, shape = centre + total / (strength + n), shape + n / 2
        rate = rate + (squares - total**2 / (strength + n)) / 2
        scale = np.sqrt(rate / shape * (1 + 1 / (strength + n)))
        chance = (zero + zeros) / (zero + other + zeros + n)
        density = np.log1p(-chance) + stats.t.logpdf(y, 2 * shape, mean * self.unit, scale * self.unit)
        return np.where(y == 0, np.log(chance), density), (1 - chance) * mean * self.unit
