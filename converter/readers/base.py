"""What every reader gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from converter.errors import SampleError, UsageError
from converter.readers.provenance import InProvenance, Provenance
from converter.schema.account import Account
from converter.schema.batches import Batch, Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest
from converter.schema.mask_classes import MaskClasses

UNKNOWN_SIZE = -1
LEAST_BATCH_BYTES_OF_A_COLUMN = 20_000
"""Each column of a batch costs time, however few rows it has. So batches of a wide table may be larger."""


class ImageFiles(NamedTuple):
    """What a source can tell of its images without reading them whole."""

    sizes: Callable[[Indices], Indices]
    """In bytes, or UNKNOWN_SIZE."""
    pieces: Callable[[Indices, Indices, Indices], list[bytes]] | None = None
    """Given samples of known size, and an offset and a length for each, those bytes."""
    includes_header: bool = False
    """If so, the sizes compare only with others of the same source."""


class Untyped(NamedTuple):
    """A column whose type its format does not state. Its cells are plain values, until it is interpreted."""

    values: Sequence[Any] | None = None
    """The values from which its type is inferred. If None, the first rows are read for that."""
    table: str | None = None
    """The table that it comes from. `values` are then all that it holds, in all splits."""
    delimiter: str | None = None
    """Set when the cells are text as somebody typed it."""
    declared: Field | None = None
    """What the source says of it, where the values may tell more."""
    rows: int = 0
    """How many rows a table has with these values, where that is known."""


class Source(ABC):
    """A schema, a length, and batched reads. A source opened from a location pickles."""

    format: str
    schema: Schema
    length: int | None
    """None for a one-pass iterable, which has `stream` and no `read`."""

    provenance = Provenance()
    """A wrapper takes its inner source's."""
    fingerprint, manifest = InProvenance[str | None](), InProvenance[Manifest | None]()
    warnings, decisions = InProvenance[Sequence[str]](), InProvenance[Sequence[Decision]]()
    paths, options_taken = InProvenance[Sequence[str]](), InProvenance[Collection[str]]()
    account, ignored_files = InProvenance[Account](), InProvenance[int]()
    mask_classes = InProvenance[MaskClasses | None]()

    shareable: bool = True
    """Whether threads and forked processes may read at once. Users' own objects are read by one thread."""
    cheap_to_shuffle: bool = True
    """False where reading one sample means decoding its neighbours, as in Parquet."""

    is_interpreted: bool = False
    """Whether the types are final. The attributes below matter only until then."""
    untyped: Mapping[str, Untyped] = MappingProxyType({})
    """`schema` lists these columns too, with any type."""
    has_column_names: bool = True
    """False for tuples, whose columns are numbered."""
    has_column_order: bool = True
    row_columns: Sequence[str] = ()
    """Where several rows may name one file: the columns that belong to the row, and not to the file."""
    class_names: tuple[str, ...] | None = None
    """Class names that the source states without naming their column."""

    @abstractmethod
    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        """The samples at `indices` (any order, repeats allowed). With no columns, just the keys.

        A bad value is a SampleError in its cell. Only a failure of the whole source raises.
        """

    @abstractmethod
    def estimated_bytes(self, indices: Indices) -> Indices:
        """About how many bytes reading each sample takes, without reading it. This bounds memory."""

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        """All samples in order, in batches of a few megabytes."""
        assert self.length is not None, "a one-pass source overrides stream"
        start = 0
        while start < self.length:
            indices = np.arange(start, min(start + 4096, self.length), dtype=np.int64)
            indices = indices[: self.count_within(indices, 8 << 20)]
            yield self.read(indices, columns)
            start += len(indices)

    def count_within(self, indices: Indices, budget: int) -> int:
        """How many of the first `indices` take no more than `budget` bytes together; at least one."""
        budget = max(budget, LEAST_BATCH_BYTES_OF_A_COLUMN * len(self.schema))
        return max(1, int(np.searchsorted(np.cumsum(self.estimated_bytes(indices)), budget, side="right")))

    def reading_ahead(self, spans: Iterable[tuple[int, int]]) -> AbstractContextManager[Callable[[], bool]]:
        """A block that reads only `spans`, in order. It yields a test of whether the next are ready."""
        return nullcontext(lambda: True)

    def image_files(self, column: str) -> ImageFiles | None:
        """What is known of the files of this image field before they are read, if anything."""
        return None

    def fetch_image(self, path: str) -> bytes:
        """The image that a cell names by its path."""
        raise SampleError(
            f"its image is given by the path {path!r:.100}",
            "Give the images' folder as SOURCE, and the table of paths with --labels.",
        )

    def listing(self) -> bytes | None:
        """The cached file listing, which spares the workers of a job a scan of their own."""
        return None

    def fingerprint_as(self, schema: Schema) -> str | None:
        """The fingerprint, once the columns have these types."""
        return self.fingerprint


Splits = Mapping[str, Sequence[str]]
"""Each split's name, with its data files where it has such. A source without splits has one called ""."""


@dataclass
class Inventory:
    """What a reader finds at a SOURCE, before any sample is opened."""

    open: Callable[[str, Splits], Source]
    """Takes the name of a split, and all splits."""
    splits: Splits = field(default_factory=dict)
    """The splits that the format or the layout states."""
    files: Sequence[str] = ()
    """If none is stated: the data files below SOURCE, whose names may show splits."""
    may_hold_configs: bool = False
    """Whether the top folders of `files` may be configs."""
    is_grouped: bool = False
    """Whether the rows of one file are one sample, as with `--group`."""
    takes: Collection[str] = ()
    """Which of the options `config`, `encoding`, `files`, `group`, `ignore` and `labels` it acts on."""
    decisions: list[Decision] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class OpenedDataset(ABC):
    """What `converter.open` gives. As a SOURCE, it is read with its images still encoded."""

    @property
    @abstractmethod
    def source(self) -> Source: ...


def choose_config(source: str, configs: Sequence[str], wanted: str | None) -> str:
    if wanted is None and (len(configs) == 1 or "default" in configs):
        return "default" if "default" in configs else configs[0]
    if wanted is None or wanted not in configs:
        complaint = f"no config {wanted!r}" if wanted else "several configs"
        raise UsageError(f"{source} has {complaint}. Give --config with one of: {', '.join(configs)}.")
    return wanted
