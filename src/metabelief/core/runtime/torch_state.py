"""torch's global settings belong to the caller: its default dtype, its random state and its choice of device."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

Device = str | torch.device


@contextmanager
def isolated(rng: np.random.Generator | None = None) -> Iterator[None]:
    """For building and training networks: float32 by default, and a random stream of their own, seeded from `rng`."""
    callers = torch.get_default_dtype()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus):
        torch.set_default_dtype(torch.float32)
        if rng is not None:
            # Not torch.manual_seed, which would also seed a GPU that the caller starts later.
            seed = int(rng.integers(2**32))
            for stream in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                stream.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_default_dtype(callers)


def usable_device(given: Device) -> torch.device:
    """`given`, if a network can run there."""
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu, cuda or cuda:N, as beliefs compute in float64; got {given!r}")
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"device={device} needs a GPU, and torch finds {f'only {found}' if found else 'none'}"
        )
    return device
