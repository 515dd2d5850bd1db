"""Looking at the masks of one field before the work starts: a few of them, their headers, or all."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.masks.mapping import MaskMapping, agree, distinct, palette_of
from converter.dataset.part import ViewPart
from converter.errors import ConverterError, SampleError
from converter.process.images.annotations import MaskError, mask_codes, open_mask
from converter.process.images.picture import Picture
from converter.readers.base import Source
from converter.readers.wrappers import Picked, Replayed
from converter.schema.batches import Batch, as_list, is_value
from converter.storage.cores import usable_cpus

MOST_CLASSES = 4096
_LOOKED_AT = 32
_LEAST_SIDE = 16
"""Of a mask in which every class can be expected to cover an area."""
_AT_ONCE = 16
_REMEMBERED = 16
_surveys: dict[Any, MaskValues] = {}
"""Of the latest splits, since each split's conversion asks for all of them."""


class OpenedMask(NamedTuple):
    key: str
    picture: Picture


@dataclass
class MaskValues:
    """What some masks hold. Each code comes with the key of a sample that has it."""

    greys: dict[int, str] = field(default_factory=dict)
    """In masks of one channel, which may be ids."""
    colours: dict[int, str] = field(default_factory=dict)
    """In masks of several channels."""
    indexed: dict[tuple[int, int], str] = field(default_factory=dict)
    """Each index of a palette with its colour."""
    solid: set[int] = field(default_factory=set)
    """The codes that somewhere cover an area, and not just a line."""

    def add(self, other: MaskValues) -> None:
        self.greys, self.colours = other.greys | self.greys, other.colours | self.colours
        self.indexed = other.indexed | self.indexed
        self.solid |= other.solid

    def codes(self, by_index: bool = False) -> dict[int, str]:
        indexed = {index if by_index else code: key for (index, code), key in self.indexed.items()}
        return indexed | self.colours | self.greys


class FieldMasks:
    """The masks of one field in all SOURCEs."""

    def __init__(self, recipes: Mapping[ViewPart, FieldRecipe]) -> None:
        self._pairs = list(recipes.items())
        self.name = self._pairs[0][1].field.name
        self.few = [mask for part, recipe in self._pairs for mask in _few(part.peekable(), recipe)]
        """From all over the splits that are being read."""

    def look_at_other_splits(self) -> None:
        """Afterwards `few` is the same for every split."""
        if not any(part.split for part, _ in self._pairs):
            return
        self.few = []
        for part, recipe in self._pairs:
            # A fault of another split must not stop this one.
            for source in part.splits(recipe, ConverterError):
                self.few += _few(source, recipe)

    def shared_palette(self) -> dict[int, int] | None:
        """From the headers alone. None if two of them disagree."""
        shared: dict[int, int] = {}
        # The user's own objects may take long over each sample. Their masks are checked as they come.
        sources = (
            (source, recipe)
            for part, recipe in self._pairs
            for source in part.splits(recipe, ConverterError)
            if source.length is not None and source.format != "python"
        )
        every = (mask for source, recipe in sources for mask in _masks(source.stream(recipe.columns), recipe))
        for mask in itertools.chain(self.few, every):
            with suppress(SampleError):
                own = palette_of(mask.picture) or {}
                if not agree(own, shared):
                    return None
                shared |= own
        return shared

    def survey_sample(self, levels: Sequence[int]) -> MaskValues:
        return self._survey(self.few, levels)

    def survey_splits(self, levels: Sequence[int]) -> list[MaskValues]:
        """Decodes every mask."""
        found = []
        for part, recipe in self._pairs:
            part.make_rereadable()
            for source in part.splits(recipe):
                name = (source.fingerprint, part.name, source.length, recipe.columns, *levels)
                is_known = source.fingerprint is not None and not recipe.steps
                survey = _surveys.pop(name, None) if is_known else None
                found.append(survey or self._survey(_masks(source.stream(recipe.columns), recipe), levels))
                _surveys.update({name: found[-1]} if is_known else {})
                for oldest in list(_surveys)[:-_REMEMBERED]:
                    _surveys.pop(oldest, None)
        return found

    def _survey(self, masks: Iterable[OpenedMask], levels: Sequence[int]) -> MaskValues:
        whole, rest = MaskValues(), iter(masks)
        with ThreadPoolExecutor(usable_cpus()) as pool:
            while some := list(itertools.islice(rest, _AT_ONCE * usable_cpus())):
                for survey in pool.map(partial(self._survey_one, levels), some):
                    whole.add(survey)
                if len(whole.codes()) > MOST_CLASSES:
                    break
        return whole

    def _survey_one(self, levels: Sequence[int], mask: OpenedMask) -> MaskValues:
        key, picture = mask
        try:
            values = MaskMapping(levels=levels).codes(picture) if picture.lossy else mask_codes(picture)
            palette = palette_of(picture)
        except SampleError:
            return MaskValues()  # The conversion reports it.
        except MaskError as error:
            raise error.at(key, self.name) from None
        present, solid = present_and_solid(values)
        if palette is not None:
            indexed = {(index, palette.get(index, 0)): key for index in present}
            return MaskValues(indexed=indexed, solid={palette.get(index, 0) for index in solid})
        found = dict.fromkeys(present, key)
        is_grey = picture.is_grey and not picture.lossy
        return MaskValues(found, solid=set(solid)) if is_grey else MaskValues(colours=found, solid=set(solid))


def present_and_solid(values: NDArray[Any]) -> tuple[list[int], list[int]]:
    present = distinct(values)[: MOST_CLASSES + 1]
    if min(values.shape) < _LEAST_SIDE or len(present) < 2:
        return present, present
    corners = values[:-1, :-1]
    is_solid = (corners == values[1:, :-1]) & (corners == values[:-1, 1:]) & (corners == values[1:, 1:])
    return present, distinct(corners[is_solid])[: MOST_CLASSES + 1]


def _masks(batches: Iterable[Batch], recipe: FieldRecipe) -> Iterator[OpenedMask]:
    for batch in batches:
        for key, cell in zip(batch.keys, as_list(recipe(batch)), strict=True):
            try:
                picture = open_mask(cell) if is_value(cell) else None
            except SampleError:
                continue
            if picture:
                yield OpenedMask(key, picture)


def _few(source: Source, recipe: FieldRecipe) -> list[OpenedMask]:
    if source.length is None:
        first = source.first if isinstance(source, Replayed) else source.stream(recipe.columns)
        return list(itertools.islice(_masks(first, recipe), _LOOKED_AT))
    if not source.length:
        return []
    reach = source.length if source.cheap_to_shuffle else min(source.length, _LOOKED_AT)
    indices = np.linspace(0, reach - 1, min(reach, _LOOKED_AT)).astype(np.int64)
    found = list(_masks(Picked(source, indices).stream(recipe.columns), recipe))
    if not found and len(indices) < source.length:
        return list(itertools.islice(_masks(source.stream(recipe.columns), recipe), _LOOKED_AT))
    return found
