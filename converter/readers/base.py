"""What every reader gives, and what a reader's module offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from converter.decisions import Decision
from converter.formats.manifest import Manifest
from converter.options import Options
from converter.records import Batch, Indices
from converter.schema import Schema

UNKNOWN_SIZE = -1


class ImageFiles(NamedTuple):
    """What a source can tell of its images without reading them whole."""

    sizes: Callable[[Indices], Indices]
    """In bytes, or UNKNOWN_SIZE."""
    pieces: Callable[[Indices, Indices, Indices], list[bytes]] | None = None
    """Given samples of known size, and an offset and a length for each, those bytes."""


class Source(ABC):
    """A schema, a length, and batched reads. A source opened from a location pickles."""

    format: str
    schema: Schema
    length: int | None
    """None for a one-pass iterable, which has `stream` and no `read`."""

    fingerprint: str | None = None
    """Changes when the content does, and not when it is moved. None if that cannot be known."""
    paths: Sequence[str] = ()
    """The files and folders that it reads, so that no output replaces one of them."""
    warnings: Sequence[str] = ()
    decisions: Sequence[Decision] = ()
    ignored_files: int = 0
    """Files that were passed over as no data."""
    manifest: Manifest | None = None
    """Of a file that converter wrote."""
    shareable: bool = True
    """Whether threads and forked processes may read at once. Users' own objects are read by one thread."""
    cheap_to_shuffle: bool = True
    """False where reading one sample means decoding its neighbours, as in Parquet."""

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
        """How many of the first `indices` weigh no more than `budget` together; at least one."""
        return max(1, int(np.searchsorted(np.cumsum(self.estimated_bytes(indices)), budget, side="right")))

    def image_files(self, column: str) -> ImageFiles | None:
        """None if nothing is known of this image field before it is read."""
        return None

    def listing(self) -> bytes | None:
        """What was slow to find out, as plain data, so that the workers of a job need not look again."""
        return None


class Opened(ABC):
    """What `converter.open` gives. As a SOURCE, it is read with its images still encoded."""

    @property
    @abstractmethod
    def source(self) -> Source: ...


class Reader(Protocol):
    """A reader's module. `origin` is a location, or for live formats the user's object."""

    def splits(self, origin: Any, options: Options) -> list[str]:
        """The names of the splits, found cheaply; empty if the source has none."""

    def open_source(self, origin: Any, options: Options, listing: bytes | None = None) -> Source:
        """`options.split` is one of `splits`, or None if there are none. `listing` is `Source.listing()`."""
