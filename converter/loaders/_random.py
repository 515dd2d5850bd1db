"""Random numbers that depend on the seed, the epoch and the sample alone, not on workers or batches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from converter.schema.batches import Indices

# Each choice has its own numbers. Changing these would change what a seed gives.
FLIP_DRAW, BLANK_DRAW, CAPTION_DRAW = 0, 1, 42
CROP_DRAWS = np.arange(2, 42).reshape(10, 4)
"""Area, ratio, top and left for each of ten attempts."""
DRAWS_PER_VIEW = 64


class Draws(NamedTuple):
    """What decides the random choices for each sample of a batch."""

    indices: Indices
    epochs: Indices
    variants: NDArray[np.uint64]
    """Not 0 for a sample that needs other choices than those of its epoch, as when it is repeated."""

    @classmethod
    def of(cls, indices: ArrayLike, epoch: int, repeats: Indices | None = None) -> Draws:
        """`repeats` tells how often each index has been drawn before in this epoch."""
        numbers = np.asarray(indices, np.int64)
        repeats = np.zeros_like(numbers) if repeats is None else repeats
        return cls(numbers, epoch + repeats, np.where(repeats > 0, mixed(repeats), np.uint64(0)))

    def uniform(self, seed: int, choices: ArrayLike) -> NDArray[np.float64]:
        """Numbers in [0, 1), with an axis for the samples and then those of `choices`."""
        shape = (-1, *[1] * np.ndim(choices))
        epochs = self.epochs.astype(np.uint64) + self.variants
        bits = mixed(seed, epochs.reshape(shape), self.indices.reshape(shape), choices)
        return (bits >> np.uint64(11)) / 2.0**53


def mixed(*parts: ArrayLike) -> NDArray[np.uint64]:
    """A hash of whole numbers, by SplitMix64. The parts are broadcast."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def earlier_equals(numbers: Indices) -> Indices:
    """For each number, how often it occurs before its own place."""
    order = np.argsort(numbers, kind="stable")
    ordered, counts = numbers[order], np.empty(len(numbers), np.int64)
    counts[order] = np.arange(len(numbers)) - np.searchsorted(ordered, ordered)
    return counts
