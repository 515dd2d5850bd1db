"""The `.lst` beside a `.rec`, which names the samples. Labels always come from the records."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, printable
from converter.formats.recordio import unescape_key
from converter.formats.values import pack_key, unpack_key
from converter.readers.tables.text import decode_text
from converter.records import Indices


class Keys:
    """Texts in one block: millions of objects would be copied by every forked worker."""

    def __init__(self, texts: Sequence[bytes], escaped: bool = False) -> None:
        self.data, self._escaped = b"".join(texts), escaped
        self._bounds = np.concatenate([[0], np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def take(self, indices: Indices) -> list[str]:
        spans = zip(self._bounds[indices].tolist(), self._bounds[indices + 1].tolist(), strict=True)
        keys = [unpack_key(self.data[start:end]) for start, end in spans]
        return [unescape_key(key) if "\\" in key else key for key in keys] if self._escaped else keys


class Lines(NamedTuple):
    ids: Indices
    labels: NDArray[np.float64]
    """The first of each line."""
    paths: list[str]


def own_keys(data: bytes) -> Keys:
    return Keys([line.rpartition(b"\t")[2] for line in data.split(b"\n")[:-1]], escaped=True)


def parse_lines(data: bytes, location: str) -> Lines:
    lines = decode_text(data, location).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    opening = "\n".join(lines[:8])
    delimiter = next((mark for mark in "\t;,|" if mark in opening), " ")
    ids, labels, paths = [], [], []
    for number, line in enumerate(lines, 1):
        try:
            cells = line.split(delimiter) if '"' not in line else next(csv.reader([line], delimiter=delimiter))
            while cells and not cells[-1].strip():
                cells.pop()
            if not cells:
                continue
            identity, label = int(cells[0]), float(cells[1].replace(",", "."))
            if len(cells) < 3 or abs(identity) >> 63:
                raise ValueError
        except (ValueError, IndexError, csv.Error):
            if not ids and number <= 5:  # A spreadsheet may have left a title.
                continue
            raise DataError(f"line {number} is not an id, labels and a path: '{printable(line[:40])}'") from None
        ids.append(identity)
        labels.append(label)
        paths.append(cells[-1].strip())
    return Lines(np.array(ids, np.int64), np.array(labels, np.float64), paths)


def matching_paths(
    lines: Lines, ids: Indices, labels: NDArray[np.float32] | None, sound: NDArray[np.bool_]
) -> list[str]:
    """Each record's path. Raises unless every sound record has one line, with the record's own label."""
    if not lines.paths or len(np.unique(lines.ids)) < len(lines.ids):
        raise DataError("its ids repeat" if lines.paths else "it lists nothing")
    by_id = np.argsort(lines.ids)
    found = by_id[np.minimum(np.searchsorted(lines.ids[by_id], ids), len(by_id) - 1)]
    listed = lines.ids[found] == ids
    if not listed[sound].all():
        raise DataError(f"it has no line for the record with id {ids[sound & ~listed][0]}")
    if labels is not None:
        with np.errstate(all="ignore"):
            expected = lines.labels[found].astype(np.float32)
            # im2rec lists labels to six decimals.
            differs = sound & ~np.isclose(expected, labels, rtol=0, atol=1e-6, equal_nan=True)
        if differs.any():
            row = int(np.argmax(differs))
            raise DataError(
                f"for id {ids[row]} it has the label {expected[row]:g}, and the record has {labels[row]:g}"
            )
    paths = [lines.paths[line].replace("\\", "/") for line in found.tolist()]
    for row in np.flatnonzero(~listed).tolist():
        paths[row] = str(row)
    return paths


def path_keys(paths: list[str]) -> Keys:
    """Paths as keys, which are never absolute."""
    return Keys([pack_key(path.lstrip("/")) for path in paths])


def class_names(paths: list[str], labels: NDArray[np.float32]) -> tuple[str, ...] | None:
    """The folders' names, if labels 0, 1, 2... each have a folder of their own, as with `im2rec --recursive`."""
    pairs = set(zip(labels.tolist(), [path.rpartition("/")[0] for path in paths], strict=True))
    if len(pairs) < 2 or sorted(label for label, _ in pairs) != list(range(len(pairs))):
        return None
    names = tuple(folder.rpartition("/")[2] for _, folder in sorted(pairs))
    return names if all(names) and len(set(names)) == len(names) else None
