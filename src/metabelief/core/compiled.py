"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """`function` in machine code that releases the GIL. It is kept on disk where a folder is writable."""
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # Numba found nowhere to write
        return numba.njit(nogil=True, error_model="numpy")(function)
