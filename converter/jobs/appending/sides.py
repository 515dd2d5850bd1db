"""`--append` with `--val-share`: a new sample goes to the side on which DEST has its origin."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import xxhash

from converter.dataset.format_table import writer_class
from converter.dataset.selection.copies import Codes
from converter.dataset.selection.labels import Mask
from converter.dataset.selection.sides import KnownSides, SideSettings
from converter.dataset.selection.splits import MADE
from converter.dataset.selection.ties import Origins, Ties, name_codes, value_codes
from converter.errors import UsageError, printable, quote_names
from converter.jobs.appending.existing import Existing, holds_data
from converter.jobs.chunks import INPUT_BUDGET
from converter.options import Options
from converter.process.preparer import Preparer
from converter.readers.base import UNKNOWN_SIZE, Source
from converter.readers.python.user_code import run_in_process
from converter.readers.shard_set import ShardSet
from converter.readers.wrappers import Picked
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Schema
from converter.storage.cores import usable_cpus
from converter.storage.workers import Watch

_Found = list[tuple[int, int, int]]
"""For each image that would be stored: its sample's position, its size and its code."""
_FOUND = np.dtype([("row", np.int64), ("size", np.int64), ("code", np.uint64)])


class StoredSides:
    """Finds the side of DEST, train or val, that holds each new sample's origin.

    It searches once for the plans of both sides.
    """

    def __init__(self, outputs: Mapping[str, Options]) -> None:
        self._dests = {options.split: dest for dest, options in outputs.items()}
        self._placed: KnownSides | None = None

    def side_settings(self, options: Options) -> SideSettings:
        """`options` are those inherited from DEST."""
        if options.val_share is None or options.split not in MADE:
            return SideSettings()
        if not self._dests.keys() >= set(MADE):
            raise UsageError(
                "--append with --val-share must see both train and val, to keep copies on one side. "
                "Put {split} in DEST."
            )
        return SideSettings(stored=partial(self._find, options))

    def _find(self, options: Options, view: Source, origins: Origins, chosen: Mask) -> KnownSides:
        if self._placed is not None:
            return self._placed
        dests = {side: dest for side, split in enumerate(MADE) if holds_data(dest := self._dests[split])}
        olds = {side: Existing(dest, options.replace(shard_size=None)) for side, dest in dests.items()}
        for old in olds.values():
            _check_groups(old, options)
        ties = origins.ties._replace(name=np.where(origins.is_numbered, np.uint64(0), origins.ties.name))
        placed = np.full((len(ties), len(chosen)), -1, np.int8)
        by = dict(zip(Ties._fields, placed, strict=True))
        images = np.array(_as_stored(view, np.flatnonzero(chosen), list(olds.values()), options), _FOUND)
        # Where a DEST has an origin on both sides already, train comes last and counts.
        for side, old in reversed(olds.items()):
            names, files, _ = name_codes(old.source)
            by["name"][_among(ties.name, names)] = side
            by["file"][_among(ties.file, files)] = side
            if options.split_by:
                by["group"][_among(ties.group, value_codes(old.source, options.split_by))] = side
            stored = np.fromiter(_stored_codes(old.source, images["size"]), np.uint64)
            by["image"][images["row"][_among(images["code"], stored)]] = side
        self._placed = placed
        return placed


def _among(codes: Codes, known: Codes) -> Mask:
    return np.asarray((codes != 0) & np.isin(codes, known))


def _check_groups(old: Existing, options: Options) -> None:
    column = old.manifest.options.get("split_by")
    if column and not options.split_by:
        raise UsageError(f"{old.dest} was made with --split-by {printable(column)}. Give that again.")
    if options.split_by and options.split_by not in old.manifest.schema:
        raise UsageError(
            f"{old.dest} lacks the field {quote_names([options.split_by])}, so the sides of its groups are "
            "not known. Convert all the sources to a new DEST, and keep that field."
        )


def _as_stored(view: Source, rows: Indices, olds: list[Existing], options: Options) -> _Found:
    """DEST may hold its images resized or mapped, so the new ones are compared as they would be stored."""
    image = olds[0].manifest.schema.image if olds else None
    if image is None:
        return []
    mapper, schema = None, view.schema
    if options.map is not None:
        from converter.jobs.mapping.mapper import Mapper

        mapper = Mapper(Picked(view, rows), options)
        schema = mapper.schema
    if image not in schema.fields:
        return []  # Fitting the fields reports it.
    plain = options.replace(fill=(), tokenizer=None)
    encodings = writer_class(olds[0].dest, options.to).encodings
    # Which images --jpeg-share compresses depends on their positions.
    shares = [None] if options.jpeg_share is None else [0.0, 1.0]
    preparers = [Preparer(Schema([image]), plain.replace(jpeg_share=share), encodings) for share in shares]

    def of_one(one: Batch, row: int) -> _Found:
        done = (each(one, np.zeros(1, np.int64), budget=sys.maxsize, watch=_unwatched) for each in preparers)
        cells = (cell for each in done for cell in each.batch.columns[image.name])
        return [(row, len(cell.data), _code(cell.data)) for cell in cells]

    def of_batch(batch: Batch, positions: Indices, watch: Watch) -> _Found:
        found: _Found = []
        with ThreadPoolExecutor(usable_cpus()) as pool:
            while len(batch):
                made, origins, consumed = batch, np.arange(len(batch)), len(batch)
                if mapper:
                    made, _, origins, consumed = mapper(batch, positions, budget=INPUT_BUDGET, watch=watch)
                ones = (made.only([image.name]).take([row]) for row in range(len(made)))
                found += [each for own in pool.map(of_one, ones, positions[origins].tolist()) for each in own]
                batch, positions = batch.take(range(consumed, len(batch))), positions[consumed:]
        return found

    found: _Found = []
    for batch in Picked(view, rows).stream(view.schema.names if mapper else [image.name]):
        positions, rows = np.split(rows, [len(batch)])
        task = partial(of_batch, batch, positions)
        found += run_in_process(task, batch.keys.__getitem__) if mapper else task(_unwatched)
    return found


def _stored_codes(source: Source, sizes: Indices) -> Iterator[int]:
    """Of the stored images that may have one of these sizes."""
    image = source.schema.image
    if image is None or not len(sizes):
        return
    if isinstance(source, ShardSet):
        for number in range(len(source.shards)):
            yield from _stored_codes(source.part(number), sizes)
        return
    rows, files = np.arange(source.length or 0), source.image_files(image.name)
    if files and not files.includes_header:
        rows = rows[np.isin(files.sizes(rows), np.append(sizes, UNKNOWN_SIZE))]
    for batch in Picked(source, rows).stream([image.name]):
        cells = batch.columns[image.name]
        yield from (_code(cell) for cell in cells if isinstance(cell, (bytes, np.ndarray)))


def _code(data: Any) -> int:
    return xxhash.xxh3_64_intdigest(data.tobytes() if isinstance(data, np.ndarray) else data)


def _unwatched(row: int) -> None:
    pass
