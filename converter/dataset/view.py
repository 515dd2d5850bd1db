"""Views: sources as the options shape them.

The steps come in this order: fields, masks, class lists, joining, `--val-share`, filters, duplicates, subsets
of each class, shuffle, limit. `--val-share` comes before the filters, so no filter moves a sample's side.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.detect.splits import SeveralSplits
from converter.dataset.fields.choosing import choose_fields
from converter.dataset.fields.classes import settle_classes
from converter.dataset.fields.given_classes import NUMERIC
from converter.dataset.fields.joining import common_schema, in_one_order
from converter.dataset.memo import remembering
from converter.dataset.notes import Notes
from converter.dataset.opening import without_patterns
from converter.dataset.part import ViewPart
from converter.dataset.selection.choices import Choices
from converter.dataset.selection.duplicates import Leaks
from converter.dataset.selection.labels import KeptClasses, masks_stay
from converter.dataset.selection.objects import KeptBoxes, masks_of_objects, with_even_boxes
from converter.dataset.selection.order import shuffle
from converter.dataset.selection.selection import select
from converter.dataset.selection.sides import SideSettings
from converter.dataset.selection.splits import reading_options, view_splits
from converter.dataset.selection.spool import Reorder, Spool, spooled
from converter.dataset.selection.where import Where, WhereStream
from converter.dataset.sources import Filtered, Head, JoinedSources, Shaped
from converter.errors import UsageError
from converter.options import SELECTING, Options, flag
from converter.readers.base import Source
from converter.readers.provenance import Provenance
from converter.readers.python.items import as_items
from converter.readers.wrappers import Picked, Wrapper
from converter.schema.batches import Indices
from converter.schema.manifest import fingerprint
from converter.storage.formats.signatures import has_image_suffix

__all__ = ["Leaks", "View", "as_origins", "open_view", "split_views", "view_splits"]

_FIELD_OPTIONS = (
    "fields",
    "no_labels",
    "classes",
    "mask_classes",
    "rename_classes",
    "constants",
    "source_field",
)
_SAMPLE_OPTIONS = (*SELECTING, "shuffle", "limit")


_NEEDED_BY = {
    "config": "configs",
    "download": "column of URLs in place of images",
    "encoding": "text of an unknown encoding",
    "files": "tree of files to choose from",
    "ignore": "tree of files to choose from",
    "group": "table of files",
    "parallel": "__getitem__ of yours to call",
}


def as_origins(source: Any, is_mapped: bool = False) -> list[Any]:
    """The SOURCEs in what a user passed: one, or a list of several. A list of samples is one."""
    source = as_items(source) if is_mapped else source
    several = isinstance(source, (list, tuple)) and len(source) > 0 and all(map(_is_origin, source))
    origins = source if several else [source]
    return [os.fsdecode(origin) if isinstance(origin, os.PathLike) else origin for origin in origins]


def _is_origin(item: Any) -> bool:
    if isinstance(item, (str, os.PathLike)):
        return not has_image_suffix(os.fsdecode(item)) or os.path.isdir(item)
    if isinstance(item, list):
        return bool(item) and all(isinstance(sample, (Mapping, tuple)) for sample in item)
    if isinstance(item, Mapping):
        return type(item).__name__.endswith("DatasetDict")
    if isinstance(item, (tuple, bytes, bytearray)) or hasattr(item, "ndim") or hasattr(item, "getbands"):
        return False
    return hasattr(item, "__iter__") or hasattr(item, "__getitem__") or isinstance(item, Source)


@remembering()
def open_view(
    origins: list[Any],
    options: Options,
    listing: bytes | None = None,
    scratch: str | None = None,
    finds_box_labels: bool = True,
    reorder: Reorder | None = None,
    keeps_mask_codes: bool = False,
    side_settings: SideSettings = SideSettings(),  # noqa: B008
) -> Source:
    """`listing` is what `listing()` gave for the same options. Any temporary copy goes in `scratch`."""
    given, origins = origins, without_patterns(origins, options)
    notes = Notes(listing, len(origins), finds_box_labels, keeps_mask_codes)
    parts, options = _open_parts(origins, options, notes, scratch)
    _refuse_unused(options, [part.reader for part in parts])
    if not _changes_fields(parts, options) and not options.given(*_SAMPLE_OPTIONS, "download"):
        return with_even_boxes(parts[0].reader)
    choices = Choices.read(given, parts, options, notes)
    view = _with_fields(parts, options, notes)
    schema = view.schema
    if options.download and options.where:
        view = Where(view, options).source
    view = _with_samples(view, parts, choices, options, notes, scratch, reorder, side_settings)
    view = View(with_even_boxes(view), parts, notes, choices, options)
    if not options.download:
        return view
    from converter.dataset.download.stage import Downloading

    return Downloading(view, schema, options, scratch)


def split_views(origins: list[Any], options: Options) -> dict[str, Callable[[], Source]]:
    """What opens each split, or the one that `options` names. Where there are none, the name is empty."""
    names = [options.split] if options.split else view_splits(origins, options)
    if len(names) < 2:
        try:
            view = open_view(origins, options)
        except SeveralSplits:
            names = view_splits(origins, options, in_columns=True)
        else:
            return {"".join(names): lambda: view}
    return {name: partial(open_view, origins, options.replace(split=name)) for name in names}


def _open_parts(
    origins: list[Any], options: Options, notes: Notes, scratch: str | None
) -> tuple[list[ViewPart], Options]:
    """Most SOURCEs have no column of splits, so `--val-share` looks for one only if it meets one."""
    met = notes.remember("columns of splits", list[str])
    reading, shaping = reading_options(origins, options, notes, in_columns=bool(met))
    try:
        parts = [
            ViewPart(origin, place, reading[place], notes, scratch) for place, origin in enumerate(origins)
        ]
    except SeveralSplits as error:
        if met or options.val_share is None:
            raise
        met += error.splits
        return _open_parts(origins, options, notes, scratch)
    return parts, shaping


def _refuse_unused(options: Options, sources: Sequence[Source]) -> None:
    taken = {name for source in sources for name in source.options_taken}
    lists = (options.classes, options.mask_classes, options.keep_classes, options.keys, options.exclude_keys)
    if options.labels or any(isinstance(each, str) and each not in (NUMERIC, "auto") for each in lists):
        taken.add("encoding")
    for name in options.given(*_NEEDED_BY).keys() - taken:
        raise UsageError(
            f"This {sources[0].format} source has no {_NEEDED_BY[name]}. Leave out {flag(name)}."
        )


def _changes_fields(parts: list[ViewPart], options: Options) -> bool:
    has_new_masks = parts[0].reader.manifest is None and bool(parts[0].reader.schema.of_type("mask"))
    return len(parts) > 1 or has_new_masks or bool(options.given(*_FIELD_OPTIONS))


def _with_fields(parts: list[ViewPart], options: Options, notes: Notes) -> Source:
    if not _changes_fields(parts, options):
        return parts[0].source
    if options.limit and list(options.given(*_SAMPLE_OPTIONS)) == ["limit"]:
        # The search for an endless iterable's classes must end too.
        for part in parts:
            part.source = Head(part.source, options.limit) if part.source.length is None else part.source
    recipes = in_one_order(parts, choose_fields(parts, options, notes))
    if options.mask_classes or any(recipe.field.type == "mask" for recipe in recipes[0]):
        # Imported on use, so that datasets without masks do not wait for the image codecs.
        from converter.dataset.masks.stage import with_class_ids

        with_class_ids(parts, recipes, options, notes)
    settle_classes(parts, recipes, options, notes)
    shaped = [Shaped(part.source, own) for part, own in zip(parts, recipes, strict=True)]
    return shaped[0] if len(parts) == 1 else JoinedSources(shaped, common_schema(parts, recipes))


def _with_samples(
    view: Source,
    parts: list[ViewPart],
    choices: Choices,
    options: Options,
    notes: Notes,
    scratch: str | None,
    reorder: Reorder | None,
    side_settings: SideSettings,
) -> Source:
    if options.val_share is not None and any(part.reader.length is None for part in parts):
        # Were its order to differ the second time, samples would land in both splits.
        raise UsageError(
            "--val-share reads the source once for each split. Pass a list, or convert it first."
        )
    kept = KeptClasses.of(view.schema, choices.keep_classes) if options.keep_classes else None
    if kept and kept.are_of_boxes:
        masks = [] if notes.keeps_mask_codes else masks_of_objects(view.schema)
        view = KeptBoxes(view, kept.label, kept.numbers, masks)
        notes.warnings += masks_stay(view.schema, "--keep-class drops boxes")
    if options.where and view.length is None:
        view = WhereStream(view, Where(view, options))
        options = options.replace(where=())
    if kept and view.length is None:
        view = Filtered(view, kept.label.name, kept.test)
        options = options.replace(keep_classes=())
    selects = options.given(*SELECTING)
    if not selects and options.shuffle is None:
        return Head(view, options.limit) if options.limit else view
    if view.length is None:
        view = Spool(view, scratch)
    order: Indices = np.arange(0 if selects else view.length or 0, dtype=np.int64)
    if selects and view.length:
        view, chosen = select(view, parts, choices, options, notes, side_settings)
        order = np.flatnonzero(chosen)
    if options.shuffle is not None:
        shuffle(order, options.shuffle)
    if options.limit:
        order = order[: options.limit].copy()
    if notes.digests is not None:
        # Only another split has a use for them.
        notes.digests = notes.digests[order] if options.split else None
    if options.shuffle is None or view.cheap_to_shuffle:
        return Picked(view, order)
    return reorder(view, order) if reorder else spooled(view, order, scratch)


class View(Wrapper):
    """The source that `open_view` returns. It collects the readers' warnings and fingerprints."""

    def __init__(
        self, inner: Source, parts: list[ViewPart], notes: Notes, choices: Choices, options: Options
    ) -> None:
        super().__init__(inner)
        self._notes = notes
        readers = self._readers = [part.reader for part in parts]
        self.provenance = Provenance.total([reader.provenance for reader in readers])
        self.paths = [*self.paths, *notes.files]
        self.warnings = [
            *(
                f"{part.name}: {warning}" if len(parts) > 1 else warning
                for part in parts
                for warning in part.reader.warnings
            ),
            *dict.fromkeys(notes.warnings),
            *notes.remember("leaks", list[str]),
        ]
        self.decisions = list(dict.fromkeys([*self.decisions, *notes.decisions]))
        self.is_interpreted, self.mask_classes = True, None
        self.about = notes.about
        contents = [reader.fingerprint for reader in readers]
        if None not in contents:
            # The schema holds the class list, so no list counts by its path.
            shaping = options.given(*_FIELD_OPTIONS, *_SAMPLE_OPTIONS, "seed", "split")
            shaping |= {"classes": None, "mask_classes": None} | choices.contents() | notes.identity
            self.fingerprint = fingerprint([contents, self.schema.to_json(), shaping])

    def compare(self, split: str, leaks: Leaks) -> None:
        """Warn of the duplicates that this split shares with those that `leaks` has seen."""
        if self._notes.digests is not None:
            found = leaks.add(split, self, self._notes.digests)
            self.warnings = [*self.warnings, *found]
            # Through the listing they reach the report of a job.
            self._notes.remember("leaks", list[str]).extend(found)
            self._notes.digests = None

    def listing(self) -> bytes:
        return self._notes.pack([reader.listing() for reader in self._readers])
