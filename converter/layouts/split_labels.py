"""A split without class folders, whose labels lie in a list: ImageNet's and Tiny ImageNet's `val`."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from converter import storage
from converter.decisions import Decision
from converter.errors import DataError, SampleError
from converter.formats.matlab import plain_bytes
from converter.interpret.names import is_image_folder, words_of
from converter.interpret.splits import kind_of
from converter.layouts import class_folders
from converter.layouts.annotation_files import first_images
from converter.layouts.base import Folder
from converter.layouts.image_table import Files, ImageTable
from converter.layouts.images import list_images
from converter.layouts.split_folders import subfolders
from converter.layouts.walk import stem
from converter.readers.tables.table import Cells
from converter.schema import Field
from converter.wording import some

_ORDER_FILES = ("meta.mat", "map_clsloc.txt", "meta_clsloc.mat")
_DEPTH = 3
_FOLDERS_PROBED = 8


class _List(NamedTuple):
    name: str
    rows: list[list[str]]
    path: str | None
    """None for the one that the user gave."""


def given_as_table(folder: Folder) -> str | None:
    """Only the forms that are no table of files: bare lines, and Kaggle's."""
    if not folder.table or not folder.table.lower().endswith((".txt", ".csv")):
        return None
    lines = (
        folder.peek_at_table()[:4096].replace(b"\0", b"").splitlines()[:-1]
        or folder.peek_at_table().splitlines()
    )
    is_kaggles = any(b"PredictionString" in line for line in lines[:1])
    is_bare = bool(lines) and all(re.fullmatch(rb"(\xef\xbb\xbf)?n?[0-9]+\s*", line) for line in lines)
    return (
        "the table lists a class for each image"
        if is_kaggles or (is_bare and class_folders.training_classes(_inner(folder)))
        else None
    )


def recognise(folder: Folder) -> str | None:
    inner = _inner(folder)
    if inner is not folder:
        return f"its splits lie in {inner.tree.name('')}, and lists beside them"
    if folder.options.no_labels or not (
        classes := class_folders.training_classes(folder) if folder.split_folders else []
    ):
        return None
    for split in [folder.split] if folder.split else folder.split_folders:
        one = replace(folder, split=split)
        if _is_flat(one) and (found := _labels_list(one, one, classes)):
            return f"{split!r} has no class folders, and {found.name} has its labels"
    return None


def _inner(folder: Folder) -> Folder:
    """Kaggle's copy has the lists at the top, and the splits in `ILSVRC/Data/CLS-LOC`."""
    has_lists = any(
        kind_of(stem(name)) and name.endswith((".csv", ".txt")) for name in folder.look("").others
    )
    level = [""] if has_lists and len(folder.look("").folders) == 1 and not folder.split_folders else []
    for _ in range(_DEPTH):
        level = [f"{top}{name}/" for top in level for name in folder.look(top).folders[:_FOLDERS_PROBED]]
        for top in level[: _FOLDERS_PROBED**2]:
            names = [name for name in folder.look(top).folders if kind_of(name)]
            if len(names) > 1 and all(first_images(folder, f"{top}{name}/")[1] for name in names):
                return folder.below(top)
    return folder


def splits(folder: Folder) -> list[str]:
    return _inner(folder).split_folders


def _is_flat(folder: Folder) -> bool:
    return all(map(is_image_folder, subfolders(folder.tree, folder.top)))


def _side_files(folder: Folder, top: str = "", depth: int = _DEPTH) -> Iterator[str]:
    """Those that do not lie among the images, as in a devkit."""
    glance = folder.look(top)
    yield from (top + name for name in glance.others)
    for name in glance.folders[:_FOLDERS_PROBED] if depth else ():
        if not kind_of(name) and not is_image_folder(name) and not folder.look(f"{top}{name}/").images:
            yield from _side_files(folder, f"{top}{name}/", depth - 1)


def _rows(text: str) -> list[list[str]]:
    return [
        re.split(r"[\s,;]+", line.strip().replace('"', ""))
        for line in text.splitlines()
        if line.strip(" \t,;")
    ]


def _labels_list(outer: Folder, folder: Folder, classes: list[str]) -> _List | None:
    """Names come before numbers, whose order must be looked up or assumed."""
    if outer.table:
        return _List(outer.table, _rows(outer.decode(outer.peek_at_table(), outer.table)), None)
    own = [folder.top + name for name in folder.look(folder.top).others] if outer is folder else []
    named = [
        path for path in _side_files(outer) if kind_of(stem(path.rpartition("/")[2])) == kind_of(folder.split)
    ]
    paths = [
        path for path in (*named, *own[:_FOLDERS_PROBED]) if path.lower().endswith((".txt", ".csv", ".tsv"))
    ]
    paths = [
        path for path in paths if not words_of(path) & {"blacklist", "submission"} and "ImageSets" not in path
    ]
    lists = [_List(path, _rows(outer.decode(outer.peek(path), path)), path) for path in paths]
    lists = [each for each in lists if each.rows]
    by_name = (each for each in lists if set(each.rows[-1][:2]) & set(classes))
    by_number = (each for each in lists if len(each.rows[-1]) <= 2 and each.rows[-1][-1].isdecimal())
    return next(by_name, None) or next(by_number, None)


def read(outer: Folder) -> ImageTable:
    folder = _inner(outer)
    classes = class_folders.training_classes(folder)
    found = (
        _labels_list(outer, folder, classes) if _is_flat(folder) and not folder.options.no_labels else None
    )
    if found is None:
        return class_folders.read(folder)
    folder.noted(outer.peek(found.path) if found.path else outer.peek_at_table())
    images = Files(folder.tree, list_images(folder, folder.top, annotations=(".txt", ".csv", ".tsv")))
    keys = images.keys(np.arange(len(images)))
    cells = _cell_of_each(found, keys)
    classes = classes or sorted(set(filter(None, cells)))
    labels, evidence = _numbering(outer, found, classes, set(filter(None, cells)))
    table = ImageTable(folder, images)
    table.add(
        "label",
        Field("label", "class", classes=tuple(classes)),
        Cells.of([_label(cell, labels, found) for cell in cells]),
    )
    table.warnings += outer.warnings
    what = f"The labels in {found.name} are numbered as the training folders"
    table.decisions.append(Decision(what, evidence, "--classes FILE"))
    return table


def _cell_of_each(found: _List, keys: list[str]) -> list[str | None]:
    if all(len(row) == 1 for row in found.rows):
        if len(found.rows) != len(keys):
            raise DataError(
                f"{found.name} has a line for each of {len(found.rows):,} images in their order, and there "
                "are "
                f"{len(keys):,}. Complete the download, or give a table with the files' names with --labels."
            )
        return [row[0] for row in found.rows]
    by_stem = {
        stem(row[0].replace("\\", "/").rpartition("/")[2]): row[1] for row in found.rows if len(row) > 1
    }
    return [by_stem.get(stem(key.rpartition("/")[2])) for key in keys]


def _numbering(
    folder: Folder, found: _List, classes: list[str], cells: set[str]
) -> tuple[dict[str, int], str]:
    """The label of each cell, and the evidence."""
    labels = {name: label for label, name in enumerate(classes)}
    if not cells or cells <= labels.keys() or not all(map(str.isdecimal, cells)):
        return labels, "it has their names"
    has_files = len(found.rows[-1]) > 1
    if has_files and max(map(int, cells)) < len(classes):
        return {str(label): label for label in labels.values()}, "its numbers were taken to count them from 0"
    if not has_files and (order := _devkit_order(folder, found, classes)):
        return {
            str(number): labels[name] for number, name in enumerate(order, 1) if name in labels
        }, "its numbers count in the devkit's order"
    raise DataError(
        f"{found.name} holds numbers, and nothing says which classes they stand for: ImageNet's devkit "
        "counts "
        "in the order of its meta.mat, and not in that of the folders. Put meta.mat beside the list, or give "
        "a list of class names with --labels. --no-labels takes the images alone."
    )


def _devkit_order(folder: Folder, found: _List, classes: list[str]) -> list[str] | None:
    files = [folder.read(path) for path in _side_files(folder) if path.rpartition("/")[2] in _ORDER_FILES]
    beside = (storage.join(os.path.dirname(found.name), name) for name in _ORDER_FILES)
    files += [
        folder.noted(storage.read_file(each)) for each in beside if not found.path and storage.exists(each)
    ]
    pattern = re.compile(b"(?:%s)(?![0-9])" % b"|".join(re.escape(os.fsencode(name)) for name in classes))
    for data in files:
        # The names are all that is needed of the file, and they stand in it in their order.
        text = plain_bytes(data).replace(b"\0", b"")
        for names in (re.findall(rb"n[0-9]{8}", text), pattern.findall(text)):
            order = list(dict.fromkeys(map(os.fsdecode, names)))
            if set(classes) <= set(order):
                return order
    return None


def _label(cell: str | None, labels: dict[str, int], found: _List) -> int | SampleError:
    if cell is None:
        return SampleError(f"{found.name} has no row for it", "Add one, or remove the image.")
    if cell not in labels:
        return SampleError(
            f"its class {some([cell])} in {found.name} is none of the training folders", "Mend the list."
        )
    return labels[cell]
