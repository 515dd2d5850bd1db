"""What flows from reader to prepare to writer: batches of samples, held column by column.

type         from a reader (a list, or an array for numbers)   after prepare
image        file bytes, a uint8 array or a PIL image           list[StoredImage]
mask         file bytes, an array, a PIL image or a MappedMask  list of HxW integer arrays
class, int   int (-1: a class that is unlabelled)               int64 array
float        float                                              float64 array
bool         bool                                               bool array
text         str                                                list[str]
bytes        bytes                                              list[bytes]
array        array, or nested lists                             one array, samples first
ragged       array, or nested lists                             list of arrays
json         plain Python values                                list[str] of JSON text

In a reader's list a cell may also be None (a null) or a SampleError (a value that could not be read).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError

Indices: TypeAlias = NDArray[np.int64]
Column: TypeAlias = list[Any] | NDArray[Any]
Encoding = Literal["jpeg", "png", "raw", "bmp"]


class StoredImage(NamedTuple):
    """An upright image that the target's stock loaders decode correctly. `raw` is packed 8-bit RGB."""

    encoding: Encoding
    width: int
    height: int
    data: bytes


class Photograph(NamedTuple):
    """An image cell: an array or a PIL image that was made from a lossy file, and is stored as one."""

    pixels: Any


@dataclass(frozen=True)
class MappedMask:
    """A mask cell that stays encoded, with the function that makes ids of it once it has been opened."""

    pixels: Any
    to_ids: Callable[[Any], NDArray[Any]]
    key: str
    field: str

    @property
    def original(self) -> Any:
        return self.pixels.original if isinstance(self.pixels, MappedMask) else self.pixels


class ImageEncodings(NamedTuple):
    """What a target stores for lossless images, and for `--image-format raw`. All targets take JPEG."""

    lossless: Encoding
    uncompressed: Encoding


@dataclass
class Batch:
    """Some samples, held column by column, with their keys."""

    keys: list[str]
    """What a person can find each sample by: a path below the source, or a row. Never an absolute path."""
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.keys)

    def only(self, names: Sequence[str]) -> Batch:
        return Batch(self.keys, {name: self.columns[name] for name in names})

    def take(self, rows: Sequence[int] | Indices) -> Batch:
        picked = np.asarray(rows, dtype=np.int64)
        listed = picked.tolist()
        columns: dict[str, Column] = {
            name: column[picked] if isinstance(column, np.ndarray) else [column[row] for row in listed]
            for name, column in self.columns.items()
        }
        return Batch([self.keys[row] for row in listed], columns)


@dataclass
class Prepared:
    """The outcome of preparing the first `consumed` rows of a batch."""

    batch: Batch
    """The good rows, in order."""
    consumed: int
    rejects: dict[int, SampleError] = field(default_factory=dict)
    """The bad rows, by their position in the batch that came in."""
    counts: Counter[str] = field(default_factory=Counter)
    """Tallies over the good rows. Each image is one of `kept`, `resized` and `transcoded`."""


def as_list(column: Column) -> list[Any]:
    """A column as a list of cells, with None for what is masked."""
    if not isinstance(column, np.ndarray):
        return column
    cells: list[Any] = column.tolist() if column.ndim == 1 or hasattr(column, "mask") else list(column)
    return cells


def is_value(cell: Any) -> bool:
    return cell is not None and type(cell) is not SampleError


def for_each_value(convert: Callable[[Any], Any], column: Column) -> Column:
    """Nulls and errors pass through, and a SampleError that `convert` raises takes its cell."""
    cells = list(as_list(column))
    for row, cell in enumerate(cells):
        if cell is not None and type(cell) is not SampleError:
            try:
                cells[row] = convert(cell)
            except SampleError as error:
                cells[row] = error
    return cells


def concatenate(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    # NumPy would turn integers into floats to join them with floats.
    forms = {(each.dtype, each.shape[1:]) if type(each) is np.ndarray else None for each in columns}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(columns)
    return [cell for column in columns for cell in as_list(column)]
