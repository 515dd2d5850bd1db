"""The `.lst` beside a `.rec`, which names the samples. Labels always come from the records."""

from __future__ import annotations

import csv
import io
import re
from array import array
from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, printable
from converter.readers.recordio.index import is_title, repeats
from converter.schema.batches import Indices
from converter.storage.formats.recordio import unescape_key
from converter.storage.formats.values import pack_key, unpack_key

_BLOCK = 1 << 20
"""Characters of a list that are parsed at once. As objects they take twenty times the room."""


class Keys:
    """The last column of each line, in one block: every forked worker would copy millions of objects."""

    def __init__(self, lines: bytes, escaped: bool = False) -> None:
        self.data, self._escaped = lines, escaped
        self._bounds = np.append(0, np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def take(self, lines: Indices) -> list[str]:
        spans = zip(self._bounds[lines].tolist(), self._bounds[lines + 1].tolist(), strict=True)
        keys = [unpack_key(self.data[start : end - 1].rpartition(b"\t")[2]) for start, end in spans]
        return [unescape_key(key) if "\\" in key else key for key in keys] if self._escaped else keys


class Lines(NamedTuple):
    ids: Indices
    labels: NDArray[np.float64]
    """The first of each line."""
    paths: Keys


_Columns = tuple[list[int], list[float], list[str]]


def parse_lines(text: str) -> Lines:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    delimiter = next((mark for mark in "\t;,|" if mark in text[:4096]), " ")
    ids, labels, paths = array("q"), array("d"), []
    start = number = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        lines = text[start:end].removesuffix("\n").split("\n")
        columns = _parse_plain(lines) or _parse_any(lines, delimiter, number + 1)
        ids.extend(columns[0])
        labels.extend(columns[1])
        paths.append(_as_keys(columns[2]))
        start, number = end, number + len(lines)
    return Lines(np.array(ids, np.int64), np.array(labels, np.float64), Keys(b"".join(paths)))


def _as_keys(paths: list[str]) -> bytes:
    """Keys have forward slashes and are never absolute."""
    text = "\n".join(["", *paths, ""]).replace("\\", "/")
    return pack_key(re.sub(r"\n(?:[A-Za-z]:|\.)?/+", "\n", text)[1:])


def _parse_plain(lines: list[str]) -> _Columns | None:
    """Lines as im2rec writes them, which need no loop."""
    joined = "\t".join(lines)
    if '"' in joined or set(map(str.count, lines, repeat("\t"))) != {2}:
        return None
    cells = joined.split("\t")
    with suppress(ValueError):
        ids, paths = list(map(int, cells[0::3])), list(map(str.strip, cells[2::3]))
        if all(paths) and not max(max(ids), -min(ids)) >> 63:
            return ids, list(map(float, cells[1::3])), paths
    return None


def _parse_any(lines: list[str], delimiter: str, first_number: int) -> _Columns:
    ids: list[int] = []
    labels, paths = [], []
    for number, line in enumerate(lines, first_number):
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
    return ids, labels, paths


def matching_lines(
    lines: Lines, ids: Indices, labels: NDArray[np.float32] | None, sound: NDArray[np.bool_]
) -> Indices:
    """Each record's line, or -1. Raises unless every sound record has one, with the record's own label."""
    if not len(lines.ids) or repeats(lines.ids):
        raise DataError("its ids repeat" if len(lines.ids) else "it lists nothing")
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
    return np.where(listed, found, -1)


def class_names(lines: Lines) -> tuple[str, ...] | None:
    """The folders' names, if labels 0, 1, 2... each have their own, as with `im2rec --recursive`."""
    numbers, firsts = np.unique(lines.labels, return_index=True)
    if len(numbers) < 2 or (numbers != np.arange(len(numbers))).any():
        return None
    folders = [key[: key.rfind("/") + 1] for key in lines.paths.take(firsts.astype(np.int64))]
    names = tuple(folder[:-1].rpartition("/")[2] for folder in folders)
    if not all(names) or len(set(names)) < len(names):
        return None
    expected = map(list(map(pack_key, folders)).__getitem__, lines.labels.astype(np.int64).data)
    return names if all(map(bytes.startswith, io.BytesIO(lines.paths.data), expected)) else None
