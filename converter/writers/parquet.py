"""Writes a Parquet file that `datasets.load_dataset` opens with Image and ClassLabel features.

A payload is a sample's values and key end to end, and the notes hold their lengths. `finish` turns them
into columns, one row group at a time.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from converter.errors import SampleError
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest
from converter.schema.types.arrays import unpack_array
from converter.storage.formats import loose, parquet
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer

# Readers decode a whole row group to reach one row, and hold a whole page.
_GROUP_BYTES = 8 << 20
_LEAST_GROUP_BYTES_OF_A_COLUMN = 16 << 10
_PAGE_BYTES = 1 << 20
_BYTES_OF_A_LENGTH = 8


class ParquetWriter(Writer):
    format = "parquet"
    encodings = loose.ENCODINGS
    copies_samples = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._keys = Field(parquet.key_column(schema), "text")
        self.warnings += [
            f"Field {field.name!r} has repeated class names, which datasets refuses. It will see the "
            "repeats numbered, as in 'crane (2)'; converter reads them as they are."
            for field in schema.of_type("class")
            if field.classes and len(set(field.classes)) < len(field.classes)
        ]

    def copy_bytes(self, payloads: Sequence[bytes]) -> int:
        if self.schema.of_type("image"):
            return super().copy_bytes(payloads)
        return len(pa.compress(b"".join(payloads), "snappy"))

    def refuse(self, batch: Batch) -> dict[int, SampleError]:
        return loose.unfit_masks(self.schema, batch.columns)

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        columns = [_values(field, batch.columns[field.name]) for field in self.schema]
        columns.append([parquet.escape_key(key).encode() for key in batch.keys])
        lengths = np.array([list(map(len, column)) for column in columns], "<u4")
        return Encoded(list(map(b"".join, zip(*columns, strict=True))), lengths.T.tobytes())

    def head_of_set(self, manifest: Manifest) -> bytes:
        file = pa.BufferOutputStream()
        pq.ParquetWriter(file, self._arrow_schema(manifest)).close()
        return bytes(file.getvalue())

    def _arrow_schema(self, manifest: Manifest) -> Any:
        features = {field.name: _feature(field) for field in (*self.schema, self._keys)}
        return parquet.arrow_schema(self.schema, self._keys.name).with_metadata(
            {
                "huggingface": json.dumps({"info": {"features": features}}),
                parquet.MANIFEST_KEY: replace(manifest, layout={"keys": self._keys.name}).to_bytes(),
            }
        )

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        fields = [*self.schema, self._keys]
        schema = self._arrow_schema(manifest)
        scalars = [field.name for field in fields if field.kind.scalar]
        sample_bytes = layout.end // max(manifest.samples, 1) + 1
        output = data.with_name(data.name + ".parquet")
        with (
            data.open("rb") as payloads,
            output.open("wb") as file,
            pq.ParquetWriter(
                file,
                schema,
                compression={_leaf(field): "snappy" for field in fields},
                use_dictionary=[field.name for field in self.schema.of_type("class")],
                write_statistics=scalars,
                data_page_size=_PAGE_BYTES,
                # pyarrow looks at a page's size only after so many values.
                write_batch_size=min(max(_PAGE_BYTES // 4 // sample_bytes, 1), 1024),
                write_page_checksum=True,
                write_page_index=True,
            ) as writer,
        ):
            for lengths in _row_groups(placed(), len(fields)):
                values = _binary(payloads.read(int(lengths.sum())), lengths.ravel())
                places = np.arange(lengths.size).reshape(lengths.shape)
                columns = [
                    _column(field, values.take(parquet.from_numpy(places[:, at])))
                    for at, field in enumerate(fields)
                ]
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema), len(lengths))
        return [output]


def _values(field: Field, column: Column) -> list[bytes]:
    if field.kind.is_picture:
        return [loose.image_file(value)[1] for value in column]
    return list(map(field.kind.to_file, column)) if field.kind.is_text else field.kind.pack_column(column)


def _row_groups(runs: Iterator[PlacedSamples], width: int) -> Iterator[Indices]:
    """The lengths of each group's values, a row for each sample. Only the samples decide the borders."""
    waiting: list[Indices] = []
    filled, full = 0, max(_GROUP_BYTES, _LEAST_GROUP_BYTES_OF_A_COLUMN * width)
    for run in runs:
        lengths = np.frombuffer(run.notes, "<u4").reshape(-1, width).astype(np.int64)
        while len(lengths):
            totals = filled + np.cumsum(lengths.sum(axis=1) + _BYTES_OF_A_LENGTH * width)
            count = min(int(np.searchsorted(totals, full)) + 1, len(lengths))
            waiting.append(lengths[:count])
            lengths, filled = lengths[count:], int(totals[count - 1])
            if filled >= full:
                yield np.concatenate(waiting)
                waiting, filled = [], 0
    if waiting:
        yield np.concatenate(waiting)


def _offsets(lengths: Indices) -> Any:
    return pa.py_buffer(np.concatenate([[0], np.cumsum(lengths)]).astype("<i4"))


def _binary(data: bytes, lengths: Indices) -> Any:
    return pa.Array.from_buffers(pa.binary(), len(lengths), [None, _offsets(lengths), pa.py_buffer(data)])


def _column(field: Field, values: Any) -> Any:
    """The Arrow array of a field, from the bytes that `_values` made."""
    if field.kind.is_picture:
        return pa.StructArray.from_arrays(
            [values, pa.nulls(len(values), pa.string())], fields=list(parquet.IMAGE)
        )
    if not parquet.holds_numbers(field):
        return values.view(parquet.arrow_type(field))
    dtype, declared = parquet.stored_items(field)
    if not field.kind.is_dense:
        arrays = [unpack_array(value) for value in values.to_pylist()]
        items = np.frombuffer(b"".join(array.tobytes() for array in arrays), dtype)
        shapes = np.array([(*array.shape, 2)[: len(declared)] for array in arrays], np.int64)
    else:
        items = np.frombuffer(values.buffers()[2], dtype, len(values) * math.prod(declared))
        shapes = np.broadcast_to(np.array(declared, np.int64), (len(values), len(declared)))
    column = parquet.from_numpy(items)
    for axis, side in reversed(list(enumerate(declared))):
        counts = shapes[:, :axis].prod(axis=1)
        buffers = [None, _offsets(np.repeat(shapes[:, axis], counts))] if side < 0 else [None]
        column = pa.Array.from_buffers(
            pa.list_(column.type, side), int(counts.sum()), buffers, children=[column]
        )
    return column


def _leaf(field: Field) -> str:
    """The Parquet column of a field that is worth compressing, which an image's bytes are not."""
    if field.kind.is_picture:
        return f"{field.name}.path"
    return field.name + ".list.element" * (len(parquet.stored_items(field)[1]) if field.shape else 0)


def _feature(field: Field) -> dict[str, Any]:
    if field.kind.is_picture:
        return {"_type": "Image"}
    if field.type == "class" and field.classes:
        return {"names": _distinct(field.classes), "_type": "ClassLabel"}
    if not parquet.holds_numbers(field):
        return {"dtype": "string" if field.kind.is_text else "binary", "_type": "Value"}
    dtype, shape = parquet.stored_items(field)
    feature: dict[str, Any] = {"dtype": dtype.name, "_type": "Value"}
    for side in reversed(shape):
        # Every version of datasets reads this name; only those from 4 on know List.
        feature = {"feature": feature, "length": side, "_type": "Sequence"}
    return feature


def _distinct(names: tuple[str, ...]) -> list[str]:
    seen: Counter[str] = Counter()
    taken, distinct = set(names), []
    for name in names:
        seen[name] += 1
        shown = name
        while seen[name] > 1 and shown in taken:
            shown = f"{shown} ({seen[name]})"
        taken.add(shown)
        distinct.append(shown)
    return distinct
