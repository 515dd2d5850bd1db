"""A pool that calls one function: forked processes where that is safe, and threads elsewhere."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from converter.errors import ConverterError
from converter.storage.cores import can_fork

Result = TypeVar("Result")

_PR_SET_PDEATHSIG = 1
_function: Callable[..., Any]
"""In a forked worker, what its pool calls. It is inherited, so it need not pickle."""


@contextlib.contextmanager
def pool_for(
    function: Callable[..., Result], workers: int, may_fork: bool
) -> Iterator[Callable[..., Future[Result]]]:
    """Gives a way to submit arguments. With `may_fork` they and the results must pickle."""
    pool: Executor
    # multiprocessing forbids its daemons to have children.
    if may_fork and can_fork() and not multiprocessing.current_process().daemon:
        context = multiprocessing.get_context("fork")
        pool, function = ProcessPoolExecutor(workers, context, _start_worker, (function, os.getpid())), _call
    else:
        pool = ThreadPoolExecutor(workers)
    try:
        yield partial(pool.submit, function)
    except BrokenExecutor as error:
        raise ConverterError(
            "A worker died: it ran out of memory, or a decoder crashed. Give fewer --workers."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[..., Any], parent: int) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Otherwise the workers of a killed process wait for their next task for ever.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # No signal comes for a parent that died before it was asked for.
    if os.getppid() != parent:
        os._exit(1)
    # A collection would touch, and so copy, every object shared with the parent.
    gc.freeze()


def _call(*arguments: Any) -> Any:
    return _function(*arguments)
