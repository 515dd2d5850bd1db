"""COCO: a JSON file for each split and kind of annotation, laid out officially, by Roboflow or likewise."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.layouts.annotation_files import images_named
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.coco_files import (
    CocoFile,
    chosen_files,
    find_files,
    image_folder,
    is_coco,
    read_text,
    split_folder,
)
from converter.dataset.layouts.coco_objects import category_names, objects_of, real_categories
from converter.dataset.layouts.image_table import ImageTable
from converter.dataset.layouts.images import note_unnamed_images
from converter.dataset.layouts.objects import add_objects, wants_masks
from converter.errors import DataError, counted, quote_names
from converter.readers.tables.table import Cells
from converter.schema import class_lists
from converter.schema.decisions import Decision
from converter.schema.fields import Field

if TYPE_CHECKING:
    from converter.storage.formats.coco import Annotation, Dataset


def given_as_table(folder: Folder) -> str | None:
    is_json = folder.table and folder.table.lower().endswith(".json")
    return "the table is in COCO's format" if is_json and is_coco(folder.peek_at_table()) else None


def recognise(folder: Folder) -> str | None:
    files = [] if folder.table else find_files(folder)
    return f"it has {quote_names(each.name for each in files)}" if files else None


def splits(folder: Folder) -> list[str]:
    """People download the annotations of all splits, and the images of some."""
    names = list(filter(None, chosen_files(folder)[0]))
    return [name for name in names if split_folder(folder, name)] or names


def read(folder: Folder) -> ImageTable:
    from converter.storage.formats import coco

    files, other_configs = chosen_files(folder)
    file = files[folder.split]
    dataset = coco.decode(read_text(folder, file), coco.Dataset, file.name)
    if any(len(each.segments_info) for each in dataset.annotations[:1]):
        raise DataError(f"{file.name} is panoptic, which converter does not read. Choose another --config.")
    if not dataset.images:
        raise DataError(f"{file.name} lists no images. Choose another split.")
    names = [each.file_name or each.coco_url.rpartition("/")[2] for each in dataset.images]
    images = images_named(folder, image_folder(folder, file, names[0]), names, file.name, (".json",))
    rows, annotations = _by_image(folder, dataset, file)
    counts = np.bincount(rows, minlength=len(names))
    has_captions = any(each.caption is not None for each in annotations[:1])
    has_objects = not has_captions and (bool(annotations) or file.config != "image_info")
    classes = _classes(folder, list(files.values()), file, dataset) if has_objects else []
    table = ImageTable(folder, images)
    if has_objects:
        objects = objects_of(dataset, annotations, rows, counts, classes, wants_masks(folder.options))
        add_objects(table, objects, Requests(folder.options))
    if has_captions:
        captions = [each.caption for each in annotations]
        spans = pairwise([0, *np.cumsum(counts).tolist()])
        table.add(
            "captions", Field("captions", "json"), Cells.of([captions[start:end] for start, end in spans])
        )
    _add_ids(table, [each.id for each in dataset.images])
    if len(files) == 1 or split_folder(folder, file.split):
        note_unnamed_images(table, file.name)
    if other_configs and not folder.options.config:
        evidence = f"there are also {quote_names(other_configs)}"
        table.decisions.append(Decision(f"The annotations are {file.config!r}", evidence, "--config NAME"))
    return table


def _classes(folder: Folder, files: list[CocoFile], own: CocoFile, dataset: Dataset) -> list[str]:
    """Those of all splits, so that their labels agree."""
    from converter.storage.formats import coco

    lists = []
    for file in files:
        content = dataset if file == own else coco.decode(read_text(folder, file), coco.Categories, file.name)
        lists.append(category_names(real_categories(content.categories)))
    return class_lists.merged(lists)


def _add_ids(table: ImageTable, ids: list[int | str]) -> None:
    if all(isinstance(each, int) for each in ids):
        table.add("image_id", Field("image_id", "int"), Cells.of(ids))
    else:
        table.add("image_id", Field("image_id", "text"), Cells.of(list(map(str, ids))))


def _by_image(folder: Folder, dataset: Dataset, file: CocoFile) -> tuple[Any, list[Annotation]]:
    """The annotations in the order of their images, and within an image in the file's, with their rows."""
    row_of = {str(each.id): row for row, each in enumerate(dataset.images)}
    if len(row_of) < len(dataset.images):
        raise DataError(
            f"{file.name} gives several images the same id, so their annotations cannot be told apart. "
            "Mend it."
        )
    # Some tools write an id as a number in one place, and as text in another.
    known: dict[Any, int] = {
        form: row for row, each in enumerate(dataset.images) for form in (each.id, str(each.id))
    }
    known |= {int(each): row for each, row in row_of.items() if each.isdecimal() and int(each) not in known}
    rows = np.array([known.get(each.image_id, -1) for each in dataset.annotations], np.int64)
    if strays := int((rows < 0).sum()):
        folder.warnings.append(
            f"{file.name} has {counted(strays, 'annotation')} of images that it does not list."
        )
    order = np.argsort(rows, kind="stable")[strays:]
    return rows[order], [dataset.annotations[place] for place in order.tolist()]
