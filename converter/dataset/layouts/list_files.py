"""Finding and loading the tables that lie beside one folder of images, or beside flat splits."""

import re
from typing import NamedTuple

import numpy as np

from converter.dataset.columns.tables import load_table
from converter.dataset.detect.names import is_image_folder, words_of
from converter.dataset.detect.splits import kind_of
from converter.dataset.layouts.annotation_files import first_images
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.split_folders import subfolders
from converter.dataset.layouts.walk import bare_name, stem
from converter.readers.tables.table import Cells, Table
from converter.storage.formats.signatures import has_image_suffix

_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
_MOST_FOLDERS = 6
_MOST_TABLES = 24
_HEAD_BYTES = 1 << 16
_LINES_PROBED = 200
_IGNORED_WORDS = {"readme", "license", "submission"}


class Lists(NamedTuple):
    images: dict[str, str]
    """The folder of each split's images. One called "" serves all."""
    by_name: list[str]
    """The tables that name images."""
    others: list[str]


def find_lists(folder: Folder) -> Lists | None:
    top = folder.look("")
    if top.images or len(top.folders) > _MOST_FOLDERS or folder.table:
        return None
    images = _image_folders(folder)
    if not images:
        return None
    places = ["", *(f"{name}/" for name in top.folders if f"{name}/" not in images.values())]
    paths = [place + name for place in places for name in folder.look(place).others]
    tables = [path for path in paths if _may_be_table(path)][:_MOST_TABLES]
    if not tables:
        return None
    stems = {stem(name) for place in images.values() for name in first_images(folder, place)[1]}
    by_name = [path for path in tables if _names_images(folder, path, stems)]
    return Lists(images, by_name, [path for path in tables if path not in by_name]) if by_name else None


def _image_folders(folder: Folder) -> dict[str, str]:
    holding = [name for name in folder.look("").folders if first_images(folder, f"{name}/")[1]]
    if len(holding) == 1 and not kind_of(holding[0]):
        return {"": f"{holding[0]}/"}
    if all(kind_of(name) and _is_flat(folder, name) for name in holding):
        return {name: f"{name}/" for name in holding}
    return {}


def _is_flat(folder: Folder, split: str) -> bool:
    return all(is_image_folder(name) or name == split for name in subfolders(folder.tree, f"{split}/"))


def _may_be_table(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not words_of(path) & _IGNORED_WORDS


def _names_images(folder: Folder, path: str, stems: set[str]) -> bool:
    file = folder.tree.open(path)
    # Names are all that counts here, so any encoding will do.
    text = file.read(0, min(file.size, _HEAD_BYTES)).replace(b"\0", b"").decode("latin-1")
    rows = plain_rows(text.translate(str.maketrans('\t,;"\\', "    /")))[:_LINES_PROBED]

    def names_one(cells: list[str]) -> bool:
        if any(map(has_image_suffix, cells)) or "/" in cells[0]:
            return True
        # In a list without a header, a bare number may be the id of anything.
        return cells[0] in stems and not (cells[0].isdigit() and path.endswith(".txt"))

    count = sum(map(names_one, rows))
    return count > 0 and 2 * count >= len(rows) - 1


def load_list(folder: Folder, path: str) -> Table:
    data, name = folder.read(path), folder.tree.name(path)
    rows = plain_rows(folder.decode(data, name)) if path.endswith(".txt") else []
    if rows and _lacks_suffix(rows[0][0], folder):
        return table_without_header(rows, name)
    return load_table(data, name, folder.options)


def plain_rows(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]


def _lacks_suffix(cell: str, folder: Folder) -> bool:
    """Whether it names an image without a suffix, which `load_table` would take for a header."""
    if has_image_suffix(cell) or re.search("[,;]", cell):
        return False
    if "/" in cell:
        return True
    tops = (first_images(folder, f"{name}/")[1] for name in folder.look("").folders)
    return not cell.isdigit() and any(cell in map(bare_name, names) for names in tops)


def table_without_header(rows: list[list[str]], location: str) -> Table:
    width = min(map(len, rows))
    further = ["label"] if width == 2 else [f"column_{number}" for number in range(2, width + 1)]
    columns = {
        column: Cells.of([row[place] for row in rows]) for place, column in enumerate(["file_name", *further])
    }
    return Table(location, columns, np.arange(1, len(rows) + 1), " ", has_header=False)
