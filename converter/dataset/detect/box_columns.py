"""Which columns are boxes, and which other values look like boxes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect.names import plain_name
from converter.schema.batches import Batch, as_list, is_value
from converter.schema.fields import Field

_BOX_NAME = re.compile(r"(.*[ ._]|bounding)?(b|bnd)?box(es)?", re.IGNORECASE)
_SIDES = {
    "xmin ymin xmax ymax": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "left top right bottom": "xyxy",
    "x y w h": "xywh",
    "x y width height": "xywh",
    "x1 y1 width height": "xywh",
    "xmin ymin width height": "xywh",
    "left top width height": "xywh",
    "x1 y1 w h": "xywh",
    "xmin ymin w h": "xywh",
    "xtl ytl xbr ybr": "xyxy",
    "upperleftcornerx upperleftcornery lowerrightcornerx lowerrightcornery": "xyxy",
    "cx cy w h": "cxcywh",
    "xcenter ycenter w h": "cxcywh",
    "xcenter ycenter width height": "cxcywh",
    "centerx centery width height": "cxcywh",
}
_LABEL_COLUMNS = (
    "label", "labels", "labelname", "classname", "class", "category", "categoryname", "classid", "categoryid",
    "labelid", "classes", "name",
)  # fmt: skip
_DEEPEST = 6


BOXES = Field("boxes", "ragged", "float32", (-1, 4), boxes="xyxy")


class BoxColumns(NamedTuple):
    columns: list[str]
    layout: str
    """xyxy, xywh, or cxcywh for a centre and a size."""


def per_box_field(name: str, dtype: str) -> Field:
    return Field(name, "ragged", dtype, (-1,), follows=BOXES.name)


def box_columns(names: Sequence[str]) -> BoxColumns | None:
    """Four columns that are named for the sides of a box, such as `xmin`, `bbox_x` or `Roi.X1`."""
    by_prefix: dict[str, dict[str, str]] = {}
    for name in names:
        plain = re.sub(r"[\s_.:/-]", "", name.lower())
        prefix = next(
            (
                each
                for each in ("boundingbox", "bndbox", "bbox", "box", "bb", "roi")
                if plain.startswith(each)
            ),
            "",
        )
        by_prefix.setdefault(prefix, {})[plain.removeprefix(prefix)] = name
    # Beside `bbox_width`, a bare `width` is the image's.
    for _, plain_names in sorted(by_prefix.items(), reverse=True):
        for sides, layout in _SIDES.items():
            if all(side in plain_names for side in sides.split()):
                return BoxColumns([plain_names[side] for side in sides.split()], layout)
    return None


def may_be_centres(boxes: BoxColumns) -> bool:
    """`xmin` and `left` say where they lie, and a bare `x` does not."""
    return boxes.layout == "xywh" and len(boxes.columns) == 4 and plain_name(boxes.columns[0]).endswith("x")


def label_column(names: Sequence[str]) -> str | None:
    """The one that holds each box's class."""
    plain = {plain_name(name): name for name in names}
    return next((plain[usual] for usual in _LABEL_COLUMNS if usual in plain), None)


def label_of_boxes(names: Sequence[str]) -> str | None:
    has_boxes = box_columns(names) or any(map(_BOX_NAME.fullmatch, names))
    return label_column(names) if has_boxes else None


class LooseBoxes(NamedTuple):
    """Numbers that look like boxes, in fields of another type."""

    fields: list[str]
    path: str
    """As `--field` names them."""
    layout: str
    is_layout_named: bool
    """If not, `layout` is only the usual one."""
    are_shares: bool
    """Of the image's size, and not pixels."""
    as_it_is: str
    """The `--field` that states the present type."""
    labels: str | None = None
    """The path of the classes beside them."""


def may_hold_boxes(fields: Sequence[Field]) -> list[Field]:
    plain = [field for field in fields if not (field.boxes or field.points or field.follows)]
    sides = box_columns([field.name for field in plain if field.type in ("int", "float", "ragged")])
    return [
        field
        for field in plain
        if field.type == "json"
        or (sides and field.name in sides.columns)
        or (field.type == "array" and box_columns(field.classes or ()))
        or (field.type in ("array", "ragged", "text") and _BOX_NAME.fullmatch(field.name))
    ]


def loose_boxes(fields: Sequence[Field], some: Batch) -> Iterator[LooseBoxes]:
    """`fields` are those that `may_hold_boxes`, with the values of `some` samples."""
    by_name = {field.name: field for field in fields}
    cells = {name: list(filter(is_value, as_list(some.columns[name]))) for name in by_name}
    if sides := box_columns(list(by_name)):
        shares, first = _are_shares([cells[name] for name in sides.columns]), by_name[sides.columns[0]]
        path = ",".join(sides.columns)
        yield LooseBoxes(sides.columns, path, sides.layout, True, shares, f"{first.name}:{first.type}")
    for name, field in by_name.items():
        if sides := box_columns(field.classes or ()):
            path, shares = ",".join(sides.columns), _are_shares(cells[name])
            yield LooseBoxes([name], path, sides.layout, True, shares, f"{name}={path}:array")
            continue
        for path, layout, values, labels in _nested(name, cells[name], None, _DEEPEST):
            # COCO's `bbox` ends in sizes, and torchvision's `boxes` are corners.
            usual = layout or ("xywh" if path.lower().endswith("bbox") else "xyxy")
            yield LooseBoxes(
                [name], path, usual, bool(layout), _are_shares(values), f"{name}:{field.type}", labels
            )


def point_columns(fields: Sequence[Field]) -> list[str]:
    names = [field.name for field in fields if field.type in ("int", "float", "ragged") and not field.boxes]
    sides = box_columns(names)
    others = [name for name in names if not sides or name not in sides.columns]
    return [name for name in others if name.lower().endswith("_x") and f"{name[:-1]}y" in names]


def _nested(
    path: str, cells: list[Any], labels: str | None, depth: int
) -> Iterator[tuple[str, str | None, Any, str | None]]:
    """The path of each set of boxes, the layout that their keys name, their values, and their labels."""
    items = (item for cell in cells for item in (cell if isinstance(cell, (list, tuple)) else [cell]))
    by_key: dict[str, list[Any]] = {}
    for record in (item for item in items if isinstance(item, Mapping)):
        for key, value in record.items():
            by_key.setdefault(str(key), []).append(value)
    if by_key and (label := label_column(list(by_key))):
        labels = f"{path}.{label}"
    if by_key and (sides := box_columns(list(by_key))):
        yield path, sides.layout, [by_key[name] for name in sides.columns], labels
    elif not by_key and _BOX_NAME.fullmatch(path) and any(map(_is_list_of_numbers, cells)):
        yield path, None, cells, labels
    elif not by_key and labels and _are_rows_of_four(cells):
        # Whatever they are called, beside a class for each.
        yield path, None, cells, labels
    for key, values in by_key.items() if depth else ():
        yield from _nested(f"{path}.{key}", values, labels, depth - 1)


def _is_list_of_numbers(cell: Any) -> bool:
    is_list = isinstance(cell, (list, tuple, np.ndarray)) or (isinstance(cell, str) and cell.startswith("["))
    return is_list and (not len(cell) or any(True for _ in _numbers(cell)))


def _are_rows_of_four(cells: list[Any]) -> bool:
    lists = [cell for cell in cells if isinstance(cell, (list, tuple, np.ndarray)) and len(cell)]
    rows = [row for cell in lists for row in (cell if np.ndim(cell[0:1]) > 1 else [cell])]
    return bool(rows) and all(np.shape(row) == (4,) and len(list(_numbers(row, 1))) == 4 for row in rows)


def _are_shares(values: Any) -> bool:
    """Detectors' boxes may reach a little outside the image."""
    return 0 < max(map(abs, _numbers(values)), default=0) < 2


def _numbers(value: Any, depth: int = _DEEPEST) -> Iterator[float]:
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if isinstance(value, str):
        yield from map(float, re.findall(r"(?<![\w.])-?[0-9]*\.?[0-9]+(?:e-?[0-9]+)?", value))
    elif isinstance(value, (int, float)) and value == value:
        yield value
    elif isinstance(value, (list, tuple)) and depth:
        yield from (number for item in value for number in _numbers(item, depth - 1))
