"""COCO's annotation file: boxes, outlines, keypoints and captions."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np

from converter.errors import DataError, counted
from converter.readers.annotations import coco_types
from converter.readers.annotations.coco_types import Annotation, Category, CocoFile
from converter.readers.annotations.objects import Objects
from converter.readers.annotations.parsers import FILE_COLUMN
from converter.readers.tables.table import Cells, Table
from converter.schema.fields import Field


def read(data: bytes, location: str, with_outlines: bool) -> tuple[Table, Objects | None, list[str]]:
    """A row for each image, their objects, and the names of the keypoints."""
    dataset = coco_types.decode(data, CocoFile, location)
    if any(len(each.segments_info) for each in dataset.annotations[:1]):
        raise DataError(
            f"{location} is panoptic, which converter does not parse. Choose another --config, or read its "
            "pictures as masks with --files."
        )
    if not dataset.images:
        raise DataError(f"{location} lists no images. Choose another split.")
    names = [each.file_name or each.coco_url.rpartition("/")[2] or "(no name)" for each in dataset.images]
    table = Table(location, {FILE_COLUMN: Cells.of(names)}, np.arange(1, len(names) + 1), is_declared=True)
    rows, annotations = _by_image(dataset, table)
    counts = np.bincount(rows, minlength=len(names))
    has_captions = any(each.caption is not None for each in annotations[:1])
    if has_captions:
        captions = [each.caption for each in annotations]
        spans = pairwise([0, *np.cumsum(counts).tolist()])
        _add(table, Field("captions", "json"), [captions[start:end] for start, end in spans])
    ids = [each.id for each in dataset.images]
    are_numbers = all(isinstance(each, int) for each in ids)
    _add(
        table,
        Field("image_id", "int" if are_numbers else "text"),
        ids if are_numbers else list(map(str, ids)),
    )
    if has_captions or (not annotations and b'"annotations"' not in data):
        return table, None, []
    categories = _real(dataset.categories)
    objects = _objects(dataset, categories, annotations, rows, counts)
    if with_outlines:
        objects.outlines = [bytes(each.segmentation) if _has_outline(each) else None for each in annotations]
    return table, objects, _add_keypoints(objects, annotations, categories)


def classes(data: bytes, location: str) -> list[str]:
    """Without the time and the memory that the annotations take."""
    return [
        str(each.name) for each in _real(coco_types.decode(data, coco_types.Categories, location).categories)
    ]


def _add(table: Table, field: Field, values: Sequence[Any]) -> None:
    table.columns[field.name], table.fields[field.name] = Cells.of(values), field


def _by_image(dataset: CocoFile, table: Table) -> tuple[Any, list[Annotation]]:
    """The annotations in the order of their images, and within an image in the file's, with their rows."""
    row_of = {str(each.id): row for row, each in enumerate(dataset.images)}
    if len(row_of) < len(dataset.images):
        raise DataError(
            f"{table.location} gives several images the same id, so their annotations cannot be told apart. "
            "Give each its own."
        )
    # Some tools write an id as a number in one place, and as text in another.
    row_of = {
        str(int(each)): row for each, row in row_of.items() if each.isdecimal() and each[0] == "0"
    } | row_of
    found = (row_of.get(str(each.image_id), -1) for each in dataset.annotations)
    rows = np.fromiter(found, np.int32, len(dataset.annotations))
    if strays := int((rows < 0).sum()):
        table.warnings.append(
            f"{table.location} has {counted(strays, 'annotation')} of images that it does not list."
        )
    order = np.argsort(rows, kind="stable")[strays:]
    dataset.annotations = list(map(dataset.annotations.__getitem__, order))
    return rows[order], dataset.annotations


def _real(categories: Sequence[Category]) -> list[Category]:
    """In the order of their ids. Roboflow adds the id 0 as a parent of the others."""
    ordered = sorted(categories, key=lambda each: (len(str(each.id)), str(each.id)))
    is_parent = len(ordered) > 1 and ordered[0].id == 0 and ordered[0].supercategory == "none"
    has_children = is_parent and all(each.supercategory == ordered[0].name for each in ordered[1:])
    return ordered[1:] if has_children else ordered


def _objects(
    dataset: CocoFile, categories: list[Category], annotations: list[Annotation], rows: Any, counts: Any
) -> Objects:
    label_of: dict[Any, int] = {
        key: place for place, each in enumerate(categories) for key in (each.id, str(each.id))
    }
    labels = np.fromiter((label_of.get(each.category_id, -1) for each in annotations), np.int64, len(rows))
    sides = (each.bbox if each.bbox and len(each.bbox) == 4 else (np.nan,) * 4 for each in annotations)
    boxes = np.fromiter(chain.from_iterable(sides), np.float64, 4 * len(annotations)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    for place in np.flatnonzero(np.isnan(boxes[:, 0])).tolist():
        boxes[place] = _extent(annotations[place])
    faults = {
        "has no bbox of four numbers": np.isnan(boxes[:, 0]),
        "has a category that is not listed": labels < 0,
    }
    crowds = np.fromiter((each.iscrowd or 0 for each in annotations), np.int64, len(rows))
    return Objects(
        counts,
        np.array([(each.height or 0, each.width or 0) for each in dataset.images], np.int64),
        {"boxes": boxes, "labels": labels, "iscrowd": crowds},
        [str(each.name) for each in categories],
        has_stated_order=True,
        has_outlines=any(map(_has_outline, annotations)),
        sizes_are_reliable=True,
        errors={
            row: f"one of its annotations {fault}"
            for fault, is_faulty in faults.items()
            for row in rows[is_faulty].tolist()
        },
    )


def _extent(annotation: Annotation) -> Sequence[float]:
    """The box around the outline or the labelled keypoints of an annotation that gives none itself."""
    points = list[float]()
    if not annotation.bbox:
        with suppress(ValueError, TypeError):
            points = list(map(float, chain(*json.loads(bytes(annotation.segmentation)))))
        triples = zip(*[iter(annotation.keypoints or ())] * 3, strict=False)
        points = points or [each for *point, visibility in triples if visibility for each in point]
    xs, ys = points[::2], points[1::2]
    return (min(xs), min(ys), max(xs), max(ys)) if ys else (np.nan,) * 4


def _has_outline(annotation: Annotation) -> bool:
    """Its JSON is not decoded yet. Tools write `[]`, `[[]]` or `null` for none."""
    return len(annotation.segmentation) > 8


def _add_keypoints(objects: Objects, annotations: list[Annotation], categories: list[Category]) -> list[str]:
    named = {tuple(map(str, each.keypoints)) for each in categories if each.keypoints}
    labelled = [(place, each.keypoints) for place, each in enumerate(annotations) if each.keypoints]
    # The categories decide too, so that a split without objects has the same fields.
    count = max([*map(len, named), *(math.ceil(len(points) / 3) for _, points in labelled)], default=0)
    if count:
        flat = np.zeros((len(annotations), 3 * count), np.float32)
        for place, points in labelled:
            flat[place, : len(points)] = points
        objects.each["keypoints"] = flat.reshape(-1, count, 3)
    names = named.pop() if len(named) == 1 else ()
    return list(names) if len(names) == count else []
