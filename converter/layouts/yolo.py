"""YOLO, as Ultralytics, Roboflow and Darknet write it: a text file of objects for each image."""

import math
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from converter.errors import DataError
from converter.interpret.requests import Requests
from converter.interpret.splits import is_split
from converter.layouts import annotation_files
from converter.layouts.annotation_files import Kind, first_images, image_folders
from converter.layouts.base import Folder
from converter.layouts.image_table import Files, ImageTable
from converter.layouts.images import list_images
from converter.layouts.objects import Objects, add_objects, objects_in, parsed_objects, wants_masks
from converter.wording import some

_TEXT = Kind(".txt", ("labels", "label", "annotations"))
_NAME_LIST = re.compile(r"(_?classes|labels)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
_OBJECT_LINE = re.compile(rb"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4,}\s*")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"
_FARTHEST = 2
"""Coordinates are shares of the image. Real files pass 1 a little."""


class _Settings(NamedTuple):
    """What a `data.yaml` states. Its `download` holds code, which is never looked at."""

    path: str
    content: dict[str, Any]


def recognise(folder: Folder) -> str | None:
    if folder.options.from_ == "yolo":
        return "--from says so"
    texts = [folder.peek(path) for path in annotation_files.examples(folder, _TEXT, 16)]
    plain = (text.lstrip(_BYTE_ORDER_MARKS).replace(b"\0", b"") for text in texts)
    lines = [line for text in plain for line in text.splitlines() if line.strip()]
    are_objects = 2 * sum(bool(_OBJECT_LINE.fullmatch(line)) for line in lines) > len(lines)
    # Text beside the images may be captions, whatever else there is.
    may_be_objects = are_objects or not lines or "labels" in map(str.lower, folder.look("").folders)
    if may_be_objects and (settings := _settings(folder)):
        return f"it has {some([settings.path])}"
    return "the images' .txt files hold a class and coordinates on each line" if are_objects else None


def _settings(folder: Folder) -> _Settings | None:
    names = [name for name in folder.look("").others if name.lower().endswith((".yaml", ".yml"))]
    for name in sorted(names, key=lambda name: not name.lower().startswith("data")):
        import yaml

        try:
            # Every value stays text, so that classes called `no` and `007` keep their names.
            content = yaml.load(folder.decode(folder.peek(name), name), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            if name.lower().startswith("data"):
                cause = " ".join(str(error).split())[:200]
                raise DataError(f"{folder.tree.name(name)} is not valid YAML ({cause}). Mend it.") from None
            continue
        if isinstance(content, dict) and {"names", "nc"} & content.keys() and _has_labels(folder, content):
            return _Settings(name, content)
    return None


def _has_labels(folder: Folder, content: dict[str, Any]) -> bool:
    """A dataset for classification may have a `data.yaml` too."""
    stated = [path for paths in _stated_splits(folder, content).values() for path in paths]
    if any(not path.endswith("/") for path in stated):
        return True
    tops = stated or image_folders(folder).values()
    return any(annotation_files.annotations_of(folder, first_images(folder, top)[0], _TEXT) for top in tops)


def _stated_splits(folder: Folder, content: dict[str, Any]) -> dict[str, list[str]]:
    """The folders, which end in `/`, or the list files of each split that is there."""
    found = {}
    for split in filter(is_split, content):
        paths = content[split] if isinstance(content[split], list) else [content[split]]
        located = [
            _locate(folder, str(content.get("path") or ""), path)
            for path in paths
            if isinstance(path, str) and path
        ]
        if any(located):
            found[split] = list(filter(None, located))
    return found


def _locate(folder: Folder, base: str, path: str) -> str | None:
    """`path` is often another machine's, and Roboflow writes `../train/images` for `train/images`."""
    parts = [
        part
        for part in posixpath.join(base, path).replace("\\", "/").split("/")
        if part not in ("", ".", "..")
    ]
    own_splits = [part for part in path.replace("\\", "/").split("/") if is_split(part)]
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        if set(own_splits[-1:]) <= set(parts[start:]):
            if folder.tree.holds(tail):
                return tail
            if first_images(folder, f"{tail}/")[1]:
                return f"{tail}/"
    return None


def _splits(folder: Folder, settings: _Settings | None) -> dict[str, list[str]]:
    if settings and (stated := _stated_splits(folder, settings.content)):
        return stated
    places = image_folders(folder)
    lists = {} if "" not in places else annotation_files.split_lists(folder, "")
    return {split: [path] for split, path in (lists or places).items()}


def splits(folder: Folder) -> list[str]:
    return list(filter(None, _splits(folder, _settings(folder))))


def read(folder: Folder) -> ImageTable:
    settings = _settings(folder)
    content = settings.content if settings else {}
    if settings:
        folder.read(settings.path)
    every = _splits(folder, settings)
    if absent := [split for split in filter(is_split, content) if content[split] and split not in every]:
        folder.warnings.append(
            f"{some(absent)} of {settings and settings.path} name images that are not there."
        )
    images = _images(folder, every[folder.split])
    keys = images.keys(np.arange(len(images)))
    classes = _class_names(folder, content, keys[0])
    shape = [int(each) for each in content.get("kpt_shape") or () if str(each).isdecimal()]
    parse = partial(_parse, len(classes) if classes else None, shape, wants_masks(folder.options))
    found = folder.remember(
        images.listing,
        "objects",
        lambda: annotation_files.parse_files(
            folder, annotation_files.annotation_paths(folder, keys, _TEXT), parse
        ),
    )
    every_object = [each for image in found for each in objects_in(image)]
    objects = Objects(classes=classes, is_relative=True, **parsed_objects(found))
    objects.has_outlines = any("outline" in each for each in every_object)
    if wants_masks(folder.options):
        objects.outlines = [each.get("outline") for each in every_object]
    if any("score" in each for each in every_object):
        objects.extras["score"] = np.array([each.get("score", np.nan) for each in every_object], np.float32)
    if len(shape) == 2:
        objects.keypoints = np.array([each["points"] for each in every_object], np.float64).reshape(
            -1, *shape
        )
        flipped = [int(each) for each in content.get("flip_idx") or () if str(each).isdecimal()]
        objects.mirrored = flipped if sorted(flipped) == list(range(shape[0])) else None
    table = ImageTable(folder, images)
    if not any(found):
        table.warnings.append(
            f"No image of this split has a label file, such as {some(keys[:1])}, so none has objects."
        )
    add_objects(table, objects, Requests(folder.options))
    return table


def _images(folder: Folder, paths: list[str]) -> Files:
    if not all(path.endswith("/") or not path for path in paths):
        names = [name for path in paths for name in _names_in(folder, path)]
        return annotation_files.images_named(folder, "", names, paths[0], (".txt", ".cache"))
    top = posixpath.commonpath(paths) + "/" if all(paths) and posixpath.commonpath(paths) else ""
    runs = (
        None
        if folder.saved
        else [run for run in folder.walk(top, (".txt", ".cache")).runs if run.folder.startswith(tuple(paths))]
    )
    return Files(folder.tree, list_images(folder, top, runs))


def _names_in(folder: Folder, path: str) -> Iterator[str]:
    if path.endswith("/"):
        yield from (path + name for name in folder.look(path).images)
        return
    for name in annotation_files.listed_names(folder, path):
        yield posixpath.join(posixpath.dirname(path), name) if name.startswith("./") else name


def _class_names(folder: Folder, content: dict[str, Any], image: str) -> list[str] | None:
    names = content.get("names")
    if isinstance(names, dict) and all(number.isdecimal() and len(number) < 7 for number in names):
        numbered = {int(number): str(name) for number, name in names.items()}
        return [numbered.get(number, str(number)) for number in range(max(numbered, default=-1) + 1)] or None
    if isinstance(names, list):
        return list(map(str, names)) or None
    beside = image[: image.rfind("/") + 1]
    labels = [
        path[: path.rfind("/") + 1]
        for path in list(annotation_files.annotations_of(folder, beside, _TEXT).values())[:1]
    ]
    for place in ("", "labels/", *labels, beside, beside.partition("/")[0] + "/"):
        if name := next(filter(_NAME_LIST.fullmatch, folder.look(place).others), None):
            return [line.strip() for line in folder.read_text(place + name).strip().splitlines()] or None
    return None


def _parse(class_count: int | None, shape: list[int], with_outlines: bool, text: str) -> dict[str, Any]:
    objects = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                objects.append(_object(line, class_count, shape, with_outlines))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return {"objects": objects}


def _object(line: str, class_count: int | None, shape: list[int], with_outlines: bool) -> dict[str, Any]:
    label, *numbers = map(
        float, line.replace(",", "." if " " in line.strip() and ", " not in line else " ").split()
    )
    if not label.is_integer() or not 0 <= label < (class_count or 1 << 24):
        raise ValueError(f"{label:g} is not one of the {class_count or 'possible'} classes")
    found: dict[str, Any] = {"label": int(label)}
    if shape:
        if len(numbers) != 4 + math.prod(shape):
            raise ValueError(f"it has {len(numbers)} numbers, and kpt_shape asks for {4 + math.prod(shape)}")
        numbers, found["points"] = numbers[:4], numbers[4:]
    elif len(numbers) == 5:
        found["score"] = numbers.pop()
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("it is neither a box nor a polygon. Keypoints need kpt_shape in data.yaml")
    if not all(abs(each) <= _FARTHEST for each in numbers):
        raise ValueError("its coordinates are not shares of the image's size")
    if len(numbers) == 4:
        x, y, width, height = numbers
        return found | {"box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]}
    xs, ys = numbers[0::2], numbers[1::2]
    return found | {
        "box": [min(xs), min(ys), max(xs), max(ys)],
        "outline": numbers if with_outlines else None,
    }
