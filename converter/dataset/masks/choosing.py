"""Which mapping the masks of one field need, and the names of their classes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from converter.dataset.masks.levels import levels_of
from converter.dataset.masks.mapping import MaskMapping, Palette
from converter.dataset.masks.survey import MOST_CLASSES, FieldMasks, MaskValues, present_and_solid
from converter.errors import SampleError, field_option
from converter.process.images.annotations import COLOUR, MaskError, code_name, code_of, codes_of
from converter.schema.mask_classes import IGNORED, MaskClasses

_MOST_LINES = 32
"""More values than this that cover no area are the shades of soft edges."""


class Choice(NamedTuple):
    mapping: MaskMapping
    classes: Sequence[str] | None = None


class TableMismatch(MaskError):
    """The table of colours does not describe these masks."""


def are_ids(masks: FieldMasks) -> bool:
    """Whether the headers show that there is nothing to map."""
    return all(mask.picture.is_grey and not mask.picture.lossy for mask in masks.few)


def without_table(masks: FieldMasks, numbers_greys: bool) -> Choice:
    levels = _levels(masks, [])
    few = masks.survey_sample(levels)
    has_colours = max([*few.colours, *levels], default=0) >= COLOUR
    palette: Palette | None = masks.shared_palette() if few.indexed and not has_colours else None
    # Masks that are all empty do not show whether the others have colours.
    is_open = len(few.codes()) == 1 and bool(few.colours) and not levels
    if not (numbers_greys or has_colours or is_open or (few.indexed and palette is None)):
        return Choice(MaskMapping(palette=palette if _are_indices_ids(few) else None, levels=levels))
    splits, whole = masks.survey_splits(levels), MaskValues()
    for survey in splits:
        whole.add(survey)
    palette = (palette or _used_palette(whole)) if _are_indices_ids(whole) else None
    codes = whole.codes(by_index=palette is not None)
    has_colours = max(codes, default=0) >= COLOUR
    if not has_colours and not numbers_greys:
        return Choice(MaskMapping(palette=palette, levels=levels))
    if has_colours:
        _check_greys_are_colours(splits, whole, masks.name)
    _check_flat(codes, set(codes) if palette else whole.solid, masks.name)
    order = sorted(codes, key=lambda code: code - COLOUR if code >= COLOUR else code * 0x010101)
    mapping = MaskMapping({code: id for id, code in enumerate(order)}, palette, levels)
    return Choice(mapping, list(map(code_name, order)))


def with_table(masks: FieldMasks, table: MaskClasses) -> Choice:
    listed = Counter(colour for colour, _ in table.colours)
    colours = {code_of(colour): id for colour, id in table.colours if listed[colour] == 1}
    values = dict(table.values)
    levels = _levels(masks, list(colours or values))
    few = masks.survey_sample(levels)
    palette = masks.shared_palette() if few.indexed else None
    # Pascal VOC's "void" has a colour, and is no class.
    void = (
        {palette[IGNORED]: IGNORED} if palette and IGNORED in palette and len(table.names) <= IGNORED else {}
    )
    named = {(id, code_of(colour)) for colour, id in table.colours}
    are_its_ids = not colours or all(pair in named or pair[0] == IGNORED for pair in few.indexed)
    mappings = []
    if palette and are_its_ids and max(few.colours, default=0) < COLOUR:
        ids = _of_greys(few.codes(by_index=True), values, {}, len(table.names))
        mappings.append(MaskMapping(ids, palette, levels, table.location))
    if max(few.codes(), default=0) >= COLOUR:
        # Masks of ids may lie among them, if no value then has two meanings.
        others = values if few.greys.keys() - colours.keys() and colours.get(0, 0) == 0 else {}
        ids = void | others | colours
    else:
        is_empty_grey = few.codes().keys() <= {0} and not few.colours
        ids = _of_greys(few.codes(), values, colours, len(table.names))
        ids |= values if is_empty_grey else {}
    mappings.append(MaskMapping(ids, None, levels, table.location))
    for mapping in mappings:
        if few.codes(mapping.palette is not None).keys() <= (mapping.ids or {}).keys():
            return Choice(mapping, table.names)
    mapping = mappings[0]
    found = few.codes(mapping.palette is not None)
    code = max(found.keys() - (mapping.ids or {}).keys())
    error = mapping.refusal(code).at(found[code], masks.name)
    if max(found) < COLOUR or not (found.keys() - {0}) & colours.keys():
        raise TableMismatch(error.cause, error.remedy, error.key, error.field)
    raise error


def with_nearest_levels(masks: FieldMasks, table: MaskClasses | None) -> Choice | None:
    """For masks with smooth edges or transparency, whose classes the user has asked for all the same."""
    ids = ({code_of(colour): id for colour, id in table.colours} or dict(table.values)) if table else {}
    pictures, codes, solid = [mask.picture for mask in masks.few], dict[int, str](), set[int]()
    try:
        for key, picture in masks.few:
            present, own = present_and_solid(codes_of(np.atleast_3d(picture.shown((0, 0, 0)))))
            codes, solid = codes | dict.fromkeys(present, key), solid.union(own)
        levels = levels_of(pictures, list(ids))
    except (SampleError, MaskError):
        return None
    is_readable = bool(masks.survey_sample(levels).codes())
    if len(codes) < 2 or (is_readable and not _shades(codes, solid)) or (table and levels != list(ids)):
        return None
    ids = ids or {level: id for id, level in enumerate(sorted(levels))}
    mapping = MaskMapping(ids, None, levels, table.location if table else None, is_smoothed=True)
    return Choice(mapping, table.names if table else list(map(code_name, ids)))


def _of_greys(
    found: dict[int, str], values: dict[int, int], colours: dict[int, int], count: int
) -> dict[int, int]:
    """Grey values are ids, unless the table has them all as colours."""
    if colours and found.keys() <= colours.keys():
        return values | colours
    if found.keys() - {0} == {IGNORED} and IGNORED not in values:
        # All that is marked cannot be meant to be ignored.
        return {0: 0, IGNORED: 1} if count == 2 else values
    return ({IGNORED: IGNORED} if count <= IGNORED else {}) | values


def _levels(masks: FieldMasks, listed: Sequence[int]) -> list[int]:
    lossy = []
    for mask in masks.few:
        try:
            if mask.picture.lossy and mask.picture.shown((0, 0, 0)).size:
                lossy.append(mask)
        except SampleError:
            continue  # The conversion reports it.
    try:
        return levels_of([mask.picture for mask in lossy], listed) if lossy else []
    except MaskError as error:
        raise error.at(lossy[0].key, masks.name) from None


def _are_indices_ids(survey: MaskValues) -> bool:
    """Not beside masks in colours, nor where a palette only packs the values that other masks have."""
    if not survey.indexed or max(survey.colours, default=0) >= COLOUR:
        return False
    is_alone = not survey.greys and not survey.colours
    return is_alone or (max(code for _, code in survey.indexed) >= COLOUR and not any(survey.colours))


def _used_palette(survey: MaskValues) -> Palette | None:
    """Palettes may differ where no mask uses them."""
    palette = dict(survey.indexed.keys())
    return palette if len(set(palette.values())) == len(survey.indexed) == len(palette) else None


def _check_greys_are_colours(splits: list[MaskValues], whole: MaskValues, name: str) -> None:
    """Some tools save a mask that happens to have only greys with one channel. Other greys are ids."""
    colours = replace(whole, greys={}).codes()
    for survey in splits:
        for value, key in survey.greys.items():
            if value and (value not in colours or not (survey.colours or survey.indexed)):
                raise MaskError(
                    f"holds the grey value {value}, and other masks hold colours",
                    "Say which colour is which id with --mask-classes FILE.",
                    key,
                    name,
                )


def _shades(codes: dict[int, str], solid: set[int]) -> list[int]:
    """The codes that are no classes, if these masks are not flat."""
    lines = [code for code in codes if code not in solid]
    blends = [code for code in lines[:_MOST_LINES] if code >= COLOUR and _is_blend(code, solid)]
    is_flat = len(codes) <= MOST_CLASSES and len(lines) <= _MOST_LINES and not blends
    return [] if is_flat else blends or lines or list(codes)


def _check_flat(codes: dict[int, str], solid: set[int], name: str) -> None:
    if shades := _shades(codes, solid):
        code = shades[0]
        count = f"more than {MOST_CLASSES:,}" if len(codes) > MOST_CLASSES else f"{len(codes):,}"
        raise MaskError(
            f"has shades such as {code_name(code)} that are not classes, as after smooth resizing "
            f"(the masks have {count} values)",
            "List the classes with --mask-classes FILE, and each shade goes to the nearest. To store the "
            f"masks as pictures, give {field_option(name, 'image')}.",
            codes[code],
            name,
        )


def _is_blend(code: int, solid: set[int]) -> bool:
    def rgb(code: int) -> list[int]:
        return list((code - COLOUR).to_bytes(3, "big")) if code >= COLOUR else [code] * 3

    pairs = np.array(list(itertools.combinations(map(rgb, sorted(solid)[:256]), 2)), float).reshape(-1, 2, 3)
    offsets, spans = rgb(code) - pairs[:, 0], pairs[:, 1] - pairs[:, 0]
    shares = ((offsets * spans).sum(axis=1) / (spans * spans).sum(axis=1)).clip(0, 1)
    return bool((np.abs(offsets - shares[:, None] * spans).max(axis=1) <= 1.5).any())
