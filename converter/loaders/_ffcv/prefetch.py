"""One pass of a loader: a thread makes the batches in turn, a few ahead of the caller."""

from __future__ import annotations

import atexit
import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import torch
from ffcv.pipeline.compiler import Compiler

from converter.loaders._ffcv.streams import SideStream

_passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


def prefetched(
    make: Callable[[int], Any], count: int, ahead: int, workers: int, device: torch.device, memory: Any
) -> Iterator[Any]:
    """An error in `make` raises in the caller. The thread ends with the pass, or once that is dropped."""

    def run() -> Generator[Any, None, None]:
        stream = SideStream(device)
        thread = ThreadPoolExecutor(1, "converter-loader", Compiler.set_num_threads, (workers,))
        submitted = (thread.submit(stream.run, make, number) for number in range(count))
        with memory:
            try:
                waiting = deque(islice(submitted, ahead))
                yield None
                while waiting:
                    waiting.extend(islice(submitted, 1))
                    yield stream.receive(*waiting.popleft().result())
            finally:
                # FFCV's readers of pages stop after this, as the thread may be waiting for them.
                thread.shutdown(cancel_futures=True)

    batches = run()
    next(batches)  # Loading starts now, and not with the first batch that is asked for.
    _passes.add(batches)
    return batches


@atexit.register
def _end_passes() -> None:
    """Later, Python has taken apart the modules that this needs."""
    for batches in list(_passes):
        with contextlib.suppress(ValueError):  # A daemon thread is waiting in it.
            batches.close()
