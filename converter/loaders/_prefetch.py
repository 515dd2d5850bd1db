"""One pass of a loader: a thread finishes the batches in turn, a few ahead of the caller."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import torch

from converter.loaders._streams import SideStream


def prefetched(
    jobs: Iterator[Callable[[], Any]], ahead: int, device: torch.device, interrupt: Callable[[], None]
) -> Generator[Any, None, None]:
    """The result of each job. Its error raises in the caller. The thread ends when this is closed."""
    stream, thread = SideStream(device), ThreadPoolExecutor(1, "converter-loader")
    submitted = (thread.submit(stream.run, job) for job in jobs)
    try:
        waiting = deque(islice(submitted, ahead))
        while waiting:
            waiting.extend(islice(submitted, 1))
            yield stream.receive(*waiting.popleft().result())
    finally:
        interrupt()
        thread.shutdown(cancel_futures=True)
