"""A folder for each class, as torchvision reads it; or images with no classes at all."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from converter.class_lists import composed, distinct
from converter.decisions import Decision
from converter.errors import DataError
from converter.formats.manifest import fingerprint
from converter.interpret.names import named_like_mask
from converter.interpret.splits import is_split, split_rank, splits_among
from converter.layouts.base import Folder
from converter.layouts.image_table import ByFolder, Files, ImageTable
from converter.layouts.images import list_images, loose_images, note_images_beside_splits
from converter.layouts.listing import Listing
from converter.layouts.split_folders import holds_output, subfolders
from converter.layouts.walk import Walk
from converter.schema import Field
from converter.trees.folders import LocalTree
from converter.wording import counted, some

_IMAGE_FOLDER = re.compile("image|img|photo|frame|rgb", re.IGNORECASE)


def recognise(folder: Folder) -> str:
    return "no other layout fits"


def read(folder: Folder) -> ImageTable:
    files = folder.saved or _list(folder)
    table = ImageTable(folder, Files(folder.tree, files))
    table.fingerprint = files.fingerprint
    if files.classes is not None:
        add_folder_labels(table, folder.top, files.classes)
    table.add_captions(folder.options)
    return table


def add_folder_labels(table: ImageTable, top: str, classes: list[str]) -> None:
    labels = {composed(name): label for label, name in enumerate(classes)}
    names = (composed(path[len(top) :].partition("/")[0]) for path in table.images.listing.folders)
    table.add(
        "label",
        Field("label", "class", classes=tuple(classes)),
        ByFolder(table.images, list(map(labels.get, names))),
    )
    evidence = f"the images lie in {counted(len(classes), 'folder')}"
    table.decisions.append(Decision("The folders are the classes", evidence, "--no-labels", obvious=True))


def class_names(folder: Folder) -> list[str]:
    """The class folders of all splits, found without a walk."""
    tops = [f"{each}/" for each in folder.split_folders] if folder.split else [""]
    found = ((top, name) for top in tops for name in subfolders(folder.tree, top))
    return sorted(distinct(name for top, name in found if not holds_output(folder.tree, f"{top}{name}/")))


def _list(folder: Folder) -> Listing:
    top, tree = folder.top, folder.tree
    if not folder.options.no_labels and any(run.folder != top for run in folder.walk(top).runs):
        listing = _in_classes(folder, folder.walk(top))
    else:
        listing = list_images(folder, top)
        others = [f"{split}/" for split in folder.split_folders if folder.split and split != folder.split]
        if not folder.options.no_labels and any(subfolders(tree, split) for split in others):
            listing.warnings.append(
                f"{tree.name(top)} has no class folders, unlike other splits, so it has no labels."
            )
    note_images_beside_splits(folder, listing)
    listing.fingerprint = fingerprint([listing.fingerprint, listing.classes])
    return listing


def _in_classes(folder: Folder, walk: Walk) -> Listing:
    tree, top = walk.tree, walk.top
    runs = [run for run in walk.runs if run.folder != top]
    filled = {walk.class_of(run.folder) for run in runs}
    loose = sum(run.images for run in walk.runs if run.folder == top)
    if loose >= sum(run.images for run in runs) or (loose and len(filled) == 1):
        raise DataError(
            f"{tree.name(top)} holds images in folders ({some(sorted(filled))}) and {loose:,} beside them, "
            "which have no class. Move those into class folders, or take all images with --no-labels."
        )
    listing = list_images(folder, top, runs)
    warnings = listing.warnings
    if loose:
        listing.ignored_files += loose
        warnings.append(
            "Images beside the class folders have no class and were left out: "
            f"{some(loose_images(folder, top), loose)}. "
            "Move them into a class folder, or take all images with --no-labels."
        )
    own = [name for name in subfolders(tree, top) if f"{top}{name}/" not in (*walk.loops, *walk.converted)]
    own = [name for name in own if name in filled or not holds_output(tree, f"{top}{name}/")]
    if empty := [name for name in own if name not in filled]:
        warnings.append(f"Class folders without images keep their numbers: {some(empty)}.")
    listing.classes = sorted(_across_splits(folder, own, warnings) if folder.split else distinct(own))
    if folder.options.classes is None:
        warnings += _doubts(walk, listing.classes)
    return listing


def _across_splits(folder: Folder, own: list[str], warnings: list[str]) -> list[str]:
    tree, known = folder.tree, set(own)
    found = {
        split: own
        if split == folder.split
        else [
            each
            for each in subfolders(tree, f"{split}/")
            if each in known or not holds_output(tree, f"{split}/{each}/")
        ]
        for split in sorted(folder.split_folders, key=split_rank)
    }
    classes = distinct(name for names in found.values() for name in names)
    first = next(iter(found))
    if found[first] and (extra := sorted(set(classes) - set(found[first]))):
        warnings.append(
            f"All splits share one class list, which includes folders that '{first}' lacks: {some(extra)}. "
            f"Labels may differ from those of '{first}' read alone; --classes FILE sets the list."
        )
    return classes


def _doubts(walk: Walk, classes: list[str]) -> Iterator[str]:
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
            f"All images lie below {some(classes)}, so there is one class. If that folder is the dataset, "
            "give it as SOURCE; if there are no classes, give --no-labels."
        )
    elif sum(map(is_split, classes)) > 1:
        yield (
            f"{some(list(filter(is_split, classes)))} are taken as classes, because the other folders "
            f"({some([name for name in classes if not is_split(name)])}) are not named like splits. "
            "If they are splits, give one of them as SOURCE."
        )
    else:
        yield from _not_classes(walk, classes)
    if not walk.top and isinstance(walk.tree, LocalTree):
        yield from _beside_train(walk.tree.location, classes)


def _not_classes(walk: Walk, classes: list[str]) -> Iterator[str]:
    """Folders such as seg_train and seg_test, or images and masks."""
    if len(splits := splits_among(classes)) > 1:
        yield (
            f"{some(splits)} are taken as classes. If they are splits, give one of them as SOURCE, or rename "
            "them to train, val and test."
        )
    counts = Counter[str]()
    for run in walk.runs:
        counts[walk.class_of(run.folder)] += run.images
    masks = list(filter(named_like_mask, classes))
    images = [name for name in classes if name not in masks and _IMAGE_FOLDER.search(name)]
    if pair := next(
        ([one, other] for one in images for other in masks if counts[one] == counts[other]), None
    ):
        yield (
            f"{some(pair)} are taken as classes. If they hold images and their masks, pair the files in a "
            "table with the columns file_name and mask_file_name, and give it with --labels."
        )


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
                f"'{name}' lacks classes that '{train}' beside it has ({some(lacking)}), so their labels may "
                f"not match. Convert the folder above with --split {name}, or give --classes with the "
                f"converted {train}."
            )
