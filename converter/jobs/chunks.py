"""The unit of work: a few megabytes of consecutive samples, taken from reader to bytes."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from converter.dataset.masks.ids import count_ids
from converter.errors import FILTERED, SampleError
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt, checksums_of
from converter.readers.base import Source
from converter.readers.python.user_code import run_in_process
from converter.schema.batches import Batch, Indices, Prepared, concatenate
from converter.schema.fields import Schema
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.storage.workers import Watch
from converter.writers.base import Encoded, Writer

INPUT_BUDGET = 8 << 20
OUTPUT_BUDGET = 16 << 20
"""A chunk ends early once it has grown to this, as when small PNGs become large raw images."""
_TRIAL_BUDGET = 64 << 20


class Task(NamedTuple):
    """A range of a plan's positions, which one worker turns into a chunk."""

    start: int
    stop: int
    batch: Batch | None = None
    """The samples, from a source that workers cannot read themselves."""

    def rest(self, start: int) -> Task:
        return Task(
            start, self.stop, self.batch and self.batch.take(range(start - self.start, len(self.batch)))
        )


class Chunk(NamedTuple):
    """The encoded samples of a task, with their receipt. It may end before its task does."""

    receipt: Receipt
    """It may stop before its task does."""
    payloads: list[bytes]


class _Converted(NamedTuple):
    prepared: Prepared
    """Its `rejects` are all, also those that the writer refused."""
    encoded: Encoded


def make_chunk(plan: Plan, task: Task, watch: Watch = lambda row: None) -> Chunk:
    """Read, prepare and encode a task's samples. Under `on_error="stop"` the first bad one raises."""
    positions = np.arange(task.start, task.stop, dtype=np.int64)
    batch = task.batch or (
        _read_one_by_one(plan.source, positions, watch) if plan.options.parallel else _read(plan, positions)
    )
    if plan.mapper:
        batch, (prepared, encoded), consumed = _mapped_and_converted(plan, batch, positions, watch)
    else:
        prepared, encoded = _converted(plan, batch, positions, OUTPUT_BUDGET, watch)
        consumed = prepared.consumed
    errors = [error.at(key=batch.keys[row]) for row, error in sorted(prepared.rejects.items())]
    counts = Counter(error.kind for error in errors if error.kind)
    errors = [error for error in errors if error.kind != FILTERED]
    for error in errors:
        # One image from the web says nothing of the others.
        if plan.options.on_error == "stop" or not (error.skippable or plan.options.download):
            raise error
    receipt = Receipt(
        start=task.start,
        stop=task.start + consumed,
        sizes=np.fromiter(map(len, encoded.payloads), np.int64, len(encoded.payloads)),
        checksums=checksums_of(encoded.payloads),
        notes=encoded.notes,
        counts={**prepared.counts, **counts, **count_ids(plan.writer.schema, prepared.batch)},
        rejects=[(str(error.key), error.reason) for error in errors],
        classes=_class_span(prepared.batch, plan.writer.schema),
    )
    return Chunk(receipt, encoded.payloads)


def _converted(plan: Plan, batch: Batch, ids: Indices, budget: int, watch: Watch) -> _Converted:
    prepared = plan.step(batch, ids, budget=budget, watch=watch) if len(batch) else Prepared(batch, 0)
    rejects, consumed = dict(prepared.rejects), prepared.consumed
    rows = np.delete(np.arange(consumed), list(rejects))
    encoded, refused = _encode(plan.writer, prepared.batch, ids[rows])
    while refused:
        # Rare, so the other rows are simply prepared again, which keeps refused ones out of the tallies.
        rejects |= {int(rows[row]): error for row, error in refused.items()}
        rows = np.delete(rows, list(refused))
        prepared = _prepare_all(plan, batch.take(rows), ids[rows])
        encoded, refused = _encode(plan.writer, prepared.batch, ids[rows])
    return _Converted(Prepared(prepared.batch, consumed, rejects, prepared.counts), encoded)


def _mapped_and_converted(
    plan: Plan, batch: Batch, positions: Indices, watch: Watch
) -> tuple[Batch, _Converted, int]:
    """The function's samples, what became of them, and how many rows of `batch` that has used up."""
    assert plan.mapper
    budget = sys.maxsize if plan.rows_per_task else OUTPUT_BUDGET
    made, ids, rows, consumed = plan.mapper(batch, positions, budget=budget, watch=watch)

    def watch_source(row: int) -> None:
        watch(int(rows[row]))

    done = _converted(plan, made, ids, budget, watch_source)
    if done.prepared.consumed < len(made):
        # A chunk may end only where all that was made of a row does.
        consumed = int(rows[done.prepared.consumed - 1]) + 1
        rows = rows[rows < consumed]
        if done.prepared.consumed < len(rows):
            done = _converted(plan, made.take(range(len(rows))), ids[: len(rows)], sys.maxsize, watch_source)
    # np.unique would import numpy.ma in each worker.
    if dropped := consumed - len(set(rows.tolist())):
        done.prepared.counts["dropped"] = dropped
    return made, done, consumed


def _read(plan: Plan, positions: Indices) -> Batch:
    """A JPEG that would be copied, and is too large for the format, is refused unread. It comes alone."""
    source, limit = plan.source, plan.writer.largest_sample
    if len(positions) == 1 and limit < MAX_SAMPLE_BYTES and plan.copies_jpegs:
        size = int(source.estimated_bytes(positions)[0])
        if size > limit and (keys := source.read(positions, []).keys)[0].lower().endswith((".jpg", ".jpeg")):
            error = _refusal(size, limit).at(keys[0])
            return Batch(keys, {name: [error] for name in source.schema.names})
    return source.read(positions, source.schema.names)


def _read_one_by_one(source: Source, positions: Indices, watch: Watch) -> Batch:
    """So that a crash of the user's dataset names its sample."""
    batches = []
    for row in range(len(positions)):
        watch(row)
        batches.append(source.read(positions[row : row + 1], source.schema.names))
    columns = {name: concatenate([each.columns[name] for each in batches]) for name in source.schema.names}
    return Batch([each.keys[0] for each in batches], columns)


def trial_chunks(plan: Plan, positions: Indices) -> Iterator[tuple[Chunk, float]]:
    """A chunk for each of these samples, good or bad, with its seconds. They are read in one pass."""
    lenient = replace(plan, options=plan.options.replace(on_error="skip"))
    while len(positions):
        some, positions = np.split(positions, [plan.source.count_within(positions, _TRIAL_BUDGET)])
        started = time.perf_counter()
        batch = _read(plan, some)
        reading = (time.perf_counter() - started) / len(some)
        trial = partial(_timed_chunks, lenient, batch, some, reading)
        if plan.mapper and plan.forkable:
            yield from run_in_process(partial(_listed, trial), batch.keys.__getitem__)
        else:
            yield from trial(lambda row: None)


def _listed(
    trial: Callable[[Watch], Iterator[tuple[Chunk, float]]], watch: Watch
) -> list[tuple[Chunk, float]]:
    return list(trial(watch))


def _timed_chunks(
    plan: Plan, batch: Batch, positions: Indices, reading_seconds: float, watch: Watch
) -> Iterator[tuple[Chunk, float]]:
    for row, position in enumerate(positions.tolist()):
        watch(row)
        started = time.perf_counter()
        chunk = make_chunk(plan, Task(position, position + 1, batch.take([row])))
        yield chunk, reading_seconds + time.perf_counter() - started


def _prepare_all(plan: Plan, batch: Batch, positions: Indices) -> Prepared:
    if not len(batch):
        return Prepared(batch, 0)
    return plan.step(batch, positions, budget=sys.maxsize, watch=lambda row: None)


def _encode(writer: Writer, batch: Batch, positions: Indices) -> tuple[Encoded, dict[int, SampleError]]:
    """The batch's bytes, which count only if the writer refuses none of its rows."""
    refused = writer.refuse(batch) if len(batch) else {}
    if refused or not len(batch):
        return Encoded([], b""), refused
    encoded = writer.encode(batch, positions)
    return encoded, _too_large(encoded.payloads, writer.largest_sample)


def _too_large(payloads: list[bytes], limit: int) -> dict[int, SampleError]:
    if max(map(len, payloads)) <= limit:
        return {}
    return {
        row: _refusal(len(payload), limit) for row, payload in enumerate(payloads) if len(payload) > limit
    }


def _refusal(size: int, limit: int) -> SampleError:
    remedy = "Shrink it with --max-side, or compress it with --image-format jpeg."
    return SampleError(f"it takes {size:,} bytes, and the format's limit is {limit:,}", remedy)


def _class_span(batch: Batch, schema: Schema) -> tuple[int, int] | None:
    label = schema.label
    if label is None or label.type != "class" or not len(batch):
        return None
    classes = np.asarray(batch.columns[label.name])
    return (int(classes[0]), int(classes[-1])) if (classes[:-1] <= classes[1:]).all() else None
