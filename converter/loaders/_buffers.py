"""Memory that is used again once nothing refers to it. New pages cost more than filling them."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SPARE = 6


class Buffers:
    def __init__(self) -> None:
        self._spare: list[NDArray[np.uint8]] = []

    def borrow(self, size: int) -> NDArray[np.uint8]:
        try:
            store = self._spare.pop()
        except IndexError:
            store = np.empty(size, np.uint8)
        # A small loan that is kept must not hold on to a large store.
        if not size <= len(store) <= 2 * size:
            store = np.empty(size, np.uint8)
        # Through a memoryview, so that every view of the loan refers to it and not to the store.
        loan = np.frombuffer(store.data, np.uint8, size)
        weakref.finalize(loan, _give_back, self._spare, store)
        return loan

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, ()


def _give_back(spare: list[NDArray[np.uint8]], store: NDArray[np.uint8]) -> None:
    if len(spare) < _MOST_SPARE:
        spare.append(store)
