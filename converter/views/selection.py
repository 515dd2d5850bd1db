"""Which samples a view has: `--keys`, `--keep-class`, `--drop-duplicates` and `--val-share`."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError
from converter.options import Options
from converter.readers.base import Source
from converter.records import Column
from converter.views.copies import leaders
from converter.views.duplicates import drop_duplicates
from converter.views.keys import with_keys
from converter.views.labels import KeptClasses, Mask, Memberships, any_label, label_values
from converter.views.notes import Notes
from converter.views.order import held_out
from converter.views.part import Part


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
        kept = KeptClasses.of(view.schema, options.keep_classes)
        chosen &= _for_all(view, kept.label.name, kept.test)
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
