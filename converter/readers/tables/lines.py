"""Tables with a value of their own on each line: JSON Lines, and im2rec's lists."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from converter.errors import DataError
from converter.readers.tables.table import Cells, Table, column_names
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_BOX = re.compile(r"(-?[0-9]{1,9}(\.[0-9]*)?,){4}[0-9]{1,9}")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")


class Spelled(float):
    """A JSON number that remembers how it was written."""

    def __new__(cls, text: str) -> Spelled:
        number = super().__new__(cls, text)
        number.text = text
        return number

    text: str


def read_json(text: str, location: str, *, keep_spelling: bool) -> Table:
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    for line, row in _objects(text, location, keep_spelling=keep_spelling):
        for name, value in row.items():
            if name not in columns:
                columns[name] = []
                column_names(list(columns), location)
            column = columns[name]
            if len(column) < len(lines):
                column += [None] * (len(lines) - len(column))
            column.append(value)
        lines.append(line)
    cells = (Cells.of(column + [None] * (len(lines) - len(column))) for column in columns.values())
    names = column_names(list(columns), location)
    return Table(location, dict(zip(names, cells, strict=True)), np.array(lines, np.int64))


def _objects(text: str, location: str, *, keep_spelling: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """JSON objects on a line each, spread over lines, or in one list."""
    decoder = json.JSONDecoder(parse_float=Spelled if keep_spelling else None, strict=False)
    start = end = 0
    line = 1
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
            raise DataError(f"{location}, line {line} is not JSON ({cause}). Fix or remove it.") from None
        if not isinstance(row, dict):
            raise DataError(
                f'{location}, line {line} is not a JSON object. Write rows like {{"file_name": "1.jpg"}}.'
            )
        if row and all(map(has_image_suffix, row)):
            for name, value in row.items():
                yield line, {"file_name": name} | (value if isinstance(value, dict) else {"label": value})
        elif row:
            yield line, row


def read_lst(text: str, location: str) -> Table:
    """im2rec's list: an id, one or more labels, and a path."""
    paths, labels, lines = [], [], []
    for line, row in enumerate(re.split(r"\r\n?|\n", text), 1):
        cells = [cell.strip().strip('"') for cell in re.split("\t" if "\t" in row else " +", row.strip())]
        if not any(cells):
            continue
        try:
            numbers = [float(cell) for cell in cells[:-1]][1:]
        except ValueError:
            numbers = []
        if not numbers:
            raise DataError(
                f"{location}, line {line} is not an id, labels and a path, separated by tabs. Fix it."
            )
        paths.append(cells[-1])
        labels.append(numbers)
        lines.append(line)
    field, cells = _lst_labels(labels, lines, location)
    columns = {"file_name": Cells.of(paths), "label": Cells.of(cells)}
    return Table(location, columns, np.array(lines, np.int64), fields={"label": field})


def _lst_labels(labels: list[list[float]], lines: list[int], location: str) -> tuple[Field, list[Any]]:
    widths = set(map(len, labels))
    if widths == {1}:
        if all(label.is_integer() and abs(label) < 2**53 for [label] in labels):
            return Field("label", "int"), [int(label) for [label] in labels]
        return Field("label", "float"), [label for [label] in labels]
    if all(_is_detection(label) and label[1] == labels[0][1] for label in labels):
        width = int(labels[0][1])
        boxes = [np.array(label[int(label[0]) :], np.float32).reshape(-1, width) for label in labels]
        return Field("label", "ragged", "float32", (-1, width), boxes="mxnet"), boxes
    if len(widths) > 1:
        line = next(line for line, label in zip(lines, labels, strict=True) if len(label) != len(labels[0]))
        raise DataError(f"{location}, line {line} has another number of labels than line {lines[0]}. Fix it.")
    return Field("label", "array", "float32", (len(labels[0]),)), list(np.array(labels, np.float32))


def _is_detection(label: list[float]) -> bool:
    """[header length, object width, extras...], then whole objects."""
    header, width = (*label, 0.0)[:2]
    if not (header.is_integer() and width.is_integer() and 2 <= header <= len(label) and 5 <= width <= 64):
        return False
    return (len(label) - header) % width == 0


def has_boxes_on_each_line(text: str) -> bool:
    """As keras-yolo3 lists them: a path, and then `x0,y0,x1,y1,class` for each object."""
    lines = [line.strip() for line in text[: 1 << 16].splitlines()[:100] if line.strip()]
    found = [_split_boxes(line) for line in lines[: -1 if len(text) > 1 << 16 else None]]
    return all(has_image_suffix(path) for path, _ in found) and any(boxes for _, boxes in found)


def _split_boxes(line: str) -> tuple[str, list[str]]:
    cells = line.split()
    count = next(
        (count for count, cell in enumerate(reversed(cells)) if not _BOX.fullmatch(cell)), len(cells)
    )
    return " ".join(cells[: len(cells) - count]), cells[len(cells) - count :]


def read_box_lines(text: str, location: str) -> Table:
    paths, boxes, lines = [], [], []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            path, cells = _split_boxes(line)
            if not has_image_suffix(path):
                raise DataError(
                    f"{location}, line {number} is not a path followed by x0,y0,x1,y1,class. Fix it."
                )
            paths.append(path)
            boxes.append(np.array([cell.split(",") for cell in cells], np.float64).reshape(-1, 5))
            lines.append(number)
    columns = {
        "file_name": Cells.of(paths),
        "boxes": Cells.of([each[:, :4].astype(np.float32) for each in boxes]),
        "labels": Cells.of([each[:, 4].astype(np.int64) for each in boxes]),
    }
    fields = {
        "boxes": Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy"),
        "labels": Field("labels", "ragged", "int64", (-1,), follows="boxes"),
    }
    return Table(location, columns, np.array(lines, np.int64), fields=fields)
