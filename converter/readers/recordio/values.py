"""One record as the cells of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.readers.recordio.dialects import Dialect
from converter.schema.fields import Field
from converter.storage.formats.recordio import (
    FRAME,
    HEADER,
    MAGIC,
    NO_OBJECT,
    record_checksum,
    split_trailer,
    unframe,
)
from converter.storage.formats.values import unpack_value

REMEDY = "Copy or convert the file again."


def unpack_record(dialect: Dialect, data: bytes) -> dict[str, Any]:
    """`data` is the record as it lies in the file. Raises SampleError if it is damaged."""
    magic, word = FRAME.unpack_from(data)
    # Nearly every record is in one part, and is then cut straight from `data`.
    start, end = FRAME.size, FRAME.size + word
    if magic != MAGIC or not 0 <= len(data) - end < 4 or any(data[end:]):
        record = unframe(data)
        if record is None or (dialect.has_checksums and any(data[len(data) - -len(record) % 4 :])):
            raise _damaged("its frame is broken")
        data, start, end = record, 0, len(record)
    cells: dict[str, Any] = {}
    if dialect.has_header:
        if end - start < HEADER.size:
            raise _damaged("it is too short for a header")
        count, label, _, checksum = HEADER.unpack_from(data, start)
        body = start + HEADER.size
        if dialect.has_checksums and checksum != record_checksum(
            data[start:body], memoryview(data)[body:end]
        ):
            raise _damaged("its bytes do not match their checksum")
        start = body + 4 * count
        if start > end:
            raise _damaged(f"it has no room for the {count:,} labels that it claims")
        if dialect.label:
            cells = unpack_labels(dialect, np.frombuffer(data, "<f4", count, body) if count else label)
    payload = data[start:end]
    if dialect.further:
        payload, values = split_trailer(payload) or (payload, [])
        if len(values) != len(dialect.further):
            raise _damaged(f"it has {len(values)} further values, and should have {len(dialect.further)}")
        for field, value in zip(dialect.further, values, strict=True):
            cells[field.name] = unpack_value(field, value)
    if dialect.payload:
        cells[dialect.payload.name] = _text(payload) if dialect.payload.type == "text" else payload
    return cells


def unpack_labels(dialect: Dialect, labels: NDArray[np.float32] | float) -> dict[str, Any]:
    field = dialect.label
    assert field is not None
    try:
        if isinstance(labels, float):
            if field.shape is None and dialect.extras is None:
                return {field.name: _scalar(field, labels)}
            labels = np.array([labels], np.float32)
        if field.boxes:
            width = int(labels[0])
            value, extras = labels[width:].reshape(-1, int(labels[1])), labels[2:width]
            if len(value) == 1 and tuple(value[0, : len(NO_OBJECT)].tolist()) == NO_OBJECT:
                value = value[:0]
            cells = {field.name: value.astype(field.dtype)}
        elif field.shape:
            return {field.name: labels.reshape(field.shape).astype(field.dtype)}
        else:
            cells, extras = {field.name: _scalar(field, float(labels[0]))}, labels[1:]
    except (ValueError, IndexError, OverflowError) as error:
        raise _damaged(f"its label is not of the kind that the other records have ({error})") from error
    return cells | ({dialect.extras.name: extras.copy()} if dialect.extras else {})


def _scalar(field: Field, label: float) -> Any:
    if field.type == "float":
        return label
    if not label.is_integer():
        raise ValueError(f"{label} is not a whole number")
    return bool(label) if field.type == "bool" else int(label)


def _text(payload: bytes) -> str | SampleError:
    try:
        return payload.decode()
    except UnicodeDecodeError as error:
        return SampleError(
            f"it is not UTF-8, unlike other records ({error})", "Fix or skip it.", field="text"
        )


def _damaged(cause: str) -> SampleError:
    return SampleError(f"its record is damaged: {cause}", REMEDY)
