"""The one way to start workers: forked processes where that is safe, and threads elsewhere.

A fork inherits its work, which therefore need not pickle, and a crash still tells the row that was in hand.
Neither holds for the pools of `concurrent.futures`.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from converter.errors import ConverterError
from converter.storage.cores import deferred_interrupts, open_file_share

Result = TypeVar("Result")
Watch = Callable[[int], None]
"""Hears which row is in hand."""
Serve = Callable[[Connection, Watch], None]
"""All that a worker does. It ends when the other end of its pipe is closed."""

WORKER_THREAD = "converter worker"
_PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    """An unexpected error in a worker, as the text of its traceback: the error itself may not pickle."""


def outcome_of(call: Callable[[], Result]) -> Result | Exception:
    """What it returns or raises, in a form that passes through a pipe."""
    try:
        return call()
    except ConverterError as error:
        return error
    except MemoryError:
        return MemoryError()
    except Exception:
        return WorkerError(traceback.format_exc())


class Worker:
    """A forked process or a thread, with its pipe."""

    def __init__(self, serve: Serve, siblings: Sequence[Worker], fork: bool) -> None:
        self.connection, theirs = Pipe()
        # Shared memory still tells the row after a fork has died.
        self._row = memoryview(mmap.mmap(-1, 8)).cast("q")
        self._pid, self._thread, parent = 0, None, os.getpid()
        if not fork:
            self._thread = threading.Thread(
                target=self._run, args=(serve, theirs), name=WORKER_THREAD, daemon=True
            )
            self._thread.start()
        elif pid := os.fork():
            self._pid = pid
            theirs.close()
        else:
            try:
                _set_up_fork(parent, [*siblings, self])
                self._run(serve, theirs)
            finally:
                os._exit(1)

    @property
    def row(self) -> int:
        """The one that it took up last."""
        return self._row[0]

    def watch(self, row: int) -> None:
        self._row[0] = row

    def _run(self, serve: Serve, connection: Connection) -> None:
        with connection, contextlib.suppress(EOFError, ConnectionError):
            serve(connection, self.watch)

    def stop(self, kill: bool = True) -> str:
        """End it, and say how it ended. Unless killed, it ends when it next uses its pipe."""
        self.connection.close()
        if self._thread:
            self._thread.join()
        if not self._pid:
            return "ended"
        try:
            if kill:
                os.kill(self._pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except (ProcessLookupError, ChildProcessError):
            code = None
        self._pid = 0
        if code is None:
            return "ended"
        return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def _set_up_fork(parent: int, team: Iterable[Worker]) -> None:
    # Ctrl-C is left to the parent, which ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # A worker that outlived its command would keep DEST locked.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
    for worker in team:
        worker.connection.close()
    # A collection would touch, and so copy, every object shared with the parent.
    gc.freeze()


@contextlib.contextmanager
def started(serves: Iterable[Serve], fork: bool) -> Iterator[list[Worker]]:
    """A worker for each. They end with the block."""
    flush_printing()
    workers: list[Worker] = []
    try:
        for serve in serves:
            with deferred_interrupts():
                workers.append(Worker(serve, workers, fork))
        yield workers
    finally:
        for worker in workers:
            worker.stop()


def within_open_files(count: int, fork: bool) -> int:
    """A process keeps one end of each pipe here, and a thread both."""
    return min(count, open_file_share() // (1 if fork else 2))


def flush_printing() -> None:
    """Before a fork, which would print it again; and in a worker, which is ended without notice."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()


def in_order(
    function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], count: int, fork: bool
) -> Iterator[Result]:
    """Like `starmap`, on workers that run only a few calls ahead. Arguments and results must pickle."""

    def serve(connection: Connection, _: Watch) -> None:
        while True:
            connection.send(outcome_of(partial(function, *connection.recv())))

    numbered, awaited = enumerate(calls), 0
    busy: dict[Any, tuple[Worker, int]] = {}
    done: dict[int, Result | Exception] = {}
    with started([serve] * within_open_files(count, fork), fork) as workers:
        idle = list(workers)
        while True:
            while idle and len(done) <= len(workers) and (call := next(numbered, None)):
                worker = idle.pop()
                busy[worker.connection] = worker, call[0]
                with contextlib.suppress(ConnectionError):
                    worker.connection.send(call[1])
            if awaited in done:
                if isinstance(outcome := done.pop(awaited), Exception):
                    raise outcome
                awaited += 1
                yield outcome
            elif busy:
                for worker, number in map(busy.pop, wait(list(busy))):
                    done[number] = _received(worker)
                    idle.append(worker)
            else:
                return


def _received(worker: Worker) -> Any:
    try:
        return worker.connection.recv()
    except (EOFError, OSError):
        raise ConverterError(
            f"A worker died: it {worker.stop()}. If memory ran out, give fewer --workers."
        ) from None
