"""Fetching the shards of one pass into the cache, a little before their batches need them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from converter.storage.cache import Cache, CacheEntry, Copy, Original

_SHARDS_AT_ONCE, _REQUESTS_AT_ONCE = 4, 8


class Fetching:
    """A shard is held from before its first batch until its last has been read."""

    def __init__(
        self,
        cache: Cache,
        originals: Sequence[Sequence[Original]],
        needs: Sequence[Sequence[int]],
        most_held: int,
        on_no_room: Callable[[], None],
    ) -> None:
        """`needs` has the shards of each batch."""
        self._cache, self._originals, self._needs = cache, originals, needs
        self._most_held, self._on_no_room = most_held, on_no_room
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        for batch, shards in enumerate(needs):
            for shard in shards:
                self._first.setdefault(shard, batch)
                self._last[shard] = batch
        self._copies: dict[int, Future[Copy | None]] = {shard: Future() for shard in self._first}
        self._held: dict[int, tuple[CacheEntry, Future[Copy]]] = {}
        self._unread, self._read_early = 0, set[int]()
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._fills = ThreadPoolExecutor(_SHARDS_AT_ONCE, "converter-shard")
        self._requests = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "converter-request")
        threading.Thread(target=self._run, name="converter-fetching", daemon=True).start()

    def copies_for(self, batch: int) -> dict[int, Copy]:
        """Waits for those of this batch. The others that are ready come too, so that they stay open."""
        for shard in self._needs[batch]:
            self._copies[shard].result()
        with self._changed:
            ready = {shard: self._copies[shard] for shard in self._held}
        return {
            shard: copy
            for shard, future in ready.items()
            if future.done() and not future.exception() and (copy := future.result())
        }

    def was_read(self, batch: int) -> None:
        with self._changed:
            self._read_early.add(batch)
            while self._unread in self._read_early:
                self._read_early.remove(self._unread)
                self._unread += 1
            for shard in [shard for shard in self._held if self._last[shard] < self._unread]:
                self._release(shard)
            self._changed.notify()

    def interrupt(self) -> None:
        """End all waiting and fetching."""
        with self._changed:
            self._stop.set()
            self._changed.notify()
        self._fail(CancelledError())

    def close(self) -> None:
        self.interrupt()
        with self._changed:
            for shard in list(self._held):
                self._release(shard)
        self._fills.shutdown(wait=False)
        self._requests.shutdown(wait=False)

    def _run(self) -> None:
        try:
            with self._changed:
                for shard in self._first:
                    while not self._stop.is_set() and not self._try_to_start(shard):
                        self._changed.wait()
        except BaseException as error:
            self._fail(error)

    def _try_to_start(self, shard: int) -> bool:
        is_due = self._first[shard] <= self._unread
        if len(self._held) >= self._most_held and not is_due:
            return False
        entry = self._cache.reserve(self._originals[shard])
        if entry is not None:
            filling = self._fills.submit(entry.fill, self._requests, self._stop)
            self._held[shard] = entry, filling
            filling.add_done_callback(partial(self._filled, shard))
        elif is_due:
            # Waiting could last for ever: the rank that holds the room may be waiting for this one.
            self._on_no_room()
            self._settle(shard, None)
        return entry is not None or is_due

    def _filled(self, shard: int, filling: Future[Copy]) -> None:
        self._settle(shard, filling.exception() or filling.result())

    def _fail(self, error: BaseException) -> None:
        for shard in self._copies:
            self._settle(shard, error)

    def _settle(self, shard: int, outcome: Copy | BaseException | None) -> None:
        """The first outcome counts."""
        with suppress(InvalidStateError):
            if isinstance(outcome, BaseException):
                self._copies[shard].set_exception(outcome)
            else:
                self._copies[shard].set_result(outcome)

    def _release(self, shard: int) -> None:
        entry, filling = self._held.pop(shard)
        filling.add_done_callback(lambda _: entry.release())
