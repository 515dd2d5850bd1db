"""The files of a tree, packed: a name and about 20 bytes each."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import DataError
from converter.schema.batches import Indices
from converter.storage.formats.values import pack_key, unpack_key
from converter.storage.trees.base import NOT_LOOKED_UP, FileInfo, Tree

FILES_AT_ONCE = 8192
_MOST_LOOKED_UP = 1 << 24
_ONE_LOOKED_UP_IN = 1024
"""Past so many files, asking for each one's size would be the longest serial step of a job."""
_ARRAYS = ("bounds", "image_ends", "starts", "sizes", "versions", "offsets")


@dataclass
class Listing:
    """A file is known by its number. Folders are in torchvision's order, each with its images first."""

    folders: list[str]
    bounds: Indices
    """The number of each folder's first file, and at the end that of all files."""
    image_ends: Indices
    names: bytes | bytearray
    """Each closed by a NUL."""
    starts: NDArray[Any]
    """Where each name begins, and at the end their length."""
    sizes: Indices
    versions: NDArray[np.uint32]
    offsets: Indices
    """Each file's place in an archive. Empty if the tree is none."""
    empty: list[str] = field(default_factory=list)
    """The folders that hold nothing."""
    outputs: list[str] = field(default_factory=list)
    """The first few files that are named as converter names its own. They have no numbers."""
    hidden_files: int = 0
    warnings: list[str] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)
    """Plain data that spares the workers of a job any look at the tree."""

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def folder_numbers(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(self.folders)}

    def images_in(self, folder: int) -> range:
        return range(self.bounds[folder], self.image_ends[folder])

    def others_in(self, folder: int) -> range:
        return range(self.image_ends[folder], self.bounds[folder + 1])

    def names_of(self, files: range) -> list[str]:
        packed = self.names[self.starts[files.start] : self.starts[files.stop]]
        return unpack_key(bytes(packed)).split("\0")[:-1]

    def name(self, file: int) -> str:
        return unpack_key(bytes(self.names[self.starts[file] : self.starts[file + 1] - 1]))

    def beginning_with(self, files: range, start: str) -> Iterator[tuple[int, str]]:
        """Those of a folder's images, or of its other files, whose names begin so."""
        for file in files[bisect_left(files, start, key=self.name) :]:
            if not (name := self.name(file)).startswith(start):
                return
            yield file, name

    def folder_of(self, files: NDArray[Any]) -> Indices:
        return np.searchsorted(self.bounds[1:], files, side="right").astype(np.int64, copy=False)

    def are_images(self, files: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(files < self.image_ends[self.folder_of(files)])

    def paths(self, files: NDArray[Any]) -> list[str]:
        folders, paths = self.folder_of(files), []
        # Neighbours are unpacked together, which is several times faster.
        cuts = np.flatnonzero((np.diff(files) != 1) | (np.diff(folders) != 0)) + 1
        firsts = np.concatenate([[0], cuts]) if len(files) else cuts
        ends = self.starts[files[np.append(cuts, len(files))[: len(firsts)] - 1] + 1]
        runs = zip(folders[firsts].tolist(), self.starts[files[firsts]].tolist(), ends.tolist(), strict=True)
        for folder, start, end in runs:
            top = self.folders[folder]
            paths += [top + name for name in unpack_key(bytes(self.names[start : end - 1])).split("\0")]
        return paths

    def path(self, file: int) -> str:
        return self.paths(np.array([file]))[0]

    def find(self, path: str) -> int | None:
        top, slash, name = path.rpartition("/")
        if (folder := self.folder_numbers.get(top + slash)) is None:
            return None
        firsts = (
            next(self.beginning_with(each(folder), name), None) for each in (self.images_in, self.others_in)
        )
        return next((found[0] for found in firsts if found and found[1] == name), None)

    def file_at(self, byte: int) -> int:
        """The file whose name holds this byte of `names`."""
        return int(np.searchsorted(self.starts, self.starts.dtype.type(byte), side="right")) - 1

    def in_pieces(self, files: NDArray[Any]) -> Iterator[tuple[NDArray[Any], list[str]]]:
        for start, end in pairwise([*range(0, len(files), FILES_AT_ONCE), len(files)]):
            yield files[start:end], self.paths(files[start:end])

    def look_up(self, tree: Tree, files: NDArray[Any]) -> str:
        """Finds their sizes, and gives a checksum that changes when one of them does."""
        digest, seen = xxhash.xxh3_128(), 0
        for some, paths in self.in_pieces(files):
            step = 1 if seen < _MOST_LOOKED_UP else _ONE_LOOKED_UP_IN
            unknown = np.flatnonzero(self.sizes[some[::step]] == NOT_LOOKED_UP[0]) * step
            if len(unknown):
                wanted = paths if len(unknown) == len(paths) else [paths[at] for at in unknown.tolist()]
                self.sizes[some[unknown]], self.versions[some[unknown]], _ = unzipped(tree.look_up(wanted))
            digest.update(pack_key("\0".join(paths)) + self.sizes[some].tobytes())
            digest.update(self.versions[some].tobytes())
            seen += len(some)
        return digest.hexdigest()

    def read(self, tree: Tree, files: NDArray[Any]) -> list[Any]:
        """The bytes of each, or a SampleError."""
        offsets = self.offsets[files].tolist() if len(self.offsets) else [0] * len(files)
        return tree.read(self.paths(files), self.sizes[files].tolist(), offsets)

    def to_bytes(self, saved: dict[str, Any]) -> bytes:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        header = {
            name: getattr(self, name) for name in ("folders", "empty", "outputs", "hidden_files", "warnings")
        }
        header |= {"saved": saved, "names": len(self.names)}
        header["arrays"] = {name: [each.dtype.str, len(each)] for name, each in arrays.items()}
        return b"".join(
            [json.dumps(header).encode(), b"\n", *(each.data for each in arrays.values()), self.names]
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Listing:
        try:
            at = data.index(b"\n") + 1
            header = json.loads(data[:at])
            for name, (dtype, count) in header.pop("arrays").items():
                header[name] = np.frombuffer(data, dtype, count, at).copy()
                at += header[name].nbytes
            if at + header["names"] != len(data):
                raise ValueError("its size is wrong")
            return cls(**header | {"names": data[at:]})
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"The saved list of files is damaged ({error}). Plan the job again.") from error


def unzipped(infos: list[FileInfo]) -> tuple[Indices, NDArray[np.uint32], Indices]:
    """Sizes, versions and places. Half of a version's bits are enough to notice a change."""
    flat = np.fromiter((number for info in infos for number in info), np.int64, 3 * len(infos))
    return flat[0::3], (flat[1::3] ^ (flat[1::3] >> 32)).astype(np.uint32), flat[2::3]
