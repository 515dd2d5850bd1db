"""The `.lst` beside a `.rec`, which names the samples. Labels always come from the records."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, printable
from converter.formats.recordio import unescape_key
from converter.formats.values import pack_key, unpack_key
from converter.readers.recordio.index import is_title, repeats
from converter.readers.tables.text import decode_text
from converter.records import Indices


class Keys:
    """The last column of each line, in one block: every forked worker would copy millions of objects."""

    def __init__(self, lines: bytes, escaped: bool = False) -> None:
        self.data, self._escaped = lines, escaped
        self._bounds = np.append(0, np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def take(self, indices: Indices) -> list[str]:
        spans = zip(self._bounds[indices].tolist(), self._bounds[indices + 1].tolist(), strict=True)
        keys = [unpack_key(self.data[start : end - 1].rpartition(b"\t")[2]) for start, end in spans]
        return [unescape_key(key) if "\\" in key else key for key in keys] if self._escaped else keys


class Lines(NamedTuple):
    ids: Indices
    labels: NDArray[np.float64]
    """The first of each line."""
    paths: list[str]


def parse_lines(data: bytes, location: str) -> Lines:
    text = decode_text(data, location).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    lines = text.split("\n")
    if '"' not in text and set(map(str.count, lines, repeat("\t"))) == {2}:
        # As im2rec writes it, which needs no loop over the lines.
        cells = text.replace("\n", "\t").split("\t")
        with suppress(ValueError, OverflowError):
            ids, labels = list(map(int, cells[0::3])), list(map(float, cells[1::3]))
            if all(paths := list(map(str.strip, cells[2::3]))):
                return Lines(np.array(ids, np.int64), np.array(labels), paths)
    return _parse_any(lines)


def _parse_any(lines: list[str]) -> Lines:
    opening = "\n".join(lines[:8])
    delimiter = next((mark for mark in "\t;,|" if mark in opening), " ")
    ids: list[int] = []
    labels, paths = [], []
    for number, line in enumerate(lines, 1):
        try:
            cells = (
                line.split(delimiter) if '"' not in line else next(csv.reader([line], delimiter=delimiter))
            )
            while cells and not cells[-1].strip():
                cells.pop()
            if not cells:
                continue
            identity, label = int(cells[0].removesuffix(".0")), float(cells[1].replace(",", "."))
            if len(cells) < 3 or abs(identity) >> 63:
                raise ValueError
        except (ValueError, IndexError, csv.Error):
            if not ids and is_title(number, line):
                continue
            raise DataError(
                f"line {number} is not an id, labels and a path: '{printable(line[:40])}'"
            ) from None
        ids.append(identity)
        labels.append(label)
        paths.append(cells[-1].strip())
    return Lines(np.array(ids, np.int64), np.array(labels, np.float64), paths)


def matching_paths(
    lines: Lines, ids: Indices, labels: NDArray[np.float32] | None, sound: NDArray[np.bool_]
) -> list[str]:
    """Each record's path. Raises unless every sound record has one line, with the record's own label."""
    if not lines.paths or repeats(lines.ids):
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
    paths = list(map(lines.paths.__getitem__, found.tolist()))
    for row in np.flatnonzero(~listed).tolist():
        paths[row] = str(row)
    return paths


def path_keys(paths: list[str]) -> Keys:
    """Paths as keys, which have forward slashes and are never absolute."""
    text = "\n" + "\n".join(paths).replace("\\", "/") + "\n"
    return Keys(pack_key(re.sub(r"\n(?:[A-Za-z]:|\.)?/+", "\n", text)[1:]))


def class_names(keys: Keys, labels: NDArray[np.float32]) -> tuple[str, ...] | None:
    """The folders' names, if labels 0, 1, 2... each have their own, as with `im2rec --recursive`."""
    numbers, firsts = np.unique(labels, return_index=True)
    if len(numbers) < 2 or (numbers != np.arange(len(numbers))).any():
        return None
    folders = [key[: key.rfind("/") + 1] for key in keys.take(firsts.astype(np.int64))]
    names = tuple(folder[:-1].rpartition("/")[2] for folder in folders)
    if not all(names) or len(set(names)) < len(names):
        return None
    expected = map(list(map(pack_key, folders)).__getitem__, labels.astype(np.int64).tolist())
    return names if all(map(bytes.startswith, keys.data.split(b"\n"), expected)) else None
