"""The label that the options work on, and which samples are in which of its classes."""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.dataset.detect.mask_kinds import holds_no_classes
from converter.dataset.selection.digests import content
from converter.errors import UsageError, printable, quote_names
from converter.options.values import LIST_SUFFIXES
from converter.process.boxes import box_classes, class_holder
from converter.process.values import coerce
from converter.readers.base import Source
from converter.schema.batches import Column, Indices, as_list
from converter.schema.class_lists import composed
from converter.schema.fields import Field, Schema

Mask: TypeAlias = NDArray[np.bool_]

NO_CLASS = -1


def any_label(schema: Schema) -> Field | None:
    """The field of `Schema.classes`, else the main label, else whatever is called one, such as a text."""
    named = [field for field in (schema.label, schema.box_labels) if field and field.classes is not None]
    found = [*named, schema.label, schema.box_labels, *filter(is_called_label, schema)]
    return next(filter(None, found), None)


def is_called_label(field: Field) -> bool:
    return field.name.strip().lower() in ("label", "labels")


def lacking_label(option: str, schema: Schema) -> UsageError:
    remedy = "--field '*' --field label=COLUMN:class"
    if any(field.boxes in ("xyxy", "xywh") for field in schema):
        remedy += ", or those of the boxes with --field '*' --field labels=COLUMN"
    return UsageError(
        f"{option} needs a label that holds classes, and the fields are {printable(schema)}. "
        f"Name one with {remedy}."
    )


def follows_boxes(schema: Schema, mask: Field) -> bool:
    """Whether a mask holds the label of each object plus 1, as those that are drawn from outlines do."""
    labels = schema.box_labels
    return bool(mask.type == "mask" and mask.classes and labels and mask.classes[1:] == labels.classes)


def main_classes(schema: Schema) -> Field | None:
    """What `--classes` is about: the label, or else the first mask of classes."""
    masks = [field for field in schema.of_type("mask") if field.classes]
    return any_label(schema) or next(iter(masks), None)


def listed_classes(schema: Schema) -> Sequence[str] | None:
    """The list that `--classes` would have to be for these fields to stay as they are."""
    main = main_classes(schema)
    return main.classes if main else None


def masks_stay(schema: Schema, change: str) -> list[str]:
    """A warning for each mask whose ids have no names, and may be those of the boxes' classes."""
    return [
        f"The ids in {field.name!r} stay as they are, although {change}. If they are classes, name them "
        "with --mask-classes FILE."
        for field in schema.of_type("mask")
        if field.classes is None and not holds_no_classes(field.name)
    ]


class KeptClasses(NamedTuple):
    """What `--keep-class` names."""

    label: Field
    numbers: list[int]

    @classmethod
    def of(cls, schema: Schema, wanted: Sequence[str]) -> KeptClasses:
        """Classes of the main label, or else of the boxes."""
        main = schema.label
        if main and (main.boxes or not (main.type in ("class", "int") or main.classes)):
            main = None
        labels = [label for label in (main, class_holder(schema)) if label]
        if not labels:
            raise lacking_label("--keep-class", schema)
        complaints = []
        for label in labels:
            try:
                return cls(label, _class_numbers(label, wanted))
            except UsageError as error:
                complaints.append(str(error))
        raise UsageError(" ".join(complaints))

    @property
    def are_of_boxes(self) -> bool:
        return self.label.type == "ragged"

    def test(self, column: Column) -> Mask:
        """Which cells are in one of the classes."""
        labels = coerce(self.label, column)
        keep = np.zeros(len(column), bool)
        if self.label.type in ("class", "int"):
            keep |= np.isin(labels.column, self.numbers)
        else:
            rows, classes = _pairs(self.label, labels.column, labels.errors)
            keep[rows[np.isin(classes, self.numbers)]] = True
        # A label that cannot be read stays, to be reported. A null is in no class.
        cells = as_list(column) if labels.errors else []
        for row in labels.errors:
            keep[row] = cells[row] is not None
        return keep


def _class_numbers(label: Field, wanted: Sequence[str]) -> list[int]:
    numbers = {composed(name).strip(): number for number, name in enumerate(label.classes or ())}
    names = [
        composed(name).strip()
        for item in wanted
        for name in ([item] if composed(item).strip() in numbers else item.split(","))
    ]
    if label.classes is None:
        numbers = {name: int(name) for name in names if name.removeprefix("-").isdecimal() and len(name) < 19}
    if unknown := [name for name in names if name not in numbers]:
        choices = (
            f"The classes are {quote_names(label.classes, most=30)}"
            if label.classes
            else "Its classes are bare numbers"
        )
        is_path = os.path.isfile(unknown[0]) or unknown[0].endswith(LIST_SUFFIXES)
        hint = " A file of names must exist, and be given alone, as in ./FILE." if is_path else ""
        raise UsageError(
            f"--keep-class names {quote_names(unknown)}, which {label.name!r} does not have. {choices}.{hint}"
        )
    return [numbers[name] for name in names]


def label_values(label: Field, column: Column) -> NDArray[Any]:
    """Numbers that are equal where labels are."""
    values = coerce(label, column).column
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in values)
    return np.array([xxhash.xxh3_64_intdigest(content(cell)) for cell in cells], np.uint64)


class Memberships(NamedTuple):
    """Pairs of a sample and a class that it has. A sample without any is paired with NO_CLASS."""

    samples: Indices
    classes: Indices

    @classmethod
    def of(cls, view: Source, label: Field, chosen: Mask) -> Memberships:
        samples, classes, start = [], [], 0
        for batch in view.stream([label.name]):
            column = batch.columns[label.name]
            if label.kind.is_array:
                labels = coerce(label, column)
                rows, numbers = _pairs(label, labels.column, labels.errors)
            else:
                rows, numbers = np.arange(len(batch)), label_values(label, column).astype(np.int64)
            without = np.setdiff1d(np.arange(len(batch)), rows)
            samples += [start + rows, start + without]
            classes += [numbers, np.full(len(without), NO_CLASS)]
            start += len(batch)
        every = cls(np.concatenate(samples), np.concatenate(classes))
        return cls(*(each[chosen[every.samples]] for each in every))

    def rarest(self, length: int, roughly: bool = False) -> Indices:
        """For each sample of the view, the one of its classes that fewest samples have.

        `roughly` counts in powers of two, so that one more sample seldom changes which that is.
        """
        _, places, counts = np.unique(self.classes, return_inverse=True, return_counts=True)
        counts = np.frexp(counts)[1] if roughly else counts
        order = np.lexsort((self.classes, counts[places]))
        samples, firsts = np.unique(self.samples[order], return_index=True)
        result = np.full(length, NO_CLASS, np.int64)
        result[samples] = self.classes[order[firsts]]
        return result


def _pairs(label: Field, values: Column, bad_rows: Container[int]) -> tuple[Indices, Indices]:
    """The row and the class of each class in a multi-hot vector, or among a sample's boxes."""
    if label.type == "array":
        rows, classes = np.nonzero(np.asarray(values).reshape(len(values), -1) > 0)
        return rows, classes
    pairs = [
        (row, number)
        for row, value in enumerate(values)
        if row not in bad_rows
        for number in set(box_classes(label, value).tolist()) - {NO_CLASS}
    ]
    rows, classes = np.array(pairs, np.int64).reshape(-1, 2).T
    return rows, classes
