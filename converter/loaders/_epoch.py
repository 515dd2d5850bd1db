"""A dataset's epoch and size. They lie in shared memory, since DataLoaders keep their workers for good.

No trainer can be relied on to call `set_epoch`, and a Subset hides it. So a dataset counts how often each
sample has been drawn, and each draw gets new random choices.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import threading
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.loaders._random import Draws, earlier_equals, mixed
from converter.loaders._ranks import Rank, running_rank
from converter.process.images.geometry import Size
from converter.schema.batches import Indices

_COUNTERS = 1024
"""Each worker has its own counter: a shared one loses additions, and a killed worker would keep a lock.
The thread id chooses it, since the ids of workers that start together lie close together."""


class _State(ctypes.Structure):
    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("starts", ctypes.c_int64),
        # The latest team of PyTorch workers, and the count of teams. One word, so it is written at once.
        ("teams", ctypes.c_uint64),
        ("size", ctypes.c_int64 * 2),
        ("next_size", ctypes.c_int64 * 2),
        ("served", ctypes.c_int64 * _COUNTERS),
    )


class Epoch:
    def __init__(self, size: Size | None, samples: int, is_random: bool) -> None:
        self._samples, self._is_random, self._rank = samples, is_random, Rank()
        self._in_worker: tuple[tuple[int, int], int, NDArray[np.uint32]] | None = None
        self._suggested: int | None = None
        sides = size or (0, 0)
        self._own(bytes(_State(size=sides, next_size=sides)))

    @property
    def size(self) -> Size | None:
        height, width = self._state.size
        return (height, width) if height else None

    def start(self, number: int) -> None:
        state = self._own_state()
        state.epoch, state.size, state.teams = number, state.next_size, 0
        state.starts += 1
        self._suggested = None
        self._served().fill(0)
        np.frombuffer(self._drawn, np.uint32).fill(0)

    def suggest(self, number: int) -> None:
        """A trainer's count. It starts an epoch if it is new, and the user has not started any."""
        is_users = self._state.starts and self._suggested is None
        if not is_users and number != self._suggested:
            self.start(number)
            self._suggested = number

    def resize(self, size: Size | None) -> None:
        """At once, unless an epoch that `start` began is under way."""
        state = self._own_state()
        state.next_size = size or (0, 0)
        if not state.starts or not 0 < self._served().sum() < self._samples:
            state.size = state.next_size

    def draw(self, numbers: Indices, positions: Indices, worker: int | None = None) -> Draws:
        """Count samples, by their numbers in the dataset. `worker` is the id of a PyTorch worker."""
        state = self._state
        state.served[threading.get_native_id() % _COUNTERS] += len(numbers)
        if not self._is_random:
            return Draws.of(positions, state.epoch)
        repeats = turns = _count(np.frombuffer(self._drawn, np.uint32), numbers)
        # Each rank has counts of its own, and must not repeat what another drew in an earlier pass.
        lane = [(running_rank() or self._rank).number, state.epoch, bool(state.starts), 0, 0]
        if worker is not None:
            # What other workers have drawn by now depends on timing, so a repeatable run must not use it.
            team, own = self._counts_of_worker(worker)
            turns, lane[-2:] = team + _count(own, numbers), (team, worker + 1)
        is_usual = repeats == 0 if state.starts else np.full(len(numbers), not any(lane))
        epochs = state.epoch + np.where(is_usual, repeats, turns)
        return Draws(positions, epochs, np.where(is_usual, np.uint64(0), mixed(*lane)))

    def copy(self, samples: int) -> Epoch:
        """For a subset, which goes its own way."""
        other = Epoch(None, samples, self._is_random)
        other._own(bytes(self._state))
        other._served().fill(0)
        other._suggested = self._suggested
        return other

    def _counts_of_worker(self, worker: int) -> tuple[int, NDArray[np.uint32]]:
        """How many teams of workers came before this one's, and how often it has drawn each sample."""
        state = self._state
        if self._in_worker is None or self._in_worker[0] != (os.getpid(), state.starts):
            # A parent numbers its processes, and a DataLoader starts its workers one after another.
            name = multiprocessing.current_process()._identity[-1] - worker
            latest, count = divmod(state.teams, 1 << 32)
            count += name != latest
            state.teams = name << 32 | count
            self._in_worker = (os.getpid(), state.starts), count - 1, np.zeros(self._samples, np.uint32)
        return self._in_worker[1:]

    def _served(self) -> NDArray[np.int64]:
        return np.frombuffer(self._state.served, np.int64)

    def _own(self, content: bytes) -> None:
        self._owner = os.getpid()
        self._state: Any = multiprocessing.RawValue(_State)
        ctypes.memmove(ctypes.addressof(self._state), content, len(content))
        self._state.teams = 0
        self._drawn: Any = multiprocessing.RawArray(ctypes.c_uint32, self._samples * self._is_random or 1)

    def _own_state(self) -> Any:
        """A process that inherits a dataset and sets its epoch, such as a rank, must not set the others'."""
        if self._owner != os.getpid():
            self._own(bytes(self._state))
        return self._state

    def __getstate__(self) -> dict[str, Any]:
        """Shared memory travels only to a process that is being started. Any other pickle is a copy."""
        copied = {} if get_spawning_popen() else {"_state": bytes(self._state), "_drawn": None}
        return vars(self) | copied | {"_rank": running_rank() or self._rank, "_in_worker": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._state, bytes):
            self._own(self._state)


def _count(counts: NDArray[np.uint32], numbers: Indices) -> Indices:
    """Add these draws, and tell for each how many came before it."""
    before: Indices = counts[numbers] + earlier_equals(numbers)
    np.add.at(counts, numbers, 1)
    return before
