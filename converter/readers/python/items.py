"""A plain list of paths or ids, each of which goes to the user's function as it is."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from converter import storage
from converter.errors import DataError, printable
from converter.options import Options
from converter.readers.base import Inventory, Source
from converter.schema.batches import Batch, Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema
from converter.schema.manifest import fingerprint
from converter.storage.patterns import is_pattern
from converter.storage.text import decode_text

FORMAT = "items"
_MOST_BYTES = 16 << 30
_DATASET_SUFFIXES = (
    *(".beton", ".rec", ".lst", ".parquet", ".arrow", ".csv", ".tsv", ".jsonl"),
    *(".zip", ".tar", ".tgz", ".tar.gz"),
)


def as_items(source: Any) -> Any:
    """An `ItemSource` for a list of paths or ids. Anything else, a list of datasets too, comes back."""
    if isinstance(source, Iterator):
        # Such as what glob gives.
        first = list(itertools.islice(source, 1))
        source = itertools.chain(first, source)
        if not first or not isinstance(first[0], (str, os.PathLike)) or not os.path.isfile(first[0]):
            return source
        source = list(source)
    listed = source.tolist() if isinstance(source, np.ndarray) and source.ndim == 1 else source
    if not isinstance(listed, (list, tuple, range)) or not listed:
        return source
    are_plain = all(isinstance(item, (str, os.PathLike, int, np.integer)) for item in listed)
    return ItemSource(listed) if are_plain and not _is_dataset(listed[0]) else source


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    """A text file with an item on each line, which unlike a list can be read by a cluster."""
    text = decode_text(storage.read_file(origin, _MOST_BYTES), origin, options.encoding)
    lines = list(filter(None, map(str.strip, re.split("[\r\n]", text))))
    if not lines:
        raise DataError(f"{printable(origin)} is empty. Write a path or an id on each line.")
    source = ItemSource(lines)
    source.paths, source.decisions = [origin], []
    return Inventory(lambda *_: source, takes={"encoding"})


def _is_dataset(item: Any) -> bool:
    if not isinstance(item, (str, os.PathLike)):
        return False
    path = os.fsdecode(item)
    if path.startswith("hf://") or path.lower().endswith(_DATASET_SUFFIXES) or os.path.isdir(path):
        return True
    is_in_bucket = storage.is_url(path) and not path.startswith("http")
    return (is_pattern(path) and " " not in path) or (is_in_bucket and storage.is_folder(path))


class ItemSource(Source):
    format = FORMAT
    schema = Schema([Field("item", "json")])
    is_interpreted = True

    def __init__(self, items: Sequence[Any]) -> None:
        self._items, self.length = items, len(items)
        names = [os.fsdecode(item) if isinstance(item, os.PathLike) else str(item) for item in items]
        self._keys = _without_common_folder(names)
        are_files = not isinstance(items[0], (int, np.integer)) and os.path.isfile(names[0])
        stamps = storage.gather(_stamp, names) if are_files else [(0, 0)] * len(names)
        self._sizes = np.array([size for size, _ in stamps], np.int64)
        self.fingerprint = fingerprint([self._keys if are_files else names, stamps])
        what = "The function gets each item of the list as it is"
        self.decisions = [
            Decision(
                what, "the first is not a dataset", "pass what converter.open gives for each", obvious=True
            )
        ]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        numbers = indices.tolist()
        items = [self._items[number] for number in numbers]
        return Batch([self._keys[number] for number in numbers], dict.fromkeys(columns, items))

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._sizes[indices]


def _without_common_folder(names: list[str]) -> list[str]:
    """Keys are never absolute paths."""
    if not all(map(os.path.isabs, names)):
        return names
    names = list(map(os.path.normpath, names))
    folder = os.path.commonpath([os.path.dirname(name) for name in names])
    return [name[len(folder) :].lstrip(os.sep) for name in names]


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0
    return status.st_size, status.st_mtime_ns
