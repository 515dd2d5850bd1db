"""Running a part, a range of a plan's positions, on all cores and into a store."""

from __future__ import annotations

import heapq
import math
import selectors
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from converter.errors import ConverterError, DataError
from converter.jobs.chunks import INPUT_BUDGET, Task
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt, Tally
from converter.jobs.store import Store
from converter.jobs.workers import Made, Worker, WorkerError, started_workers, worker_count
from converter.records import Indices

_CHUNK_SECONDS = 0.1
_CHUNKS_A_SECOND = 200
"""From all workers together. With many, chunks grow, so that the coordinator stays mostly idle."""
_MOST_SAMPLES = 16_384
_MOST_HELD = 4
"""Chunks that a worker may keep while an earlier, slower one is awaited."""


def run_part(plan: Plan, store: Store, stop: int | None, progress: Callable[[Tally], None]) -> None:
    """Fill `store` from where it stands up to `stop`, or to the end of a one-pass source."""
    count = worker_count(plan)
    if stop is not None:
        count = min(count, stop - store.tally.position)
    if count > 0:
        with started_workers(plan, store, count) as workers:
            _Coordinator(plan, store, workers, stop).run(progress)


class _Coordinator:
    """Hands out tasks, and places and commits their chunks in the plan's order."""

    def __init__(self, plan: Plan, store: Store, workers: list[Worker], stop: int | None) -> None:
        self._plan, self._store, self._workers = plan, store, workers
        self._samples_per_task = 1
        self._chunk_seconds = max(_CHUNK_SECONDS, len(workers) / _CHUNKS_A_SECOND)
        self._new_tasks = self._streamed() if stop is None else self._ranges(store.tally.position, stop)
        self._waiting: list[Task] = []
        self._next_to_place = store.tally.position
        self._made: dict[int, tuple[Worker, Receipt | Exception]] = {}
        self._placed: deque[tuple[Receipt, Indices]] = deque()
        self._written: set[int] = set()

    def run(self, progress: Callable[[Tally], None]) -> None:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.connection, selectors.EVENT_READ, worker)
            while self._dispatch():
                for ready, _ in selector.select(timeout=0.5):
                    self._receive(ready.data)
                self._commit()
                self._place()
                progress(self._store.tally)

    def _ranges(self, start: int, stop: int) -> Iterator[Task]:
        source = self._plan.source
        fixed = self._plan.step.rows_per_task
        while start < stop:
            if fixed:
                indices = np.arange(start, min(stop, start - start % fixed + fixed), dtype=np.int64)
            else:
                count = min(self._samples_per_task, math.ceil((stop - start) / len(self._workers)))
                indices = np.arange(start, start + count, dtype=np.int64)
                indices = indices[: source.count_within(indices, INPUT_BUDGET)]
            batch = None if source.shareable else source.read(indices, source.schema.names)
            yield Task(start, start + len(indices), batch)
            start += len(indices)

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

    def _receive(self, worker: Worker) -> None:
        try:
            answer = worker.connection.recv()
        except (EOFError, OSError):
            raise ConverterError(
                f"A worker {worker.stop()} {self._whereabouts(worker)}. If memory ran out, give "
                "fewer --workers; if it happens there again, remove or replace that sample."
            ) from None
        if isinstance(answer, Made):
            self._take(worker, answer)
        elif answer is None:
            self._written.update(worker.writing)
            worker.writing = []
        else:
            raise answer

    def _take(self, worker: Worker, made: Made) -> None:
        task, outcome = worker.task, made.outcome
        assert task is not None
        if isinstance(outcome, WorkerError):
            cause = str(outcome).strip().splitlines()[-1]
            failure = DataError(
                f"Something unforeseen failed {self._whereabouts(worker)}: {cause}. "
                "Please report it, with what --debug prints."
            )
            failure.__cause__, outcome = outcome, failure
        elif isinstance(outcome, MemoryError):
            outcome = ConverterError(
                f"Memory ran out {self._whereabouts(worker)}. Give fewer --workers or more memory, "
                "then repeat the command."
            )
        elif isinstance(outcome, Receipt):
            self._learn(task, outcome, made.cpu_seconds)
        self._made[task.start] = worker, outcome
        worker.task = None

    def _learn(self, task: Task, receipt: Receipt, cpu_seconds: float) -> None:
        """Size the next tasks by this one. CPU time is the measure, since waiting is best done in bulk."""
        done = receipt.stop - receipt.start
        fitting = int(done * self._chunk_seconds / max(cpu_seconds, 1e-6))
        if receipt.stop < task.stop:
            heapq.heappush(self._waiting, task.rest(receipt.stop))
            fitting = min(fitting, done)
        self._samples_per_task = max(1, min(fitting, 8 * self._samples_per_task, _MOST_SAMPLES))

    def _place(self) -> None:
        while self._next_to_place in self._made:
            worker, outcome = self._made[self._next_to_place]
            if isinstance(outcome, Exception):
                # Errors wait their turn: the one reported is then the first, and all before it is saved.
                if self._placed:
                    return
                raise outcome
            del self._made[outcome.start]
            worker.to_write[outcome.start] = offsets = self._store.layout.place(outcome.sizes)
            worker.held -= 1
            self._placed.append((outcome, offsets))
            self._next_to_place = outcome.stop

    def _commit(self) -> None:
        while self._placed and self._placed[0][0].start in self._written:
            self._written.remove(self._placed[0][0].start)
            self._store.commit(*self._placed.popleft())

    def _whereabouts(self, worker: Worker) -> str:
        """The first sample that a worker was writing, or else the one that it had in hand."""
        if worker.writing:
            position = min(worker.writing)
        elif worker.task is None:
            return f"after sample {self._store.tally.position}"
        elif worker.task.batch:
            return f"at sample {worker.task.batch.keys[worker.row]!r}"
        else:
            position = worker.task.start + worker.row
        if not self._plan.source.shareable:
            return f"at sample {position}"
        return f"at sample {self._plan.source.read(np.array([position]), []).keys[0]!r}"
