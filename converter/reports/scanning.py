"""Going through a whole source on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import TypeVar

import numpy as np

from converter.jobs.chunks import INPUT_BUDGET
from converter.readers import Source
from converter.records import Batch, Indices

Result = TypeVar("Result")


def scan(
    source: Source, columns: Sequence[str], work: Callable[[Indices, Batch], Result], threads: int, most: int
) -> Iterator[Result]:
    """`work` for each run of up to `most` samples, in order, with only a few runs in memory.

    Reading, hashing and decoding release the interpreter lock, so threads are enough. With one, all is done
    by the calling thread.
    """

    def read_and_work(indices: Indices, batch: Batch | None) -> Result:
        return work(indices, batch or source.read(indices, columns))

    if threads == 1:
        yield from starmap(read_and_work, _runs(source, columns, most))
        return
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for run in _runs(source, columns, most):
            pending.append(pool.submit(read_and_work, *run))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
        indices = indices[: source.fitting(indices, INPUT_BUDGET)]
        yield indices, None
        start += len(indices)
