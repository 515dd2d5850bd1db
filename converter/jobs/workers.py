"""Workers: forked processes where that is safe, and threads elsewhere.

A worker keeps the bytes that it makes and writes them itself, so only receipts and offsets pass
through the coordinator. An order is sent only once the last is fully answered, so no pipe can deadlock.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from converter.errors import ConverterError
from converter.jobs.chunks import Task, make_chunk
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt
from converter.jobs.store import Placement
from converter.readers.python.user_code import WORKER_THREAD, can_run_apart, enter_own_process, flush_printing
from converter.storage.cores import (
    Fork,
    RowInHand,
    can_fork,
    deferred_interrupts,
    open_file_share,
    usable_cpus,
)


class Order(NamedTuple):
    """Each half has its own answer, so that finished writes never wait for a slow or stuck next sample."""

    writes: dict[int, Placement]
    """Places for chunks that the worker holds, by their start. The answer is None or an OSError."""
    task: Task | None
    """The answer is a `Made`."""


class Made(NamedTuple):
    outcome: Receipt | Exception
    cpu_seconds: float = 0


class Worker:
    def __init__(self, plan: Plan, siblings: list[Worker], fork: bool) -> None:
        self.connection, theirs = Pipe()
        self.held = 0
        """Chunks that it has made, or is making, and that have no place yet."""
        self.to_write: dict[int, Placement] = {}
        """Chunks with a place, for its next order."""
        self.writing: list[int] = []
        self.task: Task | None = None
        """These two are the halves of its order that it has yet to answer."""
        self._row = RowInHand()
        self._process: Fork | None = None
        self._thread: threading.Thread | None = None
        if fork:
            self._process = Fork(lambda: self._serve_in_fork(plan, theirs, siblings))
            theirs.close()
        else:
            self._thread = threading.Thread(
                target=self._serve, args=(plan, theirs), name=WORKER_THREAD, daemon=True
            )
            self._thread.start()

    @property
    def row(self) -> int:
        """The row of its task that it took up last."""
        return self._row.get()

    @property
    def busy(self) -> bool:
        return bool(self.writing or self.task)

    def send(self, task: Task | None) -> None:
        order, self.to_write = Order(self.to_write, task), {}
        self.writing, self.task = list(order.writes), task
        self.held += task is not None
        self._row.set(0)
        # A dead worker is noticed, and named, when its answer is read.
        with contextlib.suppress(ConnectionError):
            self.connection.send(order)

    def stop(self) -> str:
        """End it, and say how it ended."""
        self.connection.close()
        if self._thread:
            self._thread.join()
        return self._process.end() if self._process else "ended"

    def _serve_in_fork(self, plan: Plan, connection: Connection, siblings: list[Worker]) -> None:
        # With these closed, the worker sees the pipe end when the coordinator is killed.
        for worker in (*siblings, self):
            worker.connection.close()
        keep_freed_memory()
        if plan.runs_user_code:
            enter_own_process()
        # A collection would touch, and so copy, every object shared with the coordinator.
        gc.freeze()
        self._serve(plan, connection)

    def _serve(self, plan: Plan, connection: Connection) -> None:
        held: dict[int, list[bytes]] = {}
        with connection, contextlib.suppress(EOFError, ConnectionError):
            while True:
                writes, task = connection.recv()
                if writes:
                    connection.send(failure := _write(writes, held))
                    if failure:
                        continue
                if task:
                    connection.send(self._make(plan, task, held))

    def _make(self, plan: Plan, task: Task, held: dict[int, list[bytes]]) -> Made:
        started = time.thread_time()
        try:
            receipt, held[task.start] = make_chunk(plan, task, self._watch)
            if plan.mapper:
                plan.mapper.log_opened_files()
        except ConverterError as error:
            return Made(error)
        except MemoryError:
            return Made(MemoryError())
        except Exception:
            return Made(WorkerError(traceback.format_exc()))
        return Made(receipt, time.thread_time() - started)

    def _watch(self, row: int) -> None:
        self._row.set(row)


def _write(writes: dict[int, Placement], held: dict[int, list[bytes]]) -> OSError | None:
    try:
        for start, placement in writes.items():
            placement.write(held.pop(start))
    except OSError as error:
        return error
    return None


class WorkerError(Exception):
    """An unforeseen error in a worker, as the text of its traceback: the error itself may not pickle."""


@contextlib.contextmanager
def started_workers(plan: Plan, count: int) -> Iterator[list[Worker]]:
    fork = plan.forkable and (can_run_apart() if plan.runs_user_code else can_fork())
    flush_printing()
    workers: list[Worker] = []
    try:
        # A process keeps one end of each pipe here, and a thread both.
        for _ in range(min(count, open_file_share() // (1 if fork else 2))):
            with deferred_interrupts():
                workers.append(Worker(plan, workers, fork))
        yield workers
    finally:
        for worker in workers:
            worker.stop()


def worker_count(plan: Plan) -> int:
    return plan.options.workers or plan.step.workers or usable_cpus()


def keep_freed_memory() -> None:
    """Stop glibc from handing each chunk's memory back, only to fault it in again for the next."""
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 64 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
