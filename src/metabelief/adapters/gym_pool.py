"""Many live Gymnasium environments, shared out among processes.

Gymnasium's AsyncVectorEnv takes a process for each environment, and training steps hundreds at once.
"""

import multiprocessing
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from metabelief.adapters.gym_spaces import Codec
from metabelief.core.runtime.processes import pack

Make = Callable[..., gym.Env[Any, Any]]

_SHARED_FROM = 16  # environments in a batch; fewer are not worth a message to another process


class Family(NamedTuple):
    """Each process encodes for its own environments, and sends plain lists, which pickle faster than arrays."""

    make: Make
    states: Codec
    actions: Codec


class Slot:
    """Where one task's environment lives. The environment is closed some time after its slot is dropped."""

    shard: "_Local | _Remote | None" = None
    number = -1
    state: Any = None  # the one that it gave last
    ended = False

    def __eq__(self, other: object) -> bool:
        """Tasks are equal when their parameters are, wherever they run."""
        return isinstance(other, Slot)

    def __del__(self) -> None:
        if self.shard is not None:
            self.shard.dropped.append(self.number)


class _Shard:
    """The environments of one process."""

    def __init__(self, family: Family) -> None:
        self._make, self._states, self._actions = family
        self._live: dict[int, gym.Env[Any, Any]] = {}

    def reset(self, number: int, settings: dict[str, Any], seed: int) -> Any:
        if number not in self._live:
            self._live[number] = self._make(**settings)
        return self._encoded(self._live[number].reset(seed=seed)[0])

    def step(self, number: int, action: Any) -> tuple[Any, float, bool]:
        observation, reward, terminated, *_ = self._live[number].step(self._actions.decode(action))
        return self._encoded(observation), float(reward), bool(terminated)

    def _encoded(self, observation: Any) -> Any:
        return np.asarray(self._states.encode(observation)).tolist()

    def serve(self, method: str, calls: list[tuple[Any, ...]], dropped: list[int]) -> Any:
        """The result of each call, or the exception that one of them raised."""
        try:
            for number in dropped:
                if number in self._live:
                    self._live.pop(number).close()
            return [getattr(self, method)(*call) for call in calls]
        except Exception as error:
            return error


class _Local:
    def __init__(self, family: Family) -> None:
        self.dropped: list[int] = []
        self._shard = _Shard(family)

    def send(self, request: tuple[Any, ...]) -> None:
        self._request = request

    def receive(self) -> Any:
        return self._shard.serve(*self._request)


class _Remote:
    def __init__(self, family: Family) -> None:
        self.dropped: list[int] = []
        self._pipe, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=_work, args=(pack(family), theirs, self._pipe), daemon=True).start()
        theirs.close()
        self._unread = 0

    def send(self, request: tuple[Any, ...]) -> None:
        self._pipe.send(request)
        self._unread += 1

    def receive(self) -> Any:
        try:
            while self._unread:  # more than one only after Ctrl-C
                reply = self._pipe.recv()
                self._unread -= 1
        except (EOFError, ConnectionError):
            return ChildProcessError("a process that steps environments died: pass processes=1 to see why")
        return reply


def _work(family: bytes, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # so that this process ends when its parent lets go
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    shard = _Shard(pickle.loads(family))
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(shard.serve(*pipe.recv()))


class Pool:
    """Runs `reset` or `step` on many slots at once, in this process and up to `processes` − 1 others."""

    def __init__(self, family: Family, processes: int) -> None:
        # A data loader's workers may have no children, and are parallel already.
        self._family, self._processes = family, 1 if multiprocessing.current_process().daemon else processes
        self._shards: list[_Local | _Remote] = [_Local(family)]
        self._numbers, self._lock = count(), threading.Lock()

    def call(self, method: str, slots: Sequence[Slot], *columns: Sequence[Any]) -> list[Any]:
        """`method` of each slot's environment, with its entry of each column."""
        with self._lock:
            return self._call(method, slots, columns)

    def _call(self, method: str, slots: Sequence[Slot], columns: Sequence[Sequence[Any]]) -> list[Any]:
        shards = self._processes if len(slots) >= _SHARED_FROM else 1
        self._shards += [_Remote(self._family) for _ in range(shards - len(self._shards))]
        rows: dict[_Local | _Remote, list[int]] = {shard: [] for shard in self._shards}
        for row, slot in enumerate(slots):
            if slot.shard not in rows:
                slot.shard, slot.number = self._shards[row % shards], next(self._numbers)
            rows[slot.shard].append(row)
        busy = [shard for shard in self._shards if rows[shard]]
        for shard in busy:
            calls = [(slots[row].number, *(column[row] for column in columns)) for row in rows[shard]]
            dropped, shard.dropped = shard.dropped, []
            shard.send((method, calls, dropped))
        results: dict[int, Any] = {}
        for shard, reply in [(shard, shard.receive()) for shard in busy]:
            if isinstance(reply, Exception):
                raise reply
            results.update(zip(rows[shard], reply, strict=True))
        return [results[row] for row in range(len(slots))]
