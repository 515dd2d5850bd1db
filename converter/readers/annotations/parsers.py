"""The table of parsers, and a whole file of annotations as rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.readers.annotations import (
    corners,
    createml,
    cvat,
    label_studio,
    labelme,
    paddle,
    via,
    voc,
    yolo,
)
from converter.readers.annotations.base import Parser, having
from converter.readers.tables.table import Cells, Table

PARSERS = [
    labelme.PARSER,
    cvat.PARSER,
    voc.PARSER,
    via.PARSER,
    label_studio.PARSER,
    createml.PARSER,
    paddle.PARSER,
    yolo.TRACKS,
    yolo.PARSER,
    corners.PARSER,
]
"""In the order in which they are asked. COCO's files are so large that `coco.read` makes arrays at once."""

FILE_COLUMN = "file_name"

_COCO_MARKS = (
    '"images"', '"id"', '"image_id"|"categories"', '"annotations"|"categories"', '"file_name"|"coco_url"',
)  # fmt: skip
is_coco = having(*_COCO_MARKS)


def holds_coco(data: bytes) -> bool:
    """`is_coco` for a whole file."""
    return all(any(each.encode() in data for each in mark.split("|")) for mark in _COCO_MARKS)


def parser_for(texts: Sequence[str]) -> Parser | None:
    return next((parser for parser in PARSERS if parser.recognises(texts)), None)


def table_of(rows: Sequence[dict[str, Any]], location: str) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: Cells.of([row.get(name) for row in rows]) for name in names}
    return Table(location, columns, np.arange(1, len(rows) + 1))
