"""Which samples a view has: `--val-share`; then by class, key and `--where`; duplicates; `--per-class`.

`--val-share` comes before the filters: it draws the sides over all samples, and the filters choose within
them. The code runs the filters first only so that its errors concern the samples that stay.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.choices import Choices
from converter.dataset.selection.duplicates import drop_duplicates
from converter.dataset.selection.keys import excluded, with_keys
from converter.dataset.selection.labels import KeptClasses, Mask
from converter.dataset.selection.per_class import per_class
from converter.dataset.selection.sides import SIDES, SideSettings, one_side
from converter.dataset.selection.where import Where, WithRowErrors
from converter.errors import DataError, quote_names
from converter.options import Options, flag
from converter.readers.base import Source
from converter.schema.batches import Column
from converter.schema.decisions import Decision
from converter.schema.manifest import fingerprint

_UNDECIDED = "undecided by where"


def select(
    view: Source,
    parts: Sequence[ViewPart],
    choices: Choices,
    options: Options,
    notes: Notes,
    side_settings: SideSettings,
) -> tuple[Source, Mask]:
    """The view, with any samples marked that turned out to be bad, and true for each sample that stays."""
    assert view.length is not None
    divides = options.val_share is not None and not side_settings.is_skipped

    def find() -> list[Any]:
        warnings: list[str] = []
        decisions: list[Decision] = []
        chosen = _filtered(view, parts, choices, options, notes, warnings)
        if divides:
            chosen, decisions = one_side(view, parts, chosen, options, side_settings, warnings)
        if options.per_class is not None:
            chosen = per_class(view, chosen, options.per_class, options.seed, warnings)
        packed = base64.b64encode(np.packbits(chosen).tobytes()).decode()
        return [packed, warnings, [each.to_json() for each in decisions]]

    packed, warnings, decisions = notes.remember("selection", find)
    notes.warnings += warnings
    notes.decisions += [Decision(**each) for each in decisions]
    if divides:
        notes.identity[SIDES] = fingerprint(packed)
        notes.about |= {} if side_settings.stored else {SIDES: "by origin"}
    chosen = np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8), count=view.length).view(bool)
    faults = dict(notes.remember(_UNDECIDED, list[Any])) if options.where else {}
    return WithRowErrors(view, faults) if faults else view, chosen


def _filtered(
    view: Source,
    parts: Sequence[ViewPart],
    choices: Choices,
    options: Options,
    notes: Notes,
    warnings: list[str],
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
        raise DataError(f"No sample{split} is left after {flags}. Loosen that filter.")
    if options.drop_duplicates:
        notes.digests = drop_duplicates(view, chosen, options, warnings)
    return chosen


def _for_all(view: Source, column: str, compute: Callable[[Column], NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([compute(batch.columns[column]) for batch in view.stream([column])])
