"""Noticing that DEST has the samples of SOURCE already.

A manifest holds no path and no date, and a source may have been copied or have grown. So the samples
themselves are compared: some of those whose keys DEST knows are prepared, and looked up in it.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.errors import OutputError, SampleError, quote_names
from converter.jobs.appending.existing import Existing
from converter.jobs.appending.keys import KnownKeys, bare
from converter.jobs.chunks import INPUT_BUDGET
from converter.jobs.plan import Plan
from converter.process.values import coerce
from converter.readers.python.user_code import run_in_process
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, Indices, Prepared
from converter.schema.fields import Field
from converter.storage.workers import Watch

_TRIES = 32
_MOST_OF = 0.75
"""The share of SOURCE, or of a source that DEST was made from, from which on they count as the same."""
_ROUNDING = 1.0
"""The mean difference of pixels that another version of a codec may cause."""


def check_repeats(plan: Plan, old: Existing, known: KnownKeys, suspects: Indices, length: int) -> list[str]:
    """Refuse a source that DEST has, and warn of one that it has a part of.

    `suspects` are the positions among the first `length` whose keys have namesakes in DEST.
    """
    # A function may give other keys than the source does.
    pool = suspects if len(suspects) else np.arange(length)
    tried = pool[np.unique(np.linspace(0, len(pool) - 1, min(_TRIES, len(pool))).round().astype(np.int64))]
    twins = [_twin(prepared, plan, old, known) for prepared in _prepared(plan, tried)]
    found = [twin for twin in twins if twin]
    if not found:
        return []
    starts = [0, *(each["start"] for each in old.manifest.appends), old.samples]
    earlier = {bisect_right(starts, position) for position, _ in found}
    smaller = min(length, sum(starts[number] - starts[number - 1] for number in earlier))
    count, example = round(len(pool) * len(found) / len(twins)), quote_names([found[0][1]])
    how_many = "all" if count == length else f"about {count:,}"
    finding = f"{old.dest} already has {how_many} of the samples of SOURCE, such as {example}."
    if count < _MOST_OF * smaller:
        return [f"{finding} They are added again."]
    only_new = (
        "" if count == length else " To add only the others, choose them with --keys or --exclude-keys."
    )
    raise OutputError(f"{finding} Nothing was added.{only_new} To add them again, give --allow-repeats.")


def _prepared(plan: Plan, positions: Indices) -> Iterator[Prepared]:
    """The first sample that each position gives, if any. The user's code stays out of this process."""
    while len(positions):
        count = (
            len(positions)
            if plan.source.length is None
            else plan.source.count_within(positions, INPUT_BUDGET)
        )
        some, positions = np.split(positions, [count])
        task = partial(_prepare_each, plan, some)
        if plan.runs_user_code and plan.forkable:
            yield from run_in_process(task, partial(_key_at, plan, some))
        else:
            yield from task(lambda row: None)


def _read(plan: Plan, positions: Indices, columns: Sequence[str]) -> Batch:
    source = plan.source
    return (
        source.first[0].take(positions) if isinstance(source, Replayed) else source.read(positions, columns)
    )


def _key_at(plan: Plan, positions: Indices, row: int) -> str:
    return _read(plan, positions[row : row + 1], []).keys[0]


def _prepare_each(plan: Plan, positions: Indices, watch: Watch) -> list[Prepared]:
    batch, rows = _read(plan, positions, plan.source.schema.names), np.arange(len(positions))
    if plan.mapper:
        batch, positions, origins, _ = plan.mapper(batch, positions, budget=sys.maxsize, watch=watch)
        rows = np.unique(origins, return_index=True)[1]
    each = (
        plan.step(batch.take([row]), positions[row : row + 1], budget=sys.maxsize, watch=lambda row: None)
        for row in rows.tolist()
    )
    return [prepared for prepared in each if len(prepared.batch)]


def _twin(new: Prepared, plan: Plan, old: Existing, known: KnownKeys) -> tuple[int, str] | None:
    """The position and the key of the sample of DEST that has the same name and values as the first."""
    key, options = bare(new.batch.keys[0]), plan.options
    positions = known.namesakes(key)
    if not len(positions):
        return None
    # These tell of the run, and not of the sample.
    added = {options.source_field, *(constant.partition("=")[0] for constant in options.constants)}
    names = [name for name in plan.writer.schema.names if name not in added]
    for position, its_key in zip(positions.tolist(), old.source.read(positions, []).keys, strict=True):
        # One of the two may have been read from a folder further up.
        if f"/{key}".endswith(f"/{bare(its_key)}") or bare(its_key).endswith(f"/{key}"):
            stored = old.source.read(np.array([position], np.int64), names)
            if _is_alike(plan, stored, new):
                return position, its_key
    return None


def _is_alike(plan: Plan, stored: Batch, new: Prepared) -> bool:
    is_copied = not (new.counts.get("resized") or new.counts.get("transcoded"))
    try:
        return bool(stored.columns) and all(
            _is_same(plan.writer.schema[name], column, new.batch.columns[name][0], is_copied)
            for name, column in stored.columns.items()
        )
    except SampleError:
        return False


def _is_same(field: Field, column: Any, new: Any, is_copied: bool) -> bool:
    if isinstance(column[0], SampleError):
        return False
    if field.kind.is_picture:
        return _is_same_picture(field, column[0], new, is_copied)
    old = coerce(field, column).column[0]
    if field.kind.is_opaque:
        return field.kind.pack(old) == field.kind.pack(new)
    if not field.kind.is_array and field.type != "float":
        return bool(old == new)
    if np.shape(old) != np.shape(new):
        return False
    if field.name == "features" and np.size(old):
        # A model's rounding depends on the machine and on the batch.
        return bool(np.allclose(old, new, rtol=0, atol=2e-3 * float(np.abs(old).max())))
    return bool(np.array_equal(old, new, equal_nan=True))


def _is_same_picture(field: Field, old: Any, new: Any, is_copied: bool) -> bool:
    from converter.process.images import decode_mask, decode_rgb

    if field.type == "mask":
        return bool(np.array_equal(decode_mask(old), new))
    if isinstance(old, np.ndarray):
        return bool(old.shape[:2] == (new.height, new.width) and old.tobytes() == new.data)
    if old == new.data or is_copied or new.encoding == "raw":
        return bool(old == new.data)
    one, other = decode_rgb(old).astype(np.int16), decode_rgb(new.data)
    allowed = _ROUNDING if new.encoding == "jpeg" else 0
    return one.shape == other.shape and bool(np.abs(one - other).mean() <= allowed)
