"""Which samples have identical images, found with as little reading as each source allows."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.dataset.selection.digests import digests
from converter.dataset.selection.stored_images import SourceImages, by_source
from converter.readers.base import UNKNOWN_SIZE, Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Indices
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint

Codes: TypeAlias = NDArray[np.uint64]
"""A hash for each sample, or 0 where there is none."""

_PIECE_BYTES = 512
_PIECES_AT_ONCE = 4096
_READ_TWICE = 64
_latest: dict[str, Codes] = {}
"""Of the sources that were divided last, since train and val ask for the same."""


def firsts(values: NDArray[Any]) -> Indices:
    """For each value, the place of the first that equals it."""
    _, places, groups = np.unique(values, return_index=True, return_inverse=True)
    return places[groups].astype(np.int64)


def image_codes(parts: list[SourceImages]) -> Codes:
    """Of the SOURCEs end to end. An image that cannot have a copy may get none."""
    contents = [part.reader.fingerprint for part in parts]
    name = fingerprint([contents, [(part.column, part.reader.length) for part in parts]])
    found = None if None in contents else _latest.pop(name, None)
    if found is None:
        found = _codes(parts)
        _latest.clear()
        _latest[name] = found
    return found


def gives_the_same_twice(reader: Source, column: str) -> bool:
    """A user's own dataset may augment its images at random."""
    indices = np.linspace(0, (reader.length or 1) - 1, _READ_TWICE).astype(np.int64)
    first, second = (_read_one(reader, column, indices)[0] for _ in range(2))
    return np.array_equal(first, second)


def _codes(parts: list[SourceImages]) -> Codes:
    every = np.arange(sum(part.reader.length or 0 for part in parts), dtype=np.int64)
    codes, sizes = np.zeros(len(every), np.uint64), np.full(len(every), UNKNOWN_SIZE, np.int64)
    compared = np.zeros(len(every), bool)
    for part, rows, own in by_source(parts, every):
        compared[rows] = part.column is not None
        if part.files:
            sizes[rows] = part.files.sizes(own)
    sized = np.flatnonzero(sizes != UNKNOWN_SIZE)
    unsized = np.flatnonzero(compared & (sizes == UNKNOWN_SIZE))
    codes[unsized], sizes[unsized] = _read(parts, unsized)
    suspects = sized[_repeated(sizes[np.concatenate([sized, unsized])])[: len(sized)]]
    if all(part.files and part.files.pieces for part in parts):
        # Among a million photographs most sizes recur, but hardly any piece does.
        pieces = _pieces(parts, suspects, sizes[suspects])
        suspects = suspects[
            _repeated(_paired(sizes[suspects], pieces)) | np.isin(sizes[suspects], sizes[unsized])
        ]
    codes[suspects] = _read(parts, suspects)[0]
    return codes


def _pieces(parts: list[SourceImages], indices: Indices, sizes: Indices) -> Indices:
    """A hash of the bytes in the middle of each file."""
    hashes = np.zeros(len(indices), np.int64)
    middles = sizes // 2
    lengths = np.minimum(sizes - middles, _PIECE_BYTES)
    for part, rows, own in by_source(parts, indices):
        assert part.files and part.files.pieces
        for start in range(0, len(rows), _PIECES_AT_ONCE):
            some = slice(start, start + _PIECES_AT_ONCE)
            pieces = part.files.pieces(own[some], middles[rows[some]], lengths[rows[some]])
            hashes[rows[some]] = list(map(xxhash.xxh32_intdigest, pieces))
    return hashes


def _read(parts: list[SourceImages], indices: Indices) -> tuple[Codes, Indices]:
    """The codes and sizes of whole images."""
    codes, sizes = np.zeros(len(indices), np.uint64), np.zeros(len(indices), np.int64)
    for part, rows, own in by_source(parts, indices):
        assert part.column is not None
        codes[rows], sizes[rows] = _read_one(part.reader, part.column, own)
    return codes, sizes


def _read_one(reader: Source, column: str, indices: Indices) -> tuple[Codes, Indices]:
    found, sizes = bytearray(), []
    for batch in Picked(reader, indices).stream([column]):
        found += b"".join(digest[:8] for digest in digests(batch, [Field(column, "image")]))
        cells = batch.columns[column]
        sizes += [len(cell) if isinstance(cell, bytes) else getattr(cell, "nbytes", 0) for cell in cells]
    return np.frombuffer(found, "<u8"), np.array(sizes, np.int64)


def _paired(one: Indices, other: Indices) -> NDArray[Any]:
    return np.stack([one, other], axis=1).view("V16").ravel()


def _repeated(values: NDArray[Any]) -> NDArray[np.bool_]:
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[groups] > 1
