"""What every writer offers.

Writing has three steps, so that workers need not pass data to one another and a cluster can share the
first. `encode` turns samples into bytes that do not depend on where they will lie. A `DataLayout` gives them
their offsets in the data file, in order. `finish` adds the tables once all samples are in place.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.schema.batches import Batch, ImageEncodings, Indices
from converter.schema.fields import Schema
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.schema.manifest import Manifest
from converter.storage.writing import flush, write_file


class Encoded(NamedTuple):
    """A batch as the bytes that `Writer.encode` makes of it."""

    payloads: list[bytes]
    """The bytes of each sample in the data file."""
    notes: bytes
    """What `finish` needs to know of these samples, in a form of the writer's own."""


@dataclass(frozen=True)
class PlacedSamples:
    """A run of samples that lie in the data file. Where runs begin and end must not affect the output."""

    offsets: Indices
    sizes: Indices
    checksums: NDArray[np.uint64]
    """xxh3-64 of each payload."""
    notes: bytes


class SplitRange(NamedTuple):
    """The consecutive positions of a plan that one split takes."""

    name: str
    kind: str | None
    """`train` for `train2017`, `val` for `valid`, and so on."""
    length: int | None


class DataLayout:
    """Lays samples end to end."""

    def __init__(self, start: int = 0) -> None:
        self.end = start

    def place(self, sizes: Indices) -> Indices:
        """The offsets of the next samples."""
        offsets: Indices = self.end + np.cumsum(sizes) - sizes
        self.end += int(sizes.sum())
        return offsets


def keep_start(data: Path, old: bytes) -> None:
    """Before the first payloads are overwritten, keep them for `restore_start`."""
    write_file(data.with_suffix(".start"), old)
    flush(data.parent)


def replace_start(data: Path, old: bytes, new: bytes) -> None:
    keep_start(data, old)
    with data.open("r+b") as file:
        file.write(new)


def restore_start(data: Path) -> None:
    """Make `data` match its receipts again, after a run that was interrupted once it had been finished."""
    if (saved := data.with_suffix(".start")).exists():
        with data.open("r+b") as file:
            file.write(saved.read_bytes())


class Writer(ABC):
    """The base class of every target format. See the module's description for its three steps."""

    format: ClassVar[str]
    """The name of its entry in `FORMATS`."""
    encodings: ClassVar[ImageEncodings]
    largest_sample: ClassVar[int] = MAX_SAMPLE_BYTES
    is_folder: ClassVar[bool] = False
    copies_samples: ClassVar[bool] = False
    """Whether `finish` writes the samples anew, so that they lie on the disk twice for a while."""
    has_checksums: ClassVar[bool] = True
    needs_shuffling: ClassVar[bool] = False
    """Whether its stock loaders mix samples only with those that lie near."""

    holds_splits: ClassVar[bool] = False
    """Whether one DEST keeps several splits apart."""
    splits: Sequence[SplitRange] = ()
    """If it does: those of the plan, in order. Samples without a split have one called ""."""

    compress_masks = False
    """For a format that would otherwise store them raw."""

    first_id = 0
    """For a format that numbers its samples: the number of position 0. An append goes on from DEST's last."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.warnings: list[str] = []

    @staticmethod
    def side_files(dest: str) -> list[str]:
        """The locations of the files that belong beside `dest`. If there are any, a manifest is the last."""
        return []

    def split_names(self) -> list[str]:
        """What DEST calls each of `splits`."""
        return []

    def head_of_set(self, manifest: Manifest) -> bytes | None:
        """A file without samples, for a format whose loaders take a set's classes from its first file."""
        return None

    def layout(self, planned: int) -> DataLayout:
        """A fresh layout for `planned` samples. There may be fewer in the end, and with a function more."""
        return DataLayout()

    def table_bytes(self, samples: int, notes_bytes: int) -> int:
        """About how much `finish` adds to the output, for estimates."""
        return 0

    def copy_bytes(self, payloads: Sequence[bytes]) -> int:
        """If it `copies_samples`: about the room that the copy of these takes, for estimates."""
        return sum(map(len, payloads))

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        """The prepared rows that this format cannot hold exactly."""
        return {}

    @abstractmethod
    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        """`positions` are the samples' places in the plan, or numbers of their own, with gaps.

        schema/batches.py lists what a prepared column holds. For a field of any type,
        `field.kind.pack_column` gives bytes and `field.kind.to_json` gives JSON values.
        """

    @abstractmethod
    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        """Complete the output in `data`'s folder, and return what becomes `dest` and each side file.

        The first may be `data` itself. Payloads stay untouched, so that an interrupted call can be repeated,
        except after `keep_start`. `manifest.to_bytes()` holds the types and class names, which are lost
        unless the output keeps them.
        """
