"""Running a part, a range of a plan's positions, on all cores and into a store."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from typing import Any

import numpy as np

from converter.errors import ConverterError, DataError
from converter.jobs.chunks import INPUT_BUDGET, Task
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt, Tally
from converter.jobs.store import Store
from converter.jobs.workers import Answer, Worker, WorkerError, started_workers, worker_count
from converter.records import Indices

_CHUNK_SECONDS = 0.1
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
        self._new_tasks = self._streamed() if stop is None else self._ranges(store.tally.position, stop)
        self._waiting: list[Task] = []
        self._next_to_place = store.tally.position
        self._made: dict[int, tuple[Worker, Receipt | Exception]] = {}
        self._placed: deque[tuple[Receipt, Indices]] = deque()
        self._written: set[int] = set()

    def run(self, progress: Callable[[Tally], None]) -> None:
        while busy := self._dispatch():
            for connection in wait(list(busy), timeout=0.5):
                self._receive(busy[connection])
            self._commit()
            self._place()
            progress(self._store.tally)

    def _ranges(self, start: int, stop: int) -> Iterator[Task]:
        source = self._plan.source
        # A model's step asks for full batches that are the same for any number of workers.
        fixed: int | None = getattr(self._plan.step, "rows_per_task", None)
        while start < stop:
            if fixed:
                indices = np.arange(start, min(stop, start - start % fixed + fixed), dtype=np.int64)
            else:
                count = min(self._samples_per_task, math.ceil((stop - start) / len(self._workers)))
                indices = np.arange(start, start + count, dtype=np.int64)
                indices = indices[: source.fitting(indices, INPUT_BUDGET)]
            batch = None if source.shareable else source.read(indices, source.schema.names)
            yield Task(start, start + len(indices), batch)
            start += len(indices)

    def _streamed(self) -> Iterator[Task]:
        start = 0
        for batch in self._plan.source.stream(self._plan.source.schema.names):
            if len(batch):
                yield Task(start, start + len(batch), batch)
                start += len(batch)

    def _dispatch(self) -> dict[Any, Worker]:
        """Give each idle worker what it can do, and return the busy ones."""
        for worker in self._workers:
            if worker.order is None:
                # Writes go alone, so that their receipts never wait for a slow or stuck next sample.
                task = None if worker.writes else self._next_task(has_room=worker.held < _MOST_HELD)
                if task or worker.writes:
                    worker.send(task)
        return {worker.connection: worker for worker in self._workers if worker.order}

    def _next_task(self, has_room: bool) -> Task | None:
        # The task that all others wait for goes even to a worker that is full.
        if self._waiting and (has_room or self._waiting[0].start == self._next_to_place):
            return heapq.heappop(self._waiting)
        return next(self._new_tasks, None) if has_room else None

    def _receive(self, worker: Worker) -> None:
        order = worker.order
        assert order is not None
        try:
            answer: Answer = worker.connection.recv()
        except (EOFError, OSError):
            raise ConverterError(
                f"A worker {worker.stop()} {self._whereabouts(worker, order.task)}. If memory ran out, give "
                "fewer --workers; if it happens there again, remove or replace that sample."
            ) from None
        if answer.write_failure:
            raise answer.write_failure
        self._written.update(order.writes)
        if order.task and answer.outcome is not None:
            outcome = answer.outcome
            if isinstance(outcome, WorkerError):
                cause = str(outcome).strip().splitlines()[-1]
                outcome = DataError(
                    f"Something unforeseen failed {self._whereabouts(worker, order.task)}: {cause}. "
                    "Please report it, with what --debug prints."
                )
                outcome.__cause__ = answer.outcome if isinstance(answer.outcome, Exception) else None
            elif isinstance(outcome, Receipt):
                self._learn(order.task, outcome, answer.cpu_seconds)
            self._made[order.task.start] = worker, outcome
        worker.order = None

    def _learn(self, task: Task, receipt: Receipt, cpu_seconds: float) -> None:
        """Size the next tasks by this one. CPU time is the measure, since waiting is best done in bulk."""
        done = receipt.stop - receipt.start
        fitting = int(done * _CHUNK_SECONDS / max(cpu_seconds, 1e-6))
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
            worker.writes[outcome.start] = offsets = self._store.layout.place(outcome.sizes)
            self._placed.append((outcome, offsets))
            self._next_to_place = outcome.stop

    def _commit(self) -> None:
        while self._placed and self._placed[0][0].start in self._written:
            self._written.remove(self._placed[0][0].start)
            self._store.commit(*self._placed.popleft())

    def _whereabouts(self, worker: Worker, task: Task | None) -> str:
        """The sample that a worker had in hand, or else the first that it had yet to write."""
        assert worker.order is not None
        if task and task.batch:
            return f"at sample {task.batch.keys[worker.row]!r}"
        position = task.start + worker.row if task else min(worker.order.writes)
        if not self._plan.source.shareable:
            return f"at sample {position}"
        return f"at sample {self._plan.source.read(np.array([position]), []).keys[0]!r}"
