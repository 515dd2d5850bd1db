"""YOLO, as Ultralytics, Roboflow and Darknet write it: a text file of objects for each image."""

import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.splits import is_split
from converter.dataset.layouts import annotation_files
from converter.dataset.layouts.annotation_files import image_folders
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images_in
from converter.dataset.layouts.objects import Objects, add_objects, objects_in, parsed_objects, wants_masks
from converter.dataset.layouts.yolo_lines import parse_labels, share_of_objects
from converter.dataset.layouts.yolo_settings import (
    LABEL_FILES,
    Settings,
    find_settings,
    stated_splits,
    whole_numbers,
)
from converter.errors import quote_names

_OWN_FILES = (".txt", ".cache", ".names", ".data", ".labels")


def recognise(folder: Folder) -> str | None:
    if folder.options.from_ == "yolo":
        return "--from says so"
    share = share_of_objects(
        [folder.peek(path) for path in annotation_files.examples(folder, LABEL_FILES, 16)]
    )
    are_objects = share is not None and share > 0.5
    # Text beside the images may be captions, whatever else there is.
    may_be_objects = are_objects or share is None or "labels" in map(str.lower, folder.look("").folders)
    if may_be_objects and (settings := find_settings(folder)):
        return f"it has {quote_names([settings.path])}"
    return "the images' .txt files hold a class and coordinates on each line" if are_objects else None


def _splits(folder: Folder, settings: Settings | None) -> dict[str, list[str]]:
    if settings and (stated := stated_splits(folder, settings.content)):
        return stated
    places = image_folders(folder)
    lists = {} if "" not in places else annotation_files.split_lists(folder, "")
    return {split: [path] for split, path in (lists or places).items()}


def splits(folder: Folder) -> list[str]:
    return list(filter(None, _splits(folder, find_settings(folder))))


def read(folder: Folder) -> ImageTable:
    settings = find_settings(folder)
    content = settings.content if settings else {}
    places = _splits(folder, settings)
    if settings:
        folder.read(settings.path)  # For the fingerprint.
        if absent := [split for split in filter(is_split, content) if content[split] and split not in places]:
            folder.warnings.append(
                f"{settings.path} names splits whose images are not there: {quote_names(absent)}."
            )
    images = _images(folder, places[folder.split])
    keys = images.keys(np.arange(len(images)))
    classes, with_masks = _class_names(folder, content, keys[0]), wants_masks(folder.options)
    parse = partial(
        parse_labels, len(classes) if classes else None, whole_numbers(content, "kpt_shape"), with_masks
    )

    def parse_all() -> list[Any]:
        return annotation_files.parse_files(
            folder, annotation_files.annotation_paths(folder, keys, LABEL_FILES), parse
        )

    found = folder.remember(images.listing, "objects", parse_all)
    table = ImageTable(folder, images)
    if not any(found):
        table.warnings.append(
            f"No image of this split has a label file, such as {quote_names(keys[:1])}, so none has objects."
        )
    add_objects(table, _objects(found, classes, content, with_masks), Requests(folder.options))
    return table


def _objects(
    found: list[Any], classes: list[str] | None, content: dict[str, Any], with_masks: bool
) -> Objects:
    every = [each for image in found for each in objects_in(image)]
    objects = Objects(classes=classes, is_relative=True, **parsed_objects(found))
    objects.has_outlines = any("outline" in each for each in every)
    if with_masks:
        objects.outlines = [each.get("outline") for each in every]
    if any("score" in each for each in every):
        objects.extras["score"] = np.array([each.get("score", np.nan) for each in every], np.float32)
    if len(shape := whole_numbers(content, "kpt_shape")) == 2:
        objects.keypoints = np.array([each["points"] for each in every], np.float64).reshape(-1, *shape)
        flipped = whole_numbers(content, "flip_idx")
        objects.mirrored = flipped if sorted(flipped) == list(range(shape[0])) else None
    return objects


def _images(folder: Folder, paths: list[str]) -> Files:
    if not all(path.endswith("/") or not path for path in paths):
        names = [name for path in paths for name in _names_in(folder, path)]
        return annotation_files.images_named(folder, "", names, paths[0], _OWN_FILES)
    return Files(folder.tree, list_images_in(folder, paths, _OWN_FILES))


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
        for path in list(annotation_files.annotations_of(folder, beside, LABEL_FILES).values())[:1]
    ]
    for place in ("", "labels/", *labels, beside, beside.partition("/")[0] + "/"):
        if name := next(filter(annotation_files.CLASS_LIST.fullmatch, folder.look(place).others), None):
            return [line.strip() for line in folder.read_text(place + name).strip().splitlines()] or None
    return None
