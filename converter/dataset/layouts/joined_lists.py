"""Tables beside one folder of images, or beside flat splits: CUB, CelebA, and most of Kaggle.

Tables that are named for splits are those splits. Others are joined, by the file's name or by an id.
"""

import numpy as np

from converter.dataset.detect.names import words_of
from converter.dataset.detect.splits import kind_of, matching_split, split_rank, split_words
from converter.dataset.layouts import side_table
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.class_folders import add_folder_labels
from converter.dataset.layouts.image_table import Files, ImageTable
from converter.dataset.layouts.images import list_images
from converter.dataset.layouts.list_files import Lists, find_lists, load_list
from converter.dataset.layouts.list_joining import join_lists
from converter.dataset.layouts.split_folders import subfolders
from converter.dataset.layouts.table_rows import Placed
from converter.dataset.layouts.walk import bare_name
from converter.errors import DataError, quote_names
from converter.schema.decisions import Decision


def recognise(folder: Folder) -> str | None:
    lists = find_lists(folder)
    return f"its images are listed in {quote_names(lists.by_name)}" if lists else None


def _by_split(lists: Lists) -> dict[str, str]:
    """The tables that are named for one split each."""
    named: dict[str, str] = {}
    for path in lists.by_name:
        name = bare_name(path)
        if kind_of(name) and "partition" not in words_of(name):
            split = split_words(name)[0]
            if named.setdefault(matching_split(list(lists.images), split) or split, path) != path:
                raise DataError(
                    f"Several tables describe {split!r}: {quote_names(lists.by_name)}. Choose one with "
                    "--labels."
                )
    return {split: named[split] for split in sorted(named, key=split_rank)}


def splits(folder: Folder) -> list[str]:
    lists = find_lists(folder)
    assert lists
    names = {*_by_split(lists), *filter(None, lists.images)} or set(join_lists(folder, lists).splits or ())
    return sorted(names, key=split_rank)


def read(folder: Folder) -> ImageTable:
    lists = find_lists(folder)
    assert lists
    named, top = _by_split(lists), lists.images.get(folder.split, lists.images.get("", ""))
    if named and folder.split not in named:
        table = ImageTable(folder, Files(folder.tree, list_images(folder, top)))
        table.warnings.append(f"No table describes {folder.split!r}, so it has no labels.")
        return table
    decisions: list[Decision] = []
    if named:
        placed = [
            Placed(load_list(folder, path), top, split == folder.split) for split, path in named.items()
        ]
    else:
        joined, row_splits, decisions = join_lists(folder, lists)
        rows = np.flatnonzero(np.array(row_splits) == folder.split) if row_splits else None
        placed = [Placed(joined, top, True, rows)]
    shares_images = bool(folder.split) and "" in lists.images
    table = side_table.of_tables(folder, list_images(folder, top), placed, shares_images)
    table.decisions += decisions
    classes = subfolders(folder.tree, top)
    if table.columns.keys() == {"image"} and len(classes) > 1:
        add_folder_labels(table, top, classes)
    return table
