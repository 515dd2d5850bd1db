"""Any file of rows as a table: CSV and its like, JSON of any shape, and lists that have no header."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from converter.dataset.columns.tables import load_table
from converter.dataset.detect.documents import rows_in
from converter.dataset.detect.files import suffix
from converter.dataset.detect.list_columns import name_columns
from converter.errors import DataError, printable
from converter.options import Options
from converter.readers.annotations.parsers import FILE_COLUMN, table_of
from converter.readers.tables.lines import has_boxes_on_each_line
from converter.readers.tables.table import Cells, Table
from converter.readers.tables.xml import xml_as_json
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.text import decode_text

NamesImage = Callable[[Any], bool]
_PROBED = 1 << 16
_MOST_LISTED_IMAGES = 16
_NAME_AND_REST = re.compile(r"\s*(.+?\.[A-Za-z]{3,4})(?:#[0-9]+)?(?:[ \t]*[,;:|][ \t]*|[ \t]+|$)(.*?)\s*")
_NUMBER = re.compile(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?")


def read_rows(data: bytes, location: str, options: Options, names_image: NamesImage) -> Table:
    table = None
    if not data.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        text = decode_text(data, location, options.encoding)
        if text.lstrip()[:1] in ("{", "["):
            table = _of_document(text, location, names_image)
        elif text.lstrip()[:1] == "<":
            table = _of_xml(text, location, names_image)
        elif suffix(location) not in (".lst", ".json", ".jsonl") and not has_boxes_on_each_line(text):
            table = _of_plain_list(text, location, names_image)
            if table is None:
                table = _delimited(data, text, location, options)
    table = load_table(data, location, options) if table is None else table
    _unfold_names(table)
    name_columns(table, location, names_image)
    return table


def _delimited(data: bytes, text: str, location: str, options: Options) -> Table:
    """A list may also have a name and then any text on each line, such as a caption with commas."""
    lines = _lines(text[:_PROBED])[:200]
    matches = [_NAME_AND_REST.fullmatch(line) for _, line in lines[: -1 if len(text) > _PROBED else None]]
    is_listed = bool(matches) and all(each and has_image_suffix(each[1]) for each in matches)
    has_prose = is_listed and any(each and _is_prose(each[2], each.string[each.end(1) :]) for each in matches)
    if not has_prose:
        try:
            return load_table(data, location, options)
        except DataError:
            if not is_listed or suffix(location) in (".csv", ".tsv"):
                raise
    lines = _lines(text)
    found = [
        (match[1], match[2]) if (match := _NAME_AND_REST.fullmatch(line)) else (line, "") for _, line in lines
    ]
    is_quoted = all(len(rest) > 1 and rest[0] == rest[-1] == '"' for _, rest in found)
    texts = [rest[1:-1].replace('\\"', '"') if is_quoted else rest or None for _, rest in found]
    columns = {
        FILE_COLUMN: Cells.of([name for name, _ in found]),
        "text" if is_quoted else "label": Cells.of(texts),
    }
    return Table(location, columns, np.array([number for number, _ in lines]), " ", has_header=False)


def _is_prose(rest: str, with_gap: str) -> bool:
    """Whether a CSV reader would cut it up, or miss the name. Quotes after a space are ICDAR's."""
    words = rest.split()
    is_cut = with_gap[:1] in " :" and len(words) > 1 and not any(map(has_image_suffix, words))
    is_cut &= 2 * sum(bool(_NUMBER.fullmatch(word.strip(","))) for word in words) < len(words)
    return is_cut or (with_gap.startswith((', "', "#")) and (rest.count('"') - rest.count('\\"')) in (0, 2))


def _lines(text: str) -> list[tuple[int, str]]:
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    return [(number, line) for number, line in lines if line.strip() and not line.startswith("#")]


def _of_plain_list(text: str, location: str, names_image: NamesImage) -> Table | None:
    """Lines that begin with an id, or with a name without its suffix, which would pass for a header."""
    head = [line.strip() for _, line in _lines(text[:_PROBED])[:100]]
    if not head or any(re.search(r'[,;|"]', line) for line in head[:1]):
        return None
    split = (
        str.split if "\t" not in head[0] else lambda line: [cell.strip() for cell in line.strip().split("\t")]
    )
    rows = list(map(split, head))
    is_counted = len(rows) > 2 and len(rows[0]) == 1 and len(rows[1]) > 1 and has_image_suffix(rows[2][0])
    is_ragged_list = (
        has_image_suffix(rows[0][0]) and has_image_suffix(rows[0][-1]) and len(set(map(len, rows))) > 1
    )
    if is_counted or (has_image_suffix(rows[0][0]) and not is_ragged_list):
        return None
    is_bare = all(len(row) == 1 for row in rows) or all(
        names_image(each) and not has_image_suffix(each) for each in head
    )
    if (
        is_bare
        and suffix(location) in (".csv", ".tsv")
        and not names_image(head[0])
        and names_image(head[-1])
    ):
        return None
    if not (is_bare or rows[0][0].isdecimal() or "/" in rows[0][0] or names_image(rows[0][0])):
        return None
    lines = _lines(text)
    rows = [[line.strip()] if is_bare else split(line) for _, line in lines]
    if (
        not is_bare
        and not is_ragged_list
        and not all(_NUMBER.fullmatch(cell) for row in rows[:100] for cell in row[2:])
    ):
        # The words after the first belong together, unless they are paths.
        rows = (
            rows if all(map(has_image_suffix, rows[0][1:])) else [[row[0], " ".join(row[1:])] for row in rows]
        )
    width = min(map(len, rows)) if is_ragged_list else max(map(len, rows))
    names = [FILE_COLUMN, *(["label"] if width == 2 else (f"column_{at}" for at in range(2, width + 1)))]
    columns = {
        name: Cells.of([row[at] if at < len(row) else None for row in rows]) for at, name in enumerate(names)
    }
    return Table(location, columns, np.array([number for number, _ in lines]), " ", has_header=False)


def _of_document(text: str, location: str, names_image: NamesImage) -> Table | None:
    """None for rows as `load_table` reads them, with their line numbers."""
    if re.match(r"\s*\[\s*\{", text) or re.match(r"[^\n]*\}[ \t\r]*\n\s*\{", text[: 1 << 22]):
        return None
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if isinstance(document, dict) and any(
        isinstance(each, str) and has_image_suffix(each) for each in document.values()
    ):
        return None
    rows = rows_in(document, names_image)
    return table_of(rows, location) if rows else None


def _of_xml(text: str, location: str, names_image: NamesImage) -> Table:
    try:
        rows = rows_in(xml_as_json(text), names_image)
    except ValueError as error:
        raise DataError(f"{location} is not valid XML: {printable(error)}. Fix the file.") from None
    if not rows:
        raise DataError(
            f"{location} has no list of records that name the images. Give --labels another file."
        )
    return table_of(rows, location)


def _unfold_names(table: Table) -> None:
    """Names of images within lists and records become columns, such as `images.0`."""
    for name, cells in list(table.columns.items()):
        first = next((each for each in cells.values[:100] if isinstance(each, (list, dict)) and each), None)
        if isinstance(first, list) and all(map(_is_image_name, first)):
            lists = [each if isinstance(each, list) else [] for each in cells.values]
            if (longest := max(map(len, lists))) <= _MOST_LISTED_IMAGES:
                del table.columns[name]
                for at in range(longest):
                    values = [each[at] if at < len(each) else None for each in lists]
                    table.columns[f"{name}.{at}"] = Cells(cells.codes, values)
        elif isinstance(first, dict) and not any(
            _is_image_name(each.values[0]) for each in table.columns.values()
        ):
            for key in [key for key, value in first.items() if _is_image_name(value)]:
                values = [each.get(key) if isinstance(each, dict) else None for each in cells.values]
                table.columns[f"{name}.{key}"] = Cells(cells.codes, values)


def _is_image_name(value: Any) -> bool:
    return isinstance(value, str) and has_image_suffix(value)


def rows_of_text(text: str) -> list[list[str]]:
    """The cells of a file of one image's own, parted by commas if it has such, and else by spaces."""
    lines = [line.strip() for _, line in _lines(text)]
    mark = next((each for each in "\t,;" if all(each in line for line in lines)), None)
    return [[cell.strip() for cell in line.split(mark)] for line in lines]
