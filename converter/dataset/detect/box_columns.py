"""Which columns are boxes, and warning of those that stay put while their images are resized."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect.names import plain_name
from converter.errors import field_option, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, as_list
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
_PEEKED_SAMPLES = 32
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


def label_column(names: Sequence[str]) -> str | None:
    """The one that holds each box's class."""
    plain = {plain_name(name): name for name in names}
    return next((plain[usual] for usual in _LABEL_COLUMNS if usual in plain), None)


def label_of_boxes(names: Sequence[str]) -> str | None:
    has_boxes = box_columns(names) or any(map(_BOX_NAME.fullmatch, names))
    return label_column(names) if has_boxes else None


def warning_of_boxes(view: Source, options: Options) -> Source:
    """The view, with a warning for each thing in it that looks like boxes."""
    schema = view.schema
    resizes = schema.image and (options.max_side or options.min_side or options.size)
    if not resizes:
        return view
    names = [field.name for field in schema.of_type("int", "float", "ragged") if not field.boxes]
    gathered = (box_columns(field.classes or ()) for field in schema.of_type("array"))
    found = {",".join(each.columns): each.layout for each in (box_columns(names), *gathered) if each}
    untyped = [
        field
        for field in schema
        if not field.boxes and (field.type != "json" or not _is_used(field, options))
    ]
    nested = [field.name for field in untyped if field.type == "json" or _BOX_NAME.fullmatch(field.name)]
    points = [name for name in names if name.lower().endswith("_x") and f"{name[:-1]}y" in names]
    if nested:
        view, batches = _peek(view, nested)
        cells = (
            (name, cell) for batch in batches for name in nested for cell in as_list(batch.columns[name])
        )
        paths = (path for name, cell in cells for path in _box_paths(name, cell, _DEEPEST))
        # COCO's `bbox` ends in sizes, and torchvision's `boxes` are corners.
        found |= {path: "xywh" if path.lower().endswith("bbox") else "xyxy" for path in paths}
    if found or points:
        view = copy.copy(view)
        view.warnings = [*view.warnings, *(_warning(path, layout) for path, layout in found.items())]
        if points and not found:
            view.warnings.append(
                f"Points such as {quote_names(points[:1])} keep their coordinates while their images are "
                "resized."
            )
    return view


def _is_used(field: Field, options: Options) -> bool:
    """Whether `--field` has made boxes from a part of it."""
    return any(f"={field.name}." in each and ":xy" in each for each in options.fields)


def _warning(path: str, layout: str) -> str:
    if layout == "cxcywh":
        return (
            f"The boxes in {quote_names([path])} keep their coordinates while their images are resized. "
            "If they are in pixels, give --group, which moves them along."
        )
    other = "xyxy if they are corners" if layout == "xywh" else "xywh if they end in width and height"
    return (
        f"The boxes in {quote_names([path])} keep their coordinates while their images are resized. If they "
        f"are in pixels, move them along with {field_option(f'boxes={path}:{layout}')} "
        f"(:{other}){'; or with a row for each box, --group' if ',' in path else ''}."
    )


def _peek(view: Source, columns: list[str]) -> tuple[Source, list[Batch]]:
    if view.length is not None:
        return view, [view.read(np.arange(min(view.length, _PEEKED_SAMPLES), dtype=np.int64), columns)]
    replayed = Replayed(view)
    return replayed, replayed.first


def _box_paths(path: str, cell: Any, depth: int) -> Iterator[str]:
    is_list = isinstance(cell, (list, tuple, np.ndarray))
    items = cell[:1] if isinstance(cell, (list, tuple)) else [cell]
    if depth and len(items) and isinstance(items[0], Mapping):
        for key, value in items[0].items():
            yield from _box_paths(f"{path}.{key}", value, depth - 1)
    elif _BOX_NAME.fullmatch(path) and (is_list or (isinstance(cell, str) and cell.startswith("["))):
        yield path
