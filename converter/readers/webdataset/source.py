"""WebDataset samples: each kind of member is a field, typed by its suffix."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, SampleError, printable
from converter.readers.base import ImageFiles, Source, Untyped
from converter.readers.webdataset.index import ABSENT, IMAGE, MemberIndex
from converter.schema.batches import Batch, Column, Indices, is_value
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest, fingerprint
from converter.storage.formats import loose
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.formats.values import unpack_value
from converter.storage.text import EncodingError, decode_text
from converter.storage.trees.tar_files import TarFiles

# The suffixes that the webdataset library decodes. All else is bytes, so no pickle is ever loaded.
_TYPES: dict[str, str] = {
    IMAGE: "image", "cls": "class", "npy": "array", "json": "json", "jsn": "json",
    "txt": "text", "text": "text", "transcript": "text",
    "cls2": "int", "class": "int", "count": "int", "index": "int", "inx": "int", "id": "int",
}  # fmt: skip
_USUAL_NAMES = {IMAGE: "image", "cls": "label", "txt": "text"}
_ARRAYS_SAMPLED = 64


class WebDatasetSource(Source):
    format = "webdataset"
    has_column_order = False

    def __init__(self, shards: TarFiles, index: MemberIndex, encoding: str | None) -> None:
        self.shards, self.index, self._encoding = shards, index, encoding
        self.length = len(index.members)
        self.paths = shards.locations
        self.fingerprint = fingerprint(shards.stamps)
        self.ignored_files = index.ignored_files
        self.warnings = list(index.warnings)
        if index.has_dotted_keys:
            evidence = "what follows the first dot differs from sample to sample"
            self.decisions = [
                Decision("Dots in the members' names belong to the keys", evidence, "--from archive")
            ]
        if index.manifest:
            self.manifest = replace(
                Manifest.from_bytes(index.manifest.encode(), self.paths[0]), samples=self.length
            )
            self.schema = self.manifest.schema
            stems = loose.member_stems(self.schema)
            self._parts = {
                field.name: self._own_part(field, stem)
                for field, stem in zip(self.schema, stems, strict=True)
            }
        else:
            self._find_columns()

    def _own_part(self, field: Field, stem: str) -> int:
        part = (f"{stem}." if stem else "") + (IMAGE if field.kind.is_picture else field.kind.suffix)
        if part not in self.index.parts:
            raise DataError(
                f"{printable(self.paths[0])} has lost the field {field.name!r}. Convert it again."
            )
        return self.index.parts.index(part)

    def _find_columns(self) -> None:
        parts = self.index.parts
        usual = [part for part in _USUAL_NAMES if part in parts]
        rest = sorted(set(parts) - set(usual), key=lambda part: (not part.endswith(IMAGE), part))
        fields, untyped, warnings = [], {}, list(self.warnings)
        self._parts = {}
        for part in usual + rest:
            stem, _, suffix = part.rpartition(".")
            name = _USUAL_NAMES.get(part) or stem or suffix
            while name in self._parts:
                name += "_" + suffix.replace(IMAGE, "image")
            self._parts[name] = parts.index(part)
            kind = "image" if has_image_suffix(f".{suffix}") else _TYPES.get(suffix, "bytes")
            if kind == "array":
                arrays = self._example_arrays(name)
                if arrays:
                    untyped[name] = Untyped(arrays)
                kind = "json" if arrays else "bytes"
            fields.append(Field(name, kind))
            if lacking := int((self.index.members[:, self._parts[name], 1] == ABSENT).sum()):
                warnings.append(f"Samples without a member for {name!r} have a null: {lacking:,}.")
        self.schema, self.untyped, self.warnings = Schema(fields), untyped, warnings

    def _example_arrays(self, name: str) -> list[Any]:
        """From members of as many different sizes as there are, which shows shapes that vary."""
        sizes = self.index.members[:, self._parts[name], 1]
        present = np.flatnonzero(sizes != ABSENT)
        rows = np.concatenate(
            [present[np.unique(sizes[present], return_index=True)[1]], present[:_ARRAYS_SAMPLED]]
        )
        rows = rows[:: len(rows) // (2 * _ARRAYS_SAMPLED) + 1]
        rows = rows[: max(2, int(np.searchsorted(np.cumsum(sizes[rows]), 1 << 26)))]
        return [each for data in self._members(rows, [name]) if is_value(each := self._decoded(data, "npy"))]

    def _members(self, indices: Indices, names: Sequence[str]) -> list[Any]:
        """Sample by sample, so that neighbouring members are fetched together."""
        wanted = self.index.members[indices][:, [self._parts[name] for name in names]].reshape(-1, 2)
        present = wanted[:, 1] != ABSENT
        read = iter(self.shards.read(*wanted[present].T.tolist()))
        return [next(read) if is_present else None for is_present in present.tolist()]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        members = self._members(indices, columns) if columns else []
        cells: dict[str, Column] = {}
        for place, name in enumerate(columns):
            field, column = self.schema[name], members[place :: len(columns)]
            if self.manifest and field.kind.suffix == "bin" and not field.kind.is_picture:
                column = [unpack_value(field, data) if is_value(data) else data for data in column]
            elif not field.kind.is_picture and field.type != "bytes":
                suffix = self.index.parts[self._parts[name]].rpartition(".")[2]
                column = [self._decoded(data, suffix) for data in column]
            cells[name] = column
        return Batch(self.index.key_list(indices), cells)

    def _decoded(self, data: Any, suffix: str) -> Any:
        if not isinstance(data, bytes):
            return data
        kind = _TYPES[suffix]
        try:
            if kind == "array":
                array = _npy(data)
                return array.item() if array.ndim == 0 else array
            if kind == "text":
                return (
                    data.decode()
                    if self.manifest
                    else decode_text(data, f"A .{suffix} member of the shards", self._encoding)
                )
            return json.loads(data) if kind == "json" else int(data)
        except EncodingError:
            raise
        except (ValueError, RecursionError, DataError) as error:
            return SampleError(
                f"its .{suffix} member cannot be read ({str(error)[:160]})", "Make the shard again."
            )

    def image_files(self, column: str) -> ImageFiles:
        return ImageFiles(lambda indices: np.maximum(self.index.members[indices, self._parts[column], 1], 0))

    def estimated_bytes(self, indices: Indices) -> Indices:
        weights: Indices = np.maximum(self.index.members[indices, :, 1], 0).sum(axis=1)
        return weights

    def listing(self) -> bytes:
        return self.index.to_bytes()


def _npy(data: bytes) -> NDArray[Any]:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    file = io.BytesIO(data)
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.kind not in "biufc" or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise ValueError("it holds no numbers, or is cut short")
    items = np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    return items.astype(dtype.newbyteorder("="), copy=False)
