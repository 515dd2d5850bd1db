"""The boxes, outlines and keypoints in COCO's annotations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from converter.dataset.detect.names import mirrored_places
from converter.dataset.layouts.objects import Objects
from converter.errors import SampleError
from converter.schema import class_lists

if TYPE_CHECKING:
    from converter.storage.formats.coco import Annotation, Category, Dataset


def real_categories(categories: Sequence[Category]) -> list[Category]:
    """In the order of their ids. Roboflow adds the id 0 as a parent of the others."""
    ordered = sorted(categories, key=lambda each: (len(str(each.id)), str(each.id)))
    is_parent = len(ordered) > 1 and ordered[0].id == 0 and ordered[0].supercategory == "none"
    return (
        ordered[1:]
        if is_parent and all(each.supercategory == ordered[0].name for each in ordered[1:])
        else ordered
    )


def category_names(categories: Sequence[Category]) -> list[str]:
    return [str(each.name) for each in categories]


def objects_of(
    dataset: Dataset,
    annotations: list[Annotation],
    rows: Any,
    counts: Any,
    classes: list[str],
    with_masks: bool,
) -> Objects:
    real = real_categories(dataset.categories)
    places = class_lists.renumbering(category_names(real), classes) or range(len(real))
    label_of: dict[Any, int] = {
        key: place for each, place in zip(real, places, strict=True) for key in (each.id, str(each.id))
    }
    labels = np.array([label_of.get(each.category_id, -1) for each in annotations], np.int64)
    boxes = [each.bbox if each.bbox and len(each.bbox) == 4 else (np.nan,) * 4 for each in annotations]
    corners = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    faults = {
        "has no bbox of four numbers": np.isnan(corners[:, 0]),
        "has a category that is not listed": labels < 0,
    }
    errors = {
        row: SampleError(f"one of its annotations {fault}", "Mend the annotation file.")
        for fault, is_faulty in faults.items()
        for row in rows[is_faulty].tolist()
    }
    objects = Objects(counts, corners, labels, classes, errors=errors, sizes_are_reliable=True)
    objects.stated_sizes = np.array(
        [(each.height or 0, each.width or 0) for each in dataset.images], np.int64
    )
    objects.extras["iscrowd"] = np.array([each.iscrowd or 0 for each in annotations], np.int64)
    objects.has_outlines = any(map(_has_outline, annotations))
    if with_masks:
        objects.outlines = [bytes(each.segmentation) if _has_outline(each) else None for each in annotations]
    _add_keypoints(objects, annotations, real)
    return objects


def _has_outline(annotation: Annotation) -> bool:
    """Its JSON is not decoded yet. Tools write `[]`, `[[]]` or `null` for none."""
    return len(annotation.segmentation) > 8


def _add_keypoints(objects: Objects, annotations: list[Annotation], categories: list[Category]) -> None:
    named = {tuple(map(str, each.keypoints)) for each in categories if each.keypoints}
    labelled = [(place, each.keypoints) for place, each in enumerate(annotations) if each.keypoints]
    # The categories decide too, so that a split without objects has the same fields.
    count = max([*map(len, named), *(math.ceil(len(points) / 3) for _, points in labelled)], default=0)
    if count:
        flat = np.zeros((len(annotations), 3 * count), np.float32)
        for place, points in labelled:
            flat[place, : len(points)] = points
        objects.keypoints = flat.reshape(-1, count, 3)
        names = named.pop() if len(named) == 1 else ()
        objects.mirrored = mirrored_places(names) if len(names) == count else None
