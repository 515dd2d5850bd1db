"""Columns that lie in the names of folders, such as `label=oak/`, as Spark and pyarrow write them."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import numpy as np

from converter.readers.base import Source, Splits, Untyped
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import fingerprint

_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(source: Source, root: str, split: str, splits: Splits, rows: Sequence[int]) -> Source:
    """`rows` are those of each file of the split."""
    values = {path: _values(path) for files in splits.values() for path in files}
    names = dict.fromkeys(name for path in splits[split] for name in values[path])
    columns = {
        name: [values[path].get(name) for path in splits[split]]
        for name in names
        if name not in source.schema and name.lower() != "split"
    }
    if not columns:
        return source
    partitioned = _Partitioned(source, columns, np.cumsum(rows))
    partitioned.untyped = {
        **source.untyped,
        **{name: Untyped([each.get(name) for each in values.values()], root, "/") for name in columns},
    }
    return partitioned


def _values(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(name): None if value == _NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


class _Partitioned(Wrapper):
    def __init__(self, inner: Source, columns: dict[str, list[str | None]], ends: Indices) -> None:
        super().__init__(inner)
        self._columns, self._ends = columns, ends
        self.schema = Schema([*inner.schema, *(Field(name, "json") for name in columns)])
        self.fingerprint, self.manifest = fingerprint([inner.fingerprint, columns]), None

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner.read(indices, [name for name in columns if name not in self._columns])
        files = np.searchsorted(self._ends, indices, side="right").tolist()
        for name in self._columns.keys() & set(columns):
            batch.columns[name] = [self._columns[name][file] for file in files]
        return batch

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)
