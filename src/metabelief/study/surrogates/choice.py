"""Which model a study takes when it is given none, and which class serves a model."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from metabelief.core.limits import LIMITS
from metabelief.core.spaces.features import Features
from metabelief.core.spaces.tabular import Tabular
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.study.surrogates.arms import ArmSurrogate
from metabelief.study.surrogates.base import Surrogate
from metabelief.study.surrogates.contextual import ContextualSurrogate
from metabelief.study.surrogates.surfaces import SurfaceSurrogate
from metabelief.study.trials import Trials

FUNCTIONS, RATES, AMOUNTS = "functions", "rate_bandit", "amount_bandit"
_SURROGATES: dict[type, type[Surrogate]] = {Tabular: ArmSurrogate, Features: SurfaceSurrogate}
_REPEATS = 10  # pulls that show a candidate's mean better than its neighbours can


def surrogate(model: str | Path | Model, direction: str | None) -> Surrogate:
    if not isinstance(model, str | Path | Model):
        raise ValueError(f"model must be a shipped model's name, a folder or a Model; got {model!r}")
    model = load(model)
    serving = _SURROGATES.get(type(model.space), ContextualSurrogate if model.space.contextual else None)
    if serving is None:
        raise ValueError(f"{model} is not a model of a bandit or a function; use it with a planner")
    return serving(model, direction)


@cache
def shipped(name: str, direction: str | None) -> Surrogate:
    return surrogate(name, direction)


def fitting_model(frame: pd.DataFrame, offered: np.ndarray, done: Trials, amounts: bool) -> str:
    """The shipped model for these candidates and results. `amounts` says that results were written as money."""
    if not 0 < len(frame) <= LIMITS["arms"] or not (_names(frame) or _repeated(offered, done)):
        return FUNCTIONS
    if frame.duplicated().any():
        return FUNCTIONS
    successes = (done.value >= 0) & (done.value <= done.count) & (done.value % 1 == 0) & np.isnan(done.sd)
    return RATES if successes.all() and not amounts else AMOUNTS


def _names(frame: pd.DataFrame) -> bool:
    column = frame.iloc[:, 0].infer_objects()
    return frame.shape[1] == 1 and (is_bool_dtype(column) or not is_numeric_dtype(column))


def _repeated(offered: np.ndarray, done: Trials) -> bool:
    pulls = done.pulls(len(offered))
    return bool((pulls[offered] >= _REPEATS).mean() >= 0.5) if offered.any() else False
