"""Ridge regression of arms' results on their features, within tasks.

Each task has a level of its own, so that only differences between a task's arms count, and trends over time don't.
Each feature's penalty maximises the marginal likelihood (MacKay, Bayesian Interpolation, 1992).
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from metabelief.logs.features.effects import ArmFeatures
from metabelief.logs.log import Log

_FOLDS, _UPDATES = 5, 30
_CELLS = 50_000  # the fit takes the latest tasks that have this many arms between them
_ENOUGH = 10  # expected successes and failures, from which an arm's own log odds are nearly unbiased
_SCALE_DF = 4  # arms that the usual spread of real rewards counts for, against a task's own
_SURE = 2.0  # standard errors by which held-out predictions must correlate with the results to count at all


def fit_effects(log: Log, training: np.ndarray) -> tuple[ArmFeatures, np.ndarray]:
    """The fitted features, and [cells] each arm's effect as predicted without its own task."""
    features, frame = log.layout.features, log.descriptions
    assert features
    assert frame is not None
    tasks = training[::-1][: np.searchsorted(log.sizes[training[::-1]].cumsum(), _CELLS) + 1]
    past = log.take(tasks)
    owner = np.repeat(np.arange(len(past)), past.sizes)
    result, weight = _working_response(past, owner)
    blocks = [column.basis(frame[column.name].iloc[past.action]) for column in features.columns]
    centres = [np.nansum(block, 0) / max(np.isfinite(block[:, 0]).sum(), 1) for block in blocks]
    design = np.nan_to_num(np.hstack(blocks) - np.concatenate(centres))
    group = np.repeat(np.arange(len(blocks)), [len(centre) for centre in centres])

    average = csr_array((weight / np.bincount(owner, weight)[owner], (owner, np.arange(len(owner)))))
    x, y = (weight[:, None] ** 0.5 * (part - (average @ part)[owner]) for part in (design, result[:, None]))
    y, fold = y[:, 0], owner % _FOLDS
    grams, moments = zip(
        *((x[fold == k].T @ x[fold == k], x[fold == k].T @ y[fold == k]) for k in range(_FOLDS)), strict=True
    )
    gram, moment, freedom = np.sum(grams, 0), np.sum(moments, 0), len(y) - len(past)
    penalty = np.diag(_penalties(gram, moment, y @ y, freedom, group))
    others = np.stack(
        [np.linalg.solve(gram - g + penalty, moment - m) for g, m in zip(grams, moments, strict=True)], -1
    )

    # Features that predict nothing on other tasks get no effect: the slope there, shrunk as by James and Stein.
    predicted = (x @ others)[np.arange(len(y)), fold]
    scores = np.bincount(owner, predicted * y)
    surety = scores.sum() / (np.linalg.norm(scores - scores.mean()) + 1e-300)
    slope = (
        min(scores.sum() / (predicted @ predicted) * (1 - (_SURE / surety) ** 2), 1) if surety > _SURE else 0
    )
    weights = np.split(slope * np.linalg.solve(gram + penalty, moment), np.flatnonzero(np.diff(group)) + 1)
    features = features.fitted(weights, [centre @ w for centre, w in zip(centres, weights, strict=True)])
    effects = features.effects(frame)[log.action]
    effects[log.cells_of(tasks)] = slope * (design @ others)[np.arange(len(y)), fold]
    return features, effects


def _working_response(log: Log, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[cells] each arm's result on the scale of the effects, and its precision about its task's level."""
    count, rows, result, squares = log.moments.T
    if log.layout.binary:
        rate = ((np.bincount(owner, count * result) + 0.5) / (np.bincount(owner, count) + 1))[owner]
        noise = 1 / (count * rate * (1 - rate))
        # With few successes, log odds are linearised about the task's, as in iteratively reweighted least squares.
        own = logit((count * result + 0.5) / (count + 1))
        linear = logit(rate) + (result - rate) / (rate * (1 - rate))
        result = np.where(noise < 1 / _ENOUGH, own, linear)
    else:
        noise = squares.sum() / max((rows - 1).sum(), 1) / count
    gaps = (result - (np.bincount(owner, result) / log.sizes)[owner]) ** 2
    scatter = gaps.sum() / max(len(owner) - len(log), 1) + 1e-300
    variance = noise + max(scatter - noise.mean(), 0.01 * min(scatter, np.median(noise)))
    if not log.layout.binary:  # a task on a larger scale, or with an outlier, must not dominate
        usual = log.usual_sd() ** 2
        variance *= ((np.bincount(owner, gaps) / usual + _SCALE_DF) / (log.sizes - 1 + _SCALE_DF))[owner]
    return result, 1 / variance


def _penalties(
    gram: np.ndarray, moment: np.ndarray, squares: float, freedom: int, group: np.ndarray
) -> np.ndarray:
    """[functions] the ratio of the noise's variance to a weight's prior variance, alike within a `group`."""
    start = np.bincount(group, gram.diagonal()) / np.bincount(group) + 1e-12
    penalty = start
    for _ in range(_UPDATES):
        inverse = np.linalg.inv(gram + np.diag(penalty[group]))
        weights = inverse @ moment
        determined = np.bincount(group, 1 - penalty[group] * inverse.diagonal()).clip(1e-12)
        noise = (squares - 2 * weights @ moment + weights @ gram @ weights) / max(
            freedom - determined.sum(), 1
        )
        penalty = (noise * determined / (np.bincount(group, weights**2) + 1e-100)).clip(
            1e-6 * start, 1e8 * start
        )
    return penalty[group]
