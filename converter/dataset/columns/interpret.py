"""The stage that gives each raw column its name and its type."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.columns import labels
from converter.dataset.columns.cells import looked_up, to_cells
from converter.dataset.columns.examples import Examples
from converter.dataset.columns.requests import Requests
from converter.dataset.columns.source import Interpreted, Typed
from converter.dataset.columns.table_types import TableTypes
from converter.dataset.columns.types import infer_field, with_declared
from converter.dataset.detect import masks
from converter.dataset.detect.box_columns import label_of_boxes
from converter.dataset.detect.items import name_items
from converter.dataset.detect.names import (
    LABEL_COLUMNS,
    are_transcriptions,
    named_like_image,
    named_like_mask,
)
from converter.errors import UsageError, counted, field_option
from converter.options import Options
from converter.readers.base import Source
from converter.readers.python.snapshots import is_image_struct
from converter.schema.batches import as_list, for_each_value
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix


def interpret(
    raw: Source,
    options: Options,
    other_splits: Callable[[], Iterable[Source]] = list,
    rereadable: Callable[[Source], Source] | None = None,
) -> Source:
    """`raw` with final types. `other_splits` opens the rest of the dataset, if classes must be looked for,
    and `rereadable` then copies a source that can be read only once.
    """
    stage = _Stage(raw, options, other_splits)
    typed = stage.run()
    if stage.needs_two_passes and rereadable:
        copy = rereadable(raw)
        copy.untyped, copy.warnings, copy.decisions = raw.untyped, raw.warnings, raw.decisions
        copy.has_column_names, copy.has_column_order = raw.has_column_names, raw.has_column_order
        return interpret(copy, options, other_splits)
    is_unchanged = [each.field for each in typed] == list(raw.schema) and not any(
        each.casts for each in typed
    )
    source = raw if is_unchanged else Interpreted(raw, typed)
    source.warnings = list(dict.fromkeys([*raw.warnings, *stage.warnings]))
    source.decisions = list(dict.fromkeys([*raw.decisions, *stage.decisions]))
    raw.untyped, source.is_interpreted = {}, True
    return source


class _Stage:
    def __init__(self, raw: Source, options: Options, other_splits: Callable[[], Iterable[Source]]) -> None:
        self._raw, self._other_splits = raw, other_splits
        self._is_final = raw.is_interpreted or raw.manifest is not None
        self._is_stored = options.map is None
        self._has_class_list = options.classes is not None
        self._given = {field.name: field for field in options.schema or ()}
        self._requests, self._examples = Requests(options), Examples(raw)
        self._label = (options.group and label_of_boxes(raw.schema.names)) or "label"
        self.warnings: list[str] = []
        self.decisions: list[Decision] = []
        self.needs_two_passes = False
        self._tables = TableTypes(raw.untyped, self._requests, self.warnings)

    def run(self) -> list[Typed]:
        typed = [self._type(name, column) for name, column in self._names().items()]
        if not self._is_final:
            typed = [self._with_classes(each) for each in self._with_masks(typed)]
        if not self._is_final and self._is_stored:
            for each in typed:
                self._warn_of_surprises(each, typed)
        return [self._with_cast(each) for each in typed]

    def _decide(self, name: str, what: str, evidence: str, other_type: str, obvious: bool = False) -> None:
        if self._is_open(name):
            self.decisions.append(Decision(what, evidence, field_option(f"{name}:{other_type}"), obvious))

    def _is_open(self, name: str) -> bool:
        """Whether the field is kept, and the user has not typed it."""
        wanted = self._requests.types(name)
        return wanted == {None} or (not wanted and not self._requests.chooses)

    def _names(self) -> dict[str, str]:
        """The column of each field, in the fields' order."""
        columns = list(self._raw.schema.names)
        if not self._raw.has_column_names:
            names = name_items(list(map(self._examples.of, columns)), list(self._given))
            if names != list(self._given):
                what = f"The items are called {', '.join(names)}"
                self.decisions.append(Decision(what, "by what each holds", "schema=", obvious=True))
            return dict(zip(names, columns, strict=True))
        if not self._raw.has_column_order and not self._is_final:
            # The first image is the main one, and must not be a mask.
            images = [field.name for field in self._raw.schema.of_type("image")]
            in_order = iter(sorted(images, key=named_like_mask))
            columns = [next(in_order) if column in images else column for column in columns]
        return {column: column for column in columns}

    def _type(self, name: str, column: str) -> Typed:
        untyped, given = self._raw.untyped.get(column), self._given.get(name)
        if untyped is None:
            return Typed(_stated_or_given(self._raw.schema[column], given), column)
        if untyped.table:
            typed = self._tables.type(column)
        elif given:
            return Typed(given, column)
        else:
            values = self._examples.of(column)
            field = with_declared(infer_field(name, values), untyped.declared)
            typed = Typed(field, column)
        if untyped.declared != typed.field:
            evidence = f"by {counted(len(self._examples.of(column)), 'value')}"
            self._decide(name, f"{name!r} is of type {typed.field.type}", evidence, "TYPE", obvious=True)
        return typed._replace(field=_stated_or_given(typed.field, given))

    def _with_masks(self, typed: list[Typed]) -> Iterator[Typed]:
        images = [each.field.name for each in typed if each.field.type == "image"]
        has_main_image = not all(map(named_like_mask, images))
        for each in typed:
            name = each.field.name
            if (
                has_main_image
                and named_like_mask(name)
                and name not in self._given
                and self._holds_pixels(each)
            ):
                each = self._image_or_mask(each)
            yield each

    def _holds_pixels(self, typed: Typed) -> bool:
        if typed.field.type == "image":
            return True
        untyped = self._raw.untyped.get(typed.column)
        return typed.field.type in ("array", "ragged") and untyped is not None and not untyped.declared

    def _image_or_mask(self, typed: Typed) -> Typed:
        name, is_image = typed.field.name, typed.field.type == "image"
        values = self._examples.of(typed.column)
        if self._holds_paths(typed):
            values = to_cells(Field(name, "image"), values[:4], self._raw.fetch_image)
        verdict = masks.judge(name, values, is_image)
        if verdict.is_mask:
            self._decide(name, f"{name!r} is a mask", verdict.evidence, "image")
        elif is_image:
            self._decide(name, f"{name!r} is an image and no mask", verdict.evidence, "mask")
        if verdict.is_doubtful and is_image and self._is_open(name):
            self.warnings.append(
                f"Field {name!r} is stored as a mask, though it looks like a photograph. If it is one, give "
                f"{field_option(f'{name}:image')}."
                if verdict.is_mask
                else f"Field {name!r} is stored as an image, so resizing blends its values. If it is a "
                f"segmentation mask, give {field_option(f'{name}:mask')}."
            )
        return typed._replace(field=Field(name, "mask")) if verdict.is_mask else typed

    def _with_classes(self, typed: Typed) -> Typed:
        field, given = typed.field, self._given.get(typed.field.name)
        is_wanted = given.type == "class" if given else field.name in (*LABEL_COLUMNS, self._label)
        if field.classes is not None or not is_wanted:
            return typed
        if self._raw.class_names:
            values = self._examples.of(typed.column)
            return typed._replace(
                field=labels.with_stated_names(field, values, self._raw.class_names, self.warnings)
            )
        if not self._names_classes(typed, given):
            return typed
        if self._raw.length is None:
            self.needs_two_passes = True
            return typed
        counts = Counter(filter(lambda each: isinstance(each, str), self._every_text(typed)))
        rows = getattr(self._raw.untyped.get(typed.column), "rows", 0) or counts.total()
        if not given and not self._is_class_asked(field.name) and are_transcriptions(counts, rows):
            self._decide(
                field.name, "The labels are text, and no classes", "most samples have their own", "class"
            )
            return typed
        names, numbers = labels.number_classes(counts, self.warnings)
        self._decide(
            field.name, "The labels are classes, in the order of their names", "they are text", "text", True
        )
        cast = partial(for_each_value, partial(looked_up, numbers))
        return Typed(Field(field.name, "class", classes=tuple(names)), typed.column, (*typed.casts, cast))

    def _is_class_asked(self, name: str) -> bool:
        return self._has_class_list or "class" in self._requests.types(name)

    def _names_classes(self, typed: Typed, given: Field | None) -> bool:
        untyped, name = self._raw.untyped.get(typed.column), typed.field.name
        is_table = untyped is not None and untyped.table is not None
        if given:
            stated = self._tables.type(typed.column).field if is_table else self._raw.schema[typed.column]
            return stated.type == "text"
        is_text = (name, typed.field.type) == (self._label, "text")
        # What the user asks for is done later, where lists in text and given classes are known too.
        is_left = not is_table and self._is_class_asked(name)
        return is_text and not is_left and not self._requests.types(name) - {None, "class"}

    def _every_text(self, typed: Typed) -> Iterable[Any]:
        """Of all splits, so that they share one class list."""
        untyped = self._raw.untyped.get(typed.column)
        if untyped and untyped.table:
            values: Any = untyped.values
            for cast in typed.casts:
                values = cast(values)
            return as_list(values)
        sources = (each for each in (self._raw, *self._other_splits()) if typed.column in each.schema)
        batches = (batch for source in sources for batch in source.stream([typed.column]))
        return (cell for batch in batches for cell in batch.columns[typed.column])

    def _holds_paths(self, typed: Typed) -> bool:
        if typed.field.type not in ("image", "mask") or self._raw.schema[typed.column].type in (
            "image",
            "mask",
        ):
            return False
        values = self._examples.of(typed.column)
        return any(isinstance(each, str) or (is_image_struct(each) and not each["bytes"]) for each in values)

    def _with_cast(self, typed: Typed) -> Typed:
        stated, field = self._raw.schema[typed.column], typed.field
        is_untyped = typed.column in self._raw.untyped and not self._raw.untyped[typed.column].table
        is_picture = {stated.type, field.type} <= {"image", "mask"}
        if is_untyped or (field.name in self._given and field != stated and not is_picture):
            cast = partial(to_cells, field, fetch=self._raw.fetch_image)
            return Typed(field, typed.column, (*typed.casts, cast), self._holds_paths(typed))
        return typed

    def _warn_of_surprises(self, typed: Typed, every: list[Typed]) -> None:
        field, name = typed.field, typed.field.name
        if name in self._given or field.type not in ("image", "text", "array", "ragged"):
            return
        if field.type == "text":
            has_image = any(each.field.type == "image" for each in every)
            is_suspect = not has_image or (named_like_image(name) and not self._raw.shareable)
            # Keys look like paths too, as in a table of features.
            if is_suspect and name.strip("_") != "key" and self._names_images(typed.column):
                remedy = (
                    "give their folder as SOURCE and this table with --labels"
                    if self._raw.shareable
                    else f"give Path objects or schema={{{name!r}: 'image'}}"
                )
                self.warnings.append(
                    f"Field {name!r} names image files, and is stored as text. To store the images, {remedy}."
                )
        elif typed.column not in self._raw.untyped or self._raw.untyped[typed.column].table:
            return
        elif field.type == "image" and any(map(_is_float_array, self._examples.of(typed.column))):
            self.warnings.append(
                f"Field {name!r} holds 8-bit pixels divided by 255, as from ToTensor. It is stored as an "
                "image, and converter's loaders give the same floats back."
            )
        elif name == "image" and len(field.shape or ()) in (2, 3):
            self.warnings.append(
                f"Field 'image' is not 8-bit grey or RGB, so it is stored exactly, as {field.dtype} arrays, "
                "and image options pass it by. To store it as an image, give 8-bit pixels."
            )

    def _names_images(self, column: str) -> bool:
        values = self._examples.of(column)[:100]
        return bool(values) and all(
            isinstance(value, str) and has_image_suffix(value) and "://" not in value for value in values
        )


def _is_float_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _stated_or_given(stated: Field, given: Field | None) -> Field:
    """The user's schema comes first, but a bare type takes nothing away from a field that has it."""
    if given is None or given == Field(stated.name, stated.type, stated.dtype, stated.shape):
        return stated
    if given.classes and stated.classes and given.classes != stated.classes:
        raise UsageError(
            f"Field {given.name!r} has class names already. To number them as in your list, give classes=."
        )
    return given
