"""Aspect buckets: each image goes with others of like proportions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import UsageError
from converter.loaders._arguments import checked_size
from converter.process.images.geometry import Size
from converter.schema.batches import Indices


def checked_buckets(sizes: Any) -> list[Size]:
    if isinstance(sizes, str) or not isinstance(sizes, (Sequence, np.ndarray)) or not len(sizes):
        raise UsageError(f"buckets cannot be {sizes!r}: give a list of (height, width).")
    return [checked_size(size) for size in np.asarray(sizes, object).tolist()]


class Buckets:
    def __init__(self, sizes: list[Size], images: Indices) -> None:
        """`images` has the height and width at each place of the loader's `indices`."""
        self.sizes = sizes
        # Far fewer sizes than images, as a rule.
        self._stored, of_place = np.unique(images, axis=0, return_inverse=True)
        self._of_place = of_place.reshape(-1)

    def identity(self) -> list[Indices]:
        return [np.array(self.sizes), self._stored.ravel(), self._of_place]

    def nearest(self, places: Indices, least: int) -> Indices:
        """A bucket that would have fewer than `least` images, so none for some rank, gives them up."""
        kinds, usable = self._of_place[places], list(range(len(self.sizes)))
        while True:
            chosen = self._nearest_of(usable)[kinds]
            counts = np.bincount(chosen, minlength=len(self.sizes))
            usable = sorted(np.flatnonzero(counts).tolist(), key=counts.__getitem__)
            if len(usable) < 2 or counts[usable[0]] >= least:
                return chosen
            usable = sorted(usable[1:])

    def _nearest_of(self, usable: list[int]) -> Indices:
        nearest, best = np.zeros(len(self._stored), np.int64), np.full(len(self._stored), np.inf)
        for number in usable:
            heights, widths = np.log(self._stored / self.sizes[number]).T
            # Of two buckets with the same proportions, the one nearer in area wins.
            distance = np.abs(heights - widths) + 1e-9 * np.abs(heights + widths)
            nearest, best = np.where(distance < best, number, nearest), np.minimum(distance, best)
        return nearest
