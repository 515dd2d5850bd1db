"""Random numbers that depend on the seed, the epoch and the sample alone, not on workers or batches."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from converter.schema.batches import Indices

# Each choice has its own numbered draws. Changing these would change what a seed gives.
FLIP_DRAW, BLANK_DRAW, CAPTION_DRAW = 0, 1, 42
CROP_DRAWS = np.arange(2, 42).reshape(10, 4)
"""Area, ratio, top and left for each of ten attempts."""
DRAWS_PER_VIEW = 64


def uniform(seed: int, epoch: int, indices: Indices, draws: ArrayLike) -> NDArray[np.float64]:
    """Numbers in [0, 1) by SplitMix64, with an axis for the samples and then those of `draws`."""
    samples = indices.reshape(-1, *[1] * np.ndim(draws))
    state = np.zeros(1, np.uint64)
    for part in (seed, epoch, samples, draws):
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2.0**53
