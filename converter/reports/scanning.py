"""Going through a whole source with several workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, starmap
from typing import TypeVar

import numpy as np

from converter.jobs.chunks import INPUT_BUDGET
from converter.readers.base import Source
from converter.schema.batches import Batch, Indices
from converter.storage.cores import can_fork
from converter.storage.workers import in_order

Result = TypeVar("Result")


def scan(
    source: Source, columns: Sequence[str], work: Callable[[Indices, Batch], Result], workers: int, most: int
) -> Iterator[Result]:
    """`work` for each run of up to `most` samples, in order, with only a few runs in memory.

    `work` may run in another process, so its result must pickle and is all that it can hand back. With one
    worker, all is done by the calling thread.
    """

    def read_and_work(indices: Indices, batch: Batch | None) -> Result:
        return work(indices, batch or source.read(indices, columns))

    runs = _runs(source, columns, most)
    may_fork = source.length is not None and source.shareable
    if may_fork:
        first = list(islice(runs, workers))
        runs, workers = chain(first, runs), len(first)
    if workers <= 1:
        yield from starmap(read_and_work, runs)
        return
    yield from in_order(read_and_work, runs, workers, may_fork and can_fork())


def _runs(source: Source, columns: Sequence[str], most: int) -> Iterator[tuple[Indices, Batch | None]]:
    """With their samples, if only this thread may read them."""
    start = 0
    if source.length is None or not source.shareable:
        for batch in filter(len, source.stream(columns)):
            yield np.arange(start, start + len(batch), dtype=np.int64), batch
            start += len(batch)
        return
    while start < source.length:
        indices = np.arange(start, min(start + most, source.length), dtype=np.int64)
        indices = indices[: source.count_within(indices, INPUT_BUDGET)]
        yield indices, None
        start += len(indices)
