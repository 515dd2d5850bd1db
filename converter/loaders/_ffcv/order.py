"""The orders that FFCV lacks: aspect buckets, and a quasi-random one for ranks, shards and resuming."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.errors import UsageError
from converter.loaders._arguments import checked_size
from converter.loaders._ffcv.files import Files, sizes_in
from converter.process.images.geometry import Size
from converter.schema.batches import Indices


class Rank(NamedTuple):
    number: int = 0
    ranks: int = 1

    def share(self, order: Indices) -> Indices:
        """This rank's run of an order. As in DistributedSampler, the first samples make the runs equal."""
        length = math.ceil(len(order) / self.ranks)
        return np.resize(order, length * self.ranks)[self.number * length : (self.number + 1) * length]


def quasi_random(
    indices: Indices, pages: Indices, pages_at_once: int, random: np.random.Generator
) -> Indices:
    """Pages are dealt into groups, and each group is shuffled whole, so one is in memory at a time."""
    used, page_of_sample = np.unique(pages[indices], return_inverse=True)
    groups = math.ceil(len(used) / pages_at_once)
    group_of_page = random.permutation(len(used)) % max(groups, 1)
    return indices[np.lexsort((random.random(len(indices)), group_of_page[page_of_sample]))]


class Buckets:
    """Sorts samples by the proportions of their first image, which the file's table states."""

    def __init__(self, sizes: Any, files: Files, image: str | None) -> None:
        if isinstance(sizes, str) or not isinstance(sizes, (Sequence, np.ndarray)) or not len(sizes):
            raise UsageError(f"buckets cannot be {sizes!r}: give a list of (height, width).")
        if image is None:
            raise UsageError(f"buckets needs an image, and the fields are {files.schema}.")
        self.sizes = [checked_size(size) for size in np.asarray(sizes, object).tolist()]
        # Far fewer sizes than images, as a rule.
        stored, size_of_sample = np.unique(sizes_in(files.cells(image)), axis=0, return_inverse=True)
        nearest = np.zeros(len(stored), np.int64)
        best = np.full(len(stored), np.inf)
        for number, size in enumerate(self.sizes):
            heights, widths = np.log(stored / size).T
            # Of two buckets with the same proportions, the one nearer in area wins.
            distance = np.abs(heights - widths) + 1e-9 * np.abs(heights + widths)
            nearest, best = np.where(distance < best, number, nearest), np.minimum(distance, best)
        self._of_sample = nearest[size_of_sample.reshape(-1)]

    def size_of(self, batch: Indices) -> Size:
        return self.sizes[int(self._of_sample[batch[0]])]

    def batches(self, order: Indices, batch_size: int, drop_last: bool, rank: Rank) -> list[Indices]:
        """At each step all ranks take from the same bucket, so they have equal work and equal steps."""
        step_size, steps = batch_size * rank.ranks, []
        buckets = self._of_sample[order]
        for bucket in range(len(self.sizes)):
            places = np.flatnonzero(buckets == bucket)
            end = len(places) - len(places) % step_size if drop_last else len(places)
            steps += [places[start : start + step_size] for start in range(0, end, step_size)]
        return [rank.share(order[places]) for places in sorted(steps, key=lambda places: places[0])]
