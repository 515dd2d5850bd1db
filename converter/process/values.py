"""A reader's cells as exactly their field's type, and the values of `--fill`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from converter.errors import SampleError, UsageError
from converter.schema.batches import Column
from converter.schema.fields import Field, Schema
from converter.schema.types import Coerced


def coerce(field: Field, column: Column, fill: Any = None) -> Coerced:
    """A value that would change is rejected instead. `fill` is what `parse_fills` gives for the field."""
    return field.kind.coerce(column, fill)


def is_image(cell: Any) -> bool:
    """Whether a cell is an image that is yet to be decoded: a file's bytes, or a PIL image."""
    return isinstance(cell, (bytes, bytearray, memoryview)) or hasattr(cell, "getbands")


def parse_fills(schema: Schema, items: Iterable[str]) -> dict[str, Any]:
    """The values of `--fill NAME=VALUE`, checked against their fields."""
    fills = {}
    for item in items:
        name = max((name for name in schema.names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise UsageError(f"--fill {item!r} is not NAME=VALUE. The fields are: {', '.join(schema.names)}.")
        try:
            fills[name] = schema[name].kind.parse_fill(item[len(name) + 1 :])
        except SampleError as error:
            raise UsageError(
                f"--fill {item!r} does not suit the field {schema[name]}: {error.cause}."
            ) from None
    return fills


def fills_for(schema: Schema, items: Iterable[str]) -> tuple[str, ...]:
    """Those values of `--fill` that name one of these fields."""
    return tuple(item for item in items if item.startswith(tuple(f"{name}=" for name in schema.names)))
