"""Which samples `--val-share` keeps on one side: those with one key, and those with identical image files."""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.dataset.selection.digests import digests
from converter.dataset.selection.stored_images import Stored, by_source, stored_images
from converter.readers.base import UNKNOWN_SIZE, Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Indices
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint

_PIECE_BYTES = 512
_PIECES_AT_ONCE = 4096
_latest: dict[str, tuple[Indices, Indices]] = {}
"""The copies in the view that was divided last, since train and val ask for the same."""


def leaders(view: Source, indices: Indices, image: Field | None) -> Indices:
    """For each of `indices`, the row in `indices` of the first sample that it must stay with."""
    keys = (key for batch in view.stream([]) for key in batch.keys)
    hashes = np.fromiter((xxhash.xxh3_64_intdigest(ascii(key).encode()) for key in keys), np.uint64)
    by_key = firsts(hashes[indices])
    if image is None:
        return by_key
    copies, originals = _remembered_copies(view, indices, image, by_key)
    # A sample may share its key with one and its image with another, so the links are followed to their end.
    first = np.arange(len(indices), dtype=np.int64)
    ones, others = by_key[copies], by_key[originals]
    while (first[ones] != first[others]).any():
        least = np.minimum(first[ones], first[others])
        np.minimum.at(first, ones, least)
        np.minimum.at(first, others, least)
        first = first[first]
    return first[by_key]


def firsts(values: NDArray[Any]) -> Indices:
    """For each value, the place of the first that equals it."""
    _, places, groups = np.unique(values, return_index=True, return_inverse=True)
    return places[groups].astype(np.int64)


def _remembered_copies(
    view: Source, indices: Indices, image: Field, by_key: Indices
) -> tuple[Indices, Indices]:
    parts = stored_images(view, image.name)
    contents = [part.reader.fingerprint for part in parts]
    name = fingerprint(
        [contents, [part.column for part in parts], xxhash.xxh3_128_hexdigest(indices.tobytes())]
    )
    found = None if None in contents else _latest.pop(name, None)
    if found is None:
        found = _copies(view, indices, image, by_key, parts)
        _latest.clear()
        _latest[name] = found
    return found


def _copies(
    view: Source, indices: Indices, image: Field, by_key: Indices, parts: list[Stored]
) -> tuple[Indices, Indices]:
    """The rows whose image repeats an earlier one's, and those earlier rows."""
    sizes = np.full(len(indices), UNKNOWN_SIZE, np.int64)
    # Users' own objects may give other pixels each time, and train and val would then disagree.
    compared = np.zeros(len(indices), bool)
    for part, rows, own in by_source(parts, indices):
        compared[rows] = part.reader.shareable
        if part.files:
            sizes[rows] = part.files.sizes(own)
    unsized = np.flatnonzero(compared & (sizes == UNKNOWN_SIZE))
    # Of the rows that name one file, the first stands for all.
    sized = np.flatnonzero(
        (sizes != UNKNOWN_SIZE) & (firsts(_paired(by_key, sizes)) == np.arange(len(sizes)))
    )
    found, sizes[unsized] = _read(view, indices[unsized], image)
    suspects = sized[_repeated(sizes[np.concatenate([sized, unsized])])[: len(sized)]]
    if all(part.files and part.files.pieces for part in parts):
        # Among a million photographs most sizes recur, but hardly any piece does.
        pieces = _pieces(parts, indices[suspects], sizes[suspects])
        suspects = suspects[
            _repeated(_paired(sizes[suspects], pieces)) | np.isin(sizes[suspects], sizes[unsized])
        ]
    rows = np.concatenate([unsized, suspects])
    originals = rows[firsts(np.concatenate([found, _read(view, indices[suspects], image)[0]]))]
    return rows[rows != originals], originals[rows != originals]


def _pieces(parts: list[Stored], indices: Indices, sizes: Indices) -> Indices:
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


def _read(view: Source, indices: Indices, image: Field) -> tuple[NDArray[Any], Indices]:
    """The digests and sizes of whole images."""
    found, sizes = bytearray(), []
    for batch in Picked(view, indices).stream([image.name]):
        found += b"".join(digests(batch, [image]))
        cells = batch.columns[image.name]
        sizes += [len(cell) if isinstance(cell, bytes) else getattr(cell, "nbytes", 0) for cell in cells]
    return np.frombuffer(found, "V16"), np.array(sizes, np.int64)


def _paired(one: Indices, other: Indices) -> NDArray[Any]:
    return np.stack([one, other], axis=1).view("V16").ravel()


def _repeated(values: NDArray[Any]) -> NDArray[np.bool_]:
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[groups] > 1
