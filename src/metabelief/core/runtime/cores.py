"""Work spread over the processor's cores. Kernels, NumPy and torch release the GIL, so threads do."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numba
import torch

Item = TypeVar("Item")
Made = TypeVar("Made")


def cores() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS where that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """Threads that outlast a call, as a search spreads every step. A forked process needs its own."""
    return ThreadPoolExecutor(count, "metabelief")


def spread(work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
    """`work` on every item, in order. After an error or an interrupt, no further item starts.

    The caller works too, and waits for no helper that has not begun, so calls may nest.
    """
    waiting = deque[tuple[int, Callable[[], Made]]](enumerate(partial(work, item) for item in items))
    made = dict[int, Made]()
    others = range(min(cores(), len(items)) - 1)
    turns = [_helpers(os.getpid(), cores() - 1).submit(_take_turns, waiting, made) for _ in others]
    _take_turns(waiting, made)
    for turn in turns:
        if not turn.cancel():
            turn.result()
    # A cancelled turn stays queued while the helpers are busy, so it must be left holding nothing.
    return [made.pop(place) for place in range(len(items))]


def _take_turns(waiting: deque[tuple[int, Callable[[], Made]]], made: dict[int, Made]) -> None:
    try:
        while True:
            try:
                place, job = waiting.popleft()
            except IndexError:
                return
            made[place] = job()
    finally:
        waiting.clear()


def spread_batches(
    work: Callable[[Item], Made], items: Sequence[Item], *, nested: bool = False
) -> list[Made]:
    """`spread`, for work in torch, whose own threads are meanwhile shared out among the items.

    They spin for a while after each operation, so `nested` work, which spreads in its turn, leaves them fewer.
    """
    threads, rivals = torch.get_num_threads(), min(len(items) * (1 + nested), cores())

    def within_share(item: Item) -> Made:
        torch.set_num_threads(max(1, threads // rivals))  # each thread has its own count
        return work(item)

    try:
        return spread(within_share, items)
    finally:
        torch.set_num_threads(threads)
