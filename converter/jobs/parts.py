"""Converting spans of a plan's positions, on all cores and into stores."""

from __future__ import annotations

import heapq
import math
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from converter.errors import ConverterError, DataError
from converter.jobs.chunks import INPUT_BUDGET, Task
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt
from converter.jobs.store import ChunkOffsets, Store
from converter.jobs.workers import ChunkWorker, TaskResult, started_workers, worker_count
from converter.readers.python.user_code import crash
from converter.schema.batches import Batch, Indices
from converter.storage.workers import WorkerError

_CHUNK_SECONDS = 0.1
_CHUNKS_A_SECOND = 200
"""From all workers together. With many, chunks grow, so that the coordinator stays mostly idle."""
_WORK_PER_OVERHEAD = 8
_MOST_SAMPLES = 16_384
_MOST_HELD = 4
"""Chunks that a worker may keep while an earlier, slower one is awaited."""


class Span(NamedTuple):
    """Consecutive positions of a plan."""

    start: int
    stop: int


class Sink(Protocol):
    """What takes chunks, in the plan's order: a store, or one for each shard."""

    def can_place(self, receipt: Receipt) -> bool:
        """If not, `place` waits, and may be called only once all that was placed is committed."""

    def place(self, receipt: Receipt) -> ChunkOffsets: ...

    def commit(self, receipt: Receipt, offsets: Indices) -> None: ...


def run_part(plan: Plan, store: Store, stop: int | None, progress: Callable[[int], None]) -> None:
    """Fill `store` from where it stands up to `stop`, or to the end of a one-pass source."""
    run_spans(plan, store, None if stop is None else [Span(store.tally.position, stop)], progress)


def run_spans(plan: Plan, sink: Sink, spans: Sequence[Span] | None, progress: Callable[[int], None]) -> None:
    """No chunk crosses the end of a span. `progress` gets the position up to which all is committed."""
    count = worker_count(plan)
    if spans is not None:
        count = min(count, sum(span.stop - span.start for span in spans))
    if count > 0:
        # In this order, since a source that reads ahead starts a thread, and workers are forked.
        ahead = nullcontext(lambda: True) if spans is None else plan.source.reading_ahead(spans)
        with started_workers(plan, count) as workers, ahead as is_ready:
            _Coordinator(plan, sink, workers, spans, is_ready).run(progress)


class _TaskSizes:
    """How many samples the next task gets. CPU time is the measure, since waiting is best done in bulk."""

    def __init__(self, workers: int) -> None:
        self.samples = 1
        self._seconds = max(_CHUNK_SECONDS, workers / _CHUNKS_A_SECOND)
        self._seconds_for_one = math.inf

    def learn(self, done: int, cpu_seconds: float, ended_early: bool) -> None:
        # A chunk of a table with thousands of columns takes long however few rows it has. That part
        # shows in how little a second row adds, and must not keep the chunks small.
        if done == 1:
            self._seconds_for_one = min(self._seconds_for_one, cpu_seconds)
            fitting = max(2, int(self._seconds / max(cpu_seconds, 1e-6)))
        else:
            for_one = min(self._seconds_for_one, cpu_seconds)
            fixed = max(0.0, for_one - (cpu_seconds - for_one) / (done - 1))
            fitting = int(done * max(self._seconds, _WORK_PER_OVERHEAD * fixed) / max(cpu_seconds, 1e-6))
        if ended_early:
            fitting = min(fitting, done)
        self.samples = max(1, min(fitting, 8 * self.samples, _MOST_SAMPLES))


class _Coordinator:
    """Hands out tasks, and places and commits their chunks in the plan's order."""

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        workers: list[ChunkWorker],
        spans: Sequence[Span] | None,
        is_ready: Callable[[], bool],
    ) -> None:
        self._plan, self._sink, self._workers = plan, sink, workers
        self._sizes = _TaskSizes(len(workers))
        self._new_tasks = self._streamed() if spans is None else self._tasks_of(spans, is_ready)
        self._start_after = {one.stop: other.start for one, other in pairwise(spans or ())}
        self._waiting: list[Task] = []
        self._committed = self._next_to_place = spans[0].start if spans else 0
        self._made: dict[int, tuple[ChunkWorker, Receipt | Exception]] = {}
        self._placed: deque[tuple[Receipt, Indices]] = deque()
        self._written: set[int] = set()

    def run(self, progress: Callable[[int], None]) -> None:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.running.connection, selectors.EVENT_READ, worker)
            while self._dispatch():
                for ready, _ in selector.select(timeout=0.5):
                    self._receive(ready.data)
                self._commit()
                self._place()
                progress(self._committed)

    def _tasks_of(self, spans: Sequence[Span], is_ready: Callable[[], bool]) -> Iterator[Task | None]:
        source = self._plan.source
        fixed = self._plan.rows_per_task
        left = sum(span.stop - span.start for span in spans)
        for start, stop in spans:
            while start < stop:
                # What the workers have in hand is saved before a slow source is waited for.
                while not is_ready() and any(worker.busy or worker.to_write for worker in self._workers):
                    yield None
                if fixed:
                    indices = np.arange(start, min(stop, start - start % fixed + fixed), dtype=np.int64)
                else:
                    count = min(self._sizes.samples, math.ceil(left / len(self._workers)), stop - start)
                    indices = np.arange(start, start + count, dtype=np.int64)
                    indices = indices[: source.count_within(indices, INPUT_BUDGET)]
                yield Task(start, start + len(indices), None if source.shareable else self._read(indices))
                start += len(indices)
                left -= len(indices)

    def _read(self, indices: Indices) -> Batch:
        started = time.perf_counter()
        batch = self._plan.source.read(indices, self._plan.source.schema.names)
        self._plan.reading_seconds.append(time.perf_counter() - started)
        return batch

    def _streamed(self) -> Iterator[Task]:
        start = 0
        for batch in self._plan.source.stream(self._plan.source.schema.names):
            if len(batch):
                yield Task(start, start + len(batch), batch)
                start += len(batch)

    def _dispatch(self) -> bool:
        """Give each idle worker what it can do, and tell whether any is busy."""
        for worker in self._workers:
            if not worker.busy:
                task = self._next_task(has_room=worker.held < _MOST_HELD)
                if task or worker.to_write:
                    worker.send(task)
        return any(worker.busy for worker in self._workers)

    def _next_task(self, has_room: bool) -> Task | None:
        # The task that all others wait for goes even to a worker that is full.
        if self._waiting and (has_room or self._waiting[0].start == self._next_to_place):
            return heapq.heappop(self._waiting)
        return next(self._new_tasks, None) if has_room else None

    def _receive(self, worker: ChunkWorker) -> None:
        try:
            answer = worker.running.connection.recv()
        except (EOFError, OSError):
            raise self._death(worker) from None
        if isinstance(answer, TaskResult):
            self._take(worker, answer)
        elif answer is None:
            self._written.update(worker.writing)
            worker.writing = []
        else:
            raise answer

    def _death(self, worker: ChunkWorker) -> ConverterError:
        ending = worker.running.stop()
        if self._plan.runs_user_code:
            in_batch = " or a later one of its batch" if self._plan.options.map_batch else ""
            return crash(ending, self._whereabouts(worker) + in_batch)
        if ending.endswith("SIGBUS"):
            return DataError(
                f"A worker {ending}: a file of the source was cut short, or lost its storage, while it "
                "was being read. Check the source, then repeat the command."
            )
        return ConverterError(
            f"A worker {ending} {self._whereabouts(worker)}. If memory ran out, give "
            "fewer --workers; if it happens there again, remove or replace that sample."
        )

    def _take(self, worker: ChunkWorker, made: TaskResult) -> None:
        task, outcome = worker.task, made.outcome
        assert task is not None
        if isinstance(outcome, WorkerError):
            cause = str(outcome).strip().splitlines()[-1]
            failure = DataError(
                f"An unexpected error occurred {self._whereabouts(worker)}: {cause}. "
                "Please report it, with what --debug prints."
            )
            failure.__cause__, outcome = outcome, failure
        elif isinstance(outcome, MemoryError):
            outcome = ConverterError(
                f"Memory ran out {self._whereabouts(worker)}. Give fewer --workers or more memory, "
                "then repeat the command."
            )
        elif isinstance(outcome, Receipt):
            self._sizes.learn(outcome.stop - outcome.start, made.cpu_seconds, outcome.stop < task.stop)
            if outcome.stop < task.stop:
                heapq.heappush(self._waiting, task.rest(outcome.stop))
        self._made[task.start] = worker, outcome
        worker.task = None

    def _place(self) -> None:
        while self._next_to_place in self._made:
            worker, outcome = self._made[self._next_to_place]
            # Errors wait their turn: the one reported is then the first, and all before it is saved.
            if self._placed and (isinstance(outcome, Exception) or not self._sink.can_place(outcome)):
                return
            if isinstance(outcome, Exception):
                raise outcome
            del self._made[outcome.start]
            worker.to_write[outcome.start] = placement = self._sink.place(outcome)
            worker.held -= 1
            self._placed.append((outcome, placement.offsets))
            self._next_to_place = self._start_after.get(outcome.stop, outcome.stop)

    def _commit(self) -> None:
        while self._placed and self._placed[0][0].start in self._written:
            receipt, offsets = self._placed.popleft()
            self._written.remove(receipt.start)
            self._sink.commit(receipt, offsets)
            self._committed = receipt.stop

    def _whereabouts(self, worker: ChunkWorker) -> str:
        """The first sample that a worker was writing, or else the one that it had in hand."""
        if worker.writing:
            position = min(worker.writing)
        elif worker.task is None:
            return f"after sample {self._committed}"
        elif worker.task.batch:
            return f"at sample {worker.task.batch.keys[worker.running.row]!r}"
        else:
            position = worker.task.start + worker.running.row
        if not self._plan.source.shareable:
            return f"at sample {position}"
        return f"at sample {self._plan.source.read(np.array([position]), []).keys[0]!r}"
