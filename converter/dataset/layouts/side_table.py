"""A table whose rows name the images: a `metadata.csv` or its like, or the one that `--labels` gives."""

from dataclasses import replace

from converter.dataset.columns.requests import Requests
from converter.dataset.columns.tables import joined_column
from converter.dataset.detect.box_columns import per_box_field
from converter.dataset.detect.names import plain_name
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.class_folders import add_labels_on_request, training_classes
from converter.dataset.layouts.file_names import METADATA_NAMES
from converter.dataset.layouts.image_table import ImageTable
from converter.dataset.layouts.images import list_images, note_images_beside_splits
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.matching import Unlisted
from converter.dataset.layouts.table_rows import Placed, Rows
from converter.errors import DataError, field_option, quote_names
from converter.readers.tables.table import Table
from converter.schema.decisions import Decision
from converter.schema.manifest import fingerprint

_ROBOFLOW_TABLES = ("_annotations.csv", "_annotations.txt")
_CLASS_LISTS = ("_classes.txt", "classes.txt")


def named_or_at_the_top(folder: Folder) -> str | None:
    if folder.table:
        return "--labels names a table"
    if folder.saved is not None:
        return quote_names(folder.saved.tables)
    tops = [f"{split}/" for split in folder.split_folders if folder.split in ("", split)]
    return quote_names(path for top in ("", *tops) for path in _metadata_in(folder, top))


def anywhere(folder: Folder) -> str | None:
    return None if folder.saved else quote_names(folder.walk(folder.top).tables)


def _metadata_in(folder: Folder, top: str) -> list[str]:
    names = folder.look(top).others
    found = [name for name in names if name.lower() in METADATA_NAMES]
    if not found and not folder.is_plain and not folder.options.no_labels:
        found = [name for name in names if name in _ROBOFLOW_TABLES]
    return [top + name for name in found]


def read(folder: Folder) -> ImageTable:
    table = of_tables(folder, _list(folder) if folder.saved is None else folder.saved)
    _number_as_training_folders(table, folder)
    add_labels_on_request(table, folder, folder.top, is_quiet=bool(folder.table))
    return table


def of_tables(
    folder: Folder, files: Listing, placed: list[Placed] | None = None, shares_images: bool = False
) -> ImageTable:
    """`shares_images` says that `files` holds those of other splits too."""
    options, rows = folder.options, Rows(folder, files, placed, shares_images)
    _name_box_classes(folder, rows.tables)
    table = ImageTable(folder, rows.links[rows.main], rows.linked[rows.main].name)
    table.manifest = rows.manifest and replace(rows.manifest, samples=table.length)
    table.paths = (*table.paths, *filter(None, [folder.table]))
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
    others = (each for links in rows.links.values() for each in links.others.values())
    unlisted = [(each.size, each.version) for each in others if isinstance(each, Unlisted)]
    table.fingerprint = fingerprint([files.fingerprint, folder.split or None, folder.digests, unlisted])
    return table


def _list(folder: Folder) -> Listing:
    # A table above the splits may name any file, and only the whole tree shows which one it means.
    is_shared = folder.table or _metadata_in(folder, "")
    top = "" if is_shared else folder.top
    roboflows = (
        []
        if folder.table
        else [each for each in _metadata_in(folder, top) if each.endswith(_ROBOFLOW_TABLES)]
    )
    listing = list_images(
        folder,
        top,
        may_be_empty=folder.options.allow_outside_paths,
        annotations=_ROBOFLOW_TABLES if roboflows else (),
    )
    listing.tables += roboflows
    note_images_beside_splits(folder, listing)
    if folder.split and not is_shared:
        # Types and class names come from the tables of all splits, so that they agree.
        others = (f"{split}/" for split in folder.split_folders if split != folder.split)
        listing.tables = sorted(
            [*listing.tables, *(path for top in others for path in _metadata_in(folder, top))]
        )
    listing.fingerprint = fingerprint([listing.fingerprint, None])
    return listing


def _name_box_classes(folder: Folder, tables: list[Table]) -> None:
    """Lines of boxes have numbers for classes, and their names are often listed beside them."""
    numbered = [table for table in tables if table.fields.get("labels") == per_box_field("labels", "int64")]
    if not numbered or any(table.is_declared for table in numbered):
        return
    paths = (top + name for top in (folder.top, "") for name in _CLASS_LISTS)
    if path := next(filter(folder.tree.holds, paths), None):
        names = tuple(line.strip() for line in folder.read_text(path).strip().splitlines())
        for table in numbered:
            largest = max(each.max(initial=-1) for each in table.columns["labels"].values)
            if largest >= len(names):
                raise DataError(
                    f"{table.location} has the class {largest}, and {path} names {len(names)}, which count "
                    "from 0. Complete that list, or remove it."
                )
            table.fields["labels"] = replace(table.fields["labels"], classes=names)


def _add_columns(table: ImageTable, rows: Rows, requests: Requests) -> None:
    for column, field in rows.linked.items():
        table.add(field.name, field, rows.links[column])
    own_names = {
        column: field.name for each in rows.tables for column, field in each.fields.items() if table.manifest
    }
    table.row_columns = row_columns = list[str]()
    for column in dict.fromkeys(column for each in rows.tables for column in each.columns):
        if column not in rows.linked or "text" in requests.types(column):
            name = own_names.get(column, column)
            while name in table.columns:
                name += "_"
            stated, cells = joined_column(rows.tables, column)
            table.add(name, stated, cells.at(rows.kept))
            row_columns.append(name)
    # The images answer to their column's name too, as in --field image=Path.
    if requests.names(rows.main) and rows.main not in table.columns:
        table.add(rows.main, rows.linked[rows.main], table.images)
    if table.manifest:
        table.put_first(table.manifest.schema.names)


def _number_as_training_folders(table: ImageTable, folder: Folder) -> None:
    """For a table of the validation images, which may lack a class."""
    label = table.untyped.get("label")
    if (
        label
        and folder.table
        and (classes := training_classes(folder))
        and set(label.values or ()) - {None} <= set(classes)
    ):
        table.class_names = tuple(classes)
