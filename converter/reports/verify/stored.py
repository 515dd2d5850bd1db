"""The side of a comparison that is being verified: a dataset that may lie in many files."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.errors import DataError, UsageError
from converter.jobs.appending.keys import unmarked
from converter.readers.base import Source
from converter.reports.verify.checks import BATCH_BYTES, Checks
from converter.reports.verify.files import File
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Schema

KEYS_AT_ONCE = 1 << 14
ONE_PASS = "A one-pass iterable cannot be compared. Give a source that has a length."


class StoredDataset:
    """The dataset that is verified. It keeps the keys of its files, and none of them open."""

    def __init__(self, first: Source, open_file: Callable[[File], Checks]) -> None:
        self.schema, self.manifest, self._open = first.schema, first.manifest, open_file
        self.length = 0
        self.keys: list[str] | None = []
        """None unless every file has keys."""
        self.positions: dict[File, range] = {}

    def add(self, file: File, checks: Checks) -> None:
        source = checks.source
        if source.length is None:
            raise UsageError(ONE_PASS)
        if source.schema.names != self.schema.names:
            raise DataError(f"{file.location} has other fields than the files before it.")
        if file.listed and file.listed.append and source.manifest:
            self.schema, self.manifest = source.schema, source.manifest.for_set(self.length + source.length)
        self.positions[file] = range(self.length, self.length + source.length)
        self.length += source.length
        if self.keys is not None and checks.has_keys:
            self.keys += keys_of(source)
        else:
            self.keys = None

    def by_append(self) -> list[StoredDataset]:
        """What the first conversion wrote, and what each `--append` added, with the options of each."""
        if not self.manifest or not self.manifest.appends:
            return [self]
        runs = [{"start": 0, "options": self.manifest.options}, *self.manifest.appends]
        parts = []
        for run, stop in zip(runs, [*(each["start"] for each in runs[1:]), self.length], strict=True):
            part, start = copy.copy(self), run["start"]
            part.manifest, part.length = replace(self.manifest, options=run["options"]), stop - start
            part.keys = self.keys and [unmarked(key) if start else key for key in self.keys[start:stop]]
            part.positions = {
                file: range(own.start - start, own.stop - start) for file, own in self.positions.items()
            }
            parts.append(part)
        return parts

    def read_some(self, indices: Indices, columns: Sequence[str]) -> Iterator[tuple[Schema, Indices, Batch]]:
        """The samples at the first of `indices`, which ascend, as far as a few megabytes go."""
        budget = BATCH_BYTES
        for file, positions in self.positions.items():
            own = indices[(indices >= positions.start) & (indices < positions.stop)] - positions.start
            if len(own) and budget > 0:
                source = self._open(file).source
                own = own[: source.count_within(own, budget)]
                budget -= int(source.estimated_bytes(own).sum())
                yield source.schema, own + positions.start, source.read(own, columns)


def datasets_of(files: list[File], open_file: Callable[[File], Checks]) -> list[StoredDataset]:
    """The shards of a set are one dataset, and so are neighbouring files that were made alike."""
    datasets: list[StoredDataset] = []
    previous: Any = None
    for file in files:
        checks = open_file(file)
        source = checks.source
        recorded = source.manifest and source.manifest.options
        kind = file.set_folder or (source.format, source.schema.names, recorded, file.split)
        if kind != previous:
            datasets.append(StoredDataset(source, open_file))
        datasets[-1].add(file, checks)
        previous = kind
    return datasets


def keys_of(source: Source) -> Iterator[str]:
    length = source.length or 0
    for start in range(0, length, KEYS_AT_ONCE):
        yield from source.read(np.arange(start, min(start + KEYS_AT_ONCE, length), dtype=np.int64), []).keys
