"""A folder for each class, as torchvision reads it; or images with no classes at all."""

import os

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.names import is_image_folder
from converter.dataset.detect.splits import kind_of, split_rank
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.doubtful_classes import annotations_above, doubts, refuse_parts_of_a_dataset
from converter.dataset.layouts.image_table import ByFolder, Files, ImageTable
from converter.dataset.layouts.images import list_images, loose_images, note_images_beside_splits
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.split_folders import holds_output, split_folders, subfolders
from converter.dataset.layouts.walk import Walk
from converter.errors import DataError, counted, field_option, quote_names
from converter.schema.class_lists import composed, distinct
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import LocalTree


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


def training_classes(folder: Folder) -> list[str]:
    """Also from a `train` that lies beside SOURCE."""
    tree: Tree = folder.tree
    if not folder.split_folders and isinstance(tree, LocalTree) and kind_of(os.path.basename(tree.location)):
        tree = LocalTree(os.path.dirname(tree.location))
    trains = [name for name in split_folders(tree) if kind_of(name) == "train"]
    names = subfolders(tree, f"{trains[0]}/") if trains else []
    return names if len(names) > 1 else []


def add_labels_on_request(table: ImageTable, folder: Folder, top: str, is_quiet: bool = False) -> None:
    """Beside a table or annotations, folders are as often shards or patients as classes."""
    options, files = folder.options, table.images.listing
    if table.schema.label or "label" in table.columns or options.no_labels or table.manifest:
        return
    has_labels = "labels" in table.columns or options.group
    if Requests(options).names("label") or (
        not has_labels and (options.classes is not None or options.keep_classes)
    ):
        if classes := class_names(folder) if top == folder.top else subfolders(folder.tree, top):
            add_folder_labels(table, top, classes)
        return
    places = table.images.places(np.arange(table.length))
    used = {
        files.folders[each][len(top) :].partition("/")[0]
        for each in np.unique(files.folder_of(places[places >= 0]))
    }
    if (
        len(used) > 1
        and "" not in used
        and (places >= 0).all()
        and not (is_quiet or has_labels or options.fields)
    ):
        table.warnings.append(
            "There is no label column, so there are no labels. To take them from the images' folders, "
            f"give {field_option('label')}."
        )


def class_names(folder: Folder) -> list[str]:
    """The class folders of all splits, found without a walk."""
    tops = [f"{each}/" for each in folder.split_folders] if folder.split else [""]
    found = ((top, name) for top in tops for name in subfolders(folder.tree, top))
    return sorted(distinct(name for top, name in found if not holds_output(folder.tree, f"{top}{name}/")))


def _list(folder: Folder) -> Listing:
    top, tree = folder.top, folder.tree
    has_classes = not folder.options.no_labels and not _is_flat_split(folder, folder.split)
    if has_classes and any(run.folder != top for run in folder.walk(top).runs):
        listing = _in_classes(folder, folder.walk(top))
    else:
        listing = list_images(folder, top)
        if "caption_size" not in listing.columns:
            listing.warnings += annotations_above(folder)
        others = [f"{split}/" for split in folder.split_folders if folder.split and split != folder.split]
        if not folder.options.no_labels and any(subfolders(tree, split) for split in others):
            listing.warnings.append(
                f"{tree.name(top)} has no class folders, unlike other splits, so it has no labels."
            )
    note_images_beside_splits(folder, listing)
    listing.fingerprint = fingerprint([listing.fingerprint, listing.classes])
    return listing


def _is_flat_split(folder: Folder, split: str) -> bool:
    """Whether its one folder is `images`, while the training split has classes."""
    if folder.is_plain or not split:
        return False
    names = subfolders(folder.tree, f"{split}/")
    classes = training_classes(folder) if len(names) == 1 and is_image_folder(names[0]) else []
    return bool(classes) and names[0] not in classes


def _in_classes(folder: Folder, walk: Walk) -> Listing:
    tree, top = walk.tree, walk.top
    runs = [run for run in walk.runs if run.folder != top]
    filled = {walk.class_of(run.folder) for run in runs}
    loose = sum(run.images for run in walk.runs if run.folder == top)
    if loose >= sum(run.images for run in runs) or (loose and len(filled) == 1):
        raise DataError(
            f"{tree.name(top)} holds images in folders ({quote_names(sorted(filled))}) and {loose:,} beside "
            "them, which have no class. Move those into class folders, or take all images with --no-labels."
        )
    listing = list_images(folder, top, runs)
    warnings = listing.warnings
    if loose:
        listing.ignored_files += loose
        warnings.append(
            "Images beside the class folders have no class and were left out: "
            f"{quote_names(loose_images(folder, top), loose)}. "
            "Move them into a class folder, or take all images with --no-labels."
        )
    own = [name for name in subfolders(tree, top) if f"{top}{name}/" not in (*walk.loops, *walk.converted)]
    own = [name for name in own if name in filled or not holds_output(tree, f"{top}{name}/")]
    if not folder.is_plain and folder.options.classes is None:
        refuse_parts_of_a_dataset(folder, own, filled)
    if empty := [name for name in own if name not in filled]:
        warnings.append(f"Class folders without images keep their numbers: {quote_names(empty)}.")
    listing.classes = sorted(_across_splits(folder, own, warnings) if folder.split else distinct(own))
    if folder.options.classes is None:
        warnings += doubts(folder, listing.classes)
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
        if not _is_flat_split(folder, split)
    }
    classes = distinct(name for names in found.values() for name in names)
    first = next(iter(found))
    if found[first] and (extra := sorted(set(classes) - set(found[first]))):
        warnings.append(
            f"All splits share one class list, which includes folders that '{first}' lacks: "
            f"{quote_names(extra)}. Labels may differ from those of '{first}' read alone; --classes FILE "
            "sets the list."
        )
    return classes
