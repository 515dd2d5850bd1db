"""One class list for each label field, over all SOURCEs and splits. Classes are matched by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from converter.dataset.columns.labels import doubt_about_lists
from converter.dataset.detect.neighbours import are_same_classes
from converter.dataset.fields import cells
from converter.dataset.fields.given_classes import NUMERIC, Renaming, check_list, wanted_classes
from converter.dataset.fields.lists import INTEGER, all_integers, in_class_order
from converter.dataset.fields.numbering import Labels, are_box_labels, has_several, with_numbers
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.fields.retype import retype
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.labels import follows_boxes, lacking_label, main_classes
from converter.errors import DataError, UsageError, field_option, printable, quote_names
from converter.options import Options
from converter.schema import class_lists
from converter.schema.batches import Column, is_value
from converter.schema.fields import Field, Schema

MOST_NUMBERED = 1 << 20
"""Labels that are their own numbers get a list of names up to here."""


def settle_classes(
    parts: Sequence[ViewPart], recipes: list[list[FieldRecipe]], options: Options, notes: Notes
) -> None:
    """Give the fields in `recipes` their lists. Each SOURCE has the same fields in the same order."""
    schema, renaming = Schema(recipe.field for recipe in recipes[0]), Renaming(options.rename_classes)
    for part, own in zip(parts, recipes, strict=True):
        part.shaped = Schema(recipe.field for recipe in own)
    main = None if options.classes is None else _main_label(schema)
    given = None if main is None else wanted_classes(options, notes)
    for place, field in enumerate(schema):
        column = [each[place] for each in recipes]
        wanted = given if field == main else None
        if all(recipe.field.type == "mask" for recipe in column):
            found = _of_masks(parts, column)
            if found and found[0].background is not None and main in (schema.box_labels, field):
                wanted = given
        else:
            if wanted is not None:
                column = [_as_label(part, recipe, wanted) for part, recipe in zip(parts, column, strict=True)]
            has_classes = all(_has_classes(recipe.field) for recipe in column)
            pairs = zip(parts, column, strict=True)
            found = [_own(part, recipe, wanted, options) for part, recipe in pairs if has_classes]
        if found:
            column = _settle([each.renamed(renaming) for each in found], wanted, options, notes)
        for each, recipe in zip(recipes, column, strict=True):
            each[place] = recipe
    renaming.check_all_met()


def _of_masks(parts: Sequence[ViewPart], column: list[FieldRecipe]) -> list[Labels]:
    """Masks that follow the boxes get the list of those, behind their background."""
    pairs = list(zip(parts, column, strict=True))
    bare = [part for part, recipe in pairs if recipe.field.classes is None]
    if len(bare) == len(parts):
        return []
    if bare:
        raise UsageError(
            f"The classes of {column[0].field.name!r} are merged by name, and in {bare[0].name} they have "
            "none. Name its ids with --mask-classes FILE, or give --mask-classes auto."
        )
    if all(
        follows_boxes(part.source.schema, recipe.field) or follows_boxes(part.shaped, recipe.field)
        for part, recipe in pairs
    ):
        lists = [recipe.field.classes or () for recipe in column]
        return [Labels(*pair, names[1:], lists[0][0]) for pair, names in zip(pairs, lists, strict=True)]
    return [Labels(part, recipe, recipe.field.classes) for part, recipe in pairs]


def _has_classes(field: Field) -> bool:
    return field.type == "class" or field.classes is not None or are_box_labels(field)


def _main_label(schema: Schema) -> Field:
    label = main_classes(schema)
    if label is None and schema.of_type("mask"):
        raise UsageError(
            "The ids in the masks have no names. Give the list with --mask-classes, not --classes."
        )
    if label is None or label.boxes:
        raise lacking_label("--classes", schema)
    return label


def _as_label(part: ViewPart, recipe: FieldRecipe, wanted: Sequence[str]) -> FieldRecipe:
    field = recipe.field
    if are_box_labels(field):
        return recipe
    if field.type != "array" or field.classes is not None or field.shape == (1,):
        return retype(recipe, "class", None, part)
    if wanted == NUMERIC or field.shape != (len(wanted),):
        raise UsageError(
            f"--classes must have one name for each place of {printable(field)}. If those are lists of "
            f"labels, give {field_option(field.name, 'class')}."
        )
    return recipe.with_field(classes=tuple(wanted))


def _own(part: ViewPart, recipe: FieldRecipe, wanted: Sequence[str] | None, options: Options) -> Labels:
    field = recipe.field
    given = () if wanted is None or wanted == NUMERIC else tuple(wanted)
    # Bare numbers are places in the given list, unless the list itself is of numbers.
    are_places = recipe.unlisted is None or (recipe.unlisted == "numbers" and not all_integers(given))
    if given and field.classes is None and are_places:
        return Labels(part, recipe.giving(replace(field, classes=given)), given)
    if recipe.unlisted is None:
        return Labels(part, recipe, field.classes)
    if recipe.unlisted in ("numbers", "names"):
        recipe = recipe.then_each(cells.class_name)
    else:
        separator = None
        if recipe.unlisted == "joined":
            separator = part.remember(f"separator of {field.name}", lambda: _separator(part, recipe))
        recipe = recipe.then_each(cells.class_names, separator)
    if given and part.source.length is None and not options.given("keep_classes", "rename_classes"):
        # No need to copy a one-pass source: a name that the list lacks is rejected when it comes.
        return Labels(part, recipe, given)
    names = part.remember(f"classes of {field.name}", lambda: _scan(part, recipe, with_siblings=not given))
    return Labels(part, recipe, names)


def _separator(part: ViewPart, recipe: FieldRecipe) -> str | None:
    texts = {cell.strip() for column in part.scan(recipe) for cell in column if isinstance(cell, str)}
    if separator := next((each for each in "|;," if any(each in text for text in texts)), None):
        return separator
    # Words that occur in one value alone, as in "No Finding", are one name.
    words = Counter(word for text in texts for word in set(text.split()))
    return " " if all_integers(words) or max(words.values()) > 1 else None


def _scan(part: ViewPart, recipe: FieldRecipe, with_siblings: bool) -> list[str]:
    names, lengths = _names_in(part.scan(recipe), has_several(recipe))
    place = f"Field {recipe.field.name!r} of {part.name}"
    if not names:
        raise DataError(f"{place} holds no class. Give it another type.")
    if names <= {"0", "1", "-1"} and max(lengths, default=0) > 1 and (len(lengths) == 1 or max(lengths) > 3):
        raise UsageError(
            f"{place} holds vectors of 0 and 1, not lists of classes. Give it the type array; "
            "--classes FILE names its places."
        )
    for columns in part.scan_siblings(recipe) if with_siblings else ():
        theirs, _ = _names_in(columns, has_several(recipe))
        names |= theirs if are_same_classes(names, theirs) else set()
    return in_class_order(names - {"-1"})


def _names_in(columns: Iterable[Column], are_lists: bool) -> tuple[set[str], set[int]]:
    """The class names, and the lengths of the lists if each cell is one."""
    names: set[str] = set()
    lengths: set[int] = set()
    for column in columns:
        values = list(filter(is_value, column))
        if are_lists:
            lengths.update(map(len, values))
            values = [name for cell in values for name in cell]
        names.update(values)
    return names, lengths


def _settle(
    found: list[Labels], wanted: Sequence[str] | None, options: Options, notes: Notes
) -> list[FieldRecipe]:
    name = found[0].recipe.field.name
    own = list(dict.fromkeys(each for labels in found for each in labels.names or ()))
    nameless = [labels for labels in found if labels.names is None]
    is_settled = len(found) == 1 and not found[0].recipe.unlisted and found[0].before is None
    if len(nameless) == len(found) or (wanted is None and is_settled):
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
    return [with_numbers(labels, numbers, final, notes) for labels in found]


def _are_own_numbers(found: list[Labels], own: list[str]) -> bool:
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


def _merged(found: list[Labels], own: list[str], notes: Notes) -> list[str]:
    """The first SOURCE keeps its labels, so that extending a dataset does not shift them."""
    scanned = all(labels.recipe.unlisted for labels in found)
    first = () if scanned else found[0].names or ()
    final = class_lists.extended(first if found[0].before is None else class_lists.distinct(first), own)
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
