"""What the field descriptors of a `.beton` say."""

import json
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from converter.errors import DataError, UsageError, printable
from converter.schema.fields import Field, Schema
from converter.storage.formats import beton
from converter.storage.formats.beton import FfcvType

_TYPE_OF_KIND: dict[FfcvType, str] = {
    FfcvType.FLOAT: "float",
    FfcvType.INT: "int",
    FfcvType.IMAGE: "image",
    FfcvType.BYTES: "bytes",
    FfcvType.JSON: "json",
    FfcvType.ARRAY: "array",
    FfcvType.TENSOR: "array",
}


class StoredField(NamedTuple):
    """A field as FFCV sees it."""

    name: str
    kind: FfcvType
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None

    @property
    def in_pages(self) -> bool:
        """Whether its values lie in the data pages. Numbers lie in the sample's row."""
        return self.kind not in (FfcvType.FLOAT, FfcvType.INT)


def parse_descriptors(data: bytes, location: str) -> list[StoredField]:
    fields = []
    for type_id, raw_name, arguments in beton.DESCRIPTOR.iter_unpack(data):
        name = raw_name.partition(b"\0")[0].decode("ascii", "replace")
        place = f"Field '{printable(name)}' of {location}"
        if type_id == FfcvType.CUSTOM:
            raise DataError(
                f"{place} is a custom FFCV field, which only the code that wrote it can read. Convert the "
                "data that the file was made from, or write it again with FFCV's built-in fields."
            )
        if type_id not in _TYPE_OF_KIND:
            raise DataError(
                f"{place} has the unknown type {type_id}: the file is damaged, or is not a .beton."
            )
        if _TYPE_OF_KIND[type_id] != "array":
            fields.append(StoredField(name, FfcvType(type_id)))
            continue
        try:
            fields.append(StoredField(name, FfcvType(type_id), *_parse_array(arguments)))
        except (ValueError, TypeError, KeyError, RecursionError, struct.error) as error:
            raise DataError(
                f"{place} is not an array of numbers, or is damaged ({printable(error)}). "
                "Write the file again."
            ) from error
    return fields


def _parse_array(arguments: bytes) -> tuple[np.dtype[Any], tuple[int, ...]]:
    *shape, length = beton.ARRAY_ARGUMENTS.unpack_from(arguments)
    ((_, code),) = json.loads(arguments[beton.ARRAY_ARGUMENTS.size :][:length])
    if not re.fullmatch(r"[<>|][biufc][0-9]{1,2}", code):
        raise ValueError(f"its type is {code!r}")
    while shape and shape[-1] == 0:
        shape.pop()
    return np.dtype(code), tuple(shape) or (1,)


def foreign_schema(stored: list[StoredField], location: str) -> Schema:
    """The schema of a file with no manifest. Names that FFCV cut to the same 16 bytes are numbered."""
    fields: dict[str, Field] = {}
    try:
        for position, field in enumerate(stored, 1):
            name = field.name or "field"
            while name in fields:
                name = f"{name}_{position}"
            dtype = None if field.dtype is None else field.dtype.name
            fields[name] = Field(name, _TYPE_OF_KIND[field.kind], dtype, field.shape)
        return Schema(fields.values())
    except UsageError as error:
        raise DataError(f"{location} cannot be read. {error}") from error
