"""Giving the cells of one SOURCE the numbers of the class list that all share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from converter.dataset.fields import cells
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.labels import masks_stay
from converter.errors import UsageError, quote_names
from converter.schema.class_lists import renumber
from converter.schema.fields import Field


class Labels(NamedTuple):
    """A field with classes in one SOURCE, and its class names there."""

    part: ViewPart
    recipe: FieldRecipe
    names: Sequence[str] | None
    """Its own classes."""
    background: str | None = None
    """The name of the id 0, in a mask whose other ids are the places in `names` plus 1."""
    before: Sequence[str] | None = None
    """The names as the SOURCE has them, if any was changed."""

    def renamed(self, renaming: Callable[[str], str]) -> Labels:
        names, background = (
            list(map(renaming, self.names or ())),
            self.background and renaming(self.background),
        )
        if (names, background) == (list(self.names or ()), self.background):
            return self
        return self._replace(names=names, background=background, before=self.names)


def are_box_labels(field: Field) -> bool:
    is_label = field.name == "labels" or field.classes is not None
    return is_label and field.type == "ragged" and field.follows is not None and not field.boxes


def has_several(recipe: FieldRecipe) -> bool:
    return recipe.unlisted in ("lists", "joined") or recipe.field.type == "array"


def with_numbers(
    labels: Labels, numbers: dict[str, int], final: Sequence[str] | None, notes: Notes
) -> FieldRecipe:
    recipe, had = labels.recipe, labels.recipe.field
    classes = None if final is None else tuple(final)
    if labels.names is None or (not recipe.unlisted and had.classes == classes and labels.before is None):
        return recipe
    places = [numbers[name] for name in labels.names]
    if had.type == "mask":
        return _of_mask(labels, places, classes)
    # Cells that hold names have those of the SOURCE.
    numbers = numbers if labels.before is None else dict(zip(labels.before, places, strict=True))
    if not has_several(recipe):
        if had.boxes == "mxnet":
            recipe = recipe.then_each(cells.with_box_classes, places)
        elif had.type != "class":
            recipe = recipe.then_each(partial(renumber, table=places))
            if are_box_labels(had) and places != list(range(len(places))):
                notes.warnings += masks_stay(labels.part.shaped, "the classes get other numbers")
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


def _of_mask(labels: Labels, places: list[int], classes: tuple[str, ...] | None) -> FieldRecipe:
    from converter.dataset.masks.mapping import renumbered_mask, renumbering

    if labels.background is not None:
        # The objects of a class that is left out become background.
        places, classes = [0, *(place + 1 for place in places)], classes and (labels.background, *classes)
    recipe = labels.recipe
    # A class that the list lacks has no id, and stops the run where it is met.
    table = {id: new for id, new in renumbering(places, len(classes or ())).items() if new >= 0}
    if table != renumbering(range(len(places)), len(places)):
        recipe = recipe.then_as_mask(partial(renumbered_mask, table))
    return recipe.with_field(classes=classes)
