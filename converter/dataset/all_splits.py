"""All splits end to end, for a target that keeps them apart within one DEST."""

from collections.abc import Sequence
from typing import Any

from converter.dataset.detect.splits import ALL, kind_of
from converter.dataset.notes import Notes
from converter.dataset.selection.overlap import same_files
from converter.dataset.view import Leaks, View, open_view, view_splits
from converter.errors import UsageError, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import EndToEnd
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema, followers
from converter.schema.manifest import fingerprint
from converter.writers.base import SplitRange

_APART = "Put {split} in DEST, which writes a folder for each."


def open_all_splits(
    origins: list[Any], options: Options, listing: bytes | None, scratch: str | None
) -> tuple[Source, list[SplitRange]]:
    """Or just the one that `options` names."""
    if options.split is not None:
        view = open_view(origins, options, listing, scratch)
        name = "" if options.split == ALL else options.split
        return view, [SplitRange(name, kind_of(name), view.length)]
    names = view_splits(origins, options, in_columns=True) or [""]
    listings = Notes(listing, len(names)).listings if len(names) > 1 else [listing]
    views = {
        name: open_view(origins, options.replace(split=name or None), its_listing, scratch)
        for name, its_listing in zip(names, listings, strict=True)
    }
    splits = [SplitRange(name, kind_of(name), view.length) for name, view in views.items()]
    if len(views) == 1:
        return views[names[0]], splits
    if any(view.length is None for view in views.values()):
        raise UsageError(f"The sizes of these splits are unknown until they are read. {_APART}")
    leaks = Leaks()
    for name, view in views.items():
        if isinstance(view, View):
            view.compare(name, leaks)
        view.warnings = [*view.warnings, *same_files(views, name)]
    return _AllSplits(views), splits


class _AllSplits(EndToEnd):
    """A split without boxes, as a test split often is, has images without objects."""

    def __init__(self, views: dict[str, Source]) -> None:
        parts = list(views.values())
        super().__init__(parts, self._common_schema(views))
        self.about = getattr(parts[0], "about", {})
        names = dict.fromkeys(name for view in parts for name in view.schema.names)
        if left_out := [name for name in names if name not in self.schema]:
            warning = f"Left out, since the splits differ in them: {quote_names(left_out)}."
            self.warnings = [*self.warnings, warning]
        contents = {name: view.fingerprint for name, view in views.items()}
        self.fingerprint = None if None in contents.values() else fingerprint(contents)

    def _common_schema(self, views: dict[str, Source]) -> Schema:
        annotated = {name: view.schema for name, view in views.items() if _of_objects(view.schema)}
        first, schema = next(iter(annotated.items()), ("", next(iter(views.values())).schema))
        for name, other in annotated.items():
            if other.classes != schema.classes or _geometry(other) != _geometry(schema):
                raise UsageError(
                    f"The splits {quote_names([first, name])} differ in their classes, boxes or keypoints. "
                    f"{_APART}"
                )
        return Schema(
            field
            for field in schema
            if all(
                field in view.schema.fields or (name not in annotated and field in _of_objects(schema))
                for name, view in views.items()
            )
        )

    def read_part(self, number: int, indices: Indices, columns: Sequence[str]) -> Batch:
        view = self.parts[number]
        batch = view.read(indices, [name for name in columns if self.schema[name] in view.schema.fields])
        none: dict[str, Column] = {
            name: [[] for _ in batch.keys] for name in columns if name not in batch.columns
        }
        return Batch(batch.keys, {**batch.columns, **none})

    def listing(self) -> bytes:
        return Notes(None, len(self.parts)).pack([view.listing() for view in self.parts])


def _of_objects(schema: Schema) -> list[Field]:
    return [each for boxes in schema if boxes.boxes for each in (boxes, *followers(schema, boxes))]


def _geometry(schema: Schema) -> set[Field]:
    return {each for each in _of_objects(schema) if each.boxes or each.points or each == schema.box_labels}
