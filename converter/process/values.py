"""A reader's cells as exactly their field's type. A value that would change is rejected instead."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError, field_option
from converter.process.numbers import shown, to_array
from converter.schema.batches import Column
from converter.schema.fields import SCALAR_DTYPES, Field, Schema
from converter.schema.limits import MAX_NESTING

_NULL = type(None)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# What the JSON encoder makes of a key that was not text.
_SUSPECT_KEY = re.compile(r'[{,]"(-?\d[\d.e+-]*|true|false|null|NaN|-?Infinity)":')


@dataclass
class Coerced:
    column: Column
    """As records.py gives it after prepare, except for images and masks. Bad rows hold a placeholder."""
    errors: dict[int, SampleError] = default(default_factory=dict)
    nans: set[int] = default(default_factory=set)
    """The rows in which a null became NaN."""
    filled: set[int] = default(default_factory=set)


def coerce(field: Field, column: Column, fill: Any = None) -> Coerced:
    """One column in its field's type. `fill` is what `parse_fills` gives for the field."""
    result = Coerced(column)
    dense = field.type == "array" or field.type in SCALAR_DTYPES
    if isinstance(column, np.ndarray) and not (dense and column.dtype.kind in "biufc"):
        result.column = column.tolist() if column.ndim == 1 else list(column)
    kinds = set(map(type, result.column)) if isinstance(result.column, list) else set()
    if _NULL in kinds or SampleError in kinds:
        _replace_gaps(field, result, fill)
        kinds = set(map(type, result.column))
    if dense:
        _coerce_dense(field, result, kinds, fill)
    elif field.type == "ragged" and not (
        kinds == {np.ndarray} and fill is None and _all_fit(field, result.column)
    ):
        _each(result, lambda row, cell: _ragged(field, cell, fill, result, row))
    elif field.type == "json":
        _each(result, lambda _, cell: to_json(cell))
    elif field.type == "bytes" and kinds != {bytes}:
        _each(result, lambda _, cell: _bytes(cell))
    elif field.type == "text" and not (kinds == {str} and _encodable("".join(result.column))):
        _each(result, lambda _, cell: _text(cell))
    if field.type == "ragged" and field.classes is not None and field.follows and not field.boxes:
        _check_box_labels(field, result)
    result.errors = {row: error.at(field=field.name) for row, error in result.errors.items()}
    return result


def _check_box_labels(field: Field, result: Coerced) -> None:
    count = len(field.classes or ())
    for row, labels in enumerate(result.column):
        if row not in result.errors and labels.ndim == 1:
            outside = [label for label in labels.tolist() if not -1 <= label < count]
            if outside:
                result.errors[row] = _class_error(field, outside[0])


def is_image(cell: Any) -> bool:
    """Whether a cell is an image that is yet to be decoded: a file's bytes, or a PIL image."""
    return isinstance(cell, (bytes, bytearray, memoryview)) or hasattr(cell, "getbands")


def _replace_gaps(field: Field, result: Coerced, fill: Any) -> None:
    """Put a value of the right type in place of each null and each unreadable cell."""
    cells = result.column = list(result.column)
    blank: Any = _blank(field)
    for row in [row for row, cell in enumerate(cells) if cell is None or type(cell) is SampleError]:
        if cells[row] is not None:
            result.errors[row], cells[row] = cells[row], blank
        elif fill is not None and (field.type != "ragged" or np.ndim(fill)):
            cells[row] = np.broadcast_to(fill, field.shape or ()) if field.type == "array" else fill
            result.filled.add(row)
        elif field.type != "ragged" and _holds_nan(field):
            cells[row] = blank + np.nan
            result.nans.add(row)
        elif field.type != "json":
            result.errors[row], cells[row] = _null_error(field, whole=True), blank


def _blank(field: Field) -> Any:
    if field.type == "array":
        return np.zeros(field.shape or (), field.dtype)
    return {"class": -1, "int": 0, "float": 0.0, "bool": False, "text": ""}.get(field.type, b"")


def _holds_nan(field: Field) -> bool:
    return field.type == "float" or (field.type in ("array", "ragged") and np.dtype(field.dtype).kind in "fc")


def _null_error(field: Field, whole: bool) -> SampleError:
    cause = "it has no value (null)" if whole else "it holds a null"
    if field.type in ("image", "mask"):
        return SampleError(cause, "Leave such samples out with --on-error skip.")
    example = {"class": "-1", "ragged": "[]" if whole else "VALUE"}.get(field.type, "VALUE")
    return SampleError(
        cause, f"Give one with --fill {field.name}={example}, or leave such samples out with --on-error skip."
    )


def _each(result: Coerced, convert: Callable[[int, Any], Any]) -> None:
    cells = result.column = list(result.column)
    for row, cell in enumerate(cells):
        if row not in result.errors:
            try:
                cells[row] = convert(row, cell)
            except SampleError as error:
                result.errors[row] = error


def _coerce_dense(field: Field, result: Coerced, kinds: set[type], fill: Any) -> None:
    if kinds & {str, bytes}:
        # Text must not reach NumPy, which would give every cell the width of the longest.
        numbers = {name: number for number, name in enumerate(field.classes or ()) if field.type == "class"}
        _each(result, lambda _, cell: _class_number(field, numbers, cell))
        result.column = [_blank(field) if isinstance(cell, (str, bytes)) else cell for cell in result.column]
    column = _dense_rows(field, result, fill, 0, len(result.column))
    if field.type == "class":
        outside = column < -1 if field.classes is None else (column < -1) | (column >= len(field.classes))
        for row in np.flatnonzero(outside).tolist():
            result.errors[row] = _class_error(field, int(column[row]))
    result.column = column.astype(np.float64, copy=False) if field.type == "float" else column


def _dense_rows(field: Field, result: Coerced, fill: Any, start: int, stop: int) -> NDArray[Any]:
    """Rows as one array. A run that fails is halved, so that a few bad cells do not slow the others."""
    dtype = np.dtype(
        field.dtype if field.dtype and field.type in ("array", "float") else SCALAR_DTYPES[field.type]
    )
    shape = (field.shape or ()) if field.type == "array" else ()
    if start == stop:
        return np.empty((0, *shape), dtype)
    try:
        rows, nulls = to_array(result.column[start:stop], dtype)
        if rows.shape[1:] != shape:
            remedy = "ragged" if shape else "array"
            raise SampleError(
                f"it has the shape {rows.shape[1:]}, not {shape or 'that of one number'}",
                f"Correct it, or store the field with {field_option(field.name, remedy)}.",
            )
        return _settle_nulls(field, rows, nulls, fill, result, start)
    except SampleError as error:
        if stop - start == 1:
            result.errors.setdefault(start, error)
            return np.zeros((1, *shape), dtype)
    middle = (start + stop) // 2
    halves = (start, middle), (middle, stop)
    return np.concatenate([_dense_rows(field, result, fill, *half) for half in halves])


def _settle_nulls(
    field: Field, rows: NDArray[Any], nulls: NDArray[np.bool_] | None, fill: Any, result: Coerced, start: int
) -> NDArray[Any]:
    if field.type == "ragged" and np.ndim(fill):
        fill = None
    if fill is not None and rows.dtype.kind in "fc":
        # Many sources write a null as NaN.
        nulls = np.isnan(rows) if nulls is None else nulls | np.isnan(rows)
    if nulls is None or not nulls.any():
        return rows
    if fill is None and not _holds_nan(field):
        raise _null_error(field, whole=rows.ndim == 1)
    touched = start + np.flatnonzero(nulls.reshape(len(rows), -1).any(axis=1))
    (result.nans if fill is None else result.filled).update(touched.tolist())
    return np.where(nulls, np.array(np.nan if fill is None else fill, rows.dtype), rows)


def _class_number(field: Field, numbers: dict[str, int], cell: Any) -> Any:
    if not isinstance(cell, (str, bytes)):
        return cell
    if isinstance(cell, str) and cell in numbers:
        return numbers[cell]
    if numbers:
        raise _class_error(field, cell)
    raise SampleError(
        f"{shown(cell)} is text, not a number", f"Store it with {field_option(field.name, 'text')}."
    )


def _class_error(field: Field, cell: object) -> SampleError:
    known = (
        "a class: they count from 0"
        if field.classes is None
        else f"one of the {len(field.classes):,} classes"
    )
    remedy = "Correct it (-1 means unlabelled)"
    if field.classes and str(cell) == str(len(field.classes)):
        remedy = "Labels count from 0. If these count from 1, begin the list of --classes with a spare name"
    if not isinstance(cell, (str, bytes)):
        remedy += f", or leave out --classes and keep bare numbers with {field_option(field.name, 'int')}"
    return SampleError(f"{shown(cell)} is not {known}", f"{remedy}.")


def _fits(field: Field, shape: tuple[int, ...]) -> bool:
    sides = field.shape or ()
    return len(shape) == len(sides) and all(side in (-1, had) for side, had in zip(sides, shape, strict=True))


def _all_fit(field: Field, arrays: Column) -> bool:
    forms = {(array.dtype, array.shape) for array in arrays}
    return all(dtype == field.dtype and _fits(field, shape) for dtype, shape in forms)


def _ragged(field: Field, cell: Any, fill: Any, result: Coerced, row: int) -> NDArray[Any]:
    array, nulls = to_array(cell, np.dtype(field.dtype))
    if array.shape == (0,) and field.shape and field.shape[0] == -1:
        return np.empty([max(side, 0) for side in field.shape], array.dtype)
    if not _fits(field, array.shape):
        raise SampleError(
            f"it has the shape {array.shape}, which does not fit {str(field).rpartition(': ')[2]}",
            f"Correct it, or store the field with {field_option(field.name, 'json')}.",
        )
    if nulls is None and fill is None:
        return array
    settled: NDArray[Any] = _settle_nulls(
        field, array[None], None if nulls is None else nulls[None], fill, result, row
    )[0]
    return settled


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
        raise SampleError("it holds a lone surrogate, which UTF-8 cannot store", "Mend the text's encoding.")
    return cell if type(cell) is str else cell.encode().decode()


def _bytes(cell: Any) -> bytes:
    if isinstance(cell, (bytes, bytearray, memoryview)):
        return bytes(cell)
    if isinstance(cell, str):
        return _text(cell).encode()
    if isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim == 1:
        return cell.tobytes()
    raise SampleError(
        f"a value of type {type(cell).__name__} has no bytes", "Store the field as array or json."
    )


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


def parse_text(field: Field, text: str) -> Any:
    """The cell that `text` stands for in `field`, as a person would type it."""
    if field.type in ("text", "bytes"):
        return text
    bare = text.strip()
    if field.type == "class" and bare in (field.classes or ()):
        return bare
    if field.type == "bool" and bare.lower() in _TRUTHS:
        return _TRUTHS[bare.lower()]
    if field.type != "json" and "_" not in bare:
        for kind in (int, float):
            try:
                return kind(bare)
            except ValueError:
                continue
    try:
        return json.loads(bare)
    except (ValueError, RecursionError):
        wanted = {"json": "JSON", "bool": "true or false", "class": "a class"}.get(field.type, "a number")
        raise SampleError(
            f"{shown(text)} is not {wanted}", "Correct it, or store the field as text."
        ) from None


def parse_fills(schema: Schema, items: Iterable[str]) -> dict[str, Any]:
    """The values of `--fill NAME=VALUE`, checked against their fields."""
    fills = {}
    for item in items:
        name = max((name for name in schema.names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise UsageError(f"--fill {item!r} is not NAME=VALUE. The fields are: {', '.join(schema.names)}.")
        try:
            fills[name] = _fill_value(schema[name], item[len(name) + 1 :])
        except SampleError as error:
            raise UsageError(
                f"--fill {item!r} does not suit the field {schema[name]}: {error.cause}."
            ) from None
    return fills


def fills_for(schema: Schema, items: Iterable[str]) -> tuple[str, ...]:
    """Those values of `--fill` that name one of these fields."""
    return tuple(item for item in items if item.startswith(tuple(f"{name}=" for name in schema.names)))


def _fill_value(field: Field, text: str) -> Any:
    if field.type in ("image", "mask"):
        raise SampleError("nothing can stand in for an image; use --on-error skip")
    cell = parse_text(field, text)
    if field.type in ("array", "ragged") and isinstance(cell, (int, float)):
        return to_array(cell, np.dtype(field.dtype))[0]
    result = coerce(field, [cell])
    if result.errors:
        raise result.errors[0]
    if field.type == "json":
        return cell
    value = result.column[0]
    return value.item() if isinstance(value, np.generic) else value
