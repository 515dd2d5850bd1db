"""The values by which columns are judged."""

from typing import Any

import numpy as np

from converter.readers.base import Source
from converter.schema.batches import as_list, is_value

_WANTED = 8
_MOST_ROWS = 1024
_MOST_BYTES = 16 << 20


class Examples:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._found: dict[str, list[Any]] = {}

    def of(self, column: str) -> list[Any]:
        """Some values, without nulls and errors: those that the reader has seen, or else the first."""
        if column not in self._found:
            untyped = self._source.untyped.get(column)
            seen = None if untyped is None else untyped.values
            self._found[column] = self._first(column) if seen is None else list(filter(is_value, seen))
        return self._found[column]

    def _first(self, column: str) -> list[Any]:
        rows = np.arange(min(self._source.length or 0, _MOST_ROWS), dtype=np.int64)
        rows = rows[: max(2, self._source.count_within(rows, _MOST_BYTES))] if len(rows) else rows
        found: list[Any] = []
        for some in (rows[:_WANTED], rows[_WANTED:]):
            if len(some) and not found:
                found += filter(is_value, as_list(self._source.read(some, [column]).columns[column]))
        return found[:_WANTED]
