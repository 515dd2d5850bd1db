"""How one field is made from a source's columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from converter.schema.batches import Batch, Column, MappedMask, as_list, for_each_value, is_value
from converter.schema.fields import Field


@dataclass(frozen=True)
class FieldRecipe:
    """The columns that a field is made from, and the steps that turn their cells into its values.

    Its functions are module-level ones, or partials of them, so that a view pickles.
    """

    field: Field
    columns: tuple[str, ...]
    start: Callable[[Batch], Column] | None = None
    """By default, the one column."""
    steps: tuple[Callable[[Column], Column], ...] = ()
    unlisted: Literal["numbers", "names", "lists", "joined"] | None = None
    """What the cells of a class field hold while its list of classes is yet to be settled."""

    @classmethod
    def copy_of(cls, field: Field) -> FieldRecipe:
        return cls(field, (field.name,))

    def __call__(self, batch: Batch) -> Column:
        column = self.start(batch) if self.start else batch.columns[self.columns[0]]
        for step in self.steps:
            column = step(column)
        return column

    def giving(self, field: Field) -> FieldRecipe:
        """The same cells, taken as `field`."""
        return replace(self, field=field, unlisted=None)

    def with_field(self, **changes: Any) -> FieldRecipe:
        """The same cells, with some attributes of the field changed."""
        return replace(self, field=replace(self.field, **changes))

    def then(self, step: Callable[..., Column], *arguments: Any) -> FieldRecipe:
        """Followed by `step(*arguments, column)`."""
        return replace(self, steps=(*self.steps, partial(step, *arguments)))

    def then_each(self, convert: Callable[..., Any], *arguments: Any) -> FieldRecipe:
        """Followed by `convert(*arguments, cell)` for each cell that holds a value."""
        return self.then(for_each_value, partial(convert, *arguments))

    def then_as_mask(self, to_ids: Callable[[Any], Any]) -> FieldRecipe:
        """With `to_ids(picture)` for each mask, which runs only when the mask is decoded."""
        return FieldRecipe(self.field, self.columns, partial(_as_masks, self, to_ids))


def _as_masks(recipe: FieldRecipe, to_ids: Callable[[Any], Any], batch: Batch) -> Column:
    cells, name = zip(batch.keys, as_list(recipe(batch)), strict=True), recipe.field.name
    return [MappedMask(cell, to_ids, key, name) if is_value(cell) else cell for key, cell in cells]
