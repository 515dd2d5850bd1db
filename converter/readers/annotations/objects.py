"""The objects of many images, as arrays."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError
from converter.readers.annotations.base import Annotated
from converter.schema import class_lists
from converter.schema.batches import Indices

_BLANKS = {"corners": np.nan, "score": np.nan, "group_id": -1, "track_id": -1}
"""For an object that lacks a value. Otherwise 0."""


@dataclass
class Objects:
    """Those of all images, end to end."""

    counts: Indices
    sizes: Indices
    """The height and width that each image had when it was annotated, or zeros."""
    each: dict[str, NDArray[Any]]
    """With a row for each object: `boxes`, `labels`, and perhaps `corners`, `keypoints` and single
    numbers.
    """
    classes: list[str] | None = None
    """None where the labels are bare numbers."""
    has_stated_order: bool = False
    mirrored: Sequence[int] | None = None
    outlines: list[Any] | None = None
    """Only kept on request."""
    has_outlines: bool = False
    is_relative: bool = False
    sizes_are_reliable: bool = False
    errors: dict[int, str] = field(default_factory=dict)
    """By image."""

    @cached_property
    def bounds(self) -> Indices:
        return np.concatenate([[0], np.cumsum(self.counts, dtype=np.int64)])

    @classmethod
    def of(cls, images: Sequence[Annotated], is_relative: bool, with_outlines: bool) -> Objects:
        shapes = [shape for image in images for shape in image.shapes]
        stated = next((list(image.classes) for image in images if image.classes), None)
        names = sorted({shape.label for shape in shapes if isinstance(shape.label, str)})
        classes = class_lists.extended(stated, names) if stated else names
        numbers = {name: number for number, name in enumerate(classes)}
        each: dict[str, NDArray[Any]] = {
            "boxes": np.array([shape.box for shape in shapes], np.float64).reshape(-1, 4),
            "labels": np.array([numbers.get(shape.label, shape.label) for shape in shapes], np.int64),  # type: ignore[arg-type]
        }
        for name in dict.fromkeys(name for shape in shapes for name in shape.extras):
            values = [shape.extras.get(name, _BLANKS.get(name, 0)) for shape in shapes]
            each[name] = np.array(values, np.float32 if name == "score" else np.int64)
        if any(shape.corners for shape in shapes):
            each["corners"] = np.array([shape.corners or [np.nan] * 8 for shape in shapes]).reshape(-1, 4, 2)
        if points := [(at, shape.keypoints) for at, shape in enumerate(shapes) if shape.keypoints]:
            each["keypoints"] = np.zeros(
                (len(shapes), max(len(own) for _, own in points), len(points[0][1][0]))
            )
            for at, own in points:
                each["keypoints"][at, : len(own)] = own
        return cls(
            np.array([len(image.shapes) for image in images], np.int64),
            np.array([image.size for image in images], np.int64).reshape(-1, 2),
            each,
            classes or None,
            bool(stated),
            outlines=[shape.outline for shape in shapes] if with_outlines else None,
            has_outlines=any(shape.outline for shape in shapes),
            is_relative=is_relative,
        )

    @classmethod
    def joined(cls, parts: Sequence[Objects]) -> Objects:
        """With one class list, and every value that one of them has."""
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if len(part.each["labels"])] or parts
        if len({(part.is_relative, part.classes is None) for part in filled}) > 1:
            raise DataError("The annotation files differ in format. Give --labels those of one format.")
        is_stated = any(part.has_stated_order for part in parts)
        lists = [part.classes for part in parts if part.classes]
        classes = (
            class_lists.merged(lists) if is_stated else sorted({name for each in lists for name in each})
        )
        parts = [part.numbered_as(classes) if part.classes else part for part in parts]
        names = dict.fromkeys(name for part in parts for name in part.each)
        starts = np.cumsum([0, *(len(part.counts) for part in parts)]).tolist()
        outlines = [part.outlines for part in parts if part.outlines is not None]
        return replace(
            filled[0],
            counts=np.concatenate([part.counts for part in parts]),
            sizes=np.concatenate([part.sizes for part in parts]),
            each={name: _stacked(parts, name) for name in names},
            classes=classes or None,
            has_stated_order=is_stated,
            mirrored=next((part.mirrored for part in parts if part.mirrored), None),
            outlines=[each for own in outlines for each in own] if outlines else None,
            has_outlines=any(part.has_outlines for part in parts),
            errors={
                at + row: each
                for at, part in zip(starts, parts, strict=False)
                for row, each in part.errors.items()
            },
        )

    def numbered_as(self, classes: Sequence[str]) -> Objects:
        labels = self.each["labels"]
        if places := class_lists.renumbering(self.classes, classes):
            labels = np.append(places, -1)[labels]
        return replace(self, each=self.each | {"labels": labels}, classes=list(classes))

    def at(self, rows: Indices) -> Objects:
        """The images at `rows`. -1 stands for one without objects."""
        if len(rows) == len(self.counts) and np.array_equal(rows, np.arange(len(rows))):
            return self
        counts = np.append(self.counts, 0)[rows]
        picked = np.repeat(self.bounds[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        faulty = np.flatnonzero(np.isin(rows, list(self.errors))).tolist()
        return replace(
            self,
            counts=counts,
            sizes=np.vstack([self.sizes, [0, 0]])[rows],
            each={name: values[picked] for name, values in self.each.items()},
            outlines=None if self.outlines is None else [self.outlines[at] for at in picked.tolist()],
            errors={at: self.errors[int(rows[at])] for at in faulty},
        )

    def to_json(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        plain["each"] = {name: _array_to_json(values) for name, values in self.each.items()}
        plain["errors"] = list(self.errors.items())
        plain["outlines"] = self.outlines and [
            json.loads(each) if isinstance(each, bytes) else each for each in self.outlines
        ]
        return plain | {name: _array_to_json(plain[name]) for name in ("counts", "sizes")}

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> Objects:
        arrays: dict[str, Any] = {name: _array_from_json(*plain[name]) for name in ("counts", "sizes")}
        arrays["each"] = {name: _array_from_json(*values) for name, values in plain["each"].items()}
        arrays["errors"] = dict(plain["errors"])
        return cls(**plain | arrays)


def _array_to_json(values: NDArray[Any]) -> list[Any]:
    return [values.dtype.name, values.shape, values.ravel().tolist()]


def _array_from_json(dtype: str, shape: list[int], values: list[Any]) -> NDArray[Any]:
    return np.array(values, dtype).reshape(shape)


def _stacked(parts: Sequence[Objects], name: str) -> NDArray[Any]:
    present = [part.each[name] for part in parts if name in part.each]
    shape = tuple(map(max, zip(*(each.shape[1:] for each in present), strict=True)))
    whole = np.full(
        (sum(len(part.each["labels"]) for part in parts), *shape), _BLANKS.get(name, 0), present[0].dtype
    )
    at = 0
    for part in parts:
        if (own := part.each.get(name)) is not None:
            whole[(slice(at, at + len(own)), *map(slice, own.shape[1:]))] = own
        at += len(part.each["labels"])
    return whole
