"""A seeded sample of a dataset, drawn and put into words."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from converter.dataset.sources import Head
from converter.errors import SampleError, counted
from converter.process.images import image_size
from converter.process.values import coerce
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.reports.labels import class_names, counted_label
from converter.reports.preview.drawing import labelled_points, thumbnail
from converter.schema.batches import Batch
from converter.schema.fields import Field, Schema

_MOST_IMAGES, _MOST_CHARACTERS, _RUNS = 4, 400, 8


@dataclass
class SampleCard:
    key: str
    images: list[Image.Image] = field(default_factory=list)
    """With their masks, boxes and keypoints drawn on."""
    size: tuple[int, int] | None = None
    """The main image's height and width."""
    classes: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def draw_cards(source: Source, count: int, seed: int) -> Iterator[SampleCard]:
    schema = source.schema
    if source.length is None:
        batches = Head(source, count).stream(schema.names)
    else:
        batches = Picked(source, np.array(_chosen(source, count, seed), np.int64)).stream(schema.names)
    for batch in batches:
        for row in range(len(batch)):
            yield _card(schema, batch.take([row]))


def _chosen(source: Source, count: int, seed: int) -> list[int]:
    length, chance = source.length or 0, random.Random(seed)
    if length <= count:
        return list(range(length))
    if source.cheap_to_shuffle or length < _RUNS * count:
        return sorted(chance.sample(range(length), count))
    # Each sample of a Parquet file costs its neighbours too, so a few runs are read.
    run = -(-count // _RUNS)
    starts = sorted(chance.sample(range(0, length - run + 1, run), _RUNS))
    return [start + step for start in starts for step in range(run)][:count]


def _card(schema: Schema, sample: Batch) -> SampleCard:
    card, values = SampleCard(sample.keys[0]), {}
    for each in schema:
        result = coerce(each, sample.columns[each.name])
        if result.errors:
            card.faults.append(result.errors[0].at(field=each.name).reason)
        else:
            values[each.name] = result.column[0]
    present = [each for each in schema if each.name in values]
    for image in [each for each in present if each.type == "image"][:_MOST_IMAGES]:
        try:
            size = image_size(values[image.name])
            card.size = card.size or size
            card.images.append(thumbnail(schema, image, size, values, card.faults))
        except SampleError as error:
            card.faults.append(error.at(field=image.name).reason)
    for each in present:
        if each == counted_label(schema) and (names := class_names(each, values[each.name])):
            card.classes = names
        elif each.type == "text":
            card.texts.append(_cut(values[each.name]))
        elif not each.kind.is_picture:
            card.others[each.name] = _cut(_in_words(each, values[each.name]))
    return card


def _in_words(each: Field, value: Any) -> str:
    if each.type == "class":
        return class_names(each, value)[0]
    if each.type == "bytes":
        return counted(len(value), "byte")
    if each.boxes:
        return counted(len(value), "box", "boxes")
    if each.points:
        return counted(len(labelled_points(value)), "keypoint")
    if each.kind.is_array:
        return np.array2string(value, max_line_width=10_000, precision=3, threshold=24, separator=", ")
    return f"{value:.6g}" if each.type == "float" else str(value)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
