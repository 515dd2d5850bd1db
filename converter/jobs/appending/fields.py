"""Fitting the fields of new samples to those of DEST. Classes are matched by name, and new ones come last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from converter.dataset.fields.classes import MOST_NUMBERED
from converter.dataset.selection.labels import follows_boxes, masks_stay
from converter.errors import UsageError, field_option, printable, quote_names
from converter.schema import class_lists
from converter.schema.batches import Column, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest

Change = Callable[[Column], Column]
"""Of a prepared column."""


class FittedFields(NamedTuple):
    schema: Schema
    """DEST's, with any new classes."""
    changes: dict[str, list[Change]]
    warnings: list[str]
    mask_ids: dict[str, dict[int, int]]
    """For each mask whose ids change, the new ones."""


class _FieldMismatch(Exception):
    """Why a field does not fit, and the remedy."""


def fit_fields(dest: str, manifest: Manifest, new: Schema) -> FittedFields:
    old, problems = manifest.schema, []
    if lacking := [name for name in old.names if name not in new]:
        problems.append(
            f"SOURCE lacks {quote_names(lacking)}: name its column with --field, or give --constant."
        )
    if further := [name for name in new.names if name not in old]:
        problems.append(f"DEST lacks {quote_names(further)}: choose the fields with --field.")
    fields, changes, warnings = [], dict[str, list[Change]](), []
    mask_ids = {}
    for field in (each for each in old if each.name in new):
        given = new[field.name]
        try:
            changes[field.name] = _cast(_with_leader(old, field), _with_leader(new, given))
            if field.type == "mask":
                classes, mask_ids[field.name] = _of_masks(dest, manifest, field, new)
            else:
                classes, places = _classes(dest, manifest, field, given)
                if places is not None:
                    changes[field.name].append(_renumbering(field, places))
                if places is not None and field.type == "ragged":
                    warnings += masks_stay(new, "the classes get other numbers")
            fields.append(replace(field, classes=classes))
        except _FieldMismatch as misfit:
            problems.append(str(misfit))
    if problems:
        if specs := manifest.options.get("fields"):
            problems.append(f"DEST was made with {' '.join(f'--field {spec!r}' for spec in specs)}.")
        raise UsageError(printable(f"The fields of SOURCE do not fit {dest}. {' '.join(problems)}"))
    return FittedFields(
        Schema(fields), changes, warnings, {name: ids for name, ids in mask_ids.items() if ids}
    )


def _with_leader(schema: Schema, field: Field) -> Field:
    """A mask that names no image belongs to the first."""
    image = schema.image_of(field)
    return replace(field, follows=field.follows or (image.name if image else None))


def _cast(old: Field, new: Field) -> list[Change]:
    """A few samples may seem to have a narrower type than all of DEST's did."""
    widened, changes = replace(new, classes=old.classes), list[Change]()
    if {old.type, new.type} == {"class", "int"}:
        widened = replace(widened, type=old.type)
    elif old.type == new.type == "float" and old.dtype != "float32":
        widened = replace(widened, dtype=old.dtype)
    elif (old.type, new.type) == ("float", "int") and old.dtype != "float32":
        widened, changes = replace(widened, type="float", dtype=old.dtype), [partial(np.asarray, dtype="f8")]
    elif old.type in ("ragged", new.type) and new.kind.is_array and _holds(old, new):
        widened = replace(widened, type=old.type, dtype=old.dtype, shape=old.shape)
        if (old.type, old.dtype) != (new.type, new.dtype):
            changes = [partial(_as_arrays, old)]
    if widened == old:
        return changes
    ours, theirs = str(old), str(new)
    if ours == theirs:
        ours, theirs = (str(replace(each, classes=None).to_json()) for each in (old, new))
    kind = old.dtype if old.type == new.type and old.dtype != new.dtype else old.type
    if old.boxes in ("xyxy", "xywh"):
        kind = old.boxes
    can_retype = old.type != new.type or old.dtype != new.dtype or old.boxes != new.boxes
    remedy = (
        f"give it that type, as in {field_option(old.name, kind or old.type)}"
        if can_retype
        else "make it alike"
    )
    raise _FieldMismatch(f"DEST has {ours}, and SOURCE has {theirs}: {remedy}.")


def _holds(old: Field, new: Field) -> bool:
    """Whether each array of `new` is a value of `old`."""
    ours, theirs = old.shape or (), new.shape or ()
    is_multi_hot = old.type == "array" and bool(old.classes and new.classes)
    return (
        np.can_cast(np.dtype(new.dtype), np.dtype(old.dtype))
        and len(ours) == len(theirs)
        and (is_multi_hot or all(side in (-1, its) for side, its in zip(ours, theirs, strict=True)))
    )


def _as_arrays(field: Field, column: Column) -> Column:
    if field.type == "array":
        return np.asarray(column, field.dtype)
    return [np.asarray(cell, field.dtype) for cell in column]


def _of_masks(
    dest: str, manifest: Manifest, old: Field, schema: Schema
) -> tuple[tuple[str, ...] | None, dict[int, int]]:
    """The list after the append, and the new id for each of SOURCE's, unless all stay."""
    from converter.dataset.masks.mapping import renumbering

    new, ours, theirs = schema[old.name], manifest.schema.box_labels, schema.box_labels
    if (
        ours
        and theirs
        and follows_boxes(schema, new)
        and (not old.classes or follows_boxes(manifest.schema, old))
    ):
        labels, places = _classes(dest, manifest, ours, theirs)
        places = places and [0, *(place + 1 for place in places)]
        classes, count = old.classes and (old.classes[0], *(labels or ())), len(labels or ()) + 1
    elif old.classes and not new.classes:
        made = "auto" if all(name.isdecimal() or name.startswith("#") for name in old.classes) else "FILE"
        raise _FieldMismatch(
            f"DEST names the ids in {old.name!r}, and SOURCE does not: name them with --mask-classes {made}."
        )
    elif new.classes and not old.classes and list(new.classes) != list(map(str, range(len(new.classes)))):
        raise _FieldMismatch(
            f"SOURCE names the ids in {old.name!r}, and DEST does not: convert DEST to a new file with "
            "--mask-classes, and append to that."
        )
    else:
        classes, places = _classes(dest, manifest, old, new)
        count = len(classes or ())
    return classes, renumbering(places, count) if places else {}


def _classes(
    dest: str, manifest: Manifest, old: Field, new: Field
) -> tuple[tuple[str, ...] | None, list[int] | None]:
    """The list after the append, and the new label of each of SOURCE's, unless all stay."""
    ours, theirs = old.classes, new.classes
    if ours is None and theirs is None:
        return None, None
    if theirs is None:
        raise _FieldMismatch(
            f"DEST names the classes of {old.name!r}, and SOURCE has bare numbers: if they are DEST's "
            f"labels, give --classes {dest}, and otherwise name them in order with --classes FILE."
        )
    if ours is None:
        if list(theirs) == list(map(str, range(len(theirs)))):
            return None, None
        raise _FieldMismatch(
            f"SOURCE names the classes of {old.name!r}, and DEST has bare numbers: if SOURCE's labels are "
            f"the same numbers, give {field_option(old.name, 'int' if old.type != 'ragged' else 'ragged')}."
        )
    places: list[int] | None
    if manifest.options.get("classes") == "numeric" and old in (
        manifest.schema.label,
        manifest.schema.box_labels,
    ):
        final, places = _by_number(old, theirs)
    elif ours[: len(theirs)] == theirs[: len(ours)]:
        final, places = [*ours, *theirs[len(ours) :]], None
    else:
        twice = [name for names in (ours, theirs) for name, n in Counter(names).items() if n > 1]
        if unclear := [name for name in twice if name in theirs]:
            raise _FieldMismatch(
                f"Several classes of {old.name!r} are called {quote_names(unclear[:1])}, so they cannot be "
                "matched by name: give SOURCE the class list of DEST, in the same order."
            )
        final = class_lists.extended(ours, theirs)
        places = class_lists.places(theirs, final)
    if old.type == "array":
        if len(final) > len(ours):
            raise _FieldMismatch(
                f"The vectors of {old.name!r} have no place for {quote_names(final[len(ours) :])}: give "
                "DEST and SOURCE together as the sources of a new dataset."
            )
        return ours, None if ours == theirs else places or list(range(len(theirs)))
    return tuple(final), None if places == list(range(len(theirs))) else places


def _by_number(old: Field, theirs: tuple[str, ...]) -> tuple[list[str], list[int]]:
    """Under `--classes numeric` a class's label is its name."""
    ours = old.classes or ()
    if others := [name for name in theirs if not name.strip().isdecimal() or int(name) >= MOST_NUMBERED]:
        raise _FieldMismatch(
            f"DEST was made with --classes numeric, and {quote_names(others)} of {old.name!r} is not "
            "a class number."
        )
    places = list(map(int, theirs))
    names = dict(zip(places, theirs, strict=True))
    return [*ours, *(names.get(n, str(n)) for n in range(len(ours), max(places, default=-1) + 1))], places


def _renumbering(field: Field, places: list[int]) -> Change:
    # The last entry is the one that -1, for no class, picks.
    table = np.array([*places, -1], np.int64)
    if field.type == "class":
        return partial(_through, table)
    if field.type == "array":
        return partial(_spread, field, places)
    if field.type != "ragged" or field.boxes:
        raise _FieldMismatch(f"The ids in {field.name!r} stand for other classes than DEST's: renumber them.")
    if field.dtype and np.dtype(field.dtype).kind in "iu" and max(places) > np.iinfo(field.dtype).max:
        raise _FieldMismatch(
            f"{field} is too narrow for the label {max(places)}: convert DEST to a wider type."
        )
    return partial(_of_boxes, table)


def _through(table: Indices, labels: Column) -> Indices:
    moved: Indices = table[np.asarray(labels).astype(np.int64)]
    return moved


def _spread(field: Field, places: list[int], column: Column) -> Column:
    vectors = np.zeros((len(column), len(field.classes or ())), field.dtype)
    vectors[:, places] = column
    return vectors


def _of_boxes(table: Indices, column: Column) -> Column:
    return [_through(table, labels).astype(labels.dtype) for labels in column]
