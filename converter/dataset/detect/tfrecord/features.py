"""What the features of ImageNet's scripts, the Object Detection API and TensorFlow Datasets mean."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect.box_columns import BOXES, per_box_field
from converter.dataset.detect.tfrecord.classes import (
    BOX_LABELS,
    LABEL,
    Classes,
    LabelMap,
    classes_of,
    from_label_map,
)
from converter.errors import DataError, SampleError, field_option, quote_names
from converter.options import Options
from converter.readers.base import Untyped
from converter.readers.python.snapshots import as_json
from converter.readers.tfrecord import Feature, RecordColumn, RecordIndex, RecordSource
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.formats.signatures import image_suffix
from converter.storage.formats.tfrecord import Example

_IMAGES = ("image/encoded", "image", "image_raw", "img_raw", "image_bytes", "img")
_KEYS = ("image/filename", "image/file_name", "file_name", "filename")
_SIDES = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
_TFDS_BOXES = "objects/bbox"
"""Four numbers for each box, of which the first is its top."""
_OF_OBJECTS = ("image/object/bbox/", "image/object/", "objects/")
_OF_THE_FILE = ("height", "width", "channels", "depth", "colorspace", "format", "key/sha256")
"""These would be wrong once the image is resized or encoded anew."""
_EXAMPLES = 32
_FARTHEST = 2
"""Coordinates are shares of the image. Real files pass 1 a little."""


def key_feature(found: RecordIndex) -> str | None:
    return next((name for name in _KEYS if _is(found, name, "text")), None)


def _is(found: RecordIndex, name: str, kind: str) -> bool:
    """Whether the feature is one value of this kind."""
    return name in found.features and (found.features[name].kind, found.features[name].most) == (kind, 1)


class FeatureColumns:
    """A feature that a field is made from, or that describes the file, is a column only on request."""

    def __init__(
        self, source: RecordSource, found: RecordIndex, label_map: LabelMap, options: Options
    ) -> None:
        self._found, self._features = found, found.features
        self._used = {key_feature(found)}
        self.by_name: dict[str, RecordColumn] = {}
        self.decisions: list[Decision] = []
        rows = np.arange(min(source.length, _EXAMPLES))
        records = source.examples(rows[: source.count_within(rows, 64 << 20)])
        self._examples = [each for each in records if isinstance(each, dict)]
        self._image = _image_feature(found, self._examples, options)
        if self._image:
            self.by_name["image"] = RecordColumn(Field("image", "image"), partial(_image, self._image))
            self._used |= {self._image, *_OF_THE_FILE, *(f"image/{name}" for name in _OF_THE_FILE)}
        of_boxes = classes_of(found, BOX_LABELS, label_map) or classes_of(found, ("objects/label",), {})
        self._add_label({} if of_boxes else label_map)
        if label_map and not of_boxes and "label" not in self.by_name:
            # A split without objects has the fields of the others.
            of_boxes = from_label_map(BOX_LABELS[0], label_map, set())
        box_count = self._add_boxes(of_boxes)
        for name, feature in sorted(found.features.items()):
            is_asked_for = any(name == each.rpartition("=")[2].partition(":")[0] for each in options.fields)
            if name not in self._used or (is_asked_for and name not in self.by_name):
                own = name if is_asked_for else self._short_name(name)
                is_per_box = name.startswith(_OF_OBJECTS) and feature.total == box_count
                self.by_name[own] = _plain_column(own, name, feature, is_per_box, source.length)

    def _add_label(self, label_map: LabelMap) -> None:
        found = self._found
        classes = classes_of(found, LABEL, label_map) or classes_of(found, ("label",), {})
        if classes and self._features[classes.feature].most == 1:
            self.by_name["label"] = RecordColumn(
                Field("label", "class", classes=classes.names), classes.label
            )
            self._note(classes)
            if classes.names:
                # ImageNet repeats the label for each box.
                self._used |= {*LABEL, "image/object/bbox/label"}

    def _add_boxes(self, classes: Classes | None) -> int | None:
        """Returns how many there are."""
        sides = (_TFDS_BOXES,) if _TFDS_BOXES in self._features else _SIDES
        present = [self._features[side] for side in sides if side in self._features]
        is_empty_split = classes is not None and classes.feature not in self._features
        if any(each.kind in ("text", "bytes") for each in present) or not (present or is_empty_split):
            return None
        boxes = partial(_boxes, sides, self._image, _are_shares(sides, self._examples))
        self.by_name["boxes"] = RecordColumn(BOXES, boxes)
        self._used |= set(sides)
        if classes:
            labels = replace(per_box_field("labels", "int64"), classes=classes.names)
            self.by_name["labels"] = RecordColumn(labels, classes.labels)
            self._used |= set(BOX_LABELS)
            self._note(classes)
        return sum(each.total for each in present) // 4

    def _note(self, classes: Classes) -> None:
        self._used.add(classes.feature)
        if any(isinstance(key, int) and key != label for key, label in (classes.label_of or {}).items()):
            what = f"The ids in {quote_names([classes.feature])} are numbered anew from 0"
            option = field_option(f"id={classes.feature}")
            self.decisions.append(Decision(what, "a label is its class's place in the list", option))

    def _short_name(self, name: str) -> str:
        prefix = next(filter(name.startswith, (*_OF_OBJECTS, "image/")), "")
        short = name.removeprefix(prefix).replace("/", "_")
        short = name if not short or short in self.by_name or short in self._features else short
        return f"{short}_" if short in self.by_name else short


def _image_feature(found: RecordIndex, examples: list[Example], options: Options) -> str | None:
    name = next((name for name in _IMAGES if _is(found, name, "bytes") or _is(found, name, "text")), None)
    cells = [_image(name, each) for each in examples if name in each] if name else []
    if any(isinstance(cell, np.ndarray) or image_suffix(cell) for cell in cells):
        return name
    if name == _IMAGES[0] and not any(map(len, cells)) and not options.fields:
        raise DataError(
            f"The records hold no pixels: their {name} is empty. Export the dataset again with its images, "
            "or take the annotations alone with --field boxes --field labels."
        )
    return None


def _plain_column(own: str, name: str, feature: Feature, is_per_box: bool, records: int) -> RecordColumn:
    is_list = is_per_box or feature.most > 1 or name.startswith(_OF_OBJECTS)
    if feature.kind in ("text", "bytes"):
        cell = partial(_strings, name, feature.kind == "text", is_list)
        if is_list:
            return RecordColumn(Field(own, "json", follows=BOXES.name if is_per_box else None), cell)
        # The values tell whether bytes are images or masks.
        field = Field(own, "text" if feature.kind == "text" else "bytes")
        return RecordColumn(field if feature.kind == "text" else Untyped(declared=field), cell)
    if not is_list:
        field = Field(own, "int") if feature.kind == "int64" else Field(own, "float", "float32")
    elif is_per_box:
        field = per_box_field(own, feature.kind)
    elif feature.total == records * feature.most and not name.startswith(_OF_OBJECTS):
        field = Field(own, "array", feature.kind, (feature.most,))
    else:
        field = Field(own, "ragged", feature.kind, (-1,))
    return RecordColumn(field, partial(_numbers, name, feature.kind) if is_list else partial(_one, name))


def _one(name: str, example: Example) -> Any:
    value = example.get(name, (None,))[0]
    return value.item() if isinstance(value, np.generic) else value


def _numbers(name: str, dtype: str, example: Example) -> NDArray[Any]:
    return np.array(example.get(name, ()), dtype)


def _strings(name: str, is_text: bool, is_list: bool, example: Example) -> Any:
    values = [each.decode() if is_text else each for each in example.get(name, ())]
    if is_list:
        return values if is_text else as_json(values)
    return values[0] if values else None


def _stated_size(example: Example) -> tuple[int, int] | None:
    height, width = (_one(f"image/{side}", example) or _one(side, example) for side in ("height", "width"))
    are_sides = all(isinstance(side, int) and side > 0 for side in (height, width))
    return (height, width) if are_sides else None


def _image(name: str, example: Example) -> Any:
    """A file, or 8-bit pixels whose height and width lie beside them."""
    data, size = _one(name, example), _stated_size(example)
    if data and size and not image_suffix(data) and len(data) / size[0] / size[1] in (1, 3):
        return np.frombuffer(data, np.uint8).reshape(*size, -1)
    return data


def _corners(sides: tuple[str, ...], example: Example) -> NDArray[np.float64]:
    columns = [_numbers(side, "float64", example) for side in sides]
    if len(set(map(len, columns))) > 1 or sum(map(len, columns)) % 4:
        raise SampleError("its boxes do not have four numbers each", "Write the record again.")
    return np.stack(columns, axis=1) if len(sides) == 4 else columns[0].reshape(-1, 4)[:, [1, 0, 3, 2]]


def _are_shares(sides: tuple[str, ...], examples: list[Example]) -> bool:
    """The format asks for shares of the image's size, and some scripts write pixels."""
    beyond = [_numbers(sides[-1], "float32", each) > _FARTHEST for each in examples]
    return 2 * sum(int(each.sum()) for each in beyond) <= sum(map(len, beyond))


def _boxes(sides: tuple[str, ...], image: str | None, are_shares: bool, example: Example) -> NDArray[Any]:
    """In the pixels of the upright image."""
    from converter.process.images.cells import open_picture

    points, stated = _corners(sides, example).reshape(-1, 2, 2), _stated_size(example)
    if not len(points):
        return np.zeros((0, 4), np.float32)
    picture = open_picture(_image(image, example)) if image else None
    if not (size := picture.size if picture else stated):
        raise SampleError("it has boxes, and neither an image nor its size", "Write the record again.")
    # TensorFlow ignores EXIF, so boxes lie on the stored pixels unless the stated size is the upright one.
    is_stored = picture is not None and (stated != picture.size or picture.size == picture.stored_size)
    if not are_shares:
        points = points / (picture.stored_size if picture and is_stored else size)[::-1]
    elif not (np.abs(points) <= _FARTHEST).all():
        raise SampleError(
            "its boxes are not shares of the image's size, as the others are", "Write it again."
        )
    turn = picture.orientation if picture and is_stored else 1
    x, y = np.moveaxis(points[..., ::-1] if turn > 4 else points, -1, 0)
    upright = np.stack([1 - x if turn in (2, 3, 6, 7) else x, 1 - y if turn in (3, 4, 7, 8) else y], axis=-1)
    return np.asarray(np.sort(upright, axis=1) * size[::-1], np.float32).reshape(-1, 4)
