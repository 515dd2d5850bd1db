"""The images of a tree, packed: a name and 16 bytes each."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from converter.errors import DataError
from converter.schema.batches import Indices
from converter.storage.formats.values import unpack_key

NO_CAPTION = -2
"""In place of a caption's size."""


@dataclass
class Listing:
    folders: list[str]
    """Those that hold images, in order. A large one comes several times running."""
    ends: Indices
    """How many images lie in each folder and all before it."""
    names: bytes | bytearray
    """File names, each closed by a NUL."""
    columns: dict[str, Indices]
    """For each image: `start` in `names`, `size`, and where needed `place` and the `caption_` columns."""
    fingerprint: str
    classes: list[str] | None = None
    tables: list[str] = field(default_factory=list)
    """The paths of metadata files."""
    warnings: list[str] = field(default_factory=list)
    ignored_files: int = 0
    layout: str | None = None
    root: str = ""
    split: str = ""
    decisions: list[list[Any]] = field(default_factory=list)
    found: dict[str, Any] = field(default_factory=dict)
    """From `layout` on: what spares the workers of a job a look at the tree."""

    def __len__(self) -> int:
        return len(self.columns["start"])

    def folder_of(self, indices: Indices) -> Indices:
        return np.searchsorted(self.ends, indices, side="right").astype(np.int64, copy=False)

    def paths(self, indices: Indices) -> list[str]:
        names, folders = self.names, self.folders
        starts = self.columns["start"][indices].tolist()
        return [
            folders[folder] + unpack_key(names[start : names.index(0, start)])  # type: ignore[arg-type]
            for folder, start in zip(self.folder_of(indices).tolist(), starts, strict=True)
        ]

    def column(self, name: str, indices: Indices) -> list[int]:
        """A column that was all zeros is not stored."""
        values: list[int] = (
            self.columns[name][indices].tolist() if name in self.columns else [0] * len(indices)
        )
        return values

    def to_bytes(self) -> bytes:
        header: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        header |= {"ends": self.ends.tolist(), "columns": list(self.columns), "names": len(self.names)}
        arrays = [column.astype("<i8", copy=False).data for column in self.columns.values()]
        return b"".join([json.dumps(header).encode(), b"\n", *arrays, self.names])

    @classmethod
    def from_bytes(cls, data: bytes) -> Listing:
        try:
            at = data.index(b"\n") + 1
            header = json.loads(data[:at])
            count = header["ends"][-1] if header["ends"] else 0
            if at + 8 * count * len(header["columns"]) + header["names"] != len(data):
                raise ValueError("its size is wrong")
            columns = {}
            for name in header["columns"]:
                columns[name] = np.frombuffer(data, "<i8", count, at).astype(np.int64)
                at += 8 * count
            ends = np.array(header["ends"], np.int64)
            return cls(**header | {"ends": ends, "columns": columns, "names": data[at:]})
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"The saved list of files is damaged ({error}). Plan the job again.") from error
