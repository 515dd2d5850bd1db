"""What the samples of a source should have become."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from converter.dataset.masks.ids import with_other_ids
from converter.dataset.masks.mapping import renumbering
from converter.errors import SampleError
from converter.options import Options
from converter.process.images import decode_mask, decode_rgb, image_size
from converter.process.preparer import Preparer
from converter.process.values import coerce, parse_fills
from converter.readers.base import Source
from converter.reports.labels import class_name
from converter.reports.verify.checks import BATCH_BYTES, Faults
from converter.reports.verify.likeness import foreign_image_difference, image_difference, value_difference
from converter.schema.batches import Batch, ImageEncodings, Indices
from converter.schema.class_lists import places
from converter.schema.fields import Field, Schema


class Expectation:
    """Some fields of the source, put through the same steps as when they were stored."""

    def __init__(
        self,
        source: Source,
        stored: Schema,
        columns: dict[str, str],
        options: Options,
        encodings: ImageEncodings | None,
        rounding: float = 0,
    ) -> None:
        """`rounding` is by how many pixels a box or a keypoint may differ."""
        self._source, self._columns, self._rounding = source, columns, rounding
        self._fields = [stored[name] for name in stored.names if name in columns]
        self._named = {
            each.name for each in self._fields if _has_names(each, source.schema[columns[each.name]])
        }
        self._schema = schema = Schema(
            replace(source.schema[columns[each.name]], name=each.name) if each.name in self._named else each
            for each in self._fields
        )
        masks = ((each, source.schema[columns[each.name]]) for each in self._fields if each.type == "mask")
        self._mask_ids = {each.name: ids for each, own in masks if (ids := _stored_ids(each, own))}
        fill = tuple(item for item in options.fill if item.partition("=")[0] in columns)
        self._fills = parse_fills(schema, fill)
        self._prepare = None
        if encodings:
            self._prepare = Preparer(
                schema, options.replace(fill=fill, tokenizer=None, max_tokens=None), encodings
            )

    def _read(self, positions: Indices) -> Batch:
        batch = self._source.read(positions, list(dict.fromkeys(self._columns.values())))
        columns = {name: batch.columns[column] for name, column in self._columns.items()}
        return with_other_ids(Batch(batch.keys, columns), self._mask_ids)

    def _prepared(self, positions: Indices, batch: Batch) -> Iterator[dict[str, Any] | SampleError]:
        if self._prepare is None:
            done = {
                each.name: coerce(each, batch.columns[each.name], self._fills.get(each.name))
                for each in self._schema
            }
            for row in range(len(batch)):
                error = next((each.errors[row] for each in done.values() if row in each.errors), None)
                yield error or {name: each.column[row] for name, each in done.items()}
            return
        while len(batch):
            prepared = self._prepare(batch, positions, budget=BATCH_BYTES, watch=lambda row: None)
            good = iter(range(len(prepared.batch)))
            for row in range(prepared.consumed):
                yield prepared.rejects.get(row) or _cells(prepared.batch, next(good))
            batch, positions = (
                batch.take(range(prepared.consumed, len(batch))),
                positions[prepared.consumed :],
            )

    def is_bad(self, position: int) -> bool:
        """Whether a conversion would reject the sample, were it to decode every image."""
        positions = np.array([position], np.int64)
        original = self._read(positions)
        try:
            for each in self._schema.of_type("image"):
                decode_rgb(original.columns[each.name][0], pixel_range="own")
        except SampleError:
            return True
        return isinstance(next(self._prepared(positions, original)), SampleError)

    def differences(self, positions: Indices, stored: Batch) -> Faults:
        original = self._read(positions)
        values = {each.name: coerce(each, stored.columns[each.name]).column for each in self._fields}
        faults = {}
        for row, sample in enumerate(self._prepared(positions, original)):
            if isinstance(sample, SampleError):
                faults[row] = f"the source's sample cannot be read: {sample.reason}"
                continue
            for each in self._fields:
                name = each.name
                try:
                    reason = self._difference(
                        each, values[name][row], sample[name], original.columns[name][row]
                    )
                except SampleError as error:
                    reason = f"it cannot be compared: {error.cause}"
                if reason:
                    faults[row] = f"field '{name}': {reason}"
                    break
        return faults

    def _difference(self, field: Field, stored: Any, expected: Any, original: Any) -> str | None:
        if field.name in self._named:
            return value_difference(
                _class_name(field, stored), _class_name(self._schema[field.name], expected)
            )
        if field.type == "mask":
            return value_difference(decode_mask(stored), decode_mask(expected))
        if field.kind.is_opaque and field.type == self._schema[field.name].type:
            return value_difference(field.kind.pack(stored), field.kind.pack(expected))
        is_rounded = self._rounding and (field.boxes or field.points) and stored.shape == expected.shape
        if is_rounded and np.allclose(stored, expected, atol=self._rounding):
            return None
        if field.type != "image":
            return value_difference(stored, expected)
        if self._prepare is None:
            return foreign_image_difference(stored, expected)
        is_copy = isinstance(original, bytes) and expected.data == original
        is_lossless = expected.encoding != "jpeg" and image_size(original) == (
            expected.height,
            expected.width,
        )
        return image_difference(stored, expected, is_copy or is_lossless)


def _cells(batch: Batch, row: int) -> dict[str, Any]:
    return {name: column[row] for name, column in batch.columns.items()}


def _has_names(stored: Field, source: Field) -> bool:
    """Whether classes go by name, since `--classes` may have numbered them otherwise."""
    if stored.type == source.type == "ragged" and stored.follows and stored.follows == source.follows:
        return bool(stored.classes and source.classes and not stored.boxes)
    is_named = source.type == "text" or (source.type == "class" and bool(source.classes))
    return stored.type == "class" and bool(stored.classes) and is_named


def _stored_ids(stored: Field, source: Field) -> dict[int, int]:
    """For masks that an append has renumbered. A class that is not stored gets an id that none has."""
    if not stored.classes or not source.classes or stored.classes[: len(source.classes)] == source.classes:
        return {}
    count = len(stored.classes)
    # A class of objects may have the name of the background.
    skip = int(source.classes[0] == stored.classes[0])
    ids = [count if id < 0 else id + skip for id in places(source.classes[skip:], stored.classes[skip:])]
    return renumbering([0] * skip + ids, count)


def _class_name(field: Field, value: Any) -> str:
    if field.type == "text":
        return str(value)
    if field.type == "ragged":
        return ", ".join(class_name(field, int(number)) for number in np.ravel(value))
    return field.classes[value] if field.classes and 0 <= value < len(field.classes) else "unlabelled"
