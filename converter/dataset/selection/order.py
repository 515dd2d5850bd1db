"""Seeded orders and draws. NumPy's generators may change between versions, so these use a fixed hash."""

from __future__ import annotations

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.schema.batches import Indices

# SplitMix64: odd multipliers and xor-shifts, each of which can be undone.
_ROUNDS = ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31))
_CHUNK = 1 << 16


def hashed(numbers: NDArray[np.uint64], seed: int, purpose: str) -> NDArray[np.uint64]:
    mixed = numbers + _offset(seed, purpose)
    for factor, shift in _ROUNDS:
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(shift)
    return mixed


def shuffle(indices: Indices, seed: int, purpose: str = "shuffle") -> None:
    """Order `indices` by their hashes, in place. The hash can be undone, so it needs no second array."""
    numbers = indices.view(np.uint64)
    chunks = [numbers[start : start + _CHUNK] for start in range(0, len(numbers), _CHUNK)]
    for chunk in chunks:
        chunk[:] = hashed(chunk, seed, purpose)
    numbers.sort()
    for chunk in chunks:
        for factor, shift in reversed(_ROUNDS):
            chunk ^= (chunk >> np.uint64(shift)) ^ (chunk >> np.uint64(2 * shift))
            chunk *= np.uint64(pow(factor, -1, 1 << 64))
        chunk -= _offset(seed, purpose)


def _offset(seed: int, purpose: str) -> np.uint64:
    return np.uint64(xxhash.xxh64_intdigest(purpose.encode(), seed))
