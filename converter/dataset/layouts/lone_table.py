"""A table or a text file that is the SOURCE, and names no images."""

import re

import numpy as np

from converter.dataset.columns.tables import joined_column, load_table, settle_names
from converter.dataset.layouts.base import Folder
from converter.readers.base import Source
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Cells, Table
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.formats.signatures import has_image_suffix

_VALUES_PROBED = 200


def without_images(folder: Folder) -> Source | None:
    """None if the table names image files, which then are the samples."""
    assert folder.table
    data = folder.noted(folder.peek_at_table())
    is_prose = folder.table.lower().endswith(".txt")
    table = _lines(folder, data) if is_prose else load_table(data, folder.table, folder.options)
    if any(_names_images(cells.values, is_prose) for cells in table.columns.values()):
        return None
    settle_names([table])
    source = TableSource(len(table))
    for name in table.columns:
        source.add(name, *joined_column([table], name))
    source.paths, source.fingerprint = [folder.table], fingerprint(folder.digests)
    source.warnings, source.decisions = [*table.warnings, *folder.warnings], table.decisions
    return source


def _lines(folder: Folder, data: bytes) -> Table:
    """Each line that is not blank is a sample."""
    assert folder.table
    lines = [line for line in re.split(r"\r\n?|\n", folder.decode(data, folder.table)) if line.strip()]
    fields = {"text": Field("text", "text")}
    return Table(folder.table, {"text": Cells.of(lines)}, np.arange(len(lines)), fields=fields)


def _names_images(values: list[object], is_line: bool) -> bool:
    texts = [value for value in values[:_VALUES_PROBED] if isinstance(value, str)]
    # In a list, the path is followed by a label or by boxes.
    cells = (
        re.split(r"[\s,;]", text.strip())[0] if is_line and not has_image_suffix(text) else text
        for text in texts
    )
    return 2 * sum(has_image_suffix(cell.strip()) and "://" not in cell for cell in cells) > len(texts)
