"""`--val-share`: the side of each sample, which depends on its SOURCE and on no option that filters it."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect.origins import named_like_group
from converter.dataset.opening import open_source
from converter.dataset.part import ViewPart
from converter.dataset.selection.copies import firsts
from converter.dataset.selection.labels import NO_CLASS, Mask, Memberships, any_label, label_values
from converter.dataset.selection.quotas import held_out
from converter.dataset.selection.ties import Origins, Ties, find_origins, leaders, value_codes
from converter.errors import ConverterError, DataError, counted, printable, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Indices
from converter.schema.decisions import Decision

SIDES = "sides"
"""In a manifest's `about`: present if the source and the options alone decide the sides, as they do here."""

KnownSides: TypeAlias = NDArray[np.int8]
"""For each kind of tie and each sample: 1 or 0 if it leads to an earlier sample of val or train, else -1."""

_LOOKED_AT, _LOOKED_AT_IN_PYTHON = 100_000, 1000


class SideSettings(NamedTuple):
    """What a caller can change about `--val-share`, beyond the options."""

    seed: int | None = None
    """In place of `--seed`."""
    stored: Callable[[Source, Origins, Mask], KnownSides] | None = None
    """Where the splits that are appended to hold the origins of the view's chosen samples."""
    is_skipped: bool = False
    """For a caller that has the keys of one side."""


class EmptySide(DataError):
    """`--val-share` gives this split no sample."""


class _SourceRange(NamedTuple):
    """Samples that came together: a SOURCE, or what one append added to it."""

    rows: slice
    classes: Indices
    spares_classes: bool
    start: int
    """Within its SOURCE."""


def one_side(
    view: Source,
    parts: Sequence[ViewPart],
    chosen: Mask,
    options: Options,
    side_settings: SideSettings,
    warnings: list[str],
) -> tuple[Mask, list[Decision]]:
    """Those of `chosen` that lie on the side that `options.split` names."""
    assert options.val_share is not None
    origins = find_origins(view, parts, options, warnings)
    placed = side_settings.stored(view, origins, chosen) if side_settings.stored else None
    seed = options.seed if side_settings.seed is None else side_settings.seed
    val, is_torn, count = _sides(origins, parts, placed, options.val_share, seed)
    if options.split_by:
        _refuse(
            view,
            chosen & (origins.ties.group == 0),
            f"has no {options.split_by!r}, so --split-by cannot tell its side",
            f"Give such samples one value with --fill {printable(options.split_by)}=VALUE, or leave them out",
        )
    _refuse(view, chosen & is_torn, "shares an origin with samples of both train and val", "Leave it out")
    if placed is None and (val.all() or not val.any()):
        distinct = f" (from {counted(count, 'origin')})" * (count < len(val))
        raise EmptySide(
            f"--val-share {options.val_share} of {counted(len(val), 'sample')}{distinct} leaves "
            f"{'train' if val.any() else 'val'} empty. Give another share; each class keeps a sample "
            "in train."
        )
    side = chosen & (val if options.split == "val" else ~val)
    if not side.any():
        raise EmptySide(
            f"The other options choose {counted(int(chosen.sum()), 'sample')}, and --val-share puts none of "
            f"those in {options.split}. Choose more, or convert them first and divide the result."
        )
    return side, [] if options.split_by else list(_groups_on_both_sides(parts, val))


def _sides(
    origins: Origins, parts: Sequence[ViewPart], placed: KnownSides | None, share: float, seed: int
) -> tuple[Mask, Mask, int]:
    """Which samples are in val, which are tied to both sides, and how many origins there are.

    Each run is divided by itself, and then follows what came before it. So no later sample moves an earlier.
    """
    ties, lengths = origins.ties, [part.reader.length or 0 for part in parts]
    sources = np.repeat(np.arange(len(parts), dtype=np.uint64), lengths)
    lasting = ties._replace(name=np.where(origins.is_numbered, np.uint64(0), ties.name + sources))
    runs = list(_runs(parts))
    earliest = [firsts(codes) if len(runs) > 1 else None for codes in lasting]
    val, is_torn, count = np.zeros(len(sources), bool), np.zeros(len(sources), bool), 0
    for run in runs:
        rows = run.rows
        _, origin = np.unique(leaders([codes[rows] for codes in ties]), return_inverse=True)
        sides = _drawn(run, origin, origins, share, seed)
        known = np.full((len(Ties._fields), len(origin)), -1, np.int8)
        for kind, (codes, first) in enumerate(zip(lasting, earliest, strict=True)):
            if first is not None:
                is_known = (codes[rows] != 0) & (first[rows] < rows.start)
                known[kind, is_known] = val[first[rows][is_known]]
            if placed is not None:
                known[kind] = np.where(placed[kind, rows] < 0, known[kind], placed[kind, rows])
            tied = np.flatnonzero(known[kind] >= 0)
            followers, deciding = np.unique(origin[tied], return_index=True)
            sides[followers] = known[kind, tied[deciding]]
        val[rows] = sides[origin]
        is_torn[rows] = (known[1:] == ~val[rows]).any(axis=0)
        count += len(sides)
    return val, is_torn, count


def _drawn(run: _SourceRange, origin: Indices, origins: Origins, share: float, seed: int) -> Mask:
    """For each origin. It counts once, under the rarest class among its samples."""
    count = int(origin.max()) + 1
    identities = np.full(count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(identities, origin, origins.identities[run.rows])
    classes = Memberships(origin, run.classes).rarest(count, roughly=True)
    # Labels that hardly repeat, such as measurements and transcriptions, need no sample in train.
    spare = not run.start and (run.spares_classes or 2 * len(np.unique(classes)) <= count)
    # Each append may have the same keys, and must not have the same luck.
    return held_out(identities + np.uint64(run.start), classes, share, seed, spare=spare, exact=not run.start)


def _runs(parts: Sequence[ViewPart]) -> Iterator[_SourceRange]:
    offset = 0
    for part in parts:
        source, length = _with_labels(part), part.reader.length or 0
        manifest, label = part.reader.manifest, any_label(source.schema)
        appends = manifest.appends if manifest and manifest.samples == length else []
        bounds = sorted({0, length, *(min(max(int(each["start"]), 0), length) for each in appends)})
        are_boxes = label is not None and label == source.schema.box_labels
        spares = label is not None and (are_boxes or label.type == "class") and not part.options.split_by
        for start, stop in itertools.pairwise(bounds):
            own, classes = Picked(source, np.arange(start, stop)), np.full(stop - start, NO_CLASS)
            if label and are_boxes:
                every = np.ones(len(classes), bool)
                classes = Memberships.of(own, label, every).rarest(len(classes), roughly=True)
            elif label and label.type not in ("ragged", "image", "mask"):
                values = [label_values(label, each.columns[label.name]) for each in own.stream([label.name])]
                classes = np.unique(np.concatenate(values), return_inverse=True)[1]
            yield _SourceRange(slice(offset + start, offset + stop), classes, spares, start)
        offset += length


def _with_labels(part: ViewPart) -> Source:
    """`--no-labels` must not change the sides. Labels that cannot be read have no say under any option."""
    if part.options.no_labels and isinstance(part.origin, str):
        with suppress(ConverterError):
            source = open_source(part.origin, part.options.replace(no_labels=False))
            if source.length == part.reader.length:
                return source
    return part.reader


def _refuse(view: Source, faulty: Mask, fault: str, remedy: str) -> None:
    if len(rows := np.flatnonzero(faulty)):
        others = f" So do {len(rows) - 1:,} more." * (len(rows) > 1)
        key = quote_names(view.read(rows[:1], []).keys)
        raise DataError(f"The sample {key} {fault}.{others} {remedy} with --exclude-keys or --where.")


def _groups_on_both_sides(parts: Sequence[ViewPart], val: Mask) -> Iterator[Decision]:
    reader = parts[0].reader
    count = min(reader.length or 0, _LOOKED_AT if reader.shareable else _LOOKED_AT_IN_PYTHON)
    for field in reader.schema.of_type("int", "float", "text", "class"):
        if named_like_group(field.name):
            codes = value_codes(Picked(reader, np.arange(count)), field.name)
            shared = np.intersect1d(codes[val[:count]], codes[~val[:count]])
            if shared.any() and len(np.unique(codes)) > 1:
                yield Decision(
                    f"train and val share values of {quote_names([field.name])}",
                    "it looks like a group, whose samples would leak",
                    f"--split-by {printable(shlex.quote(field.name))}",
                )
