"""Noticing boxes that are not typed as such, and so would stay put while their images are resized."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Replayed
from converter.records import Batch, as_list
from converter.wording import few, field_option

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
}
_PEEKED_SAMPLES = 32
_DEEPEST = 6


def warning_of_boxes(view: Source, options: Options) -> Source:
    """The view, with a warning for each thing in it that looks like boxes."""
    schema = view.schema
    resizes = schema.image and (options.max_side or options.min_side or options.size)
    if not resizes or any(field.boxes for field in schema):
        return view
    found = dict(_side_columns([field.name for field in schema.of_type("int", "float")]))
    for field in schema.of_type("array"):
        found |= _side_columns(field.classes or ())
    nested = [field.name for field in schema if field.type == "json" or _BOX_NAME.fullmatch(field.name)]
    if nested:
        view, batches = _peek(view, nested)
        cells = (
            (name, cell) for batch in batches for name in nested for cell in as_list(batch.columns[name])
        )
        paths = (path for name, cell in cells for path in _box_paths(name, cell, _DEEPEST))
        # COCO's `bbox` ends in sizes, and torchvision's `boxes` are corners.
        found |= {path: "xywh" if path.lower().endswith("bbox") else "xyxy" for path in paths}
    if found:
        view = copy.copy(view)
        view.warnings = [*view.warnings, *(_warning(path, layout) for path, layout in found.items())]
    return view


def _warning(path: str, layout: str) -> str:
    other = "xyxy if they are corners" if layout == "xywh" else "xywh if they end in width and height"
    return (
        f"The boxes in {few([path])} keep their coordinates while their images are resized. If they are in "
        f"pixels, move them along with {field_option(f'boxes={path}:{layout}')}"
        f" (:{other})."
    )


def _peek(view: Source, columns: list[str]) -> tuple[Source, list[Batch]]:
    if view.length is not None:
        return view, [view.read(np.arange(min(view.length, _PEEKED_SAMPLES), dtype=np.int64), columns)]
    replayed = Replayed(view)
    return replayed, replayed.first


def _side_columns(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    plain = {re.sub(r"^b?box|[\s_-]", "", name.lower()): name for name in names}
    for sides, layout in _SIDES.items():
        if all(side in plain for side in sides.split()):
            yield ",".join(plain[side] for side in sides.split()), layout
            return


def _box_paths(path: str, cell: Any, depth: int) -> Iterator[str]:
    is_list = isinstance(cell, (list, tuple, np.ndarray))
    items = cell[:1] if isinstance(cell, (list, tuple)) else [cell]
    if depth and len(items) and isinstance(items[0], Mapping):
        for key, value in items[0].items():
            yield from _box_paths(f"{path}.{key}", value, depth - 1)
    elif _BOX_NAME.fullmatch(path) and (is_list or (isinstance(cell, str) and cell.startswith("["))):
        yield path
