"""Turning a reader's cells into other cells. Nulls and errors pass through, and prepare settles them."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from converter.dataset.detect.box_columns import box_columns
from converter.errors import SampleError
from converter.process.boxes import row_count
from converter.process.values import coerce
from converter.schema.batches import Batch, Column, as_list
from converter.schema.class_lists import renumber
from converter.schema.fields import Field
from converter.schema.numbers import shown, to_array
from converter.schema.types.texts import to_json

_FLOAT = Field("number", "float")
# Python's own parser can run out of stack on a long enough text.
_LONGEST_LITERAL = 1 << 16


def constant(value: Any, batch: Batch) -> Column:
    return np.full(len(batch), value) if type(value) in (bool, float) else [value] * len(batch)


def for_each_box(field: Field, value: Any, boxes: Any) -> Any:
    sides = (field.shape or ())[1:]
    return np.full((row_count(boxes) or 0, *(max(side, 0) for side in sides)), value)


def parsed(field: Field, cell: Any) -> Any:
    """The number or list that a text spells. A blank is a null."""
    if not isinstance(cell, str):
        return cell
    return field.kind.parse(cell) if cell.strip() else None


def as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else to_json(cell)


def class_text(field: Field, cell: Any) -> str | None:
    """A class's name. The unlabelled have none."""
    number = int(to_array(cell, np.dtype(np.int64))[0])
    if field.classes is not None and not -1 <= number < len(field.classes):
        raise SampleError(f"{number} is not one of the {len(field.classes):,} classes", "Correct it.")
    return None if number == -1 else str(number) if field.classes is None else field.classes[number]


def reshaped(shape: tuple[int, ...], cell: Any) -> Any:
    """A single number with other axes around it."""
    array = np.asarray(cell, dtype=None if isinstance(cell, np.ndarray) else object)
    if array.size != 1:
        raise SampleError(f"it holds {array.size} values, not one", "Store the field as array or ragged.")
    return array.reshape(shape).tolist()


def as_array(dtype: str, cell: Any) -> Any:
    array, nulls = to_array(cell, np.dtype(dtype))
    if nulls is not None:
        raise SampleError("it holds a null", "Correct it, or leave such samples out with --on-error skip.")
    return array


def as_boxes(dtype: str, width: int, turn: int, cell: Any) -> Any:
    """Rows of boxes. `turn` is 1 to turn sizes into corners, and -1 for the other way."""
    boxes = as_array(dtype, cell)
    if boxes.shape in ((0,), (width,)):
        boxes = boxes.reshape(-1, width)
    if turn and boxes.shape[1:] == (width,):
        boxes = boxes.copy()
        boxes[:, 2:4] += turn * boxes[:, :2]
    return boxes


def by_named_sides(layout: str, cell: Any) -> Any:
    """Rows in `layout` of records such as `{"xmin": 2, ...}`, or of one record of lists. Others pass."""
    if isinstance(cell, (list, tuple)) and cell and isinstance(cell[0], Mapping):
        return [row for record in cell for row in by_named_sides(layout, record)]
    if not isinstance(cell, Mapping) or not (sides := box_columns(list(map(str, cell)))):
        return cell
    rows = as_array("float64", [cell[name] for name in sides.columns]).reshape(4, -1).T.copy()
    if sides.layout == "cxcywh":
        rows[:, :2] -= rows[:, 2:] / 2
    rows[:, 2:] += ((layout == "xyxy") - (sides.layout == "xyxy")) * rows[:, :2]
    return rows.tolist()


def at_path(path: Sequence[str], cell: Any) -> Any:
    """What lies at `path` in a JSON value. In a list, a number picks an item and a key looks into all."""
    if not path or cell is None:
        return cell
    if isinstance(cell, Mapping):
        # A key may itself hold dots.
        taken = next((count for count in range(len(path), 1, -1) if ".".join(path[:count]) in cell), 1)
        return at_path(path[taken:], cell.get(".".join(path[:taken])))
    if not isinstance(cell, (list, tuple)):
        raise SampleError(f"{shown(cell)} has no part {path[0]!r}", "Correct it, or the path in --field.")
    if path[0].isdecimal():
        return at_path(path[1:], cell[int(path[0])] if int(path[0]) < len(cell) else None)
    return [at_path(path, item) for item in cell]


def gather(makers: Mapping[str, Callable[[Batch], Column]], guard: bool, batch: Batch) -> Column:
    """Columns side by side, with blanks masked. `guard` refuses a whole number that float32 would change."""
    rows = np.empty((len(batch), len(makers)))
    errors: dict[int, SampleError] = {}
    for place, (name, make) in enumerate(makers.items()):
        numbers = coerce(_FLOAT, make(batch))
        values = rows[:, place] = np.asarray(numbers.column)
        for row in np.flatnonzero(np.abs(values) > 1 << 24).tolist() if guard else ():
            if (
                (value := float(values[row])).is_integer()
                and value < 2**63
                and float(np.float32(value)) != value
            ):
                remedy = "End the --field in :float64, or in :float32 to round."
                numbers.errors[row] = SampleError(f"float32 would change {int(value)}", remedy)
        for row, error in numbers.errors.items():
            errors.setdefault(row, SampleError(f"in the column {name!r}, {error.cause}", error.remedy))
    blanks = np.isnan(rows)
    column = np.ma.MaskedArray(rows, blanks) if blanks.any() else rows
    return [errors.get(row, cell) for row, cell in enumerate(as_list(column))] if errors else column


def gather_lists(makers: Sequence[Callable[[Batch], Column]], batch: Batch) -> Column:
    """Lists of one length side by side, as the four sides of an image's boxes."""

    def rows(lists: Sequence[Any]) -> Any:
        if error := next((each for each in lists if isinstance(each, SampleError)), None):
            return error
        try:
            rows = zip(*([] if each is None else np.atleast_1d(each) for each in lists), strict=True)
            return as_array("float32", list(rows)).reshape(-1, len(lists))
        except (ValueError, TypeError):
            return SampleError("its lists differ in length", "Give each the same number of values.")
        except SampleError as failure:
            return failure

    return list(map(rows, zip(*(as_list(make(batch)) for make in makers), strict=True)))


def class_texts(field: Field, cell: Any) -> list[str]:
    """The names behind a list of labels."""
    return [name for label in as_array("int64", cell).ravel() if (name := class_text(field, label))]


def class_name(cell: Any) -> str | None:
    """A label as the name of its class, or None if it is blank."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, (bool, np.bool_)):
        return "true" if cell else "false"
    if isinstance(cell, (int, np.integer)) or (isinstance(cell, (float, np.floating)) and cell % 1 == 0):
        return str(int(cell))
    if isinstance(cell, (float, np.floating)) and np.isnan(cell):
        return None
    raise SampleError(f"{shown(cell)} is neither a class name nor a whole number", "Correct it, or its type.")


def class_names(separator: str | None, cell: Any) -> list[str]:
    """The classes in a list, or in a text that spells or joins several."""
    if isinstance(cell, str):
        if cell.lstrip().startswith("["):
            cell = _spelled_list(cell.strip())
        elif separator:
            cell = cell.split(separator)
    items = cell if isinstance(cell, (list, tuple, np.ndarray)) else [cell]
    return [name for item in items if item is not None and (name := class_name(item)) is not None]


def as_items(cell: Any) -> Any:
    """A list in place of a text that spells one."""
    return _spelled_list(cell.strip()) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell


def _spelled_list(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        # pandas writes lists into CSV files as Python prints them, and arrays without the commas.
        return ast.literal_eval(text[:_LONGEST_LITERAL].replace("' '", "', '").replace("'\n '", "', '"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise SampleError(f"{shown(text)} is not a list", 'Write it as ["a", "b"] or as a|b.') from None


def class_number(numbers: Mapping[str, int], name: str) -> int:
    if name not in numbers:
        raise SampleError(
            f"{shown(name)} is not in the class list", "Add it to the list given with --classes."
        )
    return numbers[name]


def class_numbers(numbers: Mapping[str, int], names: list[str]) -> list[int]:
    return [class_number(numbers, name) for name in names]


def multi_hot(numbers: Mapping[str, int], width: int, names: list[str]) -> Any:
    row = np.zeros(width, np.float32)
    row[[number for name in names if (number := class_number(numbers, name)) >= 0]] = 1
    return row


def renumbered(field: Field, table: Any, column: Column) -> Column:
    """Labels of `field` through `table`, whose last entry is the -1 that -1 picks."""
    labels = coerce(field, column)
    if not labels.errors:
        moved: Column = table[labels.column]
        return moved
    cells = as_list(column)
    return [
        (None if cells[row] is None else labels.errors[row]) if row in labels.errors else int(table[label])
        for row, label in enumerate(as_list(labels.column))
    ]


def rearranged(places: list[int], width: int, gap: int | None, cell: Any) -> Any:
    """A vector with each value at its new place, and `gap` elsewhere. A place of -1 drops the value."""
    if not isinstance(cell, (list, tuple, np.ndarray)) or len(cell) != len(places):
        raise SampleError(f"it does not hold one value for each of its {len(places)} classes", "Correct it.")
    row = np.full(width + 1, gap, cell.dtype if isinstance(cell, np.ndarray) and gap is not None else object)
    row[places] = cell
    if len(set(places)) < len(places):
        # A merged class is present if any of its parts is, and else unknown if any is.
        for place, value in sorted(zip(places, cell, strict=True), key=lambda pair: _presence(pair[1])):
            row[place] = value
    return row[:width].tolist() if row.dtype == object else row[:width]


def _presence(value: Any) -> tuple[int, float]:
    is_number = isinstance(value, (int, float, np.number, np.bool_))
    return (2, float(value)) if is_number and value > 0 else (0 if is_number and value == 0 else 1, 0)


def with_box_classes(places: list[int], cell: Any) -> Any:
    """Rows of MXNet's layout, which begin with their class."""
    rows = np.array(as_array("float32", cell), ndmin=2)
    if rows.size:
        moved = renumber([int(label) if label % 1 == 0 else label for label in rows[:, 0].tolist()], places)
        if isinstance(moved, SampleError):
            raise moved
        rows[:, 0] = moved
    return rows if rows.size else cell
