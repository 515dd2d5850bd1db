"""Refusing to resize images under boxes and keypoints that have no type, and so would stay where they are."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from converter.dataset.detect.box_columns import LooseBoxes, loose_boxes, may_hold_boxes
from converter.dataset.detect.loose_points import LoosePoints, loose_points, may_hold_points
from converter.errors import UsageError, field_option, printable, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, concatenate
from converter.schema.fields import BOX_LAYOUTS, Field, without_types

_PEEKED_SAMPLES = 64
_MEANINGS = {"xyxy": "they are corners", "xywh": "they end in width and height"}
_MOVE_POINTS = (
    "To move them along, have a function of map= return them as 'points', rows of x and y in pixels, and "
    "give schema=[converter.Field('points', 'ragged', 'float32', (-1, 2), points=True)]."
)


class _FieldOption(NamedTuple):
    """One `--field`."""

    name: str
    columns: str
    type: str | None


def check_resizing(view: Source, options: Options) -> Source:
    """The view to read in place of this one. With `--map`, it is that of the function's results."""
    if not view.schema.image or not (options.max_side or options.min_side or options.size):
        return view
    view = Replayed(view) if view.length is None else copy.copy(view)
    requests = _requests(options.fields if options.map is None else ())
    requests += [_FieldOption(field.name, field.name, field.type) for field in options.schema or ()]
    only_scales = not options.size or options.fit == "stretch"
    warnings = []
    for boxes, is_kept in _unmoved(view, view.schema.fields, requests, only_scales):
        subject = f"The boxes in {quote_names([boxes.path])}"
        if not is_kept:
            ways = _by_field(boxes) if options.map is None else _by_schema(boxes)
            raise UsageError(f"{subject} would keep their coordinates while their images are resized. {ways}")
        warnings.append(f"{subject} keep their coordinates while their images are resized.")
    found, kept = _unmoved_points(view, view.schema.fields, requests, only_scales)
    if found:
        keep = _keep_points(found, as_schema=options.map is not None)
        raise UsageError(
            f"The points in {quote_names(each.path for each in found)} would keep their coordinates while "
            f"their images are resized. {_MOVE_POINTS} To keep the numbers as they are, give {keep}."
        )
    if kept:
        names = quote_names(each.path for each in kept)
        warnings.append(f"The points in {names} keep their coordinates while their images are resized.")
    view.warnings = [*view.warnings, *warnings]
    return view


def check_loading(view: Source, loaded: Sequence[Field], given: Sequence[str], only_scales: bool) -> None:
    """For a loader that moves pixels. `given` are the `fields` that `view` was opened with."""
    recorded = view.manifest.options.get("fields", ()) if view.manifest else ()
    if not any(field.type == "image" for field in loaded):
        return
    requests = _requests([*recorded, *given])
    for boxes, is_kept in _unmoved(view, loaded, requests, only_scales):
        if not is_kept:
            raise UsageError(
                f"The boxes in {quote_names([boxes.path])} would keep their coordinates while the loader "
                f"resizes, crops or flips their images. Leave {quote_names(boxes.fields)} out of fields=, or "
                f"convert the dataset again. {_by_field(boxes)}"
            )
    if found := _unmoved_points(view, loaded, requests, only_scales)[0]:
        raise UsageError(
            f"The points in {quote_names(each.path for each in found)} would keep their coordinates while "
            "the loader resizes, crops or flips their images. Leave them out of fields=, or convert the "
            f"dataset again. {_MOVE_POINTS} To keep the numbers as they are, give {_keep_points(found)}."
        )


def _requests(specs: Sequence[str]) -> list[_FieldOption]:
    found = []
    for spec in specs:
        name, _, rest = spec.rpartition("=")
        columns, kind, dtype = without_types(rest)[-1]
        found.append(_FieldOption(name.strip() or columns, columns, kind or dtype))
    return found


def _unmoved(
    view: Source, fields: Sequence[Field], requests: list[_FieldOption], only_scales: bool
) -> Iterator[tuple[LooseBoxes, bool]]:
    """Each by its path in the source, and with whether the user has given it another type on purpose."""
    fields = may_hold_boxes(fields)
    if not fields or view.length == 0:
        return
    columns = {request.name: request.columns for request in requests}
    for boxes in loose_boxes(fields, _peek(view, [field.name for field in fields])):
        name = boxes.fields[0]
        if len(boxes.fields) == 1 and boxes.path.startswith(name):
            boxes = boxes._replace(path=columns.get(name, name) + boxes.path.removeprefix(name))
        is_moved = any(each.type in BOX_LAYOUTS and each.columns == boxes.path for each in requests)
        if not is_moved and not (boxes.are_shares and only_scales):
            yield boxes, any(_is_typed(name, requests) for name in boxes.fields)


def _unmoved_points(
    view: Source, fields: Sequence[Field], requests: list[_FieldOption], only_scales: bool
) -> tuple[list[LoosePoints], list[LoosePoints]]:
    """Those that would stay by accident, and those that the user has given another type on purpose."""
    fields = may_hold_points(fields)
    if not fields or view.length == 0:
        return [], []
    every = loose_points(fields, _peek(view, [field.name for field in fields]))
    found = [each for each in every if not (each.are_shares and only_scales)]
    kept = [each for each in found if _is_typed(each.field.name, requests)]
    return [each for each in found if each not in kept], kept


def _is_typed(name: str, requests: list[_FieldOption]) -> bool:
    return any(each.type and (name == each.name or fnmatchcase(name, each.name)) for each in requests)


def _keep_points(found: list[LoosePoints], as_schema: bool = False) -> str:
    types = {each.field.name: each.field.type for each in found}
    if as_schema:
        return f"schema={types!r}"
    flags = (f" --field {printable(shlex.quote(f'{name}:{kind}'))}" for name, kind in types.items())
    return "--field '*'" + "".join(flags)


def _peek(view: Source, columns: list[str]) -> Batch:
    if isinstance(view, Replayed):
        cells = {name: concatenate([[], *(each.columns[name] for each in view.first)]) for name in columns}
        return Batch([key for each in view.first for key in each.keys], cells)
    length = view.length or 0
    reach = length if view.cheap_to_shuffle else min(length, _PEEKED_SAMPLES)
    return view.read(np.linspace(0, reach - 1, min(reach, _PEEKED_SAMPLES)).astype(np.int64), columns)


def _by_field(boxes: LooseBoxes) -> str:
    is_flat = "," in boxes.path
    keep = f"To keep the numbers as they are, give {field_option(boxes.as_it_is)}."
    if boxes.are_shares or (is_flat and boxes.layout == "cxcywh"):
        remedy = "give --group if each is a row of a table, or else make" if is_flat else "make"
        return f"To move them along, {remedy} corners in pixels of them with --map. {keep}"
    layout = "xywh" if boxes.layout == "xywh" else "xyxy"
    move = field_option(f"boxes={boxes.path}", layout)
    if boxes.labels:
        move += f" --field {printable(shlex.quote(f'labels={boxes.labels}'))}"
    if not boxes.is_layout_named:
        other = "xyxy" if layout == "xywh" else "xywh"
        move += f" if {_MEANINGS[layout]}, or the same with :{other} if {_MEANINGS[other]}"
    return f"To move them along, give {move}{' (with a row for each box, --group)' * is_flat}. {keep}"


def _by_schema(boxes: LooseBoxes) -> str:
    name, _, kind = boxes.as_it_is.rpartition(":")
    return (
        "To move them along, have the function return them as 'boxes', and give schema=[converter.Field("
        "'boxes', 'ragged', 'float32', (-1, 4), boxes='xyxy')], or 'xywh'. To keep the numbers as they are, "
        f"give schema={{{name!r}: {kind!r}}}."
    )
