"""The types whose value is one number, and what they share with arrays."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, field_option
from converter.schema.batches import Column
from converter.schema.numbers import shown, to_array
from converter.schema.types.base import Coerced, FieldType

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Numbers(FieldType):
    is_dense = True
    suffix = "json"
    wanted = "a number"

    @property
    def dtype(self) -> np.dtype[Any]:
        """That in which the values are stored."""
        return np.dtype(self.scalar or self.field.dtype).newbyteorder("<")

    @property
    def exact_dtype(self) -> np.dtype[Any]:
        """That which they must fit."""
        return np.dtype(self.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.field.shape or ()) if self.is_array else ()

    def parse(self, text: str) -> Any:
        for kind in () if "_" in text else (int, float):
            with suppress(ValueError):
                return kind(text)
        try:
            return json.loads(text.strip())
        except (ValueError, RecursionError):
            raise self.not_parsed(text, self.wanted) from None

    def blank(self) -> Any:
        return np.zeros(self.shape, self.exact_dtype) if self.shape else self.dtype.type(0).item()

    def for_null(self, result: Coerced, row: int, fill: Any) -> Any:
        if fill is None and self.dtype.kind in "fc":
            result.nans.add(row)
            return self.blank() + np.nan
        return super().for_null(
            result, row, np.broadcast_to(fill, self.shape) if self.shape and fill is not None else fill
        )

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        if kinds & {str, bytes}:
            # Text must not reach NumPy, which would give every cell the width of the longest.
            result.convert_each(
                lambda _, cell: self.from_text(cell) if isinstance(cell, (str, bytes)) else cell
            )
            result.column = [
                self.blank() if isinstance(cell, (str, bytes)) else cell for cell in result.column
            ]
        result.column = self._rows(result, fill, 0, len(result.column))

    def from_text(self, cell: str | bytes) -> Any:
        remedy = f"Store it with {field_option(self.field.name, 'text')}."
        raise SampleError(f"{shown(cell)} is text, not a number", remedy)

    def _rows(self, result: Coerced, fill: Any, start: int, stop: int) -> NDArray[Any]:
        """Rows as one array. A run that fails is halved, so that a few bad cells do not slow the others."""
        dtype, shape = self.exact_dtype, self.shape
        if start == stop:
            return np.empty((0, *shape), dtype)
        try:
            rows, nulls = to_array(result.column[start:stop], dtype)
            if rows.shape[1:] != shape:
                remedy = field_option(self.field.name, "ragged" if shape else "array")
                raise SampleError(
                    f"it has the shape {rows.shape[1:]}, not {shape or 'that of one number'}",
                    f"Correct it, or store the field with {remedy}.",
                )
            return self.settle_nulls(rows, nulls, fill, result, start)
        except SampleError as error:
            if stop - start == 1:
                result.errors.setdefault(start, error)
                return np.zeros((1, *shape), dtype)
        middle = (start + stop) // 2
        return np.concatenate([self._rows(result, fill, *half) for half in ((start, middle), (middle, stop))])

    def settle_nulls(
        self, rows: NDArray[Any], nulls: NDArray[np.bool_] | None, fill: Any, result: Coerced, start: int
    ) -> NDArray[Any]:
        holds_nan = rows.dtype.kind in "fc"
        if fill is not None and holds_nan:
            # Many sources write a null as NaN.
            nulls = np.isnan(rows) if nulls is None else nulls | np.isnan(rows)
        if nulls is None or not nulls.any():
            return rows
        if fill is None and not holds_nan:
            raise self.null_error() if rows.ndim == 1 else self.null_error("it holds a null")
        touched = start + np.flatnonzero(nulls.reshape(len(rows), -1).any(axis=1))
        (result.nans if fill is None else result.filled).update(touched.tolist())
        return np.where(nulls, np.array(np.nan if fill is None else fill, rows.dtype), rows)

    def pack(self, value: Any) -> bytes:
        return np.asarray(value, self.dtype).tobytes()

    def pack_column(self, column: Column, compress_masks: bool = False) -> list[bytes]:
        data = self.pack(column)
        step = len(data) // max(len(column), 1)
        return [data[row * step : (row + 1) * step] for row in range(len(column))]

    def unpack(self, data: bytes) -> Any:
        items = np.frombuffer(data, self.dtype)
        return items.reshape(self.shape) if self.shape else items.item()

    def to_file(self, value: Any) -> bytes:
        return json.dumps(np.asarray(value).item()).encode()

    def to_json(self, column: Column) -> list[Any]:
        return [None if value != value else value for value in np.asarray(column).tolist()]

    def from_json(self, value: Any) -> Any:
        allowed: Any = {"b": bool, "i": int}.get(self.dtype.kind, (int, float))
        if not isinstance(value, allowed):
            raise TypeError
        return float(value) if self.dtype.kind == "f" else value

    def class_error(self, cell: object) -> SampleError:
        classes = self.field.classes
        known = "a class: they count from 0" if classes is None else f"one of the {len(classes):,} classes"
        remedy = "Correct it (-1 means unlabelled)"
        if classes and str(cell) == str(len(classes)):
            remedy = (
                "Labels count from 0. If these count from 1, begin the list of --classes with a spare name"
            )
        if not isinstance(cell, (str, bytes)):
            remedy += (
                f", or leave out --classes and keep bare numbers with {field_option(self.field.name, 'int')}"
            )
        return SampleError(f"{shown(cell)} is not {known}", f"{remedy}.")


class Class(Numbers):
    """A place in the field's `classes`, or -1 for a sample without a label."""

    name, scalar, ffcv_field, suffix, wanted = "class", "int64", "INT", "cls", "a class"

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {name: number for number, name in enumerate(self.field.classes or ())}

    def parse(self, text: str) -> Any:
        return text.strip() if text.strip() in self._numbers else super().parse(text)

    def blank(self) -> int:
        return -1

    def null_error(self, cause: str = "it has no value (null)", example: str = "-1") -> SampleError:
        return super().null_error(cause, example)

    def from_text(self, cell: str | bytes) -> Any:
        if self._numbers and cell not in self._numbers:
            raise self.class_error(cell)
        return self._numbers[cell] if self._numbers else super().from_text(cell)

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        super().check_column(result, kinds, fill)
        labels, classes = np.asarray(result.column), self.field.classes
        outside = labels < -1 if classes is None else (labels < -1) | (labels >= len(classes))
        for row in np.flatnonzero(outside).tolist():
            result.errors[row] = self.class_error(int(labels[row]))

    def to_json(self, column: Column) -> list[Any]:
        labels, names = super().to_json(column), self.field.classes
        if not names or len(self._numbers) < len(names):
            return labels
        return [names[each] if 0 <= each < len(names) else None if each == -1 else each for each in labels]


class Int(Numbers):
    name, scalar, ffcv_field, suffix = "int", "int64", "INT", "cls"


class Float(Numbers):
    """With the dtype float32 it is rounded to that, and still stored as float64."""

    name, scalar, ffcv_field = "float", "float64", "FLOAT"

    @property
    def exact_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.field.dtype or self.scalar)

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        super().check_column(result, kinds, fill)
        result.column = np.asarray(result.column, np.float64)


class Bool(Numbers):
    name, scalar, ffcv_field, wanted = "bool", "bool", "INT", "true or false"

    def parse(self, text: str) -> Any:
        word = text.strip().lower()
        return _TRUTHS[word] if word in _TRUTHS else super().parse(text)
