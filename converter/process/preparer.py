"""One batch in, one batch out: values first, then images, then tokens. No sample is read or written here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.options import Options
from converter.process.boxes import count_boxes, uneven_rows
from converter.process.tokens import TokenPreparer
from converter.process.values import coerce, is_image, parse_fills
from converter.schema.batches import Batch, ImageEncodings, Indices, Prepared
from converter.schema.fields import Schema


class Preparer:
    """Makes a reader's batches ready for a writer. Threads and forked processes may share one."""

    rows_per_task: int | None = None
    workers: int | None = None

    def __init__(self, schema: Schema, options: Options, encodings: ImageEncodings) -> None:
        self.schema = self._incoming = schema
        self.about: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._fills = parse_fills(schema, options.fill)
        self._images = self._tokens = None
        if schema.of_type("image", "mask"):
            from converter.process.images import ImagePreparer

            self._images = ImagePreparer(schema, options, encodings)
        elif options.size or options.max_side or options.min_side:
            self.warnings.append("No field has the type image, so nothing is resized.")
        if options.tokenizer:
            self._tokens = TokenPreparer(schema, options.tokenizer, options.max_tokens)
            self.schema = self._tokens.schema
            self.about["tokenizer"] = self._tokens.about
        self._array_bytes = sum(
            math.prod(field.shape or ()) * np.dtype(field.dtype).itemsize
            for field in self.schema.of_type("array")
        )

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared:
        """Prepare the first rows, until they pass `budget` bytes. `watch` hears which row is decoded."""
        if self._array_bytes * (len(batch) - 1) > budget:
            batch = batch.take(range(budget // self._array_bytes + 1))
        batch = self._decode_arrays(batch, budget, watch)
        values = {
            field.name: coerce(field, batch.columns[field.name], self._fills.get(field.name))
            for field in self._incoming
        }
        good = Batch(batch.keys, {name: each.column for name, each in values.items()})
        lists = {field.name: batch.columns[field.name] for field in self._incoming.of_type("json")}
        rejects = uneven_rows(self._incoming, good.columns | lists)
        for each in reversed(values.values()):
            rejects |= each.errors
        rows = np.arange(len(batch))
        if rejects:
            rows = np.delete(rows, list(rejects))
            good = good.take(rows)
        consumed, counts = len(batch), Counter[str]()

        if self._images and len(good):
            listed = rows.tolist()
            done = self._images(good, positions[rows], budget=budget, watch=lambda row: watch(listed[row]))
            good, counts = done.batch, done.counts
            rejects |= {listed[row]: error for row, error in done.rejects.items()}
            consumed = listed[done.consumed] if done.consumed < len(listed) else consumed
        counts.update(count_boxes(self._incoming, good.columns))
        if self._tokens:
            good, counts["truncated_texts"] = self._tokens(good)

        for each in values.values():
            counts["nulls_as_nan"] += sum(row < consumed for row in each.nans.difference(rejects))
            counts["filled"] += sum(row < consumed for row in each.filled.difference(rejects))
        named = {row: rejects[row].at(batch.keys[row]) for row in sorted(rejects) if row < consumed}
        return Prepared(good, consumed, named, +counts)

    def _decode_arrays(self, batch: Batch, budget: int, watch: Callable[[int], None]) -> Batch:
        """The first rows that fit `budget`, with pixels in place of images that are stored as arrays."""
        columns = {
            field.name: list(column)
            for field in self._incoming.of_type("array", "ragged")
            if isinstance(column := batch.columns[field.name], list) and any(map(is_image, column))
        }
        if not columns:
            return batch
        from converter.process.images import decode_exact

        batch = Batch(batch.keys, {**batch.columns, **columns})
        for row in range(len(batch)):
            watch(row)
            for column in columns.values():
                if is_image(column[row]):
                    try:
                        column[row] = decode_exact(column[row])
                        budget -= column[row].nbytes
                    except SampleError as error:
                        column[row] = error
            if budget < 0:
                return batch.take(range(row + 1))
        return batch
