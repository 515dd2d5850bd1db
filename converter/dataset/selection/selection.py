"""Which samples a view has: by class, key and `--where`; then duplicates, `--per-class` and `--val-share`."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.notes import Notes
from converter.dataset.part import Part
from converter.dataset.selection.choices import Choices
from converter.dataset.selection.copies import leaders
from converter.dataset.selection.duplicates import drop_duplicates
from converter.dataset.selection.keys import excluded, with_keys
from converter.dataset.selection.labels import KeptClasses, Mask, Memberships, any_label, label_values
from converter.dataset.selection.order import held_out
from converter.dataset.selection.per_class import per_class
from converter.dataset.selection.where import Faulty, Where
from converter.errors import DataError, quote_names
from converter.options import Options, flag
from converter.readers.base import Source
from converter.schema.batches import Column

_UNDECIDED = "undecided by where"


SELECTING = ("keep_classes", "keys", "exclude_keys", "where", "drop_duplicates", "per_class", "val_share")


def select(
    view: Source, parts: Sequence[Part], choices: Choices, options: Options, notes: Notes
) -> tuple[Source, Mask]:
    """The view, with any samples marked that turned out to be bad, and true for each sample that stays."""
    assert view.length is not None

    def find() -> list[Any]:
        warnings: list[str] = []
        chosen = _select(view, parts, choices, options, notes, warnings)
        return [base64.b64encode(np.packbits(chosen).tobytes()).decode(), warnings]

    packed, warnings = notes.remember("selection", find)
    notes.warnings += warnings
    chosen = np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8), count=view.length).view(bool)
    faults = dict(notes.remember(_UNDECIDED, list[Any])) if options.where else {}
    return Faulty(view, faults) if faults else view, chosen


def _select(
    view: Source, parts: Sequence[Part], choices: Choices, options: Options, notes: Notes, warnings: list[str]
) -> Mask:
    where = Where(view, options) if options.where else None
    chosen = np.ones(view.length or 0, bool)
    if options.keep_classes:
        kept = KeptClasses.of(view.schema, choices.keep_classes)
        chosen &= _for_all(view, kept.label.name, kept.test)
    if choices.keys is not None:
        chosen &= with_keys(view, parts, choices.keys, warnings)
    if choices.exclude_keys:
        chosen &= ~excluded(view, parts, choices.exclude_keys, warnings)
    if where:
        notes.remember(_UNDECIDED, list[Any]).extend(where.choose(chosen).items())
    if not chosen.any():
        flags = " and ".join(map(flag, options.given("keep_classes", "keys", "exclude_keys", "where")))
        split = f" of the split {quote_names([options.split])}" if options.split else ""
        raise DataError(f"No sample{split} is left after {flags}. Check what is asked for there.")
    if options.drop_duplicates:
        notes.digests = drop_duplicates(view, chosen, options, warnings)
    if options.per_class is not None:
        chosen = per_class(view, chosen, options.per_class, options.seed, warnings)
    if options.val_share is not None:
        return _split(view, chosen, options)
    return chosen


def _for_all(view: Source, column: str, compute: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([compute(batch.columns[column]) for batch in view.stream([column])])


def _split(view: Source, chosen: Mask, options: Options) -> Mask:
    assert options.val_share is not None
    label = any_label(view.schema)
    strata = None
    spare = label is not None and label.type == "class"
    if label is not None and label == view.schema.box_labels:
        strata, spare = Memberships.of(view, label, chosen).rarest(len(chosen)), True
    elif label is not None and label.type not in ("ragged", "image", "mask"):
        strata = _for_all(view, label.name, partial(label_values, label))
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
