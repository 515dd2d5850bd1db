"""The last step of a view: links become images, and `--where` looks at their sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from converter.dataset.download.queue import RowQueue, is_link
from converter.dataset.selection.where import Where
from converter.errors import FILTERED, WHOLE_SAMPLE, SampleError
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Indices, as_list
from converter.schema.fields import Schema
from converter.storage.web.downloads import Downloads

_BYTES_OF_AN_IMAGE = 1 << 17
_ROWS_AT_ONCE = 1024
_ROWS_STREAMED, _BYTES_STREAMED = 32, 8 << 20
_FIRST_EXAMPLES, _SPREAD_EXAMPLES = 16, 16


class Downloading(Wrapper):
    """A view whose links are fetched as it is read.

    One thread reads it, so that the limit for a host holds for any number of workers.
    """

    def __init__(self, inner: Source, schema: Schema, options: Options, scratch: str | None) -> None:
        """`inner` may have more fields than `schema`, which only `--where` needs."""
        super().__init__(inner)
        self.schema, self.shareable = Schema(inner.schema[name] for name in schema.names), False
        self._options, self._scratch = options, scratch
        self._pictures = [each.name for each in inner.schema.of_type("image", "bytes")]
        self.about = getattr(inner, "about", {})
        self._ahead: RowQueue | None = None

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(indices) + _BYTES_OF_AN_IMAGE

    def count_within(self, indices: Indices, budget: int) -> int:
        if self._ahead:
            return self._ahead.count_ready(len(indices), budget)
        return super().count_within(indices, budget)

    @contextmanager
    def reading_ahead(self, spans: Iterable[tuple[int, int]]) -> Iterator[Callable[[], bool]]:
        names = self._needed(self.schema.names)
        with self._queue(self._batches(spans, names), names) as self._ahead:
            try:
                yield self._ahead.is_ready
            finally:
                self._ahead = None

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        if not self._fetches(columns):
            return self.inner.read(indices, columns)
        if self._ahead:
            return self._filtered(self._ahead.take(len(indices))).only(columns)
        names = self._needed(columns)
        with self._queue(iter([self.inner.read(indices, names)]), names) as queue:
            return self._filtered(queue.take(len(indices))).only(columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not self._fetches(columns):
            yield from self.inner.stream(columns)
            return
        names = self._needed(columns)
        with self._queue(self.inner.stream(names), names) as queue:
            while count := queue.count_ready(_ROWS_STREAMED, _BYTES_STREAMED):
                yield self._filtered(queue.take(count)).only(columns)

    def _fetches(self, columns: Sequence[str]) -> bool:
        return len(columns) == len(self.schema) or any(name in self._pictures for name in columns)

    def _batches(self, spans: Iterable[tuple[int, int]], names: list[str]) -> Iterator[Batch]:
        for start, stop in spans:
            while start < stop:
                rows = np.arange(start, min(stop, start + _ROWS_AT_ONCE), dtype=np.int64)
                rows = rows[: self.inner.count_within(rows, _BYTES_STREAMED)]
                yield self.inner.read(rows, names)
                start += len(rows)

    @contextmanager
    def _queue(self, batches: Iterator[Batch], names: list[str]) -> Iterator[RowQueue]:
        with Downloads(self._options.allow_private_urls, self._examples, self._scratch) as downloads:
            yield RowQueue(batches, names, downloads)

    @cached_property
    def _examples(self) -> list[str]:
        if not self.length:
            return []
        spread = np.linspace(0, self.length - 1, _SPREAD_EXAMPLES).astype(np.int64)
        rows = np.union1d(np.arange(min(self.length, _FIRST_EXAMPLES)), spread)
        columns = self.inner.read(rows, self._pictures).columns.values()
        return [cell.cause for column in columns for cell in as_list(column) if is_link(cell)]

    @cached_property
    def _where(self) -> Where | None:
        """None if the table's columns have settled it."""
        where = Where(self.inner, self._options) if self._options.where else None
        return where if where and not set(where.names).isdisjoint(self._pictures) else None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_where"}

    def _needed(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*columns, *(self._where.names if self._where else ())]))

    def _filtered(self, batch: Batch) -> Batch:
        """The positions were given out before the sizes were known, so a row that fails keeps its own."""
        if self._where and len(batch):
            keep, errors = self._where.test(batch)
            remedy = "Convert the table, or skip such rows with --on-error skip."
            left_out = SampleError("--where leaves it out", remedy, field=WHOLE_SAMPLE, kind=FILTERED)
            for row, error in (dict.fromkeys(np.flatnonzero(~keep).tolist(), left_out) | errors).items():
                for column in batch.columns.values():
                    column[row] = error
        return batch
