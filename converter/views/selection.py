"""Which samples a view has: `--keys`, `--keep-class`, `--drop-duplicates` and `--val-share`."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.class_lists import composed
from converter.errors import DataError, UsageError, printable
from converter.options import Options
from converter.prepare.values import coerce
from converter.readers.base import Source
from converter.records import Column, as_list
from converter.schema import Field, Schema
from converter.views.copies import leaders
from converter.views.digests import content
from converter.views.duplicates import drop_duplicates
from converter.views.fields import any_label
from converter.views.keys import with_keys
from converter.views.notes import Notes
from converter.views.order import held_out
from converter.views.part import Part
from converter.wording import few

Mask: TypeAlias = NDArray[np.bool_]


def select(
    view: Source, parts: Sequence[Part], keys: Sequence[str] | None, options: Options, notes: Notes
) -> Mask:
    """True for each sample that stays."""
    assert view.length is not None

    def find() -> list[Any]:
        warnings: list[str] = []
        chosen = _select(view, parts, keys, options, notes, warnings)
        return [base64.b64encode(np.packbits(chosen).tobytes()).decode(), warnings]

    packed, warnings = notes.remember("selection", find)
    notes.warnings += warnings
    return np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8), count=view.length).view(bool)


def _select(
    view: Source,
    parts: Sequence[Part],
    keys: Sequence[str] | None,
    options: Options,
    notes: Notes,
    warnings: list[str],
) -> Mask:
    chosen = np.ones(view.length or 0, bool)
    if options.keep_classes:
        label, keep = class_filter(view.schema, options.keep_classes)
        chosen &= _for_all(view, label, keep)
    if keys is not None:
        chosen &= with_keys(view, parts, keys, warnings)
    if not chosen.any():
        raise DataError("No sample is left after --keep-class and --keys. Check what they name.")
    if options.drop_duplicates:
        notes.digests = drop_duplicates(view, chosen, options, warnings)
    if options.val_share is not None:
        return _split(view, chosen, options)
    return chosen


def _for_all(view: Source, column: str, compute: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([compute(batch.columns[column]) for batch in view.stream([column])])


def class_filter(schema: Schema, wanted: Sequence[str]) -> tuple[str, Callable[[Column], Mask]]:
    """The label's name, and a function that says which of its cells are in the `wanted` classes."""
    label = schema.label
    if label is None or not (label.type in ("class", "int") or label.classes):
        raise UsageError(
            f"--keep-class needs a label that holds classes, and the fields are {printable(schema)}. "
            "Name one with --field '*' --field label=COLUMN:class."
        )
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
            f"The classes are {few(label.classes, 30)}" if label.classes else "Its classes are bare numbers"
        )
        raise UsageError(f"--keep-class names {few(unknown)}, which {label.name!r} does not have. {choices}.")
    return label.name, partial(_in_classes, label, [numbers[name] for name in names])


def _in_classes(label: Field, numbers: list[int], column: Column) -> Mask:
    labels = coerce(label, column)
    values = np.asarray(labels.column)
    keep: Mask = np.asarray(
        (values[:, numbers] > 0).any(axis=1) if values.ndim > 1 else np.isin(values, numbers)
    )
    # A label that cannot be read stays, to be reported. A null is in no class.
    cells = as_list(column) if labels.errors else []
    for row in labels.errors:
        keep[row] = cells[row] is not None
    return keep


def _split(view: Source, chosen: Mask, options: Options) -> Mask:
    assert options.val_share is not None
    label = any_label(view.schema)
    strata = None
    if label is not None and label.type not in ("ragged", "image", "mask"):
        strata = _for_all(view, label.name, partial(_strata, label))
    spare = label is not None and label.type == "class"
    val = np.zeros_like(chosen)
    # The first of an image's samples stands for all, or val would hold images of train.
    indices = np.flatnonzero(chosen)
    unique = options.drop_duplicates and len(view.schema.of_type("image")) == 1
    first = indices[leaders(view, indices, None if unique else view.schema.image)]
    val[held_out(indices[first == indices], strata, options.val_share, options.seed, spare)] = True
    val[indices] = val[first]
    train = chosen & ~val
    if not val.any() or not train.any():
        count = int((first == indices).sum())
        distinct = f" ({count:,} without copies)" * (count < len(indices))
        raise DataError(
            f"--val-share {options.val_share} of {len(indices):,} samples{distinct} leaves "
            f"{'train' if val.any() else 'val'} empty. Give another; each class keeps a sample in train."
        )
    return val if options.split == "val" else train


def _strata(label: Field, column: Column) -> NDArray[Any]:
    """Numbers that are equal where labels are."""
    values = coerce(label, column).column
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in values)
    return np.array([xxhash.xxh3_64_intdigest(content(cell)) for cell in cells], np.uint64)
