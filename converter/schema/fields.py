"""Fields and schemas. What a field's type does with its values is in `types/`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.schema.limits import MAX_DIMENSIONS, MAX_FIELDS, MAX_SAMPLE_BYTES
from converter.schema.types import TYPES, FieldType
from converter.schema.types.arrays import ARRAY_DTYPES

BoxLayout = Literal["mxnet", "xyxy", "xywh"]
"""`mxnet` rows are [class, x0, y0, x1, y1, ...] in 0..1. The others start with a box in pixels."""

SCALAR_DTYPES: Mapping[str, str] = {name: each.scalar for name, each in TYPES.items() if each.scalar}

BOX_LAYOUTS = ("xyxy", "xywh")


def kinds() -> tuple[str, ...]:
    """What `--field` takes as a TYPE."""
    return (*sorted(TYPES), "multihot", *BOX_LAYOUTS)


def without_types(text: str) -> list[tuple[str, str | None, str | None]]:
    """A `--field` as it is, then less `:TYPE` or `:DTYPE`, then less both; each with the type and dtype."""
    readings: list[tuple[str, str | None, str | None]] = [(text, None, None)]
    kind = dtype = None
    while ":" in text:
        text, _, word = text.rpartition(":")
        word = word.strip().lower()
        if word in kinds() and kind is None and (word, dtype) != ("bool", None):
            kind = word
        elif word in ARRAY_DTYPES and dtype is None:
            dtype = word
        else:
            break
        readings.append((text, kind, dtype))
    return readings


@dataclass(frozen=True)
class Field:
    """One named, typed column."""

    # The slot keeps the cached `kind` apart from what the field states.
    __slots__ = ("__dict__", "__weakref__", "_kind")

    name: str
    type: str
    """The name of its `kind`."""
    dtype: str | None = None
    """The NumPy type of an `array` or `ragged`. A `float` may be `float32`, and is then rounded to it."""
    shape: tuple[int, ...] | None = None
    """Of an `array`, or of a `ragged` with -1 on each axis that varies."""
    classes: tuple[str, ...] | None = None
    """The names behind a `class` or the labels of boxes, or behind the positions of a multi-hot `array`."""
    boxes: BoxLayout | None = None
    """Set when the rows of a `ragged` are boxes."""
    follows: str | None = None
    """The image that a mask, boxes or points belong to (default: the first), the boxes of which this field
    has a value for each, or the text that tokens came from."""
    pad_id: int | None = None
    """Set when an `array` holds token ids: the id that fills the rest of a row."""
    blank_ids: tuple[int, ...] | None = None
    """Beside `pad_id`: the token ids of the empty text."""
    points: bool | None = None
    """Set when the last axis of a `ragged` is x and y in pixels, and perhaps COCO's visibility."""
    mirrored: tuple[int, ...] | None = None
    """Beside `points`: the place of each keypoint's left or right partner, or else its own."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"{self.name!r} is not a field name. Give each field a name.")
        if not isinstance(self.type, str) or self.type not in TYPES:
            raise self._wrong(f"has the unknown type {self.type!r}. Choose from: {', '.join(sorted(TYPES))}")
        if self.boxes not in (None, *get_args(BoxLayout)):
            raise self._wrong(f"has the unknown box layout {self.boxes!r}. Choose mxnet, xyxy or xywh")
        for name, kind in (("shape", int), ("classes", str), ("blank_ids", int), ("mirrored", int)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tuple(map(kind, getattr(self, name))))
        if self.dtype is not None:
            self._normalise_dtype()
        if TYPES[self.type].is_array:
            self._check_shape()
        if self.points and (self.shape or (0,))[-1] not in (2, 3):
            raise self._wrong("holds points, so its last axis must be x, y and perhaps a visibility")

    @property
    def kind(self) -> FieldType:
        """All that its type does with values."""
        if not hasattr(self, "_kind"):
            object.__setattr__(self, "_kind", TYPES[self.type](self))
        return self._kind  # type: ignore[attr-defined,no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def _wrong(self, complaint: str) -> UsageError:
        return UsageError(f"Field {self.name!r} {complaint}.")

    def _normalise_dtype(self) -> None:
        name = self.dtype if isinstance(self.dtype, str) and self.dtype in ARRAY_DTYPES else None
        if name is None:
            try:
                name = np.dtype(self.dtype).name
            except (TypeError, ValueError, SyntaxError):
                name = None
        if name not in ARRAY_DTYPES:
            raise self._wrong(f"has dtype {self.dtype!r}, which is not a number. Store it as json")
        object.__setattr__(self, "dtype", name)

    def _check_shape(self) -> None:
        if self.dtype is None or not self.shape:
            raise self._wrong(f"is of type {self.type} and needs a dtype and a shape with at least one axis")
        if len(self.shape) > MAX_DIMENSIONS:
            raise self._wrong(f"has {len(self.shape)} axes; the limit is {MAX_DIMENSIONS}")
        if any(side < 1 and (TYPES[self.type].is_dense or side != -1) for side in self.shape):
            raise self._wrong(f"cannot have the shape {self.shape}. Sizes that vary need the type ragged")
        if abs(math.prod(self.shape)) * np.dtype(self.dtype).itemsize > MAX_SAMPLE_BYTES:
            raise self._wrong(
                f"of shape {self.shape} is past the limit of {MAX_SAMPLE_BYTES:,} bytes a sample"
            )

    def to_json(self) -> dict[str, Any]:
        items = vars(self).items()
        return {key: list(v) if isinstance(v, tuple) else v for key, v in items if v is not None}

    def __str__(self) -> str:
        if self.kind.is_array and self.shape:
            sides = ", ".join("*" if side < 0 else str(side) for side in self.shape)
            return f"{self.name}: {self.type} {self.dtype}[{sides}]"
        return f"{self.name}: {self.type}"


@dataclass(frozen=True, init=False)
class Schema:
    """Ordered fields with unique names. Index it by name or by position."""

    fields: tuple[Field, ...]

    def __init__(self, fields: Iterable[Field]) -> None:
        object.__setattr__(self, "fields", tuple(fields))
        if len(self.fields) > MAX_FIELDS:
            raise UsageError(f"There are {len(self.fields):,} fields; the limit is {MAX_FIELDS:,}.")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise UsageError(f"{count} fields are called {name!r}. Give each its own name.")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def image(self) -> Field | None:
        """The main image: the first."""
        return next(iter(self.of_type("image")), None)

    @property
    def label(self) -> Field | None:
        """The main label: numbers called `label`, else the first class, else numbers called `labels`."""
        numeric = {
            field.name: field for field in self.fields if field.kind.is_dense or field.boxes == "mxnet"
        }
        return numeric.get("label") or next(iter(self.of_type("class")), None) or numeric.get("labels")

    @property
    def classes(self) -> list[str] | None:
        """The class names of the main label, or else of the boxes' labels."""
        label = self.label
        if label is None or label.classes is None:
            label = self.box_labels
        return list(label.classes) if label and label.classes is not None else None

    @property
    def box_labels(self) -> Field | None:
        """The class of each box."""
        return next(filter(None, (labels_of(self, field) for field in self.fields if field.boxes)), None)

    def per_box(self, boxes: Field) -> list[Field]:
        """The fields that have a value for each of these boxes."""
        return [field for field in self.fields if field.follows == boxes.name and field.type == "ragged"]

    def image_of(self, field: Field) -> Field | None:
        """The image on which a mask, boxes or points lie."""
        if not field.kind.lies_on_image:
            return None
        leader = self[field.follows] if field.follows and field.follows in self else None
        if leader and leader.boxes and not field.boxes:
            return self.image_of(leader)
        return leader or self.image

    def extends(self, earlier: Schema) -> bool:
        """Whether the fields are the same, but for classes that were added to the end of their lists."""
        return len(self) == len(earlier) and all(
            replace(new, classes=new.classes and new.classes[: len(old.classes or new.classes)]) == old
            for new, old in zip(self, earlier, strict=True)
        )

    def of_type(self, *types: str) -> list[Field]:
        return [field for field in self.fields if field.type in types]

    def to_json(self) -> list[dict[str, Any]]:
        return [field.to_json() for field in self.fields]

    @classmethod
    def from_json(cls, fields: Iterable[Mapping[str, Any]]) -> Schema:
        return cls(Field(**field) for field in fields)

    def __getitem__(self, which: str | int) -> Field:
        if not isinstance(which, str):
            return self.fields[which]
        return self._by_name[which]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __str__(self) -> str:
        return ", ".join(map(str, self.fields))


def followers(schema: Schema, boxes: Field) -> list[Field]:
    """`Schema.per_box`, and also the `json` lists that have an item for each box."""
    return [field for field in schema if field.follows == boxes.name and field.type in ("ragged", "json")]


def labels_of(schema: Schema, boxes: Field) -> Field | None:
    """The class of each of these boxes: numbers called `labels`, else the first that have class names."""
    numbers = [field for field in schema.per_box(boxes) if len(field.shape or ()) == 1]
    named = [field for field in numbers if field.name == "labels"]
    return next(iter(named or [field for field in numbers if field.classes is not None]), None)


def pixel_corners(rows: NDArray[Any], layout: str | None) -> NDArray[np.float64]:
    """x0, y0, x1, y1 of rows that begin with a box."""
    corners = rows[:, :4].astype(np.float64)
    if layout == "xywh":
        corners[:, 2:] += corners[:, :2]
    return corners
