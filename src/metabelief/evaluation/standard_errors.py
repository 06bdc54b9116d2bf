"""Means with their errors."""

from typing import Any

import numpy as np

_ROUNDING = 1e-12  # of the mean: values that differ by no more are equal


def mean_se(values: Any, axis: int = 0) -> tuple[Any, Any]:
    """The mean of independent `values` along `axis`, and its standard error (NaN for a single value)."""
    array = np.asarray(values, dtype=np.float64)
    mean, count = array.mean(axis), array.shape[axis]
    error = array.std(axis, ddof=1) / np.sqrt(count) if count > 1 else mean * np.nan
    return mean, error * (error > _ROUNDING * np.abs(mean))
