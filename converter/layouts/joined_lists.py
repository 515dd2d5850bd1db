"""Tables beside one folder of images, or beside flat splits: CUB, CelebA, and most of Kaggle.

Tables that are named for splits are those splits. Others are joined, by the file's name or by an id.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from converter.decisions import Decision
from converter.errors import DataError
from converter.formats.signatures import has_image_suffix
from converter.interpret.names import is_image_folder, words_of
from converter.interpret.splits import is_split, kind_of, matching_split, split_rank, split_words
from converter.interpret.tables import load_table
from converter.layouts import side_table
from converter.layouts.annotation_files import first_images
from converter.layouts.base import Folder
from converter.layouts.class_folders import add_folder_labels
from converter.layouts.image_table import Files, ImageTable
from converter.layouts.images import list_images
from converter.layouts.split_folders import subfolders
from converter.layouts.table_rows import Placed
from converter.layouts.walk import stem
from converter.readers.tables.table import Cells, Table
from converter.schema import Field
from converter.wording import few, some

_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
_MOST_FOLDERS = 6
_MOST_TABLES = 24
_HEAD_BYTES = 1 << 16
_IGNORED_WORDS = {"readme", "license", "submission"}
_PARTITIONS = ("train", "val", "test")


class _Found(NamedTuple):
    images: dict[str, str]
    """The folder of each split's images. One called "" serves all."""
    by_name: list[str]
    """The tables that name images."""
    others: list[str]


def _find(folder: Folder) -> _Found | None:
    top = folder.look("")
    if top.images or len(top.folders) > _MOST_FOLDERS or folder.table:
        return None
    holding = [name for name in top.folders if first_images(folder, f"{name}/")[1]]
    images = {name if len(holding) > 1 or kind_of(name) else "": f"{name}/" for name in holding}
    if not holding or (
        "" not in images and not all(kind_of(name) and _is_flat(folder, name) for name in holding)
    ):
        return None
    places = ["", *(f"{name}/" for name in top.folders if name not in holding)]
    paths = [
        place + name
        for place in places
        for name in folder.look(place).others
        if name.lower().endswith(_SUFFIXES)
    ]
    paths = [path for path in paths if not words_of(path) & _IGNORED_WORDS][:_MOST_TABLES]
    stems = (
        {stem(name) for place in images.values() for name in first_images(folder, place)[1]}
        if paths
        else set()
    )
    by_name = [path for path in paths if _names_images(folder, path, stems)]
    return _Found(images, by_name, [path for path in paths if path not in by_name]) if by_name else None


def _is_flat(folder: Folder, split: str) -> bool:
    return all(is_image_folder(name) or name == split for name in subfolders(folder.tree, f"{split}/"))


def _names_images(folder: Folder, path: str, stems: set[str]) -> bool:
    file = folder.tree.open(path)
    text = file.read(0, min(file.size, _HEAD_BYTES)).replace(b"\0", b"").decode("latin-1")
    lines = [line.translate(str.maketrans('\t,;"\\', "    /")).split() for line in text.splitlines()[:200]]
    lines = [cells for cells in lines if cells]

    def names_one(cells: list[str]) -> bool:
        # A bare number may be the id of anything.
        bare = cells[0].rpartition("/")[2]
        return (
            any(map(has_image_suffix, cells))
            or "/" in cells[0]
            or (bare in stems and (not bare.isdigit() or not path.endswith(".txt")))
        )

    return bool(lines) and 2 * sum(map(names_one, lines)) >= len(lines) - 1 and any(map(names_one, lines))


def recognise(folder: Folder) -> str | None:
    found = _find(folder)
    return found and f"{some(found.by_name)} name its images"


def _by_split(found: _Found) -> dict[str, str]:
    """The tables that are named for one split each."""
    named: dict[str, str] = {}
    for path in found.by_name:
        name = stem(path.rpartition("/")[2])
        if kind_of(name) and "partition" not in words_of(name):
            split = split_words(name)[0]
            if named.setdefault(matching_split(list(found.images), split) or split, path) != path:
                raise DataError(
                    f"Several tables describe {split!r}: {some(found.by_name)}. Choose one with --labels."
                )
    return {split: named[split] for split in sorted(named, key=split_rank)}


def splits(folder: Folder) -> list[str]:
    found = _find(folder)
    assert found
    if named := {**_by_split(found), **{split: "" for split in found.images if split}}:
        return sorted(named, key=split_rank)
    column = _joined(folder, found)[1]
    return sorted(set(column), key=split_rank) if column else []


def read(folder: Folder) -> ImageTable:
    found = _find(folder)
    assert found
    named, top = _by_split(found), found.images.get(folder.split, found.images.get("", ""))
    if named and folder.split not in named:
        table = ImageTable(folder, Files(folder.tree, list_images(folder, top)))
        table.warnings.append(f"No table describes {folder.split!r}, so it has no labels.")
        return table
    decisions: list[Decision] = []
    if named:
        placed = [Placed(_load(folder, path), top, split == folder.split) for split, path in named.items()]
    else:
        joined, column, decisions = _joined(folder, found)
        rows = np.flatnonzero(np.array(column) == folder.split) if column else None
        placed = [Placed(joined, top, True, rows)]
    files = list_images(folder, top)
    table = side_table.of_tables(
        folder, files, placed, shares_images=bool(folder.split) and "" in found.images
    )
    table.decisions += decisions
    classes = subfolders(folder.tree, top)
    if table.columns.keys() == {"image"} and len(classes) > 1:
        add_folder_labels(table, top, classes)
    return table


def _load(folder: Folder, path: str) -> Table:
    data, name = folder.read(path), folder.tree.name(path)
    rows = _plain_rows(folder.decode(data, name)) if path.endswith(".txt") else []
    if not rows or not _is_bare_name(rows[0][0], folder):
        return load_table(data, name, folder.options)
    # Without suffixes, nothing else tells that the first line is no header.
    width = min(map(len, rows))
    names = [
        "file_name",
        *(["label"] if width == 2 else (f"column_{place + 1}" for place in range(1, width))),
    ]
    columns = {column: Cells.of([row[place] for row in rows]) for place, column in enumerate(names)}
    return Table(name, columns, np.arange(1, len(rows) + 1), " ", has_header=False)


def _plain_rows(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]


def _is_bare_name(cell: str, folder: Folder) -> bool:
    if has_image_suffix(cell) or re.search("[,;]", cell):
        return False
    tops = (first_images(folder, f"{name}/")[1] for name in folder.look("").folders)
    return "/" in cell or (not cell.isdigit() and any(cell in map(stem, names) for names in tops))


def _joined(folder: Folder, found: _Found) -> tuple[Table, list[str] | None, list[Decision]]:
    """One table from all, the split of each row if a column tells it, and what was decided."""
    plain = {
        path: _plain_rows(folder.read_text(path))
        for path in (*found.by_name, *found.others)
        if path.endswith(".txt")
    }
    index = next((path for path in found.by_name if path in plain and _is_index(plain[path])), None)
    tables = {path: _load(folder, path) for path in found.by_name if path != index}
    if index:
        ids, names = [row[0] for row in plain[index]], [" ".join(row[1:]) for row in plain[index]]
        keyed = {
            path: {row[0]: row[1:] for row in rows} for path, rows in plain.items() if path in found.others
        }
        lists = {
            path: [rows[each] for each in ids]
            for path, rows in keyed.items()
            if rows.keys() == set(ids) and not _is_class_list(path)
        }
    else:
        first = max(tables.values(), key=len)
        names, lists = list(map(str, _file_column(first).take(np.arange(len(first))))), {}
    joined = Table(index or first.location, {"file_name": Cells.of(names)}, np.arange(1, len(names) + 1), ",")
    for path, rows in lists.items():
        _add_list(joined, path, rows)
    for path, table in tables.items():
        _add_table(joined, path, table, names)
    _name_classes(joined, next((rows for path, rows in plain.items() if _is_class_list(path)), []))
    used = [*filter(None, [index]), *lists, *tables]
    decisions = (
        [Decision(f"{few(used)} are joined", "they list the same images", "--labels TABLE")]
        if len(used) > 1
        else []
    )
    return joined, _take_splits(joined, decisions), decisions


def _is_index(rows: list[list[str]]) -> bool:
    """An id and a path on each line."""
    return all(len(row) > 1 and row[0].isdecimal() and has_image_suffix(row[-1]) for row in rows)


def _is_class_list(path: str) -> bool:
    return stem(path.rpartition("/")[2]).lower() in ("classes", "class_names")


def _file_column(table: Table) -> Cells:
    columns = table.columns.values()
    return next((cells for cells in columns if has_image_suffix(str(cells.values[0]))), next(iter(columns)))


def _column_name(path: str) -> str:
    """For a list without a header."""
    name = stem(path.rpartition("/")[2])
    words = words_of(name)
    return "label" if words & {"label", "clas"} else "identity" if "identity" in words else name


def _add_list(joined: Table, path: str, rows: list[list[str]]) -> None:
    name, widths = _column_name(path), set(map(len, rows))
    if widths != {1}:
        try:
            cells = np.array(rows, np.float32)
        except ValueError:
            joined.columns[name] = Cells.of([" ".join(row) for row in rows])
        else:
            joined.columns[name], joined.fields[name] = (
                Cells.of(list(cells)),
                Field(name, "array", "float32", cells.shape[1:]),
            )
    else:
        joined.columns[name] = Cells.of([row[0] for row in rows])


def _add_table(joined: Table, path: str, table: Table, names: list[str]) -> None:
    files = _file_column(table)
    own = list(map(str, files.take(np.arange(len(table)))))
    row_of = {name: row for row, name in enumerate(own)}
    if own != names and len(row_of) < len(own):
        raise DataError(
            f"{table.location} has several rows for one image, and cannot be joined. Give it with --labels."
        )
    rows = np.arange(len(own)) if own == names else np.array([row_of.get(name, -1) for name in names])
    joined.warnings += table.warnings
    joined.decisions += [replace(each, obvious=True) for each in table.decisions]
    if len(joined.columns) == 1 and own == names:
        joined.delimiter, joined.lines = table.delimiter, table.lines
    for name, cells in table.columns.items():
        if cells is not files:
            tells_more = words_of(path) & {"split", "partition", "identity"} and len(table.columns) == 2
            new = _column_name(path) if tells_more and not table.has_header else name
            new = f"{stem(path.rpartition('/')[2])}_{new}" if new in joined.columns else new
            joined.columns[new] = Cells(
                np.append(cells.codes, len(cells.values))[rows], [*cells.values, None]
            )
            if name in table.fields:
                joined.fields[new] = table.fields[name]


def _name_classes(joined: Table, rows: list[list[str]]) -> None:
    """From lines of an id and a name."""
    labels, cells = (
        {row[0]: label for label, row in enumerate(rows) if len(row) > 1},
        joined.columns.get("label"),
    )
    if cells and labels and set(cells.values) - {None} <= labels.keys():
        joined.columns["label"] = Cells(cells.codes, list(map(labels.get, cells.values)))
        joined.fields["label"] = Field("label", "class", classes=tuple(" ".join(row[1:]) for row in rows))


def _take_splits(joined: Table, decisions: list[Decision]) -> list[str] | None:
    for name, cells in joined.columns.items():
        values = set(cells.values) - {None} if words_of(name) & {"split", "partition"} else set()
        words = split_words(name)
        if values and all(isinstance(value, str) and is_split(value) for value in values):
            meaning = {value: value for value in values}
        elif values and len(words) == 2 and values <= {"0", "1"}:
            meaning = {"1": words[0], "0": words[1]}
        elif values and "partition" in words_of(name) and values <= {"0", "1", "2"}:
            meaning = dict(zip("012", _PARTITIONS, strict=True))
        else:
            continue
        shown = ", ".join(f"{value} is {split}" for value, split in meaning.items() if value != split)
        decisions.append(
            Decision(f"{name!r} gives the splits", shown or "it names them", "--from imagefolder", not shown)
        )
        del joined.columns[name]
        return [meaning.get(value, "none") for value in cells.take(np.arange(len(joined)))]
    return None
