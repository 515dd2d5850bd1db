"""A table in memory, before its columns have types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, printable
from converter.schema.class_lists import composed
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.limits import MAX_FIELDS


class Cells(NamedTuple):
    """A column. Rows share values, so that a million labels cost four bytes each. None is a blank."""

    codes: NDArray[np.int32]
    values: list[Any]

    @classmethod
    def of(cls, values: Sequence[Any]) -> Cells:
        return cls(np.arange(len(values), dtype=np.int32), list(values))

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        starts = np.cumsum([0] + [len(part.values) for part in parts]).tolist()
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
        return cls(codes, [value for part in parts for value in part.values])

    def at(self, rows: NDArray[Any]) -> Cells:
        return Cells(self.codes[rows], self.values)

    def take(self, rows: NDArray[Any]) -> list[Any]:
        values = self.values
        return [values[code] for code in self.codes[rows].tolist()]


@dataclass
class Table:
    location: str
    columns: dict[str, Cells]
    lines: NDArray[np.int64]
    """Where each row stands in the file, for messages."""
    delimiter: str | None = None
    """Set when every cell is text as it was typed."""
    fields: dict[str, Field] = field(default_factory=dict)
    """The types that the file itself states."""
    has_header: bool = True
    is_declared: bool = False
    """Whether `fields` come from a manifest, and are therefore final."""
    warnings: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def rename(self, old: str, new: str) -> None:
        self.columns = {new if name == old else name: cells for name, cells in self.columns.items()}
        self.fields = {new if name == old else name: each for name, each in self.fields.items()}


def column_names(header: Sequence[str], location: str) -> list[str]:
    if len(header) > MAX_FIELDS:
        raise DataError(f"{location} has {len(header):,} columns; the limit is {MAX_FIELDS:,}.")
    names = [" ".join(name.split()) or f"column_{place}" for place, name in enumerate(header, 1)]
    for name, count in Counter(map(composed, names)).items():
        if count > 1:
            raise DataError(f"{location} has {count} columns called '{printable(name)}'. Rename one.")
    return names
