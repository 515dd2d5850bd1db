"""One class list for each label field, over all SOURCEs and splits. Classes are matched by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from converter.dataset.columns.labels import doubt_about_lists
from converter.dataset.fields import cells
from converter.dataset.fields.given_classes import NUMERIC, check_list, wanted_classes
from converter.dataset.fields.lists import INTEGER, all_integers, in_class_order
from converter.dataset.fields.recipe import Recipe
from converter.dataset.fields.retype import retype
from converter.dataset.notes import Notes
from converter.dataset.part import Part
from converter.dataset.selection.labels import any_label, lacking_label, masks_stay
from converter.errors import DataError, UsageError, field_option, printable, quote_names
from converter.options import Options
from converter.schema import class_lists
from converter.schema.batches import is_value
from converter.schema.class_lists import renumber
from converter.schema.fields import Field, Schema

MOST_NUMBERED = 1 << 20
"""Labels that are their own numbers get a list of names up to here."""


class _Labels(NamedTuple):
    """A label field in one SOURCE."""

    part: Part
    recipe: Recipe
    names: Sequence[str] | None
    """Its own classes."""


def settle_classes(
    parts: Sequence[Part], recipes: list[list[Recipe]], options: Options, notes: Notes
) -> None:
    """Give the label fields in `recipes` their lists. Each SOURCE has the same fields in the same order."""
    main = None if options.classes is None else _main_label(recipes[0])
    for place in range(len(recipes[0])):
        column = [each[place] for each in recipes]
        wanted = None
        if place == main:
            wanted = wanted_classes(options, notes)
            column = [_as_label(part, recipe, wanted) for part, recipe in zip(parts, column, strict=True)]
        if all(_has_classes(recipe.field) for recipe in column):
            found = [_own(part, recipe, wanted, options) for part, recipe in zip(parts, column, strict=True)]
            column = _settle(found, wanted, options, notes)
        for each, recipe in zip(recipes, column, strict=True):
            each[place] = recipe


def _has_classes(field: Field) -> bool:
    return field.type == "class" or field.classes is not None or _are_box_labels(field)


def _main_label(recipes: list[Recipe]) -> int:
    schema = Schema(recipe.field for recipe in recipes)
    label = any_label(schema)
    if label is None or label.boxes:
        raise lacking_label("--classes", schema)
    return schema.names.index(label.name)


def _are_box_labels(field: Field) -> bool:
    is_label = field.name == "labels" or field.classes is not None
    return is_label and field.type == "ragged" and field.follows is not None and not field.boxes


def _as_label(part: Part, recipe: Recipe, wanted: Sequence[str]) -> Recipe:
    field = recipe.field
    if _are_box_labels(field):
        return recipe
    if field.type != "array" or field.classes is not None or field.shape == (1,):
        return retype(recipe, "class", None, part)
    if wanted == NUMERIC or field.shape != (len(wanted),):
        raise UsageError(
            f"--classes must have one name for each place of {printable(field)}. If those are lists of "
            f"labels, give {field_option(field.name, 'class')}."
        )
    return recipe.with_field(classes=tuple(wanted))


def _own(part: Part, recipe: Recipe, wanted: Sequence[str] | None, options: Options) -> _Labels:
    field = recipe.field
    given = () if wanted is None or wanted == NUMERIC else tuple(wanted)
    # Bare numbers are places in the given list, unless the list itself is of numbers.
    are_places = recipe.unlisted is None or (recipe.unlisted == "numbers" and not all_integers(given))
    if given and field.classes is None and are_places:
        return _Labels(part, recipe.giving(replace(field, classes=given)), given)
    if recipe.unlisted is None:
        return _Labels(part, recipe, field.classes)
    if recipe.unlisted in ("numbers", "names"):
        recipe = recipe.then_each(cells.class_name)
    else:
        separator = None
        if recipe.unlisted == "joined":
            separator = part.remember(f"separator of {field.name}", lambda: _separator(part, recipe))
        recipe = recipe.then_each(cells.class_names, separator)
    if given and part.source.length is None and not options.keep_classes:
        # No need to copy a one-pass source: a name that the list lacks is rejected when it comes.
        return _Labels(part, recipe, given)
    return _Labels(part, recipe, part.remember(f"classes of {field.name}", lambda: _scan(part, recipe)))


def _separator(part: Part, recipe: Recipe) -> str | None:
    texts = {cell.strip() for column in part.scan(recipe) for cell in column if isinstance(cell, str)}
    if separator := next((each for each in "|;," if any(each in text for text in texts)), None):
        return separator
    # Words that occur in one value alone, as in "No Finding", are one name.
    words = Counter(word for text in texts for word in set(text.split()))
    return " " if all_integers(words) or max(words.values()) > 1 else None


def _scan(part: Part, recipe: Recipe) -> list[str]:
    names: set[str] = set()
    lengths: set[int] = set()
    for column in part.scan(recipe):
        values = list(filter(is_value, column))
        if _has_several(recipe):
            lengths.update(map(len, values))
            values = [name for cell in values for name in cell]
        names.update(values)
    place = f"Field {recipe.field.name!r} of {part.name}"
    if not names:
        raise DataError(f"{place} holds no class. Give it another type.")
    if names <= {"0", "1", "-1"} and max(lengths, default=0) > 1 and (len(lengths) == 1 or max(lengths) > 3):
        raise UsageError(
            f"{place} holds vectors of 0 and 1, not lists of classes. Give it the type array; "
            "--classes FILE names its places."
        )
    return in_class_order(names - {"-1"})


def _has_several(recipe: Recipe) -> bool:
    return recipe.unlisted in ("lists", "joined") or recipe.field.type == "array"


def _settle(
    found: list[_Labels], wanted: Sequence[str] | None, options: Options, notes: Notes
) -> list[Recipe]:
    name = found[0].recipe.field.name
    own = list(dict.fromkeys(each for labels in found for each in labels.names or ()))
    nameless = [labels for labels in found if labels.names is None]
    if len(nameless) == len(found) or (wanted is None and len(found) == 1 and not found[0].recipe.unlisted):
        return [labels.recipe for labels in found]
    if any(labels.recipe.unlisted == "names" for labels in found):
        notes.warnings += doubt_about_lists(own)
    if wanted is None and _are_own_numbers(found, own):
        wanted = NUMERIC
    bare = nameless or [each for each in found if each.recipe.unlisted == "numbers" and not all_integers(own)]
    if bare and wanted is None:
        raise UsageError(
            f"The classes of {name!r} are merged by name, and in {bare[0].part.name} they have none. "
            "Name its labels in order with --classes FILE, or keep the numbers with "
            f"{field_option(name, 'int')}."
        )
    final: Sequence[str] | None
    if wanted == NUMERIC:
        numbers = _numeric(own)
        final = None if nameless else _numbered(numbers)
    else:
        final = wanted or _merged(found, own, notes)
        numbers = dict(zip(own, class_lists.places(own, final), strict=True))
        if wanted is not None:
            check_list(own, numbers, wanted, options, notes)
    return [_numbering(labels, numbers, final, notes) for labels in found]


def _are_own_numbers(found: list[_Labels], own: list[str]) -> bool:
    """Whether labels were numbers all along. Then a class that no sample has must not shift the others."""
    return (
        all_integers(own)
        and all(0 <= int(name) < MOST_NUMBERED and name == str(int(name)) for name in own)
        and all(labels.recipe.unlisted in ("numbers", "lists") or labels.names is None for labels in found)
    )


def _numeric(own: list[str]) -> dict[str, int]:
    if others := [name for name in own if not INTEGER.fullmatch(name.strip()) or int(name) < -1]:
        raise DataError(
            f"--classes numeric needs classes that are numbers from 0, unlike {quote_names(others)}. Give a "
            "list."
        )
    numbers = {name: int(name) for name in own}
    counts = Counter(numbers.values())
    if alike := [name for name in own if counts[numbers[name]] > 1]:
        raise DataError(
            f"--classes numeric would merge the classes {quote_names(alike)}. Rename them, or give a list."
        )
    return numbers


def _numbered(numbers: dict[str, int]) -> list[str] | None:
    """A list in which each label finds its name."""
    count = max(numbers.values(), default=-1) + 1
    names = {number: name for name, number in numbers.items()}
    return [names.get(number, str(number)) for number in range(count)] if count <= MOST_NUMBERED else None


def _merged(found: list[_Labels], own: list[str], notes: Notes) -> list[str]:
    """The first SOURCE keeps its labels, so that extending a dataset does not shift them."""
    scanned = all(labels.recipe.unlisted for labels in found)
    final = class_lists.extended(() if scanned else found[0].names or (), own)
    if not scanned:
        return final
    final = in_class_order(set(final))
    if all_integers(final) and any(int(name) != label for label, name in enumerate(final)):
        notes.warnings.append(
            f"The classes of {found[0].recipe.field.name!r} are numbers, and are labelled from 0 in their "
            f"order: {quote_names(final[-1:])} has label {len(final) - 1}. To keep them, give --classes "
            "numeric."
        )
    return final


def _numbering(labels: _Labels, numbers: dict[str, int], final: Sequence[str] | None, notes: Notes) -> Recipe:
    recipe, had = labels.recipe, labels.recipe.field
    classes = None if final is None else tuple(final)
    if labels.names is None or (not recipe.unlisted and had.classes == classes):
        return recipe
    places = [numbers[name] for name in labels.names]
    if not _has_several(recipe):
        if had.type != "class":
            recipe = recipe.then_each(partial(renumber, table=places))
            if _are_box_labels(had) and places != list(range(len(places))):
                notes.warnings += masks_stay(labels.part.source.schema, "the classes get other numbers")
        elif recipe.unlisted:
            recipe = recipe.then_each(cells.class_number, {"-1": -1} | numbers)
        else:
            recipe = recipe.then(cells.renumbered, had, np.array([*places, -1], np.int64))
        return recipe.giving(replace(had, classes=classes))
    if not classes:
        raise UsageError(
            f"The numbers in {had.name!r} are too large for a multi-hot vector. Leave out --classes."
        )
    if recipe.unlisted:
        field = Field(had.name, "array", "float32", (len(classes),), classes)
        return recipe.then_each(cells.multi_hot, {"-1": -1} | numbers, len(classes)).giving(field)
    # A class that no list names is absent, but a column that a table lacks is unknown.
    gap = None if recipe.start else 0
    if lacking := [classes[label] for label in sorted(set(range(len(classes))) - set(places))]:
        notes.warnings.append(
            f"Field {had.name!r} of {labels.part.name} has no {quote_names(lacking)}, and gets "
            f"{'nulls' if gap is None else 0} there."
        )
    field = replace(had, shape=(len(classes),), classes=classes)
    return recipe.then_each(cells.rearranged, places, len(classes), gap).giving(field)
