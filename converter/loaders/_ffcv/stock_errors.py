"""Errors in a stock Loader's thread, for whose next batch the caller would otherwise wait for ever."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from queue import Full
from typing import Any

from ffcv.loader.epoch_iterator import EpochIterator


def hand_errors_to_the_caller() -> None:
    if not isinstance(threading.excepthook, _Hook):
        threading.excepthook = _Hook()


class _Hook:
    def __init__(self) -> None:
        self._earlier = threading.excepthook

    def __call__(self, failure: threading.ExceptHookArgs) -> None:
        thread: Any = failure.thread
        if not isinstance(thread, EpochIterator) or failure.exc_value is None:
            self._earlier(failure)
            return
        while not thread.terminate_event.is_set():
            with contextlib.suppress(Full):
                thread.output_queue.put(_Failure(failure.exc_value), timeout=0.1)
                return


class _Failure:
    """Stands in the queue for a batch, and raises in the thread that unpacks it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __iter__(self) -> Iterator[Any]:
        raise self.error
