"""What the workers of a conversion do.

A worker keeps the bytes that it makes and writes them itself, so only receipts and offsets pass
through the coordinator. An order is sent only once the last is fully answered, so no pipe can deadlock.
"""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

from converter.jobs.chunks import Task, make_chunk
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt
from converter.jobs.store import ChunkOffsets
from converter.readers.python.user_code import can_run_in_process, enter_own_process
from converter.storage import workers
from converter.storage.cores import can_fork, usable_cpus


class WorkOrder(NamedTuple):
    """Chunks for a worker to write, and its next task.

    Each half has its own answer, so that finished writes never wait for a slow or stuck next sample.
    """

    writes: dict[int, ChunkOffsets]
    """Places for chunks that the worker holds, by their start. The answer is None or an OSError."""
    task: Task | None
    """The answer is a `TaskResult`."""


class TaskResult(NamedTuple):
    outcome: Receipt | Exception
    cpu_seconds: float = 0


class ChunkWorker:
    """What the coordinator knows of one worker."""

    def __init__(self, running: workers.Worker) -> None:
        self.running = running
        self.held = 0
        """Chunks that it has made, or is making, and that have no place yet."""
        self.to_write: dict[int, ChunkOffsets] = {}
        """Chunks with a place, for its next order."""
        self.writing: list[int] = []
        self.task: Task | None = None
        """These two are the halves of its order that it has yet to answer."""

    @property
    def busy(self) -> bool:
        return bool(self.writing or self.task)

    def send(self, task: Task | None) -> None:
        order, self.to_write = WorkOrder(self.to_write, task), {}
        self.writing, self.task = list(order.writes), task
        self.held += task is not None
        self.running.watch(0)
        # A dead worker is noticed, and named, when its answer is read.
        with contextlib.suppress(ConnectionError):
            self.running.connection.send(order)


def _serve(plan: Plan, is_forked: bool, connection: Connection, watch: workers.Watch) -> None:
    if is_forked:
        keep_freed_memory()
        if plan.runs_user_code:
            enter_own_process()
    held: dict[int, list[bytes]] = {}

    failed: set[int] = set()

    def make(task: Task) -> Receipt:
        failed.add(task.start)
        receipt, held[task.start] = make_chunk(plan, task, watch)
        failed.remove(task.start)
        # No chunk behind a failed one is kept, and fixing the file that was at fault must discard nothing.
        if plan.mapper and all(task.start < start for start in failed):
            plan.mapper.log_opened_files()
        return receipt

    while True:
        writes, task = connection.recv()
        if writes:
            connection.send(failure := _write(writes, held))
            if failure:
                continue
        if task:
            started = time.thread_time()
            connection.send(TaskResult(workers.outcome_of(partial(make, task)), time.thread_time() - started))


def _write(writes: dict[int, ChunkOffsets], held: dict[int, list[bytes]]) -> OSError | None:
    try:
        for start, placement in writes.items():
            placement.write(held.pop(start))
    except OSError as error:
        return error
    return None


@contextlib.contextmanager
def started_workers(plan: Plan, count: int) -> Iterator[list[ChunkWorker]]:
    fork = plan.forkable and (can_run_in_process() if plan.runs_user_code else can_fork())
    serves = [partial(_serve, plan, fork)] * workers.within_open_files(count, fork)
    with workers.started(serves, fork) as running:
        yield list(map(ChunkWorker, running))


def worker_count(plan: Plan) -> int:
    return plan.options.workers or plan.step.workers or usable_cpus()


def keep_freed_memory() -> None:
    """Stop glibc from handing each chunk's memory back, only to fault it in again for the next."""
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 64 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
