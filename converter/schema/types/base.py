"""What readers, writers and loaders ask of a field's type."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.schema.batches import Column
from converter.schema.numbers import shown

TYPES: dict[str, type[FieldType]] = {}
"""By name."""
_BY_VALUE_CLASS: dict[type | None, str] = {}


@dataclasses.dataclass
class Coerced:
    column: Column
    """As batches.py gives it after prepare, except for images and masks. Bad rows hold a placeholder."""
    errors: dict[int, SampleError] = dataclasses.field(default_factory=dict)
    nans: set[int] = dataclasses.field(default_factory=set)
    """The rows in which a null became NaN."""
    filled: set[int] = dataclasses.field(default_factory=set)

    def convert_each(self, convert: Callable[[int, Any], Any]) -> None:
        """`convert` takes a row and its cell."""
        cells = self.column = list(self.column)
        for row, cell in enumerate(cells):
            if row not in self.errors:
                try:
                    cells[row] = convert(row, cell)
                except SampleError as error:
                    self.errors[row] = error


class FieldAttributes(Protocol):
    """What a type is told of its `Field`."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int, ...] | None: ...
    @property
    def classes(self) -> tuple[str, ...] | None: ...
    @property
    def follows(self) -> str | None: ...
    @property
    def boxes(self) -> str | None: ...
    @property
    def points(self) -> bool | None: ...


class Move(Protocol):
    """What has happened to an image, in a conversion or a loader. Each method does the same to a value."""

    def mask(self, ids: Any) -> NDArray[Any]: ...

    def points(self, points: NDArray[Any]) -> NDArray[Any]:
        """The last axis is x and y in pixels, and perhaps COCO's visibility."""


class FieldType:
    """How the values of one type are checked, stored and moved with their image.

    A new type needs a `name`, `check`, `pack` and `unpack`. Every format then stores it as bytes.
    """

    name: ClassVar[str]
    value_class: ClassVar[type | None] = None
    """A class of its own for its values, by which they are known among Python objects."""

    # Formats and loaders have forms of their own for these families.
    scalar: ClassVar[str | None] = None
    """The dtype of a value that is one number."""
    is_array: ClassVar[bool] = False
    """Whether the field has a dtype and a shape."""
    is_dense: ClassVar[bool] = False
    """Whether a column is one array."""
    is_text: ClassVar[bool] = False
    """Whether a prepared value is a `str`."""
    is_picture: ClassVar[bool] = False
    """Whether a value may be an image file."""

    ffcv_field: ClassVar[str] = "BYTES"
    suffix: ClassVar[str] = "bin"
    """Of a member that the webdataset library decodes to the same value."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TYPES[cls.name] = cls
            if vars(cls).get("value_class"):
                _BY_VALUE_CLASS[cls.value_class] = cls.name

    def __init__(self, field: FieldAttributes) -> None:
        self.field = field

    @property
    def is_opaque(self) -> bool:
        """Whether it is of no family, so that only its bytes are known to others."""
        return not (self.scalar or self.is_array or self.is_text or self.is_picture)

    # Checks and casts

    def check(self, cell: Any) -> Any:
        """A reader's cell as exactly this type. Raises SampleError if that would change it."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """The cell that a person means by `text`, in a table or an option."""
        return text

    def value(self, prepared: Any) -> Any:
        """What users get."""
        return prepared

    def coerce(self, column: Column, fill: Any = None) -> Coerced:
        """A reader's column as this type. `fill` is what `parse_fill` gave."""
        result = Coerced(column)
        if isinstance(column, np.ndarray) and not (self.is_dense and column.dtype.kind in "biufc"):
            result.column = column.tolist() if column.ndim == 1 else list(column)
        kinds = set(map(type, result.column)) if isinstance(result.column, list) else set()
        if type(None) in kinds or SampleError in kinds:
            cells = result.column = list(result.column)
            for row, cell in enumerate(cells):
                if type(cell) is SampleError:
                    result.errors[row], cells[row] = cell, self.blank()
                elif cell is None:
                    cells[row] = self.for_null(result, row, fill)
            kinds = set(map(type, cells))
        self.check_column(result, kinds, fill)
        result.errors = {row: error.at(field=self.field.name) for row, error in result.errors.items()}
        return result

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        """`kinds` are the classes of its cells, by which a type may spare itself a look at each."""
        result.convert_each(lambda _, cell: self.check(cell))

    def blank(self) -> Any:
        """What holds the place of a bad cell."""
        return b""

    def for_null(self, result: Coerced, row: int, fill: Any) -> Any:
        if fill is not None:
            result.filled.add(row)
            return fill
        result.errors[row] = self.null_error()
        return self.blank()

    def null_error(self, cause: str = "it has no value (null)", example: str = "VALUE") -> SampleError:
        remedy = f"Give one with --fill {self.field.name}={example}, or leave such samples out with"
        return SampleError(cause, f"{remedy} --on-error skip.")

    def parse_fill(self, text: str) -> Any:
        result = self.coerce([self.parse(text)])
        if result.errors:
            raise result.errors[0]
        value = self.value(result.column[0])
        return value.item() if isinstance(value, np.generic) else value

    def not_parsed(self, text: str, wanted: str) -> SampleError:
        return SampleError(f"{shown(text)} is not {wanted}", "Correct it, or store the field as text.")

    # Bytes

    def pack(self, value: Any) -> bytes:
        """A prepared value, as it lies in a `.beton` or behind a record's image."""
        raise NotImplementedError

    def unpack(self, data: bytes) -> Any:
        """The cell for what `pack` made. Raises ValueError if that is damaged."""
        raise NotImplementedError

    def pack_column(self, column: Column, compress_masks: bool = False) -> list[bytes]:
        return list(map(self.pack, column))

    def to_file(self, value: Any) -> bytes:
        """The content of a file with `suffix`."""
        return self.pack(value)

    def to_json(self, column: Column) -> list[Any]:
        """A prepared column as values of `metadata.jsonl`."""
        return [base64.b64encode(data).decode() for data in self.pack_column(column)]

    def from_json(self, value: Any) -> Any:
        """The reverse, for one value. Raises ValueError or TypeError if an edit has broken it."""
        return self.unpack(base64.b64decode(value, validate=True))

    # Following an image

    @property
    def lies_on_image(self) -> bool:
        """If so, `follow` is called whenever that image is resized, cropped or flipped."""
        return False

    def follow(self, value: Any, move: Move) -> Any:
        return value


def type_of_value(value: Any) -> str | None:
    """The type that has this value's class as its own."""
    return _BY_VALUE_CLASS.get(type(value))
