"""`--split` where the format does not settle it: by a column of the samples, or all splits together."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from converter.dataset.detect.splits import ALL, choose_split, split_column, watching_for_splits
from converter.dataset.notes import Notes
from converter.dataset.selection.overlap import key_codes, repeats
from converter.errors import UsageError, printable, quote_names
from converter.readers.base import Source
from converter.readers.wrappers import EndToEnd, Picked, Wrapper
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import fingerprint

_MARK = b"all\n"


def by_split_column(name: str, source: Source, stated: Sequence[str], wanted: str | None) -> Source:
    """`source` is the one of the `stated` splits that `wanted` means, or else the only one that there is."""
    # What converter wrote was split as its user wanted, so its column is not looked at unasked.
    is_settled = wanted == ALL or (source.manifest is not None and (wanted is None or bool(stated)))
    column = None if is_settled else split_column(source)
    if column and len(stated) > 1:
        source.warnings = [*source.warnings, *([column.warning()] if len(column.rows) > 1 else [])]
    if not column or len(stated) > 1 or (stated and len(column.rows) < 2):
        choose_split(name, stated, wanted, [])
        is_unseen = source.length is None and not is_settled and len(stated) < 2
        return _OneSplitStream(source) if is_unseen else source
    if wanted is None and len(column.rows) == 1:
        return source
    split = choose_split(name, list(column.rows), wanted, [column.decision()])
    picked = Picked(source, column.rows[split])
    picked.fingerprint = source.fingerprint and fingerprint([source.fingerprint, split])
    picked.manifest, picked.decisions = None, [*source.decisions, column.decision(obvious=True)]
    return picked


class _OneSplitStream(Wrapper):
    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return watching_for_splits(self.inner, columns)


def lists_all_splits(listing: bytes | None) -> bool:
    return listing is not None and listing.startswith(_MARK)


def all_together(
    names: Sequence[str], open_split: Callable[[str, bytes | None], Source], listing: bytes | None
) -> Source:
    """`open_split` takes the name of one, and its listing. A `listing` of all has the names too."""
    if listing is not None:
        header, _, listing = listing.removeprefix(_MARK).partition(b"\n")
        names = json.loads(header)
    notes = Notes(listing, len(names))
    return _MergedSplits(dict(zip(names, map(open_split, names, notes.listings), strict=True)), notes)


class _MergedSplits(EndToEnd):
    """All splits as one source, with each sample once.

    A field that a split lacks, as a test split does its labels, holds nulls there.
    """

    def __init__(self, splits: Mapping[str, Source], notes: Notes) -> None:
        self._names, self._whole, self._notes = list(splits), list(splits.values()), notes
        whole = self._whole
        known = notes.remember(
            "repeats", lambda: [np.flatnonzero(each).tolist() for each in repeats(whole, compares_all=True)]
        )
        parts = [
            Picked(split, np.delete(np.arange(split.length or 0), rows)) if rows else split
            for split, rows in zip(whole, known, strict=True)
        ]
        super().__init__(parts, _every_field(splits))
        self._marks_keys = self.length is None or notes.remember("keys recur", self._keys_recur)
        contents = {name: split.fingerprint for name, split in splits.items()}
        self.fingerprint = None if None in contents.values() else fingerprint(contents)

    def _keys_recur(self) -> bool:
        keys = np.concatenate([np.unique(key_codes(part)) for part in self.parts])
        return len(np.unique(keys)) < len(keys)

    def read_part(self, number: int, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._filled(number, self.parts[number].read(indices, self._own(number, columns)), columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        for number, part in enumerate(self.parts):
            yield from (
                self._filled(number, each, columns) for each in part.stream(self._own(number, columns))
            )

    def _own(self, number: int, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name in self.parts[number].schema]

    def _filled(self, number: int, batch: Batch, columns: Sequence[str]) -> Batch:
        keys = [f"{self._names[number]}/{key}" for key in batch.keys] if self._marks_keys else batch.keys
        nulls: Column = [None] * len(keys)
        return Batch(keys, {name: batch.columns.get(name, nulls.copy()) for name in columns})

    def fetch_image(self, path: str) -> bytes:
        return self._whole[0].fetch_image(path)

    def listing(self) -> bytes:
        listings = self._notes.pack([split.listing() for split in self._whole])
        return b"".join([_MARK, json.dumps(self._names).encode(), b"\n", listings])


def _every_field(splits: Mapping[str, Source]) -> Schema:
    first: dict[str, tuple[str, Field]] = {}
    for name, split in splits.items():
        for field in split.schema:
            other, known = first.setdefault(field.name, (name, field))
            if field != known:
                raise UsageError(
                    f"The splits {quote_names([other, name])} differ in the type or the classes of "
                    f"{quote_names([field.name])} ({printable(known)}; {printable(field)}). Convert them "
                    "with {split} in DEST, and give the results together as SOURCEs."
                )
    return Schema(field for _, field in first.values())
