"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """`function` in machine code that releases the GIL. It is kept on disk where a folder is writable."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found nowhere to write
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A step of a kernel's inner loop. It may not allocate, and so need not count references to its arrays."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)
