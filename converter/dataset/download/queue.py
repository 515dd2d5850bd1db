"""Rows in their order, whose images arrive in any order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from converter.errors import NOT_FETCHED, SampleError
from converter.schema.batches import Batch, as_list
from converter.storage.web.downloads import Download, Downloads

_ROWS_AHEAD = 192
"""While the first row is there. An interrupted run fetches these again."""
_MOST_ROWS_AHEAD, _MOST_BYTES_AHEAD = 1 << 14, 2 << 30
"""While a slow server keeps the first row waiting."""


def is_link(cell: Any) -> bool:
    return type(cell) is SampleError and cell.kind == NOT_FETCHED


class _WaitingRow(NamedTuple):
    key: str
    cells: list[Any]
    downloads: list[Download]

    @property
    def is_done(self) -> bool:
        return all(download.is_done for download in self.downloads)

    @property
    def stop(self) -> Exception | None:
        """A failure that is not the row's fault."""
        errors = (download.error for download in self.downloads)
        return next((error for error in errors if error and type(error) is not SampleError), None)


class RowQueue:
    def __init__(self, batches: Iterator[Batch], names: Sequence[str], downloads: Downloads) -> None:
        self._names, self._downloads = names, downloads
        self._coming = (
            row
            for batch in batches
            for row in zip(batch.keys, *(as_list(batch.columns[name]) for name in names), strict=True)
        )
        self._rows = deque[_WaitingRow]()

    def is_ready(self) -> bool:
        """Whether a row can be taken at once."""
        self._start_more()
        return not self._rows or (self._rows[0].is_done and not self._rows[0].stop)

    def count_ready(self, most: int, budget: int) -> int:
        """Waits for the first row. 0 at the end."""
        self._wait()
        for count, row in enumerate(islice(self._rows, most)):
            budget -= sum(download.size for download in row.downloads)
            if count and (budget < 0 or not row.is_done or row.stop):
                return count
        return min(most, len(self._rows))

    def take(self, count: int) -> Batch:
        keys, rows = [], []
        for _ in range(count):
            if not self._rows or not self._rows[0].is_done:
                self._wait()
            if stop := self._rows[0].stop:
                raise stop
            key, cells, _ = self._rows.popleft()
            keys.append(key)
            rows.append([each.error or each.content() if type(each) is Download else each for each in cells])
        self._start_more()
        return Batch(keys, {name: [row[place] for row in rows] for place, name in enumerate(self._names)})

    def _wait(self) -> None:
        while True:
            self._downloads.ended.clear()
            self._start_more()
            if not self._rows or self._rows[0].is_done:
                return
            self._downloads.ended.wait()

    def _start_more(self) -> None:
        while self._wants_more() and (coming := next(self._coming, None)):
            key, *cells = coming
            cells = [self._downloads.start(cell.cause) if is_link(cell) else cell for cell in cells]
            self._rows.append(_WaitingRow(key, cells, [cell for cell in cells if type(cell) is Download]))

    def _wants_more(self) -> bool:
        rows, downloads = self._rows, self._downloads
        if not rows or not downloads.has_room:
            return not rows
        is_waiting = not rows[0].is_done and len(rows) < _MOST_ROWS_AHEAD
        return len(rows) < _ROWS_AHEAD or (is_waiting and downloads.bytes_held < _MOST_BYTES_AHEAD)
