"""A split without class folders, whose labels lie in a list: ImageNet's and Tiny ImageNet's `val`."""

import re
from dataclasses import replace

import numpy as np

from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import kind_of
from converter.dataset.layouts import class_folders
from converter.dataset.layouts.annotation_files import first_images
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.label_lists import LabelList, cell_of_each, find_list, numbering
from converter.dataset.layouts.split_folders import subfolders
from converter.dataset.layouts.walk import stem
from converter.errors import SampleError, quote_names
from converter.readers.tables.table import Cells
from converter.schema.decisions import Decision
from converter.schema.fields import Field

_DEPTH = 3
_FOLDERS_PROBED = 8


def given_as_table(folder: Folder) -> str | None:
    """Only the forms that are no table of files: bare lines, and Kaggle's."""
    if not folder.table or not folder.table.lower().endswith((".txt", ".csv")):
        return None
    head = folder.peek_at_table()[:4096].replace(b"\0", b"").splitlines()
    lines = head[:-1] or head  # The last may be cut.
    is_kaggles = any(b"PredictionString" in line for line in lines[:1])
    is_bare = bool(lines) and all(re.fullmatch(rb"(\xef\xbb\xbf)?n?[0-9]+\s*", line) for line in lines)
    if is_kaggles or (is_bare and class_folders.training_classes(_inner(folder))):
        return "the table lists a class for each image"
    return None


def recognise(folder: Folder) -> str | None:
    inner = _inner(folder)
    if inner is not folder:
        return f"its splits lie in {inner.tree.name('')}, and lists beside them"
    if folder.options.no_labels or not folder.split_folders:
        return None
    if not (classes := class_folders.training_classes(folder)):
        return None
    for split in [folder.split] if folder.split else folder.split_folders:
        one = replace(folder, split=split)
        if _is_flat(one) and (found := find_list(one, one, classes)):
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


def read(outer: Folder) -> ImageTable:
    folder = _inner(outer)
    classes = class_folders.training_classes(folder)
    found = find_list(outer, folder, classes) if _is_flat(folder) and not folder.options.no_labels else None
    if found is None:
        return class_folders.read(folder)
    folder.noted(outer.peek(found.path) if found.path else outer.peek_at_table())
    images = Files(folder.tree, list_images(folder, folder.top, annotations=(".txt", ".csv", ".tsv")))
    keys = images.keys(np.arange(len(images)))
    cells = cell_of_each(found, keys)
    classes = classes or sorted(set(filter(None, cells)))
    labels, evidence = numbering(outer, found, classes, set(filter(None, cells)))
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


def _label(cell: str | None, labels: dict[str, int], found: LabelList) -> int | SampleError:
    if cell is None:
        return SampleError(f"{found.name} has no row for it", "Add one, or remove the image.")
    if cell not in labels:
        return SampleError(
            f"its class {quote_names([cell])} in {found.name} is none of the training folders",
            "Mend the list.",
        )
    return labels[cell]
