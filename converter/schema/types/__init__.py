"""One class for each field type. A subclass of `FieldType` is a new type as soon as it is defined."""

from converter.schema.types import arrays, pictures, scalars, texts  # noqa: F401
from converter.schema.types.base import TYPES, Coerced, FieldType, Move, type_of_value

__all__ = ["TYPES", "Coerced", "FieldType", "Move", "type_of_value"]
