"""The step of a view that makes its masks hold class ids."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from converter import storage
from converter.dataset.detect.mask_kinds import holds_no_classes
from converter.dataset.detect.mask_tables import MAX_TABLE_BYTES
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.masks.choosing import (
    Choice,
    TableMismatch,
    are_ids,
    with_nearest_levels,
    with_table,
    without_table,
)
from converter.dataset.masks.ids import PALETTES, check_palette, pack_palette
from converter.dataset.masks.mapping import MaskMapping, panoptic_ids
from converter.dataset.masks.survey import FieldMasks
from converter.dataset.masks.tables import mask_classes_in
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.labels import follows_boxes
from converter.errors import DataError, UsageError, printable, quote_names
from converter.options import Options
from converter.process.images.annotations import COLOUR, MaskError, code_name, mask_codes
from converter.schema.decisions import Decision
from converter.schema.mask_classes import MaskClasses
from converter.storage.text import decode_text, refuse_pipe

AUTO = "auto"

Found = dict[str, Any]
"""What a field needs, as JSON."""


def with_class_ids(
    parts: Sequence[ViewPart], recipes: list[list[FieldRecipe]], options: Options, notes: Notes
) -> None:
    """Change the mask fields in `recipes`. Each SOURCE has the same fields in the same order."""
    places = {
        recipe.field.name: place
        for place, recipe in enumerate(recipes[0])
        if all(own[place].field.type == "mask" for own in recipes)
    }
    if notes.keeps_mask_codes:
        for own, place in itertools.product(recipes, places.values()):
            own[place] = own[place].then_as_mask(mask_codes).with_field(classes=None)
        return
    fields: dict[str, dict[ViewPart, FieldRecipe]] = {}
    for (name, place), (part, own) in itertools.product(places.items(), zip(parts, recipes, strict=True)):
        if _is_open(part, own[place], options):
            fields.setdefault(name, {})[part] = own[place]
    if options.mask_classes:
        _check_option(parts, list(places), bool(fields))
    own_tables = _own_tables(parts, options)
    if options.mask_classes and options.mask_classes != AUTO and len(own_tables) < len(parts):
        notes.files.append(options.mask_classes)
    found = notes.identity["masks"] = notes.remember("masks", lambda: _choose(fields, own_tables, options))
    for name, by_part in fields.items():
        for part, recipe in by_part.items():
            choice, table = found[name][str(part.position)], own_tables.get(part)
            recipes[part.position][places[name]] = _applied(
                choice, recipe, table.location if table else options.mask_classes
            )
            notes.decisions += _decisions(name, choice)
            if choice.get("palette") and choice["ids"] is None:
                palette = notes.about.setdefault(PALETTES, {})[name] = pack_palette(dict(choice["palette"]))
                for other in parts:
                    check_palette(other.reader.manifest, other.name, name, palette)
    if (
        options.mask_classes
        and fields
        and not any(each.get("classes") for own in found.values() for each in own.values())
    ):
        notes.warnings.append(
            f"--mask-classes is not applied to {quote_names(fields)}, which it does not fit."
        )


def _own_tables(parts: Sequence[ViewPart], options: Options) -> dict[ViewPart, MaskClasses]:
    """Those within the SOURCEs. A given file is for the SOURCEs that have none, or else replaces them."""
    tables = {part: part.reader.mask_classes for part in parts if part.reader.mask_classes}
    given = options.mask_classes
    is_replaced = given == AUTO or (given and len(tables) == len(parts) and storage.exists(given))
    return {} if is_replaced else tables


def _check_option(parts: Sequence[ViewPart], masks: list[str], is_any_open: bool) -> None:
    """Masks that --field leaves out need no table, and are no reason to refuse one."""
    if not masks and not any(part.reader.schema.of_type("mask") for part in parts):
        raise UsageError(
            "--mask-classes needs a field of the type mask, and there is none. Give one that type "
            "with --field '*' --field COLUMN:mask."
        )
    if masks and not is_any_open and not any(part.reader.mask_classes for part in parts):
        raise UsageError(
            f"The ids in {quote_names(masks)} have their classes already. Leave out --mask-classes, and "
            "rename them with --rename-class."
        )


def _is_open(part: ViewPart, recipe: FieldRecipe, options: Options) -> bool:
    """Masks that were drawn, stored or described have their ids. An option may name or map them anew."""
    columns = [part.source.schema[column] for column in recipe.columns]
    is_stored = part.reader.manifest is not None and all(column.type == "mask" for column in columns)
    if recipe.field.classes is None:
        return options.mask_classes is not None or not is_stored
    return (
        options.mask_classes is not None
        and not is_stored
        and not follows_boxes(part.source.schema, recipe.field)
    )


def _choose(
    fields: dict[str, dict[ViewPart, FieldRecipe]],
    own_tables: dict[ViewPart, MaskClasses],
    options: Options,
) -> dict[str, dict[str, Found]]:
    """For each field and SOURCE. Those SOURCEs that have the same table, or none, share one mapping."""
    given = cache(partial(_given_table, options))
    of_classes = [
        name
        for name, by_part in fields.items()
        if not any(holds_no_classes(each) for recipe in by_part.values() for each in (name, *recipe.columns))
    ]
    groups: dict[MaskClasses | None, list[ViewPart]] = {}
    for part in dict.fromkeys(part for by_part in fields.values() for part in by_part):
        table = None if options.mask_classes == AUTO else own_tables.get(part) or given()
        groups.setdefault(table, []).append(part)
    found: dict[str, dict[str, Found]] = {name: {} for name in fields}
    for table, group in groups.items():
        shares = {name: {part: own[part] for part in group if part in own} for name, own in fields.items()}
        masks = {name: FieldMasks(share) for name, share in shares.items() if share}
        meant = [name for name in of_classes or fields if name in masks]
        chosen = _by_table([masks[name] for name in meant], table, bool(of_classes)) if table else {}
        for name, own in masks.items():
            numbers_greys = options.mask_classes == AUTO and name in meant
            choice = chosen.get(name) or _by_content(own, numbers_greys, name in of_classes)
            found[name] |= {str(part.position): choice for part in shares[name]}
    return found


def _by_table(fields: list[FieldMasks], table: MaskClasses, hold_classes: bool) -> dict[str, Found]:
    """For the fields that it fits. Of those that hold classes, it must fit one."""
    chosen, misfits = {}, []
    for masks in fields:
        masks.look_at_other_splits()
        try:
            choice = _or_nearest(masks, table, partial(with_table, masks, table))
            chosen[masks.name] = _to_json(choice) | {"table": True}
        except MaskError as error:
            if hold_classes and not isinstance(error, TableMismatch):
                raise
            misfits.append(error)
    if hold_classes and misfits and not chosen:
        raise misfits[0]
    return chosen


def _by_content(masks: FieldMasks, numbers_greys: bool, holds_classes: bool) -> Found:
    # Instances keep the indices of any palette.
    plain = _to_json(Choice(MaskMapping(palette=None if holds_classes else {})))
    if not numbers_greys and are_ids(masks):
        return plain
    masks.look_at_other_splits()
    if numbers_greys:
        return _to_json(_or_nearest(masks, None, partial(without_table, masks, numbers_greys)))
    if holds_classes or any(mask.picture.lossy for mask in masks.few):
        return _to_json(without_table(masks, numbers_greys))
    return {"panoptic": True} if max(masks.survey_sample(()).colours, default=0) >= COLOUR else plain


def _or_nearest(masks: FieldMasks, table: MaskClasses | None, exactly: Callable[[], Choice]) -> Choice:
    try:
        choice = exactly()
    except MaskError:
        if nearest := with_nearest_levels(masks, table):
            return nearest
        raise
    is_readable = masks.survey_sample(choice.mapping.levels).codes()
    return choice if is_readable else with_nearest_levels(masks, table) or choice


def _given_table(options: Options) -> MaskClasses | None:
    location = options.mask_classes
    if location is None:
        return None
    refuse_pipe(location)
    if not storage.exists(location) or storage.is_folder(location):
        raise DataError(
            f"{printable(location)} is not a file. Give --mask-classes a table of the masks' colours or "
            "values with their names, or auto."
        )
    text = decode_text(storage.read_file(location, MAX_TABLE_BYTES), location, options.encoding)
    return mask_classes_in(text, location)


def _to_json(choice: Choice) -> Found:
    ids, palette = choice.mapping.ids, choice.mapping.palette
    return {
        "ids": None if ids is None else sorted(map(list, ids.items())),
        "palette": None if palette is None else sorted(map(list, palette.items())),
        "levels": list(choice.mapping.levels),
        **({"smoothed": True} if choice.mapping.is_smoothed else {}),
        "classes": choice.classes and list(choice.classes),
    }


def _applied(found: Found, recipe: FieldRecipe, table: str | None) -> FieldRecipe:
    to_ids: Callable[[Any], Any] = panoptic_ids
    if not found.get("panoptic"):
        ids, palette = (None if found[part] is None else dict(found[part]) for part in ("ids", "palette"))
        to_ids = MaskMapping(
            ids, palette, found["levels"], table if found.get("table") else None, "smoothed" in found
        )
    return recipe.then_as_mask(to_ids).with_field(classes=found.get("classes"))


def _decisions(name: str, found: Found) -> list[Decision]:
    subject, option = quote_names([name]), "--mask-classes FILE"
    decisions = []
    if found.get("panoptic"):
        what = f"The colours of {subject} are the ids R + 256 G + 65536 B"
        decisions.append(Decision(what, "its name says that it holds no classes", "rename it with --field"))
    if found.get("levels"):
        what = f"Each pixel of {subject} is one of {', '.join(map(code_name, found['levels'][:8]))}"
        cause = "have other shades too" if "smoothed" in found else "were saved with loss, which adds noise"
        decisions.append(Decision(what, f"the masks {cause}", option))
    if found.get("classes") and not found.get("table") and max(dict(found["ids"])) >= COLOUR:
        what = f"The colours of {subject} are numbered in their order"
        decisions.append(Decision(what, "no table names them", option))
    return decisions
