"""What each field belongs to, after `--field` has renamed, reordered and left out fields."""

from __future__ import annotations

from converter.dataset.fields.recipe import FieldRecipe
from converter.errors import UsageError
from converter.schema.fields import Schema


def still_following(schema: Schema, recipes: list[FieldRecipe]) -> list[FieldRecipe]:
    """Masks and boxes keep to their image, per-box values to their boxes, and tokens to their text."""
    leaders = [
        recipe
        for recipe in recipes
        if recipe.columns and (recipe.field.type in ("image", "text") or recipe.field.boxes)
    ]
    renamed = {recipe.columns[0]: recipe.field.name for recipe in reversed(leaders)}
    first = next((recipe.field.name for recipe in leaders if recipe.field.type == "image"), None)
    result = []
    for recipe in recipes:
        field = recipe.field
        before = _leader_before(schema, recipe, renamed)
        follows = renamed.get(before or "")
        if field.kind.lies_on_image and before and first and follows is None:
            raise UsageError(
                f"Field {field.name!r} belongs to the image {before!r}, which is left out. "
                "Add it with --field."
            )
        result.append(
            recipe.with_field(follows=None if field.follows is None and follows == first else follows)
        )
    return result


def _leader_before(schema: Schema, recipe: FieldRecipe, renamed: dict[str, str]) -> str | None:
    """Keypoints whose boxes are left out belong to the image of those."""
    field = recipe.field
    if field.follows in renamed or not field.kind.lies_on_image or not recipe.columns:
        return field.follows
    image = schema.image_of(schema[recipe.columns[0]])
    return image.name if image else field.follows
