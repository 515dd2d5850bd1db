"""Checking that several SOURCEs have the same fields, before any work starts."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.part import ViewPart
from converter.errors import UsageError, field_option, printable, quote_names
from converter.schema.fields import Field, Schema

_MOST_SPELLED_OUT = 12


def in_one_order(parts: Sequence[ViewPart], recipes: list[list[FieldRecipe]]) -> list[list[FieldRecipe]]:
    """Each SOURCE's recipes in the order of the first's."""
    names = [Schema(recipe.field for recipe in each).names for each in recipes]
    every = list(dict.fromkeys(name for each in names for name in each))
    gaps = {
        part.name: [name for name in every if name not in own] for part, own in zip(parts, names, strict=True)
    }
    if lacking := {source: gap for source, gap in gaps.items() if gap}:
        example = printable(next(iter(lacking.values()))[0])
        common = [name for name in every if all(name in own for own in names)]
        flags = " ".join(f"--field {printable(shlex.quote(name))}" for name in common)
        choice = flags if 0 < len(common) <= _MOST_SPELLED_OUT else "--field"
        raise UsageError(
            "The SOURCEs have different fields: "
            + "; ".join(f"{source} lacks {quote_names(gap)}" for source, gap in list(lacking.items())[:5])
            + f". Choose the common ones with {choice}, or fill the gap with --constant {example}=VALUE."
        )
    places = {name: place for place, name in enumerate(every)}
    return [sorted(each, key=lambda recipe: places[recipe.field.name]) for each in recipes]


def common_schema(parts: Sequence[ViewPart], recipes: list[list[FieldRecipe]]) -> Schema:
    fields = [recipe.field for recipe in recipes[0]]
    for part, own in zip(parts[1:], recipes[1:], strict=True):
        for place, recipe in enumerate(own):
            common = _common(fields[place], recipe.field)
            if common is None:
                raise _mismatch(parts[0].name, fields[place], part.name, recipe.field)
            fields[place] = common
    return Schema(fields)


def _common(one: Field, other: Field) -> Field | None:
    """A field that holds the values of both unchanged."""
    if one.type == other.type == "float" and one.dtype != other.dtype:
        return replace(one, dtype=None)
    if (
        one.type == other.type == "ragged"
        and one.shape
        and other.shape
        and len(one.shape) == len(other.shape)
    ):
        shape = tuple(a if a == b else -1 for a, b in zip(one.shape, other.shape, strict=True))
        one, other = replace(one, shape=shape), replace(other, shape=shape)
    if None in (one.follows, other.follows):
        one, other = (replace(each, follows=one.follows or other.follows) for each in (one, other))
    return one if one == other else None


def _mismatch(first: str, one: Field, second: str, other: Field) -> UsageError:
    kinds = {one.type, other.type}
    better: str
    if kinds <= {"array", "ragged"}:
        better = one.boxes or ("ragged" if one.shape != other.shape or len(kinds) > 1 else "float64")
    else:
        better = next((kind for kind in ("class", "float", "int", "ragged") if kind in kinds), "json")
    remedy = f"Give both one type, as in {field_option(one.name, better)}."
    if kinds in ({"class", "int"}, {"class", "float"}):
        numbers = field_option(one.name, "int" if "int" in kinds else "float")
        remedy = f"Name the numbers in order with --classes FILE, or keep both as numbers with {numbers}."
    if one.pad_id is not None or other.pad_id is not None:
        remedy = "They come from different tokenizers: leave them out with --field, and give --tokenizer."
    ours, theirs = str(one), str(other)
    if ours == theirs:
        ours, theirs = (str(replace(each, classes=None).to_json()) for each in (one, other))
    return UsageError(
        printable(f"The SOURCEs disagree: {first} has {ours}, and {second} has {theirs}. {remedy}")
    )
