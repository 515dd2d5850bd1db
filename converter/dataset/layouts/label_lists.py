"""A list with a class for each image of a split, and which training folder each entry means."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from converter import storage
from converter.dataset.detect.names import is_image_folder, words_of
from converter.dataset.detect.splits import kind_of
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.walk import bare_name
from converter.errors import DataError
from converter.storage.formats.matlab import plain_bytes

_ORDER_FILES = ("meta.mat", "map_clsloc.txt", "meta_clsloc.mat")
_DEPTH = 3
_FOLDERS_PROBED = 8


class LabelList(NamedTuple):
    name: str
    rows: list[list[str]]
    path: str | None
    """None for the one that the user gave."""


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


def find_list(outer: Folder, folder: Folder, classes: list[str]) -> LabelList | None:
    """Names come before numbers, whose order must be looked up or assumed."""
    if outer.table:
        return LabelList(outer.table, _rows(outer.decode(outer.peek_at_table(), outer.table)), None)
    own = [folder.top + name for name in folder.look(folder.top).others] if outer is folder else []
    named = [path for path in _side_files(outer) if kind_of(bare_name(path)) == kind_of(folder.split)]
    paths = [
        path for path in (*named, *own[:_FOLDERS_PROBED]) if path.lower().endswith((".txt", ".csv", ".tsv"))
    ]
    paths = [
        path for path in paths if not words_of(path) & {"blacklist", "submission"} and "ImageSets" not in path
    ]
    lists = [LabelList(path, _rows(outer.decode(outer.peek(path), path)), path) for path in paths]
    lists = [each for each in lists if each.rows]
    by_name = (each for each in lists if set(each.rows[-1][:2]) & set(classes))
    by_number = (each for each in lists if len(each.rows[-1]) <= 2 and each.rows[-1][-1].isdecimal())
    return next(by_name, None) or next(by_number, None)


def cell_of_each(found: LabelList, keys: list[str]) -> list[str | None]:
    if all(len(row) == 1 for row in found.rows):
        if len(found.rows) != len(keys):
            raise DataError(
                f"{found.name} has a line for each of {len(found.rows):,} images in their order, and there "
                f"are {len(keys):,}. Complete the download, or give --labels a table with the files' names."
            )
        return [row[0] for row in found.rows]
    by_stem = {bare_name(row[0].replace("\\", "/")): row[1] for row in found.rows if len(row) > 1}
    return [by_stem.get(bare_name(key)) for key in keys]


def numbering(
    folder: Folder, found: LabelList, classes: list[str], cells: set[str]
) -> tuple[dict[str, int], str]:
    """The label of each cell, and the evidence."""
    labels = {name: label for label, name in enumerate(classes)}
    if not cells or cells <= labels.keys() or not all(map(str.isdecimal, cells)):
        return labels, "it has their names"
    has_files = len(found.rows[-1]) > 1
    if has_files and max(map(int, cells)) < len(classes):
        return {str(label): label for label in labels.values()}, "its numbers were taken to count them from 0"
    if not has_files and (order := _devkit_order(folder, found, classes)):
        numbered = {str(number): labels[name] for number, name in enumerate(order, 1) if name in labels}
        return numbered, "its numbers count in the devkit's order"
    raise DataError(
        f"{found.name} holds numbers, and nothing says which classes they stand for: ImageNet's devkit "
        "counts in the order of its meta.mat, and not in that of the folders. Put meta.mat beside the list, "
        "or give a list of class names with --labels. --no-labels takes the images alone."
    )


def _devkit_order(folder: Folder, found: LabelList, classes: list[str]) -> list[str] | None:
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
