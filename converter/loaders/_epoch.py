"""A dataset's epoch and size. They lie in shared memory, since DataLoaders keep their workers for good."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import threading
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.loaders._arguments import warn
from converter.process.images.geometry import Size

_NEVER_SET = -1
_COUNTERS = 1024
"""Each worker has its own counter: a shared one loses additions, and a killed worker would keep a lock.
The thread id chooses it, since the ids of workers that start together lie close together."""


class _State(ctypes.Structure):
    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("has_warned", ctypes.c_bool),
        ("size", ctypes.c_int64 * 2),
        ("next_size", ctypes.c_int64 * 2),
        ("served", ctypes.c_int64 * _COUNTERS),
    )


class Epoch:
    def __init__(self, size: Size | None, samples: int) -> None:
        self._samples, self._owner = samples, os.getpid()
        sides = size or (0, 0)
        self._state: Any = multiprocessing.RawValue(_State, _NEVER_SET, False, sides, sides)

    @property
    def number(self) -> int:
        return max(int(self._state.epoch), 0)

    @property
    def size(self) -> Size | None:
        height, width = self._state.size
        return (height, width) if height else None

    def start(self, number: int) -> None:
        state = self._own_state()
        state.epoch, state.size = number, state.next_size
        self._served().fill(0)

    def resize(self, size: Size | None) -> None:
        """At once, unless an epoch that `start` began is under way."""
        state = self._own_state()
        state.next_size = size or (0, 0)
        if state.epoch == _NEVER_SET or not 0 < self._served().sum() < self._samples:
            state.size = state.next_size

    def count(self, samples: int, is_random: bool) -> None:
        state = self._state
        state.served[threading.get_native_id() % _COUNTERS] += samples
        may_repeat = is_random and state.epoch == _NEVER_SET
        if may_repeat and not state.has_warned and self._served().sum() > 2 * self._samples:
            state.has_warned = True
            warn("Every pass gets the same crops, flips and texts. Call dataset.set_epoch(n) before each.")

    def copy(self, samples: int) -> Epoch:
        """For a subset, which goes its own way."""
        other = Epoch(None, samples)
        other._state = _shared_copy(bytes(self._state))
        other._state.has_warned = False
        other._served().fill(0)
        return other

    def _served(self) -> NDArray[np.int64]:
        return np.frombuffer(self._state.served, np.int64)

    def _own_state(self) -> Any:
        """A process that inherits a dataset and sets its epoch, such as a rank, must not set the others'."""
        if self._owner != os.getpid():
            self._owner, self._state = os.getpid(), _shared_copy(bytes(self._state))
        return self._state

    def __getstate__(self) -> dict[str, Any]:
        """Shared memory travels only to a process that is being started. Any other pickle is a copy."""
        return vars(self) | ({} if get_spawning_popen() else {"_state": bytes(self._state)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._state, bytes):
            self._owner, self._state = os.getpid(), _shared_copy(self._state)


def _shared_copy(content: bytes) -> Any:
    state = multiprocessing.RawValue(_State)
    ctypes.memmove(ctypes.addressof(state), content, len(content))
    return state
