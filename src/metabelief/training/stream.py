"""The batches of a run. Each depends only on (seed, rank, step), so a resumed run sees what an unbroken one would."""

import hashlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from metabelief.core.seeds import generator
from metabelief.histories.batches import Batches
from metabelief.priors.base import Prior

# Draws that take turns, so that neighbouring steps differ; 1, 2, 3, 4 or 6 workers share them evenly.
_LANES = 12


class BatchStream(Dataset):
    def __init__(self, batches: Batches, prior: Prior, size: int, seed: int, rank: int = 0) -> None:
        self._batches, self._prior, self._size, self._seed, self._rank = batches, prior, size, seed, rank
        self._drawn: dict[int, tuple[int, list[Any]]] = {}

    def __getitem__(self, step: int) -> Any:
        turn, lane = divmod(step, _LANES)
        draw, position = divmod(turn, self._batches.per_draw)
        if self._drawn.get(lane, (None,))[0] != draw:
            rng = generator(self._seed, "batches", self._rank, lane, draw)
            self._drawn[lane] = draw, list(self._batches.draw(self._prior, self._size, rng))
        return self._drawn[lane][1][position]


def map_tensors(change: Callable[[Tensor], Any], batch: Any) -> Any:
    """A batch with `change` applied to each of its tensors."""
    if isinstance(batch, Tensor):
        return change(batch)
    if is_dataclass(batch) and not isinstance(batch, type):
        parts = {part.name: map_tensors(change, getattr(batch, part.name)) for part in fields(batch)}
        return replace(batch, **parts)
    if isinstance(batch, tuple | list):
        return tuple(map_tensors(change, part) for part in batch)
    return batch


def fingerprint(batches: Batches, prior: Prior) -> str:
    """A digest of what the prior generates, which tells when its file or its data has changed."""
    digest = hashlib.sha256()

    def add(tensor: Tensor) -> Tensor:
        digest.update(tensor.to(torch.bfloat16).float().numpy().tobytes())  # coarse, so machines agree
        return tensor

    for batch in batches.draw(prior, 8, generator(0, "fingerprint")):
        map_tensors(add, batch)
    return digest.hexdigest()[:16]
