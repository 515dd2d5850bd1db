"""The keys that DEST has, as hashes, so that a large dataset takes little memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.readers.base import Source
from converter.schema.batches import Indices
from converter.storage.formats.values import pack_key

_AT_ONCE = 1 << 14
_MARK = re.compile(r"\+([0-9]{1,9}):")
_PREFIXES = re.compile(r"(\+?[0-9]+:)+")
"""Those of appends, and those of several sources that were joined."""


def batches_of_keys(source: Source) -> Iterator[list[str]]:
    length = source.length or 0
    for start in range(0, length, _AT_ONCE):
        yield source.read(np.arange(start, min(start + _AT_ONCE, length), dtype=np.int64), []).keys


def bare(key: str) -> str:
    """The key that a sample had in its own source."""
    prefixes = _PREFIXES.match(key) if ":" in key else None
    return key[prefixes.end() :] if prefixes else key


def unmarked(key: str) -> str:
    mark = _MARK.match(key)
    return key[mark.end() :] if mark else key


def last_mark(keys: Iterable[str]) -> int:
    marks = (_MARK.match(key) for key in keys if key.startswith("+"))
    return max((int(mark[1]) for mark in marks if mark), default=0)


def _hashes(keys: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(pack_key, keys)), np.uint64)


def _names(keys: Iterable[str]) -> NDArray[np.uint64]:
    return _hashes(bare(key.rpartition("/")[2]) for key in keys)


def _among(ordered: NDArray[np.uint64], hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = ordered[np.searchsorted(ordered, hashes) % len(ordered)] == hashes
    return found


class KnownKeys:
    def __init__(self, source: Source) -> None:
        whole, names, self.last_mark = [], [], 0
        for keys in batches_of_keys(source):
            whole.append(_hashes(keys))
            names.append(_names(keys))
            self.last_mark = max(self.last_mark, last_mark(keys))
        self._whole = np.sort(np.concatenate(whole))
        unordered = np.concatenate(names)
        self._positions = np.argsort(unordered, kind="stable").astype(np.int64)
        self._names = unordered[self._positions]

    def are_taken(self, keys: Iterable[str]) -> NDArray[np.bool_]:
        return _among(self._whole, _hashes(keys))

    def have_namesakes(self, keys: Iterable[str]) -> NDArray[np.bool_]:
        return _among(self._names, _names(keys))

    def namesakes(self, key: str) -> Indices:
        """The positions of the samples whose keys end in the same file name, or are the same row number."""
        name = _names([key])[0]
        return self._positions[
            np.searchsorted(self._names, name) : np.searchsorted(self._names, name, "right")
        ]
