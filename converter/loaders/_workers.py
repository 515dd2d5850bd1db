"""The processes that prepare the batches of `torch.loader`.

A DataLoader would do, but its workers cannot tell when they have read a shard, serve one pass at a time, and
turn an error into text.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context, get_start_method
from multiprocessing.util import Finalize
from typing import Any

import torch

from converter.errors import ConverterError
from converter.loaders._shared_batches import Outbox

_work: Callable[..., list[Any]]


def start_method() -> str | None:
    """None where threads take their place: a spawned process would run an unguarded script again."""
    return get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else None)


class Workers:
    """They live as long as this does."""

    def __init__(self, count: int, work: Callable[..., list[Any]]) -> None:
        """`work` takes the arguments of `run`, and then the function that gives memory for its tensors."""
        self.count, self.is_broken, self.owner = count, False, os.getpid()
        self._pool = ProcessPoolExecutor(
            count, get_context(start_method()), initializer=_begin, initargs=(work,)
        )
        # Unlike atexit, this also runs in a rank that multiprocessing started, before that joins children.
        Finalize(self, self._pool.shutdown, kwargs={"wait": False, "cancel_futures": True}, exitpriority=20)
        # This forks them, before the pass has any thread.
        self._pool.submit(int)

    def run(self, *arguments: Any) -> list[Any]:
        try:
            return self._pool.submit(_run, *arguments).result()
        except BrokenProcessPool as error:
            self.is_broken = True
            raise ConverterError(
                "A worker of the loader has died. If memory ran out, give fewer num_workers or a smaller "
                "batch_size. With num_workers=0 the cause shows in this process."
            ) from error


def _begin(work: Callable[..., list[Any]]) -> None:
    global _work
    _work = work
    # Collecting what was inherited would copy its pages, and could run the parent's clean-ups.
    gc.freeze()
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run(*arguments: Any) -> list[Any]:
    outbox = Outbox()
    return list(map(outbox.sendable, _work(*arguments, outbox.empty)))
