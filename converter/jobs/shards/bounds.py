"""Where shards begin and end. That depends on the plan alone, so every engine agrees."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from converter.errors import UsageError
from converter.jobs.chunks import trial_chunks
from converter.jobs.plan import Plan
from converter.schema.batches import Indices

MOST_SHARDS = 99_999
_TRIES = 256
_BLOCK = 1 << 18


def shard_bounds(plan: Plan) -> list[int]:
    """The first position of each shard, and the end of the last."""
    length, size = plan.source.length, plan.options.shard_size
    assert length
    if isinstance(size, str):
        return _bounds_by_size(plan, length, int(size.removesuffix("B")))
    check_shard_count(-(-length // (size or length)))
    return [*range(0, length, size or length), length]


def check_shard_count(count: int) -> None:
    if count > MOST_SHARDS:
        raise UsageError(f"That makes over {MOST_SHARDS:,} shards. Give a larger --shard-size.")


def _bounds_by_size(plan: Plan, length: int, limit: int) -> list[int]:
    predict = _size_model(plan, length)
    room = max(1, limit - plan.writer.table_bytes(0, 0))
    bounds, filled = [0], 0
    for start in range(0, length, _BLOCK):
        ends = filled + np.cumsum(predict(np.arange(start, min(start + _BLOCK, length), dtype=np.int64)))
        used = 0
        while (row := int(np.searchsorted(ends, used + room, side="right"))) < len(ends):
            # A sample that is larger than a shard gets one to itself.
            row += start + row == bounds[-1]
            bounds.append(start + row)
            check_shard_count(len(bounds) - 1)
            used = int(ends[row - 1]) if row else filled
        filled = int(ends[-1]) - used
    return bounds if bounds[-1] == length else [*bounds, length]


def _size_model(plan: Plan, length: int) -> Callable[[Indices], Indices]:
    """A sample's stored size as a line in its weight, fitted in whole numbers so that all machines agree."""
    count = min(length, _TRIES)
    jitter = np.random.RandomState(0).randint(0, length // count, count, dtype=np.int64)
    positions = np.arange(count) * length // count + jitter
    receipts = [chunk.receipt for chunk, _ in trial_chunks(plan, positions)]
    # Each call writes out the manifest, which may name thousands of classes.
    tables = cache(plan.writer.table_bytes)
    sizes = [
        int(each.sizes.sum()) + tables(len(each.sizes), len(each.notes)) - tables(0, 0) for each in receipts
    ]
    weights = plan.source.estimated_bytes(positions).clip(0).tolist()
    spread = count * sum(x * x for x in weights) - sum(weights) ** 2
    together = count * sum(x * y for x, y in zip(weights, sizes, strict=True)) - sum(weights) * sum(sizes)
    slope = max(0, together) / spread if spread else 0.0
    base = (sum(sizes) - slope * sum(weights)) / count
    least = max(1, min(sizes))
    return lambda indices: (
        np.ceil(base + slope * plan.source.estimated_bytes(indices)).clip(least).astype(np.int64)
    )
