"""Converting many shards with one team of workers. Full ones are finished by threads, beside that."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from converter.jobs.parts import Span, run_spans
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt, Tally
from converter.jobs.store import ChunkOffsets, Store
from converter.schema.batches import Indices
from converter.storage.cores import deferred_interrupts

MOST_IN_FLIGHT = 8
"""Shards that are being filled, finished or sent at one time."""

Finish = Callable[[Store, Callable[[], None]], None]
"""Takes a closed, full store, and a function to call now and then, which raises if the run is to end."""


class ShardWriter:
    """A shard's store is opened when its first chunk is placed, and handed to `finish` after its last."""

    def __init__(self, plan: Plan, spans: Sequence[Span], store_of: Callable[[Span], Store], finish: Finish):
        self._plan, self._spans, self._store_of, self._finish = plan, spans, store_of, finish
        self._starts = [span.start for span in spans]
        self._stores: dict[Span, Store] = {}
        self._finishing: set[Future[None]] = set()
        self._stopping = threading.Event()
        self._most_in_flight = 1

    def __enter__(self) -> ShardWriter:
        # It starts its threads when it is first used, which is after the workers have been forked.
        self._threads = ThreadPoolExecutor(MOST_IN_FLIGHT)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, Exception):
            self._stopping.set()
        try:
            for store in self._stores.values():
                with suppress(OSError):
                    store.close()
            wait(self._finishing)
        finally:
            self._stopping.set()
            self._threads.shutdown()
        if kind is None:
            self._collect()

    def resume(self) -> dict[Span, Tally]:
        """Take over the shards that an earlier run began. Returns what it had done of each."""
        for span in self._spans:
            if (store := self._store_of(span)).journal.exists():
                self._stores[span] = store.open()
        return {span: store.tally for span, store in self._stores.items()}

    def run(self, most_in_flight: int, progress: Callable[[int], None]) -> None:
        """`progress` gets the position in the plan."""
        self._most_in_flight = most_in_flight
        left = []
        for span in self._spans:
            position = self._stores[span].tally.position if span in self._stores else span.start
            if position < span.stop:
                left.append(Span(position, span.stop))
            else:
                self._close_and_finish(self._stores.pop(span))
        run_spans(self._plan, self, left, progress)

    def can_place(self, receipt: Receipt) -> bool:
        self._collect()
        in_flight = len(self._stores) + len(self._finishing)
        return self._span_of(receipt) in self._stores or in_flight < self._most_in_flight

    def place(self, receipt: Receipt) -> ChunkOffsets:
        while not self.can_place(receipt) and self._finishing:
            wait(self._finishing, return_when=FIRST_COMPLETED)
        span = self._span_of(receipt)
        if span not in self._stores:
            self._stores[span] = self._store_of(span).open()
        return self._stores[span].place(receipt)

    def commit(self, receipt: Receipt, offsets: Indices) -> None:
        span = self._span_of(receipt)
        self._stores[span].commit(receipt, offsets)
        if receipt.stop == span.stop:
            with deferred_interrupts():
                self._finishing.add(self._threads.submit(self._close_and_finish, self._stores.pop(span)))

    def _span_of(self, receipt: Receipt) -> Span:
        return self._spans[bisect_right(self._starts, receipt.start) - 1]

    def _close_and_finish(self, store: Store) -> None:
        store.close()
        self._watch()
        self._finish(store, self._watch)

    def _watch(self) -> None:
        if self._stopping.is_set():
            raise CancelledError

    def _collect(self) -> None:
        """Raise what a thread has raised."""
        for future in [each for each in self._finishing if each.done()]:
            self._finishing.remove(future)
            future.result()
