"""Writes one array field as a `.npy` that can be memory-mapped, with keys and other fields beside it."""

import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from converter.errors import UsageError
from converter.schema.batches import Batch, Column, ImageEncodings, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest
from converter.storage.formats.recordio import escape_key, side_file
from converter.storage.formats.values import little_endian
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64


class NpyWriter(Writer):
    format = "npy"
    encodings = ImageEncodings(lossless="png", uncompressed="raw")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        arrays = schema.of_type("array")
        if schema.of_type("image", "mask") or not arrays:
            raise UsageError(
                f"A .npy holds an array field and no images, and the fields are: {schema}. "
                "Choose others with --field, or make vectors of the images with `converter features`."
            )
        self._array = next((field for field in arrays if field.name == "features"), arrays[0])
        self._others = [field for field in schema if field != self._array]
        self._key = "__key__"
        while self._key in schema:
            self._key += "_"
        # The number of samples is known only at the end, so the header has room for any.
        self._start = -(-len(self._header(2**63)) // _ALIGNMENT) * _ALIGNMENT

    @staticmethod
    def side_files(dest: str) -> list[str]:
        # NAME.manifest.json would be the manifest of NAME.rec, which may well be the source.
        return [side_file(dest, ".keys.txt"), side_file(dest, ".fields.jsonl"), f"{dest}.manifest.json"]

    def _header(self, samples: int, size: int = 0) -> bytes:
        shape = (samples, *(self._array.shape or ()))
        text = repr({"descr": little_endian(self._array).str, "fortran_order": False, "shape": shape})
        line = text.ljust(size - len(_MAGIC) - 3).encode() + b"\n"
        return _MAGIC + struct.pack("<H", len(line)) + line

    def layout(self, planned: int) -> DataLayout:
        return DataLayout(self._start)

    def table_bytes(self, samples: int, notes_bytes: int) -> int:
        return self._start

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        """The notes have two lines for each sample: that of the keys file, and that of the fields file."""
        names = [self._key, *(field.name for field in self._others)]
        columns = [_plain(field, batch.columns[field.name]) for field in self._others]
        lines = (
            f"{escape_key(row[0])}\n{json.dumps(dict(zip(names, row, strict=True)))}\n"
            for row in zip(batch.keys, *columns, strict=True)
        )
        return Encoded(self._array.kind.pack_column(batch.columns[self._array.name]), "".join(lines).encode())

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        keys, fields, manifest_file = (
            data.with_name(f"{data.name}.{end}") for end in ("keys", "fields", "json")
        )
        hashes = {name: xxhash.xxh3_64() for name in ("rows", "keys", "fields")}
        with keys.open("wb") as keys_file, fields.open("wb") as fields_file:
            for run in placed():
                lines = run.notes.splitlines(keepends=True)
                for name, file, own in (
                    ("keys", keys_file, lines[::2]),
                    ("fields", fields_file, lines[1::2]),
                ):
                    file.write(text := b"".join(own))
                    hashes[name].update(text)
                hashes["rows"].update(run.checksums.astype("<u8").tobytes())
        with data.open("r+b") as array_file:
            array_file.write(self._header(manifest.samples, self._start))
            array_file.truncate(layout.end)
        described = {"array": self._array.name, "bytes": layout.end}
        described |= {name: hashed.hexdigest() for name, hashed in hashes.items()}
        manifest_file.write_bytes(replace(manifest, layout=described).to_bytes())
        return [data, keys, fields, manifest_file]


def _plain(field: Field, column: Column) -> list[Any]:
    """A prepared column as JSON values."""
    kind = field.kind
    if kind.is_dense or kind.is_array:
        return list(_numbers(column)) if kind.is_dense else list(map(_numbers, column))
    return list(map(kind.value, column)) if kind.is_text else kind.to_json(column)


def _numbers(values: Any) -> Any:
    """Nested lists, with a complex number as a pair and NaN as null."""
    array = np.asarray(values)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind == "f" and (unknown := np.isnan(array)).any():
        array = array.astype(object)
        array[unknown] = None
    return array.tolist()
