"""Seeded orders and splits. NumPy's generators may change between versions, so these use a fixed hash."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.schema.batches import Indices

# SplitMix64: odd multipliers and xor-shifts, each of which can be undone.
_ROUNDS = ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31))
_CHUNK = 1 << 16


def shuffle(indices: Indices, seed: int, purpose: str = "shuffle") -> None:
    """Order `indices` by their hashes, in place. The hash can be undone, so it needs no second array."""
    offset = np.uint64(xxhash.xxh64_intdigest(purpose.encode(), seed))
    numbers = indices.view(np.uint64)
    chunks = [numbers[start : start + _CHUNK] for start in range(0, len(numbers), _CHUNK)]
    for chunk in chunks:
        chunk += offset
        for factor, shift in _ROUNDS:
            chunk *= np.uint64(factor)
            chunk ^= chunk >> np.uint64(shift)
    numbers.sort()
    for chunk in chunks:
        for factor, shift in reversed(_ROUNDS):
            chunk ^= (chunk >> np.uint64(shift)) ^ (chunk >> np.uint64(2 * shift))
            chunk *= np.uint64(pow(factor, -1, 1 << 64))
        chunk -= offset


def held_out(indices: Indices, strata: NDArray[Any] | None, share: float, seed: int, spare: bool) -> Indices:
    """A seeded `share` of `indices`, and of each stratum to within one sample.

    `strata` has a value for every sample of the source. With `spare`, none is taken whole.
    """
    order = indices.copy()
    shuffle(order, seed, "split")
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    # Even steps through the strata laid end to end give each its share, and the total its own.
    ratio = Fraction(share).limit_denominator(1 << 20)
    due = (np.arange(len(order) + 1) * ratio.numerator + ratio.denominator // 2) // ratio.denominator
    taken = due[1:] > due[:-1]
    if spare and strata is not None and len(order):
        values = strata[order]
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        taken[starts[np.logical_and.reduceat(taken, starts)]] = False
    return order[taken]
