"""Giving numbered labels their names, and joining lists that know images only by an id or by their order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.files import names_classes
from converter.dataset.detect.list_columns import as_values_of_ids, class_column
from converter.dataset.detect.names import is_heading
from converter.dataset.reading.columns import FileColumn
from converter.dataset.reading.labels import Sheet
from converter.errors import DataError, SampleError, quote_names
from converter.readers.annotations.class_names import ClassNames, order_in
from converter.readers.annotations.objects import Objects
from converter.readers.annotations.parsers import FILE_COLUMN
from converter.readers.tables.table import Cells, Table
from converter.schema import class_lists
from converter.schema.decisions import Decision
from converter.schema.fields import Field


def is_index(sheet: Sheet) -> bool:
    """Whether it gives each image an id, by which other lists know it."""
    return bool(sheet.linked) and not sheet.table.has_header and "id" in sheet.table.columns


def join_by_id(sheet: Sheet, indexes: Sequence[Sheet]) -> bool:
    """Add its columns to the table that has the same ids, each once. False if there is none."""
    table = sheet.table
    if len(table.columns) < 2 or names_classes(sheet.path):
        return False
    key = next(iter(table.columns))
    ids = list(map(str, table.columns[key].take(np.arange(len(table)))))
    row_of = {each: row for row, each in enumerate(ids)}
    for index in indexes:
        cells = index.table.columns.get("id" if is_index(index) and not table.has_header else key)
        if cells is None or len(row_of) < len(ids) or row_of.keys() != set(map(str, cells.values)):
            continue
        rows = np.array([row_of[str(each)] for each in cells.values])[cells.codes]
        as_values_of_ids(table, sheet.path)
        for name in list(table.columns)[1:]:
            if name in index.table.columns:
                raise DataError(
                    f"Several lists give the column {name!r}, one of them {table.location}. Give one."
                )
            index.table.columns[name] = table.columns[name].at(rows)
            index.table.fields |= {name: table.fields[name]} if name in table.fields else {}
        return True
    return False


def name_objects(objects: Objects, names: ClassNames, files: FileColumn) -> Objects:
    """`files` are those of the objects' rows."""
    objects = replace(objects, mirrored=objects.mirrored or names.mirrored)
    if not names.names:
        return objects
    if objects.classes is not None:
        return objects.numbered_as(class_lists.extended(names.names, objects.classes))
    labels, count = objects.each["labels"], len(names.names)
    if names.ids and all(map(str.isdecimal, names.ids)):
        places = {int(each): place for place, each in enumerate(names.ids)}
        numbered = np.array([places.get(label, count) for label in labels.tolist()], np.int64)
    elif len(labels) and labels.min() > 0 and labels.max() == count:
        raise DataError(
            "The class ids of the annotations seem to count from 1: none is 0, and the largest is "
            f"{count}, while {names.location} has {count} names, which count from 0. Put a name such as "
            "'background' first in that list, or subtract 1 from every id."
        )
    else:
        numbered = labels
    errors = dict(objects.errors)
    for at in np.flatnonzero(numbered >= count).tolist():
        row = int(np.searchsorted(objects.bounds, at, side="right")) - 1
        path = files.keys(np.array([row]))[0]
        errors[row] = (
            f"its annotation {path} has the class {labels[at]}, which is not one of the {count} classes"
        )
    if len(errors) - len(objects.errors) > max(1, int(objects.counts.astype(bool).sum()) // 2):
        raise DataError(
            f"Most annotations have class ids, up to {labels.max()}, that {names.location} has no name for. "
            "Complete that list."
        )
    each = objects.each | {"labels": numbered}
    return replace(objects, each=each, classes=names.names, has_stated_order=True, errors=errors)


def name_labels(tables: Sequence[Table], names: ClassNames) -> bool:
    """Turn the ids in the tables' column of labels into classes. False if they have no such ids."""
    classes = tuple(names.names or ())
    if boxed := [each for each in tables if "labels" in each.fields and each.fields["labels"].follows]:
        largest = max(row.max(initial=-1) for each in boxed for row in each.columns["labels"].values)
        if largest >= len(classes):
            raise DataError(
                f"{boxed[0].location} has the class {largest}, and {names.location} names {len(classes)}, "
                "which count from 0. Complete that list, or remove it."
            )
        for table in boxed:
            table.fields["labels"] = replace(table.fields["labels"], classes=classes)
        return True
    columns = [(each, name) for each in tables if (name := label_column(list(each.columns)))]
    used = {
        str(value) for table, name in columns for value in table.columns[name].values if value is not None
    }
    ids = names.ids or list(map(str, range(len(classes))))
    if not names.ids and "0" not in used and str(len(classes)) in used:
        ids = list(map(str, range(1, len(classes) + 1)))
    if not used or not used <= {*ids, "-1"} or len(set(classes)) < len(classes):
        return False
    numbers = {each: number for number, each in enumerate(ids)} | {"-1": -1}
    for table, name in columns:
        _set_classes(table, name, [numbers.get(str(value)) for value in table.columns[name].values], classes)
    return True


def _set_classes(table: Table, column: str, labels: list[Any], classes: Sequence[str]) -> None:
    table.columns[column] = Cells(table.columns[column].codes, labels)
    table.fields[column] = Field(column, "class", classes=tuple(classes))


def in_order(path: str, names: ClassNames, images: FileColumn) -> Sheet:
    """A list with a label for each image, in the order of their names, where 2 comes before 10."""
    labels = names.names or []
    labels = labels[1:] if labels and is_heading(labels[0]) else labels
    if len(labels) != len(images):
        raise DataError(
            f"{names.location} has a line for each of {len(labels):,} images in their order, and there are "
            f"{len(images):,}. Complete the download, or give --labels a table with the files' names."
        )
    keys = images.keys(np.arange(len(images)))
    order = sorted(
        range(len(keys)), key=lambda row: re.sub("[0-9]+", lambda run: run[0].zfill(24), keys[row])
    )
    columns = {FILE_COLUMN: Cells.of([keys[row] for row in order]), "label": Cells.of(labels)}
    table = Table(names.location, columns, np.arange(1, len(labels) + 1), " ", has_header=False)
    links = {FILE_COLUMN: images.at(np.array(order, np.int64))}
    return Sheet(path, table, linked={FILE_COLUMN: Field("image", "image")}, links=links, is_in_order=True)


def number_as_folders(sheet: Sheet, classes: Sequence[str], orders: Sequence[bytes]) -> None:
    """For a split whose labels lie in a list, while another has class folders.

    `orders` may list the classes.
    """
    table, file_column = sheet.table, next(iter(sheet.linked))
    numbers: dict[str, int] = {name: label for label, name in enumerate(classes)}
    if found := class_column(table, file_column, numbers):
        column, cells, evidence = *found, "it has their names"
    elif not table.has_header and "label" in table.columns and "label" not in table.fields:
        column, cells = "label", table.columns["label"]
        if not all(each is None or each.isdecimal() for each in cells.values):
            return
        numbers, evidence = _numbers(sheet, classes, orders, max(int(each or 0) for each in cells.values))
    else:
        return
    if column != "label" and table.has_header and cells.values == table.columns[column].values:
        return
    unknown = SampleError(f"its class in {table.location} is none of the class folders", "Fix the list.")
    kept = (
        table.columns if column == "label" and table.has_header else {file_column: table.columns[file_column]}
    )
    table.columns = kept | {"label": cells}
    _set_classes(table, "label", [each and numbers.get(each, unknown) for each in cells.values], classes)
    # The folder gives the order, as it does for the other splits, if the list has a row for each of its
    # files.
    sheet.chooses = (table.has_header and column == "label") or not _covers_its_folder(sheet.images)
    what = f"The labels in {table.location} are numbered as the class folders"
    table.decisions = [Decision(what, evidence, "--classes FILE")]


def _covers_its_folder(images: FileColumn) -> bool:
    listing = images.listing
    own = listing.images_in(int(listing.folder_of(images.listed[:1])[0]))
    return np.array_equal(np.sort(images.listed), np.arange(own.start, own.stop))


def _numbers(
    sheet: Sheet, classes: Sequence[str], orders: Sequence[bytes], largest: int
) -> tuple[dict[str, int], str]:
    labels = {name: label for label, name in enumerate(classes)}
    if order := next(filter(None, (order_in(data, classes) for data in orders)), None):
        numbered = {str(number): labels[name] for number, name in enumerate(order, 1) if name in labels}
        return numbered, "its numbers count in the devkit's order"
    if not sheet.is_in_order and largest < len(classes):
        return {str(label): label for label in labels.values()}, "its numbers were taken to count them from 0"
    raise DataError(
        f"{sheet.table.location} holds numbers, and nothing says which of {quote_names(classes)} they "
        "stand for: ImageNet's devkit counts in the order of its meta.mat, and not in that of the "
        "folders. Put meta.mat beside the list, or give a list of class names with --labels. --no-labels "
        "takes the images alone."
    )
