"""A table whose rows name the images: a `metadata.csv` or its like, or the one that `--labels` gives."""

from dataclasses import replace

import numpy as np

from converter.decisions import Decision
from converter.formats.manifest import fingerprint
from converter.interpret.names import plain_name
from converter.interpret.requests import Requests
from converter.interpret.tables import joined_column
from converter.layouts.base import Folder
from converter.layouts.class_folders import add_folder_labels, class_names
from converter.layouts.file_names import METADATA_NAMES
from converter.layouts.image_table import ImageTable
from converter.layouts.images import list_images, note_images_beside_splits
from converter.layouts.listing import Listing
from converter.layouts.matching import Unlisted
from converter.layouts.table_rows import Rows
from converter.wording import field_option, some


def named_or_at_the_top(folder: Folder) -> str | None:
    if folder.options.labels:
        return "--labels names a table"
    if folder.saved is not None:
        return some(folder.saved.tables)
    tops = [folder.top] if folder.split else [f"{split}/" for split in folder.split_folders]
    return some(path for top in ("", *tops) for path in _metadata_in(folder, top))


def anywhere(folder: Folder) -> str | None:
    return None if folder.saved else some(folder.walk(folder.top).tables)


def _metadata_in(folder: Folder, top: str) -> list[str]:
    return [top + name for name in folder.tree.contents(top).files if name.lower() in METADATA_NAMES]


def read(folder: Folder) -> ImageTable:
    options = folder.options
    files = _list(folder) if folder.saved is None else folder.saved
    rows = Rows(folder, files)
    table = ImageTable(folder, rows.links[rows.main], rows.linked[rows.main].name)
    table.manifest = rows.manifest and replace(rows.manifest, samples=table.length)
    table.paths = (*table.paths, *filter(None, [options.labels]))
    table.ignored_files += rows.files_without_row
    table.warnings += rows.warnings
    table.decisions += [decision for each in rows.tables for decision in each.decisions]
    if plain_name(rows.main) != "filename" and not table.manifest:
        what = f"The column {rows.main!r} names the images"
        table.decisions.append(
            Decision(what, "its values match files", field_option("image=COLUMN:image"), True)
        )
    _add_columns(table, rows, Requests(options))
    if "text" not in table.columns:
        table.add_captions(options)
    _add_labels_on_request(table, folder)
    others = (each for links in rows.links.values() for each in links.others.values())
    unlisted = [(each.size, each.version) for each in others if isinstance(each, Unlisted)]
    table.fingerprint = fingerprint([files.fingerprint, folder.split or None, folder.digests, unlisted])
    return table


def _list(folder: Folder) -> Listing:
    # A table above the splits may name any file, and only the whole tree shows which one it means.
    is_shared = folder.options.labels or _metadata_in(folder, "")
    listing = list_images(
        folder, "" if is_shared else folder.top, may_be_empty=folder.options.allow_outside_paths
    )
    note_images_beside_splits(folder, listing)
    if folder.split and not is_shared:
        # Types and class names come from the tables of all splits, so that they agree.
        others = (f"{split}/" for split in folder.split_folders if split != folder.split)
        listing.tables = sorted(
            [*listing.tables, *(path for top in others for path in _metadata_in(folder, top))]
        )
    listing.fingerprint = fingerprint([listing.fingerprint, None])
    return listing


def _add_columns(table: ImageTable, rows: Rows, requests: Requests) -> None:
    for column, field in rows.linked.items():
        table.add(field.name, field, rows.links[column])
    own_names = {
        column: field.name for each in rows.tables for column, field in each.fields.items() if table.manifest
    }
    for column in dict.fromkeys(column for each in rows.tables for column in each.columns):
        if column not in rows.linked or "text" in requests.types(column):
            name = own_names.get(column, column)
            while name in table.columns:
                name += "_"
            stated, cells = joined_column(rows.tables, column)
            table.add(name, stated, cells.at(rows.kept))
    # The images answer to their column's name too, as in --field image=Path.
    if requests.names(rows.main) and rows.main not in table.columns:
        table.add(rows.main, rows.linked[rows.main], table.images)
    if table.manifest:
        table.put_first(table.manifest.schema.names)


def _add_labels_on_request(table: ImageTable, folder: Folder) -> None:
    """Beside a table, folders are as often shards or patients as classes."""
    options, files = folder.options, table.images.listing
    if (
        table.schema.label
        or {"label", "labels"} & table.columns.keys()
        or options.no_labels
        or table.manifest
    ):
        return
    if Requests(options).names("label") or options.classes is not None or options.keep_classes:
        if classes := class_names(folder):
            add_folder_labels(table, folder.top, classes)
        return
    places = table.images.places(np.arange(table.length))
    used = {
        files.folders[each][len(folder.top) :].partition("/")[0]
        for each in np.unique(files.folder_of(places[places >= 0]))
    }
    if len(used) > 1 and "" not in used and (places >= 0).all() and not options.labels and not options.fields:
        table.warnings.append(
            "The table has no label column, so there are no labels. To take them from the images' "
            f"folders, give {field_option('label')}."
        )
