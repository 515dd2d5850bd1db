"""A seeded sample of a dataset, drawn and put into words."""

from __future__ import annotations

import colorsys
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from converter.errors import SampleError
from converter.prepare.images import Geometry, decode_mask, fit_mask, image_size, load_fitted
from converter.prepare.values import coerce
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.records import Batch
from converter.reports.labels import class_names
from converter.reports.preview.lettering import Lettering
from converter.schema import Field, Schema
from converter.views.sources import Head
from converter.wording import counted

SIDE = 200
"""The longer side of a thumbnail."""
_MOST_IMAGES, _MOST_CHARACTERS, _MOST_BOXES, _RUNS = 4, 400, 500, 8


@dataclass
class Card:
    key: str
    images: list[Image.Image] = field(default_factory=list)
    """With their masks and boxes drawn on."""
    size: tuple[int, int] | None = None
    """The main image's height and width."""
    classes: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def draw_cards(source: Source, count: int, seed: int) -> Iterator[Card]:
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


def _card(schema: Schema, sample: Batch) -> Card:
    card, values = Card(sample.keys[0]), {}
    for each in schema:
        result = coerce(each, sample.columns[each.name])
        if result.errors:
            card.faults.append(result.errors[0].at(field=each.name).reason)
        else:
            values[each.name] = result.column[0]
    present = [each for each in schema if each.name in values]
    for image in [each for each in present if each.type == "image"][:_MOST_IMAGES]:
        main = image == schema.image
        layers = [
            f
            for f in present
            if (f.type == "mask" or f.boxes) and (f.follows == image.name or (main and not f.follows))
        ]
        try:
            size = image_size(values[image.name])
            card.size = card.size or size
            card.images.append(
                _thumbnail(values[image.name], size, [(f, values[f.name]) for f in layers], card)
            )
        except SampleError as error:
            card.faults.append(error.at(field=image.name).reason)
    for each in present:
        if each == schema.label and (names := class_names(each, values[each.name])):
            card.classes = names
        elif each.type == "text":
            card.texts.append(_cut(values[each.name]))
        elif each.type not in ("image", "mask"):
            card.others[each.name] = _cut(_in_words(each, values[each.name]))
    return card


def _in_words(each: Field, value: Any) -> str:
    if each.type == "class":
        return class_names(each, value)[0]
    if each.type == "bytes":
        return counted(len(value), "byte")
    if each.boxes:
        return counted(len(value), "box", "boxes")
    if each.type in ("array", "ragged"):
        return np.array2string(value, max_line_width=10_000, precision=3, threshold=24, separator=", ")
    return f"{value:.6g}" if each.type == "float" else str(value)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"


def _thumbnail(cell: Any, size: tuple[int, int], layers: list[tuple[Field, Any]], card: Card) -> Image.Image:
    height, width = (max(1, round(side * SIDE / max(size))) for side in size)
    pixels, geometry = load_fitted(cell, (height, width), "stretch")
    for each, value in layers:
        try:
            if each.type == "mask":
                _tint(pixels, fit_mask(decode_mask(value), geometry))
        except SampleError as error:
            card.faults.append(error.at(field=each.name).reason)
    image = Image.fromarray(pixels)
    for each, value in layers:
        if each.boxes:
            _outline(image, each, value, geometry)
    return image


def _tint(pixels: NDArray[np.uint8], mask: NDArray[Any]) -> None:
    ids, places = np.unique(mask, return_inverse=True)
    colours = np.array([colour_of(number) for number in ids.tolist()], np.uint8)[places.reshape(mask.shape)]
    np.copyto(pixels, pixels // 2 + colours // 2, where=(mask != 0)[..., None])


def _outline(image: Image.Image, each: Field, boxes: NDArray[Any], geometry: Geometry) -> None:
    has_class = each.boxes == "mxnet"
    scale = np.array(image.size * 2) / (1 if has_class else geometry.source[::-1] * 2)
    pen, lettering = ImageDraw.Draw(image), Lettering(10)
    for box in np.atleast_2d(boxes)[:_MOST_BOXES].astype(np.float64):
        if len(box) < 4 + has_class or not np.isfinite(box).all():
            continue
        corners = box[1:5] if has_class else box[:4]
        if each.boxes == "xywh":
            corners[2:] += corners[:2]
        x0, y0, x1, y1 = np.clip(corners * scale, -2, SIDE + 2).round().tolist()
        colour = colour_of(int(box[0]) + 1 if has_class else 1)
        pen.rectangle((min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), outline=colour, width=2)
        if has_class:
            pen.text(
                (min(x0, x1) + 4, min(y0, y1) + 2),
                lettering.drawable(class_names(each, box[None])[0]),
                colour,
                lettering.font,
                stroke_width=1,
                stroke_fill="black",
            )


def colour_of(number: int) -> tuple[int, int, int]:
    """Bright, and far from the colours of the numbers next to it."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
