"""Text, bytes and JSON."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.schema.batches import Column
from converter.schema.limits import MAX_NESTING
from converter.schema.numbers import shown
from converter.schema.types.base import Coerced, FieldType

# What the JSON encoder makes of a key that was not text.
_SUSPECT_KEY = re.compile(r'[{,]"(-?\d[\d.e+-]*|true|false|null|NaN|-?Infinity)":')


class Text(FieldType):
    name, is_text, suffix = "text", True, "txt"

    def check(self, cell: Any) -> str:
        return _text(cell)

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        if type(self).check is not Text.check or not (kinds == {str} and _encodable("".join(result.column))):
            super().check_column(result, kinds, fill)

    def blank(self) -> str:
        return ""

    def pack(self, value: str) -> bytes:
        # FFCV's own decoder leaves old bytes behind a value, so its users cut at the NUL.
        return value.encode() + b"\0"

    def unpack(self, data: bytes) -> Any:
        if data[-1:] != b"\0":
            raise ValueError("its closing NUL is missing")
        return self.value(data[:-1].decode())

    def to_file(self, value: str) -> bytes:
        return value.encode()

    def to_json(self, column: Column) -> list[Any]:
        return list(column)

    def from_json(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise TypeError
        return value


class Json(Text):
    """A prepared value is its text. It stays that in `metadata.jsonl`, so that its shape may vary."""

    name, ffcv_field, suffix = "json", "JSON", "json"

    def check(self, cell: Any) -> str:
        return to_json(cell)

    def parse(self, text: str) -> Any:
        try:
            return json.loads(text.strip())
        except (ValueError, RecursionError):
            raise self.not_parsed(text, "JSON") from None

    def value(self, prepared: str) -> Any:
        return json.loads(prepared)

    def for_null(self, result: Coerced, row: int, fill: Any) -> Any:
        return None if fill is None else super().for_null(result, row, fill)

    def from_json(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value


class Bytes(FieldType):
    name, is_opaque = "bytes", False

    def check(self, cell: Any) -> bytes:
        if isinstance(cell, (bytes, bytearray, memoryview)):
            return bytes(cell)
        if isinstance(cell, str):
            return _text(cell).encode()
        if isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim == 1:
            return cell.tobytes()
        raise SampleError(
            f"a value of type {type(cell).__name__} has no bytes", "Store the field as array or json."
        )

    def pack(self, value: bytes) -> bytes:
        return value

    def unpack(self, data: bytes) -> bytes:
        return data


def _encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _text(cell: Any) -> str:
    if isinstance(cell, (bytes, bytearray, memoryview)):
        try:
            return bytes(cell).decode()
        except UnicodeDecodeError as error:
            cause = f"it is not UTF-8 (byte {error.start:,})"
            raise SampleError(cause, "Save it as UTF-8, or store the field as bytes.") from None
    if not isinstance(cell, str):
        raise SampleError(f"{shown(cell)} is not text", "Correct it, or store the field as json.")
    if not _encodable(cell):
        raise SampleError("it holds a lone surrogate, which UTF-8 cannot store", "Fix the text's encoding.")
    return cell if type(cell) is str else cell.encode().decode()


def _listed(value: Any) -> Any:
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return plain
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_encode_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_listed
).encode


def to_json(cell: Any) -> str:
    """Compact JSON that reads back as an equal value."""
    try:
        text = _encode_json(cell)
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        remedy = "Turn it into text, numbers, lists and dicts, or leave the field out with --field."
        raise SampleError(f"JSON cannot store it: {error}", remedy) from None
    if text.count("[") + text.count("{") > MAX_NESTING or _SUSPECT_KEY.search(text):
        _check_structure(cell)
    return _text(text)


def _check_structure(cell: Any) -> None:
    level = [cell]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, (dict, list, tuple))]
        if not containers:
            return
        level = []
        for container in containers:
            for key in container if isinstance(container, dict) else ():
                if not isinstance(key, str):
                    raise SampleError(f"JSON would turn the key {shown(key)} into text", "Use text as keys.")
            level.extend(container.values() if isinstance(container, dict) else container)
    raise _too_deep()


def _too_deep() -> SampleError:
    return SampleError(
        f"it is nested more than {MAX_NESTING} levels deep", "Flatten it, or store it as text."
    )
