"""Numbers that look random but follow from their arguments, so that two simulations can share random numbers."""

import numpy as np

from metabelief.core.runtime.compiled import compiled


@compiled
def scramble(bits: np.uint64) -> np.uint64:
    """SplitMix64's step: nearby numbers come out unrelated."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def mix(bits: np.uint64, number: int) -> np.uint64:
    return scramble(bits + np.uint64(number) * np.uint64(0xD1342543DE82EF95))


@compiled
def uniform(bits: np.uint64) -> float:
    """A number strictly between 0 and 1."""
    return (np.int64(bits >> np.uint64(12)) + 0.5) / 2.0**52
