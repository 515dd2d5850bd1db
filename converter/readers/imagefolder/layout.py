"""What the folders of a tree mean: splits, classes, or nothing."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator

from converter import storage
from converter.errors import DataError
from converter.formats.loose import FOLDER_MANIFEST
from converter.formats.manifest import fingerprint
from converter.formats.signatures import has_image_suffix
from converter.options import Options
from converter.readers.imagefolder import names as rules
from converter.readers.imagefolder.listing import Listing
from converter.readers.imagefolder.trees import LocalTree, Tree
from converter.readers.imagefolder.walk import Walk
from converter.readers.python.pictures import named_like_mask
from converter.wording import some

_IMAGE_FOLDER = re.compile("image|img|photo|frame|rgb", re.IGNORECASE)


def find_splits(tree: Tree) -> list[str]:
    contents = tree.contents("")
    folders = [name for name in contents.folders if not rules.is_hidden(name)]
    splits = sorted(filter(rules.is_split, folders), key=rules.split_rank)
    if not splits or FOLDER_MANIFEST in contents.files:
        return []
    return splits if all(rules.is_split(name) or _holds_output(tree, f"{name}/") for name in folders) else []


def class_names(tree: Tree, split: str | None) -> list[str]:
    """The class folders of all splits, found without a walk."""
    tops = [f"{each}/" for each in find_splits(tree)] if split else [""]
    found = {(top, name) for top in tops for name in _subfolders(tree, top)}
    return sorted({name for top, name in found if not _holds_output(tree, f"{top}{name}/")})


def list_images(tree: Tree, options: Options) -> Listing:
    top = f"{options.split}/" if options.split else ""
    beside = tree.contents("").files if top else []
    # A table above the splits may name any file, and only the whole tree shows which one it means.
    shared_table = options.labels or any(name.lower() in rules.METADATA_NAMES for name in beside)
    walk = Walk(tree, "" if shared_table else top)
    if not walk.runs and not (options.allow_outside_paths and (shared_table or walk.tables)):
        held = f" It holds {some(walk.strangers, walk.stranger_count)}." if walk.strangers else ""
        raise DataError(f"There are no images in {tree.name(top)}.{held} Check the path, or give --from.")

    has_table = shared_table or walk.tables
    labelled = not has_table and not options.no_labels and any(run.folder != top for run in walk.runs)
    warnings = list(_passed_over(walk, options))
    listing = _in_classes(walk, options, warnings) if labelled else walk.listing(walk.runs)
    if loose := sorted(name for name in beside if has_image_suffix(name) and name[:2] != "._"):
        warnings.append(f"Images beside the split folders were left out: {some(loose)}. Move them into one.")
        listing.ignored_files += len(loose)
    if top and not shared_table:
        others = [f"{split}/" for split in find_splits(tree) if split != options.split]
        if walk.tables:
            # Types and class names come from the tables of all splits, so that they agree.
            found = ((split, name) for split in others for name in tree.contents(split).files)
            walk.tables += [split + name for split, name in found if name.lower() in rules.METADATA_NAMES]
        elif not labelled and not options.no_labels and any(_subfolders(tree, split) for split in others):
            warnings.append(
                f"{tree.name(top)} has no class folders, unlike other splits, so it has no labels."
            )
    listing.tables = sorted(walk.tables)
    listing.warnings = [*tree.warnings, *warnings]
    listing.fingerprint = fingerprint([listing.fingerprint, listing.classes])
    return listing


def _passed_over(walk: Walk, options: Options) -> Iterator[str]:
    if walk.hidden:
        yield f"Hidden folders are no data and no classes, and were passed over: {some(walk.hidden)}."
    if walk.loops:
        yield f"Links that lead back to a folder above them were not followed: {some(walk.loops)}."
    if walk.converted:
        yield f"Folders that converter wrote were passed over: {some(walk.converted)}."
    given = os.path.basename(options.labels or "")
    strangers = [path for path in walk.strangers if os.path.basename(path) != given]
    if strangers:
        count = walk.stranger_count - len(walk.strangers) + len(strangers)
        has_table = not given and any(path.lower().endswith(rules.TABLE_SUFFIXES) for path in strangers)
        hint = " To take labels from a table, give it with --labels." if has_table else ""
        yield f"Files that are not images were passed over: {some(strangers, count)}.{hint}"


def _in_classes(walk: Walk, options: Options, warnings: list[str]) -> Listing:
    tree, top = walk.tree, walk.top
    runs = [run for run in walk.runs if run.folder != top]
    filled = {walk.class_of(run.folder) for run in runs}
    loose = sum(run.images for run in walk.runs if run.folder == top)
    if loose >= sum(run.images for run in runs) or (loose and len(filled) == 1):
        raise DataError(
            f"{tree.name(top)} holds images in folders ({some(sorted(filled))}) and {loose:,} beside them, "
            "which have no class. Move those into class folders, or take all images with --no-labels."
        )
    if loose:
        named = sorted(
            name for name in tree.contents(top).files if has_image_suffix(name) and name[:2] != "._"
        )
        warnings.append(
            f"Images beside the class folders have no class and were left out: {some(named, loose)}. "
            "Move them into a class folder, or take all images with --no-labels."
        )

    own = {name for name in _subfolders(tree, top) if top + name + "/" not in (*walk.loops, *walk.converted)}
    own -= {name for name in own - filled if _holds_output(tree, f"{top}{name}/")}
    if empty := sorted(own - filled):
        warnings.append(f"Class folders without images keep their numbers: {some(empty)}.")
    classes = sorted(_across_splits(tree, options.split, own, warnings) if options.split else own)
    if options.classes is None:
        warnings += _doubts(walk, classes)
    listing = walk.listing(runs)
    listing.classes = classes
    listing.ignored_files += loose
    return listing


def _across_splits(tree: Tree, split: str, own: set[str], warnings: list[str]) -> set[str]:
    found = {
        other: {
            name
            for name in _subfolders(tree, f"{other}/")
            if name in own or not _holds_output(tree, f"{other}/{name}/")
        }
        for other in find_splits(tree)
        if other != split
    } | {split: own}
    classes = set[str]().union(*found.values())
    first = min(found, key=rules.split_rank)
    if found[first] and (extra := sorted(classes - found[first])):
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
    elif sum(map(rules.is_split, classes)) > 1:
        yield (
            f"{some(list(filter(rules.is_split, classes)))} are taken as classes, because the other folders "
            f"({some([name for name in classes if not rules.is_split(name)])}) are not named like splits. "
            "If they are splits, give one of them as SOURCE."
        )
    else:
        yield from _not_classes(walk, classes)
    if not walk.top and isinstance(walk.tree, LocalTree):
        yield from _beside_train(walk.tree.location, classes)


def _not_classes(walk: Walk, classes: list[str]) -> Iterator[str]:
    """Folders such as seg_train and seg_test, or images and masks."""
    by_rest: dict[str, list[str]] = {}
    for name in classes:
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)
        if any(map(rules.is_split, words)):
            by_rest.setdefault(" ".join(word for word in words if not rules.is_split(word)), []).append(name)
    if splits := next((names for names in by_rest.values() if len(names) > 1), None):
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
    if not rules.is_split(name):
        return
    around = LocalTree(parent)
    try:
        trains = [
            each for each in _subfolders(around, "") if each.lower().startswith("train") and each != name
        ]
        found = {train: _subfolders(around, f"{train}/") for train in filter(rules.is_split, trains)}
    except OSError:
        return
    for train, theirs in found.items():
        if lacking := sorted(set(theirs) - set(classes)):
            yield (
                f"'{name}' lacks classes that '{train}' beside it has ({some(lacking)}), so their labels may "
                f"not match. Convert the folder above with --split {name}, or give --classes with the "
                f"converted {train}."
            )


def _subfolders(tree: Tree, folder: str) -> list[str]:
    return [name for name in tree.contents(folder).folders if not rules.is_hidden(name)]


def _holds_output(tree: Tree, folder: str) -> bool:
    """Whether a folder was made for DEST. As a class it would shift the labels of the next run."""
    contents = tree.contents(folder)
    if FOLDER_MANIFEST in contents.files:
        return True
    if any(map(has_image_suffix, contents.files)):
        return False
    names = contents.files + contents.folders
    if any(rules.is_output(name) or name.endswith((".tar", ".parquet")) for name in names):
        return True
    below = storage.gather(tree.contents, [f"{folder}{name}/" for name in contents.folders[:4]])
    return bool(below) and all(FOLDER_MANIFEST in each.files for each in below)
