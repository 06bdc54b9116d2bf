"""Random streams. All randomness comes from NumPy generators, which are right at tiny concentrations."""

import zlib
from typing import Any

import numpy as np

Seed = int | np.random.Generator | None


def generator(seed: Seed, *path: int | str) -> np.random.Generator:
    """The stream for `seed`; each `path`, such as ("tasks", 3), names an independent one."""
    if isinstance(seed, np.random.Generator):
        return seed
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def choose(probs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index along the last axis of `probs`, which need not sum to one."""
    edges = np.cumsum(probs, axis=-1)
    point = rng.random((*edges.shape[:-1], 1)) * edges[..., -1:]
    return (edges <= point).sum(axis=-1)


def multinomial(count: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[..., outcomes] how often each outcome comes up in `count` draws, as floats."""
    if chances.shape[-1] == 1:
        return count[..., None].astype(np.float64)
    drawn, pulled = np.zeros(chances.shape), count > 0
    chances = chances[pulled]
    drawn[pulled] = rng.multinomial(count[pulled], chances / chances.sum(-1, keepdims=True))
    return drawn


def dirichlet(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw along the last axis, in log space so that tiny concentrations don't underflow."""
    with np.errstate(divide="ignore"):
        logs = np.log(rng.standard_gamma(concentration + 1))
        logs -= rng.standard_exponential(concentration.shape) / concentration
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


class CommonNumbers(np.random.Generator):
    """Its arrays of uniform and of normal numbers are constant along their second axis."""

    def random(self, size: Any, *options: Any) -> Any:  # type: ignore[override]
        return super().random((size[0], 1, *size[2:]), *options).repeat(size[1], 1)

    def standard_normal(self, size: Any, *options: Any) -> Any:  # type: ignore[override]
        return super().standard_normal((size[0], 1, *size[2:]), *options).repeat(size[1], 1)
