"""A source that is put together column by column."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from converter.readers.base import Source, Untyped
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema

_BYTES_OF_ANY_CELL = 16


class TableColumn(Protocol):
    """It must pickle. One whose cells are large also has `sizes(rows)`, which gives their bytes."""

    def take(self, rows: Indices) -> Column: ...


def row_numbers(rows: Indices) -> list[str]:
    return list(map(str, rows.tolist()))


class TableSource(Source):
    format = "table"
    length: int
    untyped: dict[str, Untyped]

    def __init__(self, length: int, keys: Callable[[Indices], list[str]] = row_numbers) -> None:
        self.length, self._keys = length, keys
        self.columns: dict[str, TableColumn] = {}
        self._fields: dict[str, Field] = {}
        self.untyped = {}

    def add(self, name: str, stated: Field | Untyped, column: TableColumn) -> None:
        if isinstance(stated, Untyped):
            self.untyped[name], stated = stated, stated.declared or Field(name, "json")
        self.columns[name], self._fields[name] = column, replace(stated, name=name)
        vars(self).pop("schema", None)

    def keep_only(self, names: Sequence[str]) -> None:
        self._fields = {name: field for name, field in self._fields.items() if name in names}
        self.untyped = {name: each for name, each in self.untyped.items() if name in names}
        vars(self).pop("schema", None)

    def put_first(self, names: Sequence[str]) -> None:
        self._fields = {name: self._fields[name] for name in names if name in self._fields} | self._fields
        vars(self).pop("schema", None)

    @cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        return Schema(self._fields.values())

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return Batch(self._keys(indices), {name: self.columns[name].take(indices) for name in columns})

    def estimated_bytes(self, indices: Indices) -> Indices:
        sizes = np.zeros(len(indices), np.int64)
        large = [column.sizes for column in self.columns.values() if hasattr(column, "sizes")]
        for of_column in large:
            sizes += np.maximum(of_column(indices), 0)
        return sizes + _BYTES_OF_ANY_CELL * (len(self.columns) - len(large))
