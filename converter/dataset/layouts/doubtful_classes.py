"""Folders that torchvision would take for classes, and that are often not meant so."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from converter.dataset.detect.names import is_image_folder, is_part_of_a_dataset, named_like_mask, words_of
from converter.dataset.detect.splits import is_split, kind_of, splits_among
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.split_folders import subfolders
from converter.dataset.layouts.walk import stem
from converter.errors import DataError, printable, quote_names
from converter.storage.trees.folders import LocalTree

_ANNOTATIONS = (".txt", ".xml", ".json", ".mat")
_MOST_IMAGE_FOLDERS = 3
_PAIR_WORDS = {
    "sharp",
    "blur",
    "blurry",
    "noisy",
    "clean",
    "hazy",
    "clear",
    "low",
    "high",
    "left",
    "right",
    "gt",
}


def refuse_parts_of_a_dataset(folder: Folder, classes: list[str], filled: Collection[str]) -> None:
    """`filled` are those of the would-be classes that hold images."""
    parts = [name for name in classes if is_part_of_a_dataset(name)]
    holds_only_parts = all(name in parts for name in filled) or any(
        name.lower() in ("images", "jpegimages") for name in filled
    )
    unfilled = {name: folder.look(f"{folder.top}{name}/").others for name in classes if name not in filled}
    holds_annotations = any(unfilled.get(name) for name in parts) or any(
        _are_named_like_images(folder, files, filled) for files in unfilled.values() if files
    )
    if not holds_only_parts and not holds_annotations:
        return
    inner = folder.tree.name(folder.top + next(iter([*filter(is_image_folder, classes), *sorted(filled)])))
    raise DataError(
        f"The folders in {folder.tree.name(folder.top)} ({quote_names(classes)}) look like the parts of a "
        "dataset and not like classes, and converter knows no layout that fits them. For the images alone "
        f"give --no-labels, or {inner} as SOURCE if it has class folders. For labels in a table give "
        "--labels TABLE. For files that belong together give --from pairs, coco, voc or yolo. If they are "
        "classes, give --from imagefolder."
    )


def _are_named_like_images(folder: Folder, files: list[str], filled: Collection[str]) -> bool:
    """As KITTI's `label_2/7.txt` is like `image_2/7.png`."""
    if len(filled) > _MOST_IMAGE_FOLDERS:
        return False
    stems = {stem(image) for name in filled for image in folder.look(f"{folder.top}{name}/").images}
    return 2 * sum(stem(file) in stems for file in files if file.lower().endswith(_ANNOTATIONS)) > len(files)


def annotations_above(folder: Folder) -> Iterator[str]:
    """For a SOURCE such as `coco/val2017` or `yolo/images/train`."""
    if not isinstance(folder.tree, LocalTree) or folder.split or folder.is_plain or folder.options.no_labels:
        return
    location = Path(folder.tree.location)
    if not is_image_folder(location.name) and not kind_of(location.name):
        return
    top = location.parent.parent if is_image_folder(location.parent.name) else location.parent
    for name in ("annotations", "Annotations", "labels"):
        if os.path.isdir(top / name):
            yield (
                f"{printable(str(top / name))} lies outside SOURCE, so the images have no labels. To read "
                f"it, give {printable(str(top))} as SOURCE; for the images alone, give --no-labels."
            )
            return


def doubts(folder: Folder, classes: list[str]) -> Iterator[str]:
    """Layouts that are read as torchvision reads them, and are often not meant so."""
    if all(re.fullmatch(r"[0-9]{1,18}", name) for name in classes):
        moved = [(label, name) for label, name in enumerate(classes) if int(name) != label]
        if moved:
            label, name = moved[-1]
            yield (
                "The class folders are numbers, and are labelled in text order as torchvision does: "
                f"folder '{name}' has label {label}. To use each folder's number as its label, give "
                "--classes numeric."
            )
    if len(classes) == 1:
        yield (
            f"All images lie below {quote_names(classes)}, so there is one class. If that folder is the "
            "dataset, give it as SOURCE; if there are no classes, give --no-labels."
        )
    elif sum(map(is_split, classes)) > 1:
        yield (
            f"{quote_names(list(filter(is_split, classes)))} are taken as classes, because the other folders "
            f"({quote_names([name for name in classes if not is_split(name)])}) are not named like splits. "
            "If they are splits, give one of them as SOURCE."
        )
    else:
        yield from _not_classes(folder, classes)
    if not folder.top and isinstance(folder.tree, LocalTree):
        yield from _beside_train(folder.tree.location, classes)


def _beside_train(location: str, classes: list[str]) -> Iterator[str]:
    parent, name = os.path.split(location)
    if not is_split(name):
        return
    around = LocalTree(parent)
    try:
        trains = [
            each for each in subfolders(around, "") if each.lower().startswith("train") and each != name
        ]
        found = {train: subfolders(around, f"{train}/") for train in filter(is_split, trains)}
    except OSError:
        return
    for train, theirs in found.items():
        if lacking := sorted(set(theirs) - set(classes)):
            yield (
                f"'{name}' lacks classes that '{train}' beside it has ({quote_names(lacking)}), so their "
                f"labels may not match. Convert the folder above with --split {name}, or give --classes "
                f"with the converted {train}."
            )


def _not_classes(folder: Folder, classes: list[str]) -> Iterator[str]:
    """Folders such as seg_train and seg_test, or sharp and blurry."""
    if len(splits := splits_among(classes)) > 1:
        yield f"{quote_names(splits)} are taken as classes. If they are splits, give one of them as SOURCE."
    named = [name for name in classes if words_of(name) & _PAIR_WORDS or name in ("A", "B")]
    if any(map(is_image_folder, classes)):
        named += [name for name in classes if is_image_folder(name) or named_like_mask(name)]
    if len(classes) <= 3 and len(named) > 1:
        one, other = ({*map(stem, folder.look(f"{folder.top}{name}/").images)} for name in named[:2])
        if one and 2 * len(one & other) > len(one):
            yield (
                f"{quote_names(named)} are taken as classes, and hold files of the same names. If those "
                "belong together, give --from pairs."
            )
